// Package bodymem bounds the memory that a broker spends on bodies that it holds whole, for all jobs together.
//
// There are two kinds of memory. A [Hold] is for a body that arrives, waits or leaves, which lasts as long as a
// client or an upstream makes it last. So a job gets only a part of that, and loses it if its [Client] stalls while
// others wait. [Share.Inspect] is for the copies and trees that exist while a body is parsed, which lasts only as long
// as the processor needs.
//
// Nobody can deadlock as long as callers keep two rules. Whoever has a Hold does not wait for another, which is why
// a Hold starts with all that its body may come to. And an inspection only computes: it waits for nothing.
package bodymem

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"jobpass/policy"
)

const (
	// Small is the size up to which a body is not counted. It is less than the buffers of its connection.
	Small = 64 << 10

	// With what the garbage collector leaves lying, these come to twice as much.
	heldSize      = 128 << 20
	inspectedSize = 64 << 20
	// jobSize leaves room for the largest body, whatever one job holds.
	jobSize = 64 << 20

	// maxWait is less than any agent or SDK waits for an answer.
	maxWait    = 30 * time.Second
	retryAfter = 5 * time.Second
	// overloadTime is how long a pool counts as overloaded after it has turned a request away.
	overloadTime = 10 * time.Second

	// stallCheck is how often the request whose turn is next looks for a job that has stalled.
	stallCheck = time.Second
	// Whoever is to blame, a job that has held a part in overdueShare of the memory for maxHoldTime loses it, if others
	// go without.
	maxHoldTime  = 2 * time.Minute
	overdueShare = 16
)

// A Pool is the memory of one broker.
type Pool struct {
	held, inspected *queue
	log             *slog.Logger
	// wait is maxWait, which tests shorten.
	wait time.Duration
	// turnedAway is when a request last went without because of other jobs.
	turnedAway atomic.Pointer[time.Time]
}

// NewPool returns a pool that logs each request that it turns away.
func NewPool(log *slog.Logger) *Pool {
	return &Pool{
		held: newQueue(heldSize, jobSize), inspected: newQueue(inspectedSize, inspectedSize),
		log: log, wait: maxWait,
	}
}

// SetWait changes how long a request waits for its turn. It is for tests, before the pool's first use.
func (p *Pool) SetWait(wait time.Duration) { p.wait = wait }

// Overloaded reports whether the pool has lately turned a request away. A job that only fills its own part does not
// count.
func (p *Pool) Overloaded() bool {
	last := p.turnedAway.Load()
	return last != nil && time.Since(*last) < overloadTime
}

// A Share is one job's way to the pool.
type Share struct {
	pool *Pool
	job  string
}

// For returns the share of the job with the given id.
func (p *Pool) For(job string) Share { return Share{p, job} }

// Inspect runs work once there is room for cost bytes more. Work that costs more than there is runs alone. If no
// turn comes in time, the error is a *policy.RetryError.
func (s Share) Inspect(ctx context.Context, cost int64, work func()) error {
	h := &Hold{share: s, queue: s.pool.inspected, ctx: ctx, most: cost}
	if err := h.Take(); err != nil {
		return err
	}
	defer h.Release()
	work()
	return nil
}

// IsOverload reports whether err says that a request's turn did not come in time.
func IsOverload(err error) bool {
	retry, ok := errors.AsType[*policy.RetryError](err)
	return ok && retry.Overload
}

// turnAway returns the answer to a request that has waited in vain.
func (p *Pool) turnAway(h *Hold, byOwnJob bool) error {
	why := "this job has too many large requests and replies under way"
	if !byOwnJob {
		why = "the broker has no memory free for a large request or reply"
		p.turnedAway.Store(new(time.Now()))
		p.breakOff(h.queue.overdue())
	}
	p.log.Warn("a request is turned away for lack of memory", "job", h.share.job, "bytes", h.most, "why", why)
	return &policy.RetryError{After: retryAfter, Why: why, Overload: true}
}

func (p *Pool) breakOff(holds []*Hold) {
	for _, h := range holds {
		p.log.Warn("a slow request is broken off, since others need its memory", "job", h.share.job)
		ClientOf(h.ctx).abort()
	}
}
