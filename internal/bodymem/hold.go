package bodymem

import (
	"context"
	"io"
	"sync/atomic"
	"time"
)

// A Hold is the memory for one request's body or reply. It takes nothing until that turns out to be large, so a
// request that only announces a large body costs others nothing. Once released, it can be taken again.
type Hold struct {
	share Share
	queue *queue
	ctx   context.Context
	most  int64

	// size is what is taken now. It and since change only under the queue's lock.
	size  atomic.Int64
	since time.Time
	// admitted is closed when the hold's turn has come.
	admitted chan struct{}
}

// Hold returns a hold for up to most bytes, which the caller releases in the end.
func (s Share) Hold(ctx context.Context, most int64) *Hold {
	return &Hold{share: s, queue: s.pool.held, ctx: ctx, most: most}
}

// Take waits for the hold's memory, unless it has some. If no turn comes in time, the error is a *policy.RetryError.
func (h *Hold) Take() error {
	if h.most <= Small || h.size.Load() > 0 {
		return nil
	}
	h.queue.join(h)
	if h.size.Load() > 0 {
		return nil
	}
	h.await()
	wasWaiting, byOwnJob := h.queue.leave(h)
	switch {
	case !wasWaiting:
		return nil
	case h.ctx.Err() != nil:
		return h.ctx.Err()
	}
	return h.share.pool.turnAway(h, byOwnJob)
}

// await returns when the hold's turn has come, or it is too late. Meanwhile it clears stalled requests out of its way.
func (h *Hold) await() {
	pool := h.share.pool
	tooLate, check := time.After(pool.wait), time.Tick(stallCheck)
	for {
		select {
		case <-check:
			pool.breakOff(h.queue.stalledBefore(h))
		case <-h.admitted:
			return
		case <-h.ctx.Done():
			return
		case <-tooLate:
			return
		}
	}
}

// Resize says what a hold that was taken has come to. It never waits, since those bytes are in memory already.
func (h *Hold) Resize(size int64) {
	if size <= Small {
		size = 0
	}
	if h.size.Load() > 0 {
		h.queue.resize(h, size)
	}
}

// Release gives back what was taken, if anything.
func (h *Hold) Release() { h.Resize(0) }

// Reader returns a reader that takes the hold as soon as more than Small bytes have come from r.
func (h *Hold) Reader(r io.Reader) io.Reader { return &reader{hold: h, from: r} }

type reader struct {
	hold *Hold
	from io.Reader
	read int64
	// err is the failure to take the hold. It stays, since the bytes that were last read are lost.
	err error
}

func (r *reader) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.from.Read(p)
	if r.read += int64(n); r.read > Small {
		if r.err = r.hold.Take(); r.err != nil {
			return 0, r.err
		}
	}
	return n, err
}
