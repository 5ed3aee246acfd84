package gateway

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"jobpass/gateway/internal/egressfilter"
	"jobpass/internal/bodymem"
)

// stallTimeout is how long a client may send no byte of a body, or take no piece
// of a reply. Git is silent for as long as it searches for deltas.
const stallTimeout = 10 * time.Minute

// watch runs a filter for one request, and breaks the request off when the job
// ends, the gateway closes or the client stalls.
func (req *request) watch(w http.ResponseWriter, r *http.Request, filter http.HandlerFunc) {
	if !req.requests.TryAcquire(1) {
		fail(w, r, req.refuseBusy(r.Context(), maxRequests, "requests"))
		return
	}
	defer req.requests.Release(1)
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	d := &watchdog{w: w, cancel: cancel}
	defer d.detach()
	defer req.atEnd(d.abort)()

	ctx, d.client = bodymem.WithClient(ctx, d.abort)
	r = r.WithContext(ctx)
	if r.ContentLength != 0 {
		r.Body = &watchedBody{r.Body, d.timer(req.stall)}
	}
	writer := &watchedWriter{ResponseWriter: w, stallTimer: d.timer(req.stall)}
	if conn := boundConnOf(r); conn != nil {
		writer.batching = conn.batching
	}
	defer writer.finish()
	filter(writer, r)
}

// A watchdog can break off a request whose handler is blocked on the client.
type watchdog struct {
	cancel context.CancelFunc
	client *bodymem.Client
	mu     sync.Mutex
	w      http.ResponseWriter // nil once the handler has returned
}

// abort cancels the request, and fails the read or write in which its handler may be blocked.
func (d *watchdog) abort() {
	d.cancel()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.w != nil {
		control, past := http.NewResponseController(d.w), time.Unix(1, 0)
		_ = control.SetReadDeadline(past)
		_ = control.SetWriteDeadline(past)
	}
}

// detach keeps a late abort from touching a connection that serves the next request.
func (d *watchdog) detach() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.w = nil
}

// A stallTimer runs only while one call on the client is blocked. It also tells the memory for bodies, which has far
// less patience while other jobs wait for it.
type stallTimer struct {
	timer  *time.Timer
	limit  time.Duration
	client *bodymem.Client
}

func (d *watchdog) timer(limit time.Duration) stallTimer {
	timer := time.AfterFunc(limit, d.abort)
	timer.Stop()
	return stallTimer{timer, limit, d.client}
}

func (t stallTimer) start() {
	t.timer.Reset(t.limit)
	t.client.Await()
}

func (t stallTimer) stop(moved int) {
	t.timer.Stop()
	t.client.Moved(moved)
}

type watchedBody struct {
	io.ReadCloser
	stallTimer
}

func (b *watchedBody) Read(p []byte) (n int, _ error) {
	b.start()
	defer func() { b.stop(n) }()
	return b.ReadCloser.Read(p)
}

type watchedWriter struct {
	http.ResponseWriter
	stallTimer
	// batching is nil unless the connection carries TLS.
	batching *batchingConn
	// downloading is set once the reply has shown itself to be a download.
	downloading bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.start()
	defer w.stop(len(p))
	mayStart := w.batching != nil && !w.downloading
	if mayStart && len(p) >= downloadWrite && !egressfilter.IsEventStream(w.Header()) {
		w.downloading = true
		w.batching.startDownload()
	}
	return w.ResponseWriter.Write(p)
}

// finish sends what the connection still holds of a download.
func (w *watchedWriter) finish() {
	if w.downloading {
		w.start()
		defer w.stop(0)
		w.batching.endDownload()
	}
}

// FlushError and Unwrap serve http.ResponseController.
func (w *watchedWriter) FlushError() error {
	w.start()
	defer w.stop(0)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *watchedWriter) Flush() { _ = w.FlushError() }
