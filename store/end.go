package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"jobpass/policy"
	"jobpass/store/backend"
)

// End ends a job and queues its credentials for revocation. It reports whether
// this call did so: a job that has already ended keeps its first ending.
func (s *Store) End(ctx context.Context, id string, how Ending) (ended bool, err error) {
	ids, err := s.endEach(ctx, []string{id}, always(how))
	return len(ids) > 0, err
}

// A verdict decides, inside the transaction, whether a live job is to end, and how.
type verdict func(now time.Time, live backend.Live) (how Ending, over bool)

func always(how Ending) verdict {
	return func(time.Time, backend.Live) (Ending, bool) { return how, true }
}

// Reap ends the jobs that have expired, that a lock has missed, whose owner is dead, or whose
// heartbeats have stopped, and returns their ids. Silence counts only from since on: pass the
// time from which this process has been able to take heartbeats. When there is
// nothing to end, it only reads.
func (s *Store) Reap(ctx context.Context, since time.Time) ([]string, error) {
	tooSoon := func(silence Silence, now time.Time) bool { return !now.After(since.Add(silence.Timeout)) }
	return s.ReapUnless(ctx, tooSoon)
}

// ReapUnless is Reap for a caller that judges each runner's silence by itself.
func (s *Store) ReapUnless(ctx context.Context, excused Excuse) ([]string, error) {
	var all []backend.Live
	var h head
	err := s.view(ctx, func(rows backend.Rows) (err error) {
		if h, err = readHead(rows); err == nil {
			all, err = rows.AllLive()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	dead := s.deadOwners(all)
	decide := func(now time.Time, live backend.Live) (Ending, bool) {
		switch {
		case !now.Before(live.Expires):
			return Ending{Reason: policy.Expired}, true
		case dead[live.Owner]:
			return Ending{Reason: policy.Abandoned, Detail: processGone}, true
		case abandoned(live, now, excused):
			silence := fmt.Sprintf("no heartbeat for %s", policy.Duration(live.Timeout))
			return Ending{Reason: policy.Abandoned, Detail: silence}, true
		}
		return Ending{}, false
	}
	var ids []string
	now := s.now()
	for _, live := range all {
		if _, over := decide(now, live); over {
			ids = append(ids, live.ID)
		}
	}
	// The verdict is reached again in the transaction: a heartbeat may have come since.
	ended, err := s.endEach(ctx, ids, decide)
	locked, lockErr := s.enforceLocks(ctx, h.Locks)
	return append(ended, locked...), cmp.Or(err, lockErr)
}

// endEach goes on past a job whose row is missing or damaged, and reports the first.
func (s *Store) endEach(ctx context.Context, ids []string, decide verdict) ([]string, error) {
	var all []string
	var skipped error
	for ids := range slices.Chunk(ids, maxBatch) {
		ended, unreadable, err := s.endBatch(ctx, ids, decide, func(*txn) error { return nil })
		if err != nil {
			return all, err
		}
		all, skipped = append(all, ended...), cmp.Or(skipped, unreadable)
	}
	return all, s.describe(skipped)
}

// endBatch is one transaction, which begins with first. Skipped is the error of the first job
// whose row is missing or damaged.
func (s *Store) endBatch(
	ctx context.Context, ids []string, decide verdict, first func(*txn) error,
) (ended []string, skipped, err error) {
	counted := s.counts.take(ids...)
	err = s.updateReading(ctx, backend.Reads{States: ids, Live: ids}, func(t *txn) error {
		if err := first(t); err != nil {
			return err
		}
		for _, id := range ids {
			st, err := t.job(id)
			if isUnreadable(err) {
				skipped = cmp.Or(skipped, err)
				continue
			}
			if err != nil {
				return err
			}
			t.count(st, counted[id])
			if st.Ended != nil {
				continue
			}
			live, err := t.Live(id)
			if err != nil {
				return err
			}
			if how, over := decide(t.now, live); over {
				if err := t.end(st, live, how); err != nil {
					return err
				}
				ended = append(ended, id)
			}
		}
		return nil
	})
	if err != nil {
		s.counts.putBack(counted)
		return nil, nil, err
	}
	return ended, skipped, nil
}

// isUnreadable reports whether an error is the fault of one row alone.
func isUnreadable(err error) bool { return errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged) }

func (t *txn) end(st *state, live backend.Live, how Ending) error {
	how.At, how.By, how.Detail = t.now, t.store.quote(how.By), t.store.quote(how.Detail)
	if !t.now.Before(st.Expires) {
		// The pass died when it expired, whoever noticed and however late.
		how.At, how.Reason, how.By = st.Expires, policy.Expired, ""
	}
	st.Ended, st.Listed = &how, nil
	t.announce(live)
	st.Guard = guardState{}
	if live.ID != "" {
		t.edit().DropLive = append(t.change.DropLive, live)
	}
	t.stopCounting(st)
	t.record(st, jobEnded{how, st.Counts, len(st.Counters) > 0})
	for _, id := range st.Credentials {
		switch c, err := t.credential(id); {
		case errors.Is(err, ErrDamaged):
			t.store.logDamaged(id) // the job must end all the same
		case err != nil:
			return err
		case c != nil && c.Fate == policy.FateInUse:
			t.enqueue(c, how.At)
		}
	}
	return nil
}
