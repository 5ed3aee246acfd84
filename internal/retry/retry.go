// Package retry waits out a hiccup of a broker or a forge.
//
// It repeats only a failure that its caller has marked with [Passing]. To mark one is to
// say two things: that it may pass, and that the step is safe to repeat.
package retry

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"jobpass/internal/safetext"
)

const (
	// Limit is how long an outage is waited for, from its first failure.
	Limit = time.Minute
	// The pause between attempts doubles from firstPause to lastPause. Each is moved by up to
	// a half, so that a fleet does not come back all at once.
	firstPause = 100 * time.Millisecond
	lastPause  = 2 * time.Second
	// outageGap is the time without a failure after which the next one begins a new outage.
	outageGap = 10 * time.Second
	// maxCause is how much of a failure the user's line quotes.
	maxCause = 200
)

type passingError struct {
	error
	after time.Duration
}

func (e *passingError) Unwrap() error { return e.error }

// Passing marks a failure after which the step is to be repeated, no sooner than after.
func Passing(err error, after time.Duration) error { return &passingError{err, after} }

// IsPassing reports whether err has the mark of [Passing].
func IsPassing(err error) bool { return errors.As(err, new(*passingError)) }

// A Waiter repeats the steps that depend on one server. Steps that meet the same outage share
// one line and one limit, so their waits do not add up. The zero value waits in silence.
type Waiter struct {
	// For names what is waited for, such as "the broker".
	For string
	// Say shows the user a line.
	Say func(format string, args ...any)
	// Limit replaces the package's.
	Limit time.Duration

	mu      sync.Mutex
	current *outage
}

type outage struct {
	began, lastFailure time.Time
	announce           sync.Once
	// abandoned ends when the user will wait no longer.
	abandoned context.Context
	abandon   context.CancelFunc
}

// Do calls attempt until it succeeds, fails for good, or the limit is reached, and returns its last
// error. If ctx ends during a pause, it returns that cause. There is always one attempt.
func (w *Waiter) Do(ctx context.Context, attempt func() error) error {
	limit := cmp.Or(w.Limit, Limit)
	pauses := backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstPause), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(lastPause), backoff.WithMaxElapsedTime(0))
	var met *outage
	for {
		err := attempt()
		if err == nil {
			w.noteSuccess()
			return nil
		}
		failure, passes := errors.AsType[*passingError](err)
		if !passes || ctx.Err() != nil {
			return err
		}
		now := time.Now()
		met = w.noteFailure(met, now)
		if now.Sub(met.began)+failure.after > limit || met.abandoned.Err() != nil {
			return err
		}
		met.announce.Do(func() { w.announce(limit, err) })
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-met.abandoned.Done():
			return err
		case <-time.After(failure.after + pauses.NextBackOff()):
		}
	}
}

// GiveUp ends the wait for the present outage, if there is one. Steps that meet it later get one attempt.
func (w *Waiter) GiveUp() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil {
		w.current.abandon()
	}
}

func (w *Waiter) noteSuccess() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current = nil
}

// noteFailure returns the outage that a step has met. A step keeps to its first, or the
// successes of others would let it wait for ever.
func (w *Waiter) noteFailure(met *outage, now time.Time) *outage {
	w.mu.Lock()
	defer w.mu.Unlock()
	if met == nil {
		if w.current == nil || now.Sub(w.current.lastFailure) > outageGap {
			w.current = &outage{began: now}
			w.current.abandoned, w.current.abandon = context.WithCancel(context.Background())
		}
		met = w.current
	}
	met.lastFailure = now
	return met
}

func (w *Waiter) announce(limit time.Duration, cause error) {
	if w.Say != nil {
		why := safetext.Clip(safetext.Line(cause.Error()), maxCause)
		w.Say("waiting up to %.0f s for %s: %s", limit.Seconds(), w.For, why)
	}
}
