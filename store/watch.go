package store

import (
	"context"
	"errors"
	"sync"
	"time"

	"jobpass/policy"
	"jobpass/store/backend"
)

const (
	// MaxSilence is how long a process may go without hearing from the store
	// before it must stop trusting the passes that it holds in memory.
	MaxSilence = 5 * time.Second
	// watchInterval is how often Watch looks when nothing wakes it, which is how Fresh knows that the store answers.
	watchInterval = 500 * time.Millisecond
)

// A Watcher keeps jobs in memory. Its functions are called from one goroutine, and must not block.
type Watcher struct {
	// Held lists those jobs.
	Held  func() []string
	Ended func(id string, how Ending)
	// EndedAfterPush, if set, follows Ended for a job that may have pushed.
	EndedAfterPush func(id string)
	// Widened gets a job as it is after an addition, perhaps more than once.
	Widened func(*Job)
}

func (w Watcher) ended(id string, how Ending, pushed bool) {
	w.Ended(id, how)
	if pushed && w.EndedAfterPush != nil {
		w.EndedAfterPush(id)
	}
}

// Watch tells w of every job that ends or is widened from now on, in any process, until ctx
// ends or the store closes. It returns once it is watching. After an outage it goes
// on where it stopped, so nothing is missed; if the events in between have been
// pruned, it looks up the jobs that w holds.
func (s *Store) Watch(ctx context.Context, w Watcher) error {
	woken, asked := s.announced.next(), time.Now()
	h, err := viewOne(ctx, s, readHead)
	if err != nil {
		return err
	}
	s.heard.Store(new(asked))
	ctx, cancel := context.WithCancel(ctx)
	s.running.Go(func() {
		defer cancel()
		select {
		case <-ctx.Done():
		case <-s.stopped:
		}
	})
	s.running.Go(func() { s.db.Watch(ctx, s.announced.raise) })
	s.running.Go(func() {
		tick := time.NewTicker(watchInterval)
		defer tick.Stop()
		for seen, failing := h.Seq, false; ; {
			select {
			case <-ctx.Done():
				return
			case <-woken:
			case <-tick.C:
			}
			woken, asked = s.announced.next(), time.Now()
			err := s.catchUp(ctx, &seen, w)
			if err == nil {
				s.heard.Store(new(asked))
			} else if !failing && ctx.Err() == nil {
				s.opts.Log.Warn("the store does not answer", "error", err)
			}
			failing = err != nil
		}
	})
	return nil
}

func (s *Store) catchUp(ctx context.Context, seen *uint64, w Watcher) error {
	ctx, cancel := context.WithTimeout(ctx, MaxSilence)
	defer cancel()
	var h head
	var events []backend.Event
	// A process that cannot follow a rotation can check no job, and so must not count as fresh.
	err := s.viewWithKeys(ctx, func(v snapshot) (err error) {
		if h = v.head; h.Seq > *seen {
			events, err = v.Announced(*seen)
		}
		return err
	})
	if err != nil {
		return err
	}
	if h.Log != s.log {
		return s.describe(errReplaced)
	}
	for _, e := range events {
		if err := s.announce(ctx, e, w); err != nil {
			return err
		}
	}
	// A log that has become shorter was restored from a backup.
	if h.Pruned > *seen || h.Seq < *seen {
		for _, id := range w.Held() {
			job, err := s.Job(ctx, id)
			switch {
			case errors.Is(err, ErrNotFound):
				w.Ended(id, Ending{At: s.now(), Reason: policy.Revoked, Detail: "the store no longer has the job"})
			case err != nil:
				return err
			case job.Ended != nil:
				w.ended(id, *job.Ended, job.Counts.Pushed())
			case job.Grant.Additions > 0:
				w.Widened(job)
			}
		}
	}
	*seen = h.Seq
	return nil
}

func (s *Store) announce(ctx context.Context, e backend.Event, w Watcher) error {
	if e.Type == backend.WidenedType {
		// The job's row is authenticated, and an event by itself is not.
		job, err := s.Job(ctx, e.Job)
		if err == nil {
			w.Widened(job)
		} else if !isUnreadable(err) {
			return err
		}
		return nil
	}
	var end jobEnded
	err := decode(e.Data, &end, "an event")
	if err != nil {
		end.Ending = Ending{At: e.Time, Reason: policy.Revoked, Detail: err.Error()}
	}
	w.ended(e.Job, end.Ending, err != nil || end.Counts.Pushed())
	s.counts.finish(e.Job)
	return nil
}

// Fresh reports whether Watch has delivered every ending up to MaxSilence ago.
func (s *Store) Fresh() bool { return time.Since(*s.heard.Load()) < MaxSilence }

// A signal wakes everyone who waits for it.
type signal struct {
	mu      sync.Mutex
	waiting chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}
