package egressfilter

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"jobpass/broker/permit"
	"jobpass/policy"
)

const (
	// A download moves in larger pieces, which takes less CPU time, but hundreds may be under way at once.
	// What may stay open for hours gets small ones.
	downloadBuffer = 64 << 10
	streamBuffer   = 32 << 10
)

var downloadBuffers = sync.Pool{New: func() any { return new([downloadBuffer]byte) }}

// An upload is a client's body, which the transport reads in a goroutine of its own.
type upload struct {
	from  io.Reader
	whole atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.from.Read(p)
	u.whole.Store(errors.Is(err, io.EOF))
	return n, err
}

// sentCounter pays for bytes before it lets them through.
type sentCounter struct {
	from   io.Reader
	permit *permit.Permit
}

func (o sentCounter) Read(p []byte) (int, error) {
	n, err := o.from.Read(p)
	if n > 0 {
		if err := o.permit.Spend(policy.Usage{Sent: int64(n)}); err != nil {
			return 0, err
		}
	}
	return n, err
}

// receivedCounter counts bytes, which no budget limits.
type receivedCounter struct {
	from   io.Reader
	permit *permit.Permit
}

func (i receivedCounter) Read(p []byte) (int, error) {
	n, err := i.from.Read(p)
	if n > 0 {
		_ = i.permit.Spend(policy.Usage{Received: int64(n)})
	}
	return n, err
}

// flusher holds nothing back, so an event reaches the client as it arrives.
type flusher struct{ w http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}

// writeHead sends the head of a reply, and returns the writer for its body.
func (x *exchange) writeHead(reply upstreamReply) io.Writer {
	copyReplyHeader(x.w.Header(), reply.Header)
	if x.rule.Key != "" || x.action.Referred {
		x.w.Header().Del("Accept-Ranges") // such requests lose their Range
	}
	if reply.Header["Content-Type"] == nil {
		x.w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	status := reply.StatusCode
	if status < http.StatusOK {
		status = http.StatusBadGateway // an upgrade that nobody asked for
	}
	x.w.WriteHeader(status)
	if reply.ContentLength < 0 {
		_ = http.NewResponseController(x.w).Flush()
	}
	return flusher{x.w}
}

// relay streams a reply to the client. Body is the reply's own, or reads from it.
func (x *exchange) relay(reply upstreamReply, body io.Reader) {
	to := x.writeHead(reply)
	var buffer []byte
	if IsEventStream(reply.Header) {
		buffer = make([]byte, streamBuffer)
	} else {
		pooled := downloadBuffers.Get().(*[downloadBuffer]byte)
		defer downloadBuffers.Put(pooled)
		buffer = pooled[:]
	}
	if _, err := io.CopyBuffer(to, receivedCounter{body, reply.permit}, buffer); err != nil {
		// A clean end would pass a cut-off download for a whole one.
		panic(http.ErrAbortHandler)
	}
}

// IsEventStream reports whether a reply with the header h is read event by event.
func IsEventStream(h http.Header) bool {
	return strings.HasPrefix(strings.ToLower(h.Get("Content-Type")), "text/event-stream")
}
