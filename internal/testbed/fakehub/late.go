package fakehub

import (
	"net/http"
	"net/http/httptest"
)

// FailLate carries out the next matching requests, and then answers them with an error status.
func (h *Hub) FailLate(pattern string, times, status int) (undo func()) {
	return h.fault(pattern, times, func(w http.ResponseWriter, r *http.Request) {
		h.serveSite(httptest.NewRecorder(), r)
		fail(status, http.StatusText(status)).write(w)
	})
}
