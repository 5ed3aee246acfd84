package broker

import (
	"context"
	"sync/atomic"
	"time"

	"jobpass/broker/credential"
	"jobpass/broker/internal/telemetry"
	"jobpass/broker/permit"
	"jobpass/policy"
	"jobpass/store"
)

// A job is a live job as this process holds it. It has no goroutine or timer of its own.
type job struct {
	// The gateway is given only this part.
	*permit.Job
	credentials *credential.Set
	// cancel ends the job's context, which cuts its connections.
	cancel context.CancelFunc

	id           string
	pass, handle digest
	heartbeat    time.Duration
	// heard is when this process last had word from the runner, and lastBeat when it last stored
	// a heartbeat, in Unix nanoseconds.
	heard, lastBeat atomic.Int64
	// issuing is set until the runner has its answer, before which it can send no heartbeat.
	issuing atomic.Bool
	// issuedHere is set on a job that this process granted.
	issuedHere atomic.Bool
	// warmed is set once the gateway has been asked to fetch the job's mirror.
	warmed atomic.Bool
}

func (b *Broker) newJob(stored *store.Job) *job {
	ctx, cancel := context.WithCancel(context.Background())
	credentials := b.credentials.For(ctx, stored)
	return &job{
		Job: permit.NewJob(ctx, b.permits, stored, credentials), credentials: credentials, cancel: cancel,
		id: stored.ID, pass: stored.PassHash, handle: stored.HandleHash, heartbeat: stored.Heartbeat.Std(),
	}
}

// An observer is the broker as a permit.Observer.
type observer struct{ *Broker }

func (o observer) Decided(job *permit.Job, action policy.Action, err error) {
	o.counters.Actions.WithLabelValues(action.Kind(), telemetry.Result(err)).Inc()
	// A job that fetches its repository may go on to push, which needs the mirror.
	if fetch, fetches := action.(policy.Fetch); fetches && err == nil && job.Grant().IsRepo(fetch.Repo) {
		if j := o.jobs.withID(job.ID()); j != nil && !j.warmed.Swap(true) {
			o.gateway.Warm(job)
		}
	}
}

// Refused leaves the refusal's text to the store, which masks tokens in it.
func (o observer) Refused(job *permit.Job, refusal *policy.Refusal) {
	o.counters.Refusals.WithLabelValues(refusal.Rule).Inc()
	o.log.Refusals.Info("action refused", "job", job.ID(), "action", refusal.Action, "rule", refusal.Rule)
}

func (observer) Done(*permit.Job, policy.Action, policy.Outcome) {}
