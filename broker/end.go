package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"jobpass/client"
	"jobpass/policy"
	"jobpass/store"
)

const (
	// When a runner ends a job, the reply waits for the job's credentials to be
	// revoked: for settleTimeout, or until settleAttempts have failed.
	settleTimeout  = 8 * time.Second
	settleAttempts = 2
	// settlePoll is how soon a revocation by another process is seen.
	settlePoll = 500 * time.Millisecond
)

// ended hears from the store of every job that ends, in any process.
func (b *Broker) ended(id string, how store.Ending) {
	b.jobs.forget(id)
	b.counters.Ended.WithLabelValues(string(how.Reason)).Inc()
	b.log.Info("job ended", "job", id, "reason", how.Reason, "by", how.By)
}

var (
	// ErrEndNotStored is wrapped by the error of an end that holds only on this broker so far.
	ErrEndNotStored = errors.New("the store cannot record the end yet; " +
		"this broker keeps trying, and refuses the pass meanwhile")
	errEndLeft = errors.New("the store cannot record the end")
)

// End ends a job. When it returns, the pass is dead here, and without an error it is
// dead in the store too. A full disk must not keep a job alive.
func (b *Broker) End(ctx context.Context, id string, how store.Ending) error {
	first, triedBefore := b.jobs.pendingEnd(id)
	if triedBefore {
		how = first
	}
	// A caller that hangs up still wants the job ended.
	_, err := b.store.End(context.WithoutCancel(ctx), id, how)
	if err == nil || errors.Is(err, store.ErrNotFound) {
		b.jobs.forget(id)
		return err
	}
	how.At = b.Now()
	b.jobs.markEndPending(id, how)
	if b.embedded {
		// It revokes from memory when it closes, and is not there to keep trying.
		return fmt.Errorf("%w: %w", errEndLeft, err)
	}
	if !triedBefore {
		b.credentials.RevokeUnqueued(b.ctx, id)
	}
	return fmt.Errorf("%w: %w", ErrEndNotStored, err)
}

// storeEndings tries again to store the ends that are pending.
func (b *Broker) storeEndings() {
	for id, how := range b.jobs.allPendingEnds() {
		if err := b.End(b.ctx, id, how); err != nil && !errors.Is(err, store.ErrNotFound) {
			return
		}
	}
}

// SettledRecord returns an ended job's record, having waited a little for its evidence to be posted
// and for the fate of its credentials.
func (b *Broker) SettledRecord(ctx context.Context, id string) (*store.Record, error) {
	unsettled := func(c store.Credential) bool {
		stillTrying := c.Fate == policy.FatePending && c.Attempts < settleAttempts
		return c.Fate == policy.FateMinting || stillTrying
	}
	settled, stop := b.credentials.Await(id)
	defer stop()
	deadline := time.Now().Add(settleTimeout)
	posting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for attested := false; ; {
		record, err := b.store.Record(ctx, id)
		if err == nil && record.Counts.Pushed() && !attested {
			b.attest(posting, id)
			attested = true
			continue
		}
		if err != nil || !slices.ContainsFunc(record.Credentials, unsettled) || time.Now().After(deadline) {
			return record, err
		}
		select {
		case <-ctx.Done():
			return record, nil
		case <-settled:
		case <-time.After(settlePoll):
		}
	}
}

// WaitForEnd returns a job's record when the job ends. It returns nil if the job is still
// live after the wait, or when the broker starts to stop.
func (b *Broker) WaitForEnd(ctx context.Context, id string, wait time.Duration) (*store.Record, error) {
	j, err := b.liveJob(ctx, id)
	if err != nil && !errors.Is(err, store.ErrEnded) {
		return nil, err
	}
	if err == nil {
		select {
		case <-j.Context().Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-b.stopping.Done():
		case <-time.After(wait):
		}
		if j.Context().Err() == nil {
			return nil, nil
		}
	}
	ending, pending := b.jobs.pendingEnd(id)
	record, err := b.store.Record(ctx, id)
	if err != nil {
		return nil, err
	}
	switch {
	case record.Ended != nil:
	case pending:
		record.Ended = &ending
	case !b.Now().Before(record.Expires): // The reaper has yet to come by.
		record.Ended = &store.Ending{At: record.Expires, Reason: policy.Expired}
	default: // The job only left this process's memory.
		return nil, nil
	}
	return record, nil
}

// RevokeJobs ends the selected jobs in an administrator's name, and returns their ids.
func (b *Broker) RevokeJobs(ctx context.Context, which client.Selection, by string) (ended []string, err error) {
	if which.Repo, err = b.RepoName(which.Repo); err != nil {
		return nil, err
	}
	// A caller that hangs up still wants the jobs ended.
	ctx = context.WithoutCancel(ctx)
	selector := store.Selection(which).Selector()
	ended, err = b.store.Revoke(ctx, store.Selection(which), by)
	if foundNothing := err == nil && len(ended) == 0; foundNothing && which.Job == "" {
		return ended, CheckSelector(ctx, b.settings.Load().Config, []store.Log{b.store}, selector)
	}
	for _, id := range ended {
		b.jobs.forget(id)
	}
	if err == nil || errors.Is(err, store.ErrInvalid) || errors.Is(err, store.ErrNotFound) {
		return ended, err
	}
	if which.Job != "" {
		b.jobs.markEndPending(which.Job, store.Ending{At: b.Now(), Reason: policy.Revoked, By: by})
	} else if b.refusePasses(ctx, selector, by) != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%w: %w", ErrEndNotStored, err)
}

// refusePasses ends the selected jobs on this broker. A store that cannot be written, as on a
// full disk, may still be read.
func (b *Broker) refusePasses(ctx context.Context, s policy.Selector, by string) error {
	how := store.Ending{At: b.Now(), Reason: policy.Revoked, By: by}
	return b.eachLive(ctx, store.Filter{}, func(listed *store.Job) error {
		if s.Matches(listed.Identity, listed.Subject, &listed.Grant) {
			b.jobs.markEndPending(listed.ID, how)
		}
		return nil
	})
}
