package fakehub

import (
	"net/http"
	"net/http/httptest"
	"time"
)

// FailLate carries out the next matching requests, and then answers them with an error status.
func (h *Hub) FailLate(pattern string, times, status int) (undo func()) {
	return h.fault(pattern, times, func(w http.ResponseWriter, r *http.Request) {
		h.serveSite(httptest.NewRecorder(), r)
		fail(status, http.StatusText(status)).write(w)
	})
}

// Backdate makes an issue or a pull request older.
func (r *Repo) Backdate(number int, by time.Duration) {
	defer r.hub.lock()()
	i := r.issues[number-1]
	i.createdAt = i.createdAt.Add(-by)
}
