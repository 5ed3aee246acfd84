package fakehub

import (
	"net/http"
	"sync/atomic"
)

// A Meter counts the bytes of the hub's replies, and can cut one short.
type Meter struct {
	sent atomic.Int64
	next atomic.Pointer[cut]
}

type cut struct {
	after int64
	first func(*http.Request)
}

// Meter watches the replies to matching requests. Faults that are added later do not see those requests.
func (h *Hub) Meter(pattern string) *Meter {
	m := new(Meter)
	h.Intercept(pattern, func(w http.ResponseWriter, r *http.Request) bool {
		h.serveSite(&metered{ResponseWriter: w, meter: m, request: r, cut: m.next.Swap(nil)}, r)
		return true
	})
	return m
}

// Take returns the bytes that were sent since the last call.
func (m *Meter) Take() int64 { return m.sent.Swap(0) }

// CutNext closes the connection of the next reply after that many bytes, and once first, if any, has returned.
func (m *Meter) CutNext(after int64, first func(*http.Request)) { m.next.Store(&cut{after, first}) }

type metered struct {
	http.ResponseWriter
	meter   *Meter
	request *http.Request
	cut     *cut
	sent    int64
}

func (w *metered) Write(p []byte) (int, error) {
	cuts := w.cut != nil && w.sent+int64(len(p)) > w.cut.after
	if cuts {
		p = p[:w.cut.after-w.sent]
	}
	w.sent += int64(len(p))
	w.meter.sent.Add(int64(len(p)))
	n, err := w.ResponseWriter.Write(p)
	if cuts {
		_ = http.NewResponseController(w.ResponseWriter).Flush() // The reply is broken in any case.
		if w.cut.first != nil {
			w.cut.first(w.request)
		}
		panic(http.ErrAbortHandler)
	}
	return n, err
}
