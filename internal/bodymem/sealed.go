package bodymem

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

// resendTime is how long a large body is kept once it has left. A server that turns a request away unread, as one
// does while it shuts down, says so within a round trip, and the transport then sends the request again.
const resendTime = 250 * time.Millisecond

var errLetGo = errors.New("the connection was lost after the request had been sent; try again")

// Sealed is a body for an upstream. Nobody can change it, and it can be let go as soon as it has left, although the
// transport keeps its request for as long as the reply lasts.
type Sealed struct {
	size int

	mu sync.Mutex
	// text is nil once it has been let go.
	text []byte
	// sending is set once the transport has begun to read. A signer reads a copy before that.
	sending bool
	// letGo is nil for a body that is kept.
	letGo *time.Timer
}

// Seal takes over text, which the caller must not use again.
func Seal(text []byte) *Sealed { return &Sealed{size: len(text), text: text} }

// Attach makes s the body of req, in place of any that it had.
func (s *Sealed) Attach(req *http.Request) {
	req.Body, req.ContentLength = io.NopCloser(&sealedReader{sealed: s, first: true}), int64(s.size)
	req.GetBody = func() (io.ReadCloser, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.letGo != nil {
			s.letGo.Stop()
		}
		if s.text == nil && s.size > 0 {
			return nil, errLetGo
		}
		return io.NopCloser(&sealedReader{sealed: s}), nil
	}
}

// HoldUntilSent has h stand for s, and releases both shortly after s has left. A model can take minutes to answer.
func (s *Sealed) HoldUntilSent(h *Hold) {
	if h.Resize(int64(s.size)); s.size <= Small {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.letGo = time.AfterFunc(time.Hour, func() {
		s.mu.Lock()
		s.text = nil
		s.mu.Unlock()
		h.Release()
	})
	s.letGo.Stop()
}

type sealedReader struct {
	sealed *Sealed
	first  bool
	offset int
}

func (r *sealedReader) Read(p []byte) (int, error) {
	s := r.sealed
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case r.offset == s.size:
		return 0, io.EOF
	case s.text == nil:
		return 0, errLetGo
	}
	n := copy(p, s.text[r.offset:])
	r.offset += n
	s.sending = s.sending || r.first
	if hasLeft := s.sending && r.offset == s.size; hasLeft && s.letGo != nil {
		s.letGo.Reset(resendTime)
	}
	return n, nil
}
