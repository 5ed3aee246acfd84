package permit

import (
	"context"
	"errors"

	"jobpass/policy"
	"jobpass/store"
)

// Authorize decides and records an action, and returns the Permit that is the only way
// to a real credential. A verdict against the action is a *policy.Refusal, which is
// already recorded. A push, a request to a model and an MCP message each need a guard's verdict; see verdicts.go.
func (j *Job) Authorize(ctx context.Context, action policy.Action) (*Permit, error) {
	if j.needsVerdict(action) {
		return nil, j.refuseUnjudged(ctx, action)
	}
	locked, err := j.decideLocked(ctx, action)
	if err != nil {
		j.opts.Observer.Decided(j, action, err)
		return nil, err
	}
	p, err := j.authorize(ctx, action, nil)
	if err == nil {
		p.locked = locked
	}
	return p, err
}

// authorize is the only source of a Permit.
func (j *Job) authorize(ctx context.Context, action policy.Action, v verdict) (_ *Permit, err error) {
	defer func() { j.opts.Observer.Decided(j, action, err) }()
	// The store is shown the oldest grant that any step below can have seen.
	grant := j.Grant()
	if err := j.decide(ctx, action); err != nil {
		return nil, err
	}
	if err := j.charge(ctx, action); err != nil {
		return nil, err
	}
	if err := j.vet(ctx, action); err != nil {
		j.budget.release(action) // Asking the forge was a request, so it is not refunded.
		return nil, err
	}
	write, err := j.record(ctx, grant, action)
	if err != nil {
		j.refund(action)
		return nil, err
	}
	p := j.newPermit(action, v, write)
	if err := p.prepare(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

// decide checks that the job is live, and judges a read by the grant. A write depends
// on what the job holds, so it is judged in the transaction that records it.
func (j *Job) decide(ctx context.Context, action policy.Action) error {
	if err := j.CheckLive(); err != nil {
		return err
	}
	// Another broker may have made the job's leases, whose values must not enter the record.
	if _, err := j.Secrets(ctx); err != nil {
		return err
	}
	if action.Writes() {
		return nil
	}
	return j.enforce(ctx, j.Grant().Decide(action, policy.Holdings{}).Refusal)
}

// record counts a read. For a write, one transaction checks that the job is live,
// calls Grant.Decide, claims new branches and stores the intent, which it returns.
func (j *Job) record(ctx context.Context, grant *policy.Grant, action policy.Action) (*store.Write, error) {
	if !action.Writes() {
		if !isListed(action) {
			j.opts.Store.Count(j.id, action)
		}
		return nil, nil
	}
	write, err := j.opts.Store.Begin(ctx, j.id, grant, action)
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		j.opts.Observer.Refused(j, refusal)
		return nil, refusal
	}
	if retry, ok := errors.AsType[*policy.RetryError](err); ok {
		return nil, retry
	}
	return write, j.opts.StoreFailure(ctx, err)
}

// prepare does what must precede the permit's first request. If that fails, the
// permit is done, and its action certainly did not happen.
func (p *Permit) prepare(ctx context.Context) error {
	j := p.job
	// Getting the forge's credential now turns a failure into an answer that the client can print.
	if onForge(p.action) {
		if err := j.credentials.Prepare(ctx, p.action); err != nil {
			p.Done(policy.Outcome{Result: policy.Failed, Detail: "no credential"})
			return policy.Unavailable(err)
		}
	}
	// This comes after the credential, whose record has usually taken the count along.
	if j.needsFirstUseStored(p.action) {
		if err := j.opts.Store.StoreFirstUse(ctx, j.id, p.action); err != nil {
			p.Done(policy.Outcome{Result: policy.Failed})
			return j.opts.StoreFailure(ctx, err)
		}
	}
	return nil
}

// needsFirstUseStored reports whether a read must wait until the store shows that the
// job has used its repository or host. Counts alone are lost when a broker is killed.
func (j *Job) needsFirstUseStored(action policy.Action) bool {
	// Every run fetches its own repository, which its grant names, so that is worth no commit.
	fetch, fetches := action.(policy.Fetch)
	runsClone := fetches && j.opts.Embedded && j.Grant().IsRepo(fetch.Repo)
	return !action.Writes() && !isListed(action) && !runsClone
}

// Refuse records a refusal. A filter calls it for one that it reached before it had
// an action: a malformed request, a route that is not in its table, forbidden content.
func (j *Job) Refuse(ctx context.Context, refusal *policy.Refusal) {
	if _, err := j.Secrets(context.WithoutCancel(ctx)); err != nil {
		// Without the values of its leases, no text that the job chose can be masked.
		withheld := *refusal
		withheld.Target, withheld.Reason, withheld.Hint = "", "its text is withheld", ""
		refusal = &withheld
	}
	j.opts.Store.Refuse(ctx, j.id, refusal)
	j.opts.Observer.Refused(j, refusal)
}

// enforce records a verdict against an action and returns it. For nil it returns nil.
func (j *Job) enforce(ctx context.Context, refusal *policy.Refusal) error {
	if refusal == nil {
		return nil
	}
	j.Refuse(ctx, refusal)
	return refusal
}

func onForge(action policy.Action) bool {
	_, egress := action.(policy.Egress)
	return !egress
}

// isListed reports whether an action is part of a fetch that was already counted.
func isListed(action policy.Action) bool {
	fetch, _ := action.(policy.Fetch)
	return fetch.Listed
}
