package runner

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"jobpass/client"
)

const (
	// beatTimeout bounds one heartbeat, so that a replica that hangs leaves time to try another.
	beatTimeout = 10 * time.Second
	// beatRetry is the pause after a heartbeat that failed, unless the broker asks for a longer one.
	beatRetry = 2 * time.Second
)

// beat sends a heartbeat after first, then at intervals until ctx ends, and sooner after one that failed.
// It never gives up: the broker decides when too many were missed, and makes allowance for its own faults.
func (j *job) beat(ctx context.Context, first, every time.Duration) {
	for sleep(ctx, first); ctx.Err() == nil; {
		sleep(ctx, j.beatOnce(ctx, every))
	}
}

// beatOnce sends one heartbeat, and returns the pause before the next.
func (j *job) beatOnce(ctx context.Context, every time.Duration) time.Duration {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, min(every, beatTimeout))
	defer cancel()
	if err := j.Client.Heartbeat(ctx, j.issued.ID, j.issued.Handle); err != nil {
		return pauseAfter(err, every)
	}
	return every - time.Since(began)
}

// pauseAfter returns the pause after a failed heartbeat. Whatever the answer asks for, several more
// must fit into the job's timeout. The pause varies, so that a fleet does not come back all at once.
func pauseAfter(failure error, every time.Duration) time.Duration {
	pause := beatRetry
	if p, ok := errors.AsType[*client.Problem](failure); ok {
		if p.Status == http.StatusGone {
			return every
		}
		pause = max(pause, p.RetryAfter)
	}
	pause = min(pause, every/3)
	return pause + rand.N(pause/2+1)
}
