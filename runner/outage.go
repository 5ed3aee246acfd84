package runner

import (
	"context"
	"errors"
	"net/http"
	"syscall"
	"time"

	"jobpass/client"
	"jobpass/internal/retry"
)

const (
	// firstContact is how long a server that has never answered may refuse connections. That is
	// time for a restart, and a wrong address still fails quickly.
	firstContact = 2 * time.Second
	// endTimeout bounds one request that ends the job, or fetches its receipt.
	endTimeout = 30 * time.Second
	// lastChance is how long such a request may still take after a signal.
	lastChance = 2 * time.Second
)

// askBroker makes a call that is safe to repeat, until the broker answers it.
func (j *job) askBroker(ctx context.Context, call func() error) error {
	return j.broker.Do(ctx, func() error { return j.markOutage(call()) })
}

// markOutage marks the failures that may pass, of a broker that is known to be there.
func (j *job) markOutage(err error) error {
	problem, answered := errors.AsType[*client.Problem](err)
	switch {
	case answered && problem.Status == http.StatusTooManyRequests:
		return retry.Passing(err, problem.RetryAfter)
	case j.Embedded:
		// A broker in this process cannot be away, and its full disk does not mend itself.
		return err
	case answered && problem.Temporary():
		return retry.Passing(err, problem.RetryAfter)
	case errors.As(err, new(*client.UnreachableError)):
		return retry.Passing(err, 0)
	}
	return err
}

// askAtTheEnd is askBroker for the steps after the job's work. Each has one attempt, whatever has stopped the run.
func (j *job) askAtTheEnd(ctx context.Context, call func(context.Context) error) error {
	request, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	if !j.Embedded {
		var release func()
		ctx, release = j.untilSignal(ctx)
		defer release()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(lastChance, cancel) })()
	}
	attempt := func() error {
		request, cancel := context.WithTimeout(request, endTimeout)
		defer cancel()
		return call(request)
	}
	if j.interrupted {
		return attempt()
	}
	err := j.askBroker(ctx, attempt)
	j.interrupted = ctx.Err() != nil
	return err
}

// create asks for the job until the broker grants or refuses it.
func (j *job) create(ctx context.Context) error {
	wasThere := false
	return j.broker.Do(ctx, func() error {
		err := j.createUnlessRefused(ctx)
		problem, answered := errors.AsType[*client.Problem](err)
		unreachable, unanswered := errors.AsType[*client.UnreachableError](err)
		// A 404 is the mark of a wrong address, until something else has shown that the address is right.
		wasThere = wasThere || retry.IsCut(err) || (answered && problem.Status != http.StatusNotFound)
		var mayExist bool
		switch {
		case answered && !problem.FromProxy && problem.Status == http.StatusBadGateway:
			// The broker names a time for a forge's outage, and none for a wrong credential.
			if problem.RetryAfter > 0 {
				return retry.Passing(err, problem.RetryAfter)
			}
			return err
		case answered:
			mayExist = problem.FromProxy && retry.IsOutage(problem.Status) &&
				problem.Status != http.StatusServiceUnavailable
		case unanswered:
			mayExist = unreachable.Connected
		}
		// Nobody has the pass of a job whose answer was lost, so it can do nothing, and it ends for want of
		// heartbeats. But if it resumes another it has taken that one's branches, which a second job would lack.
		if !wasThere || (mayExist && j.Request.Resume != "") {
			return err
		}
		return j.markOutage(err)
	})
}

// createUnlessRefused asks for the job, and gives a port that refuses connections a moment to open.
func (j *job) createUnlessRefused(ctx context.Context) (err error) {
	_ = (&retry.Waiter{Limit: firstContact}).Do(ctx, func() error {
		if j.issued, err = j.Client.Create(ctx, j.Request); errors.Is(err, syscall.ECONNREFUSED) {
			return retry.Passing(err, 0)
		}
		return nil
	})
	return err
}
