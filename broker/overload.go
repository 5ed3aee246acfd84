package broker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"jobpass/policy"
	"jobpass/store"
)

const (
	// maxStoreWait is how long a new job or a heartbeat waits for the store. More is overload.
	maxStoreWait = 3 * time.Second
	// maxCreating is how many new jobs are at the store at once, and so the most that
	// a heartbeat, an end or a revocation can find ahead of it.
	maxCreating = 128
	// After each sign of overload, new jobs are refused at once for shedTime, and it shows for overloadMemory.
	shedTime       = time.Second
	overloadMemory = 5 * time.Second
)

// ErrOverloaded is the answer to a request that the broker has no capacity for. The log
// has one line for each spell of overload, and none for the requests.
var ErrOverloaded = &policy.RetryError{After: 2 * time.Second, Why: "the broker is overloaded", Overload: true}

// An overload is what a broker knows of its own backlog.
type overload struct {
	mu sync.Mutex
	// began is the first sign of the present spell, or zero outside one, and last is the latest sign.
	began, last time.Time
	// shed counts the new jobs that were ever refused, and shedBefore those before the present spell.
	shed, shedBefore int
}

// NoteOverload has the broker refuse new jobs for a moment, so that the live ones go on.
func (b *Broker) NoteOverload(cause string) {
	o := &b.overload
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.last = time.Now(); o.began.IsZero() {
		o.began, o.shedBefore = o.last, o.shed
		b.log.Warn("overloaded, so new jobs are refused", "cause", cause)
	}
}

// CheckLoad returns ErrOverloaded during a spell of overload, and while requests go without memory for their bodies.
func (b *Broker) CheckLoad() error {
	if b.overload.seenWithin(overloadMemory) || b.permits.Memory.Overloaded() {
		return ErrOverloaded
	}
	return nil
}

// ShedJobs returns how many requests for a job were refused for overload.
func (b *Broker) ShedJobs() int {
	b.overload.mu.Lock()
	defer b.overload.mu.Unlock()
	return b.overload.shed
}

func (o *overload) seenWithin(span time.Duration) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Since(o.last) < span
}

func (o *overload) countShed() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.shed++
}

// closeOverload logs the end of a spell that is over.
func (b *Broker) closeOverload() {
	o := &b.overload
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.began.IsZero() && time.Since(o.last) >= overloadMemory {
		lasted := o.last.Sub(o.began).Round(time.Second)
		b.log.Info("no longer overloaded", "lasted", lasted.String(), "jobs_refused", o.shed-o.shedBefore)
		o.began = time.Time{}
	}
}

// promptly gives a write maxStoreWait, and then fails with ErrOverloaded. An embedded broker
// has one job and no replica to turn to, so its writes wait their turn.
func (b *Broker) promptly(ctx context.Context, write func(context.Context) error) error {
	if b.embedded {
		return write(ctx)
	}
	limited, cancel := context.WithTimeout(ctx, maxStoreWait)
	defer cancel()
	err := write(limited)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		b.NoteOverload(fmt.Sprintf("a write has waited %s for the store", maxStoreWait))
		return ErrOverloaded
	}
	return err
}

// create stores a new job when its turn has come.
func (b *Broker) create(ctx context.Context, terms store.NewJob) (stored *store.Job, err error) {
	err = b.promptly(ctx, func(ctx context.Context) error {
		if err := b.creating.Acquire(ctx, 1); err != nil {
			return err
		}
		defer b.creating.Release(1)
		stored, err = b.store.Create(ctx, terms)
		return err
	})
	return stored, err
}
