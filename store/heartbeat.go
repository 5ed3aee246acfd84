package store

import (
	"context"
	"time"

	"jobpass/store/backend"
)

// After a write of several heartbeats, the next waits beatRestFactor times as long as that one took,
// and at most maxBeatRest. So a fleet's heartbeats leave most of the database's time to other writes.
const (
	beatRestFactor = 3
	maxBeatRest    = 200 * time.Millisecond
)

// Heartbeat puts off the reaping of a job. It leaves no event, and concurrent ones are one write.
// If ctx ends first, it may still be stored. For a job that is not live, or never was, the error is ErrEnded.
func (s *Store) Heartbeat(ctx context.Context, id string) error {
	if !validID(id) {
		return ErrEnded
	}
	r := s.heartbeats.join(id, s.storeHeartbeats)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-r.done:
	}
	if r.err == nil && !r.result[id] {
		return ErrEnded
	}
	return r.err
}

// storeHeartbeats returns which of the jobs are live.
func (s *Store) storeHeartbeats(ids []string) (isLive map[string]bool, rest time.Duration, err error) {
	began := time.Now()
	err = s.updateReading(context.Background(), backend.Reads{Live: ids}, func(t *txn) error {
		isLive = make(map[string]bool, len(ids))
		for _, id := range ids {
			live, err := t.Live(id)
			if err != nil {
				return err
			}
			isLive[id] = live.ID != "" && t.now.Before(live.Expires)
			if isLive[id] && live.Timeout > 0 {
				live.Beat = t.now.Add(live.Timeout)
				t.edit().Beats = append(t.change.Beats, live)
			}
		}
		return nil
	})
	if len(ids) > 1 {
		rest = min(beatRestFactor*time.Since(began), maxBeatRest)
	}
	return isLive, rest, err
}

// A Silence is that of a runner whose heartbeat is overdue.
type Silence struct {
	Job string
	// Since is when the job's last heartbeat, or else its grant, was stored.
	Since   time.Time
	Timeout time.Duration
}

// An Excuse reports whether a silence may, at this moment, be the broker's fault and not the runner's.
// It is also called inside a transaction, and must not block.
type Excuse func(Silence, time.Time) bool

// abandoned reports whether a job's heartbeat is overdue without an excuse.
func abandoned(live backend.Live, now time.Time, excused Excuse) bool {
	overdue := live.Timeout > 0 && now.After(live.Beat)
	return overdue && !excused(Silence{live.ID, live.Beat.Add(-live.Timeout), live.Timeout}, now)
}
