package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"jobpass/broker/internal/detached"
	"jobpass/broker/internal/evidence"
	"jobpass/internal/retry"
	"jobpass/policy"
	"jobpass/providers"
	"jobpass/store"
)

const (
	// maxAttested is how many of a job's commits get its evidence.
	maxAttested = 10
	// maxAttesting is how many jobs' evidence a server posts at once unasked, as after it has revoked thousands.
	maxAttesting = 4
	// attestTimeout bounds one post, with the mint of its token. An outage is waited out for attestOutage of it.
	attestTimeout = 20 * time.Second
	attestOutage  = 10 * time.Second
)

// attestLater posts the evidence of a job whose runner may be gone.
func (b *Broker) attestLater(id string) {
	b.work.Go(func() {
		if b.attesting.Acquire(b.ctx, 1) == nil {
			defer b.attesting.Release(1)
			b.attest(b.ctx, id)
		}
	})
}

// attest puts an ended job's evidence on the commits that it left, unless some process has begun to. It waits until
// ctx ends at most. The outcome is in the job's record, and changes nothing else.
func (b *Broker) attest(ctx context.Context, id string) {
	_, _ = detached.Do(ctx, &b.work, "evidence "+id, func(ctx context.Context) (struct{}, error) {
		if err := b.attestAll(ctx, id); err != nil && !errors.Is(err, errAttestedElsewhere) {
			b.log.Failures.Error("a job's evidence is not posted", "job", id, "error", err)
		}
		return struct{}{}, nil
	})
}

var errAttestedElsewhere = errors.New("another process posts the evidence")

func (b *Broker) attestAll(ctx context.Context, id string) error {
	// The job's row is cheaper than its record, and shows whether there is anything to post.
	job, err := b.store.Job(ctx, id)
	if err != nil {
		return err
	}
	if job.Ended == nil || !job.Counts.Pushed() || !b.credentials.Attests(job.Grant.Forge) {
		return nil
	}
	record, err := b.store.Record(ctx, id)
	if err != nil {
		return err
	}
	if record.Altered {
		return store.ErrDamaged
	}
	for _, branch := range branchesToAttest(record) {
		if err := b.attestBranch(ctx, record, branch); err != nil {
			return err
		}
	}
	return nil
}

// branchesToAttest returns one branch for each commit of its own that the job left, those with a pull request first.
// A job can point a branch at anyone's commit, which must not earn that commit a check.
func branchesToAttest(r *store.Record) (chosen []store.PushedBranch) {
	for _, proposed := range []bool{true, false} {
		for _, branch := range r.Branches {
			taken := slices.ContainsFunc(chosen, func(other store.PushedBranch) bool { return other.Tip == branch.Tip })
			if r.MadeTip(branch) && !taken && isProposed(r, branch) == proposed {
				chosen = append(chosen, branch)
			}
		}
	}
	return chosen[:min(len(chosen), maxAttested)]
}

func isProposed(r *store.Record, branch store.PushedBranch) bool {
	pulls := slices.Clone(r.Inherited.PullRequests)
	for _, opened := range r.PullRequests {
		pulls = append(pulls, opened.PullRequest)
	}
	return slices.ContainsFunc(pulls, func(pull policy.PullRequest) bool { return pull.Head == branch.Name })
}

// attestBranch posts where the pull request shows it. A contributor may not post in an upstream, and then the commit
// gets it in the fork.
func (b *Broker) attestBranch(ctx context.Context, r *store.Record, branch store.PushedBranch) error {
	places := []policy.Repository{r.Grant.Repo}
	if r.Grant.HasUpstream() && isProposed(r, branch) {
		places = []policy.Repository{r.Grant.Upstream, r.Grant.Repo}
	}
	for _, repo := range places {
		first, err := b.store.IntendEvidence(ctx, r.ID, repo.Name, branch.Tip)
		if err != nil {
			return err
		}
		if !first {
			return errAttestedElsewhere
		}
		posted := b.post(ctx, r, branch, repo)
		if err := b.store.FinishEvidence(ctx, r.ID, posted); err != nil || posted.Result != policy.Failed {
			return err
		}
	}
	return nil
}

func (b *Broker) post(
	ctx context.Context, r *store.Record, branch store.PushedBranch, repo policy.Repository,
) policy.PostedEvidence {
	ctx, cancel := context.WithTimeout(ctx, attestTimeout)
	defer cancel()
	sent := false
	write := func(now policy.Repository) providers.Evidence {
		sent = true
		return evidence.Of(r, branch, now.Public || r.Grant.MostPublic().Public)
	}
	// A second check or comment would stand beside the first, so only the steps before the post are repeated.
	err := (&retry.Waiter{Limit: attestOutage}).Do(ctx, func() error {
		err := b.credentials.Attest(ctx, r.Grant.Forge, repo, write)
		if !sent && providers.IsOutage(err) {
			return retry.Passing(err, 0)
		}
		return err
	})
	posted := policy.PostedEvidence{Repo: repo.Name, Commit: branch.Tip}
	switch {
	case err == nil:
		posted.Result = policy.Succeeded
	case !sent || errors.Is(err, providers.ErrNotPermitted):
		posted.Result, posted.Detail = policy.Failed, err.Error()
	default:
		posted.Result, posted.Detail = policy.Unknown, err.Error()
	}
	return posted
}
