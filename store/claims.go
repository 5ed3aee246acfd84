package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"jobpass/policy"
	"jobpass/store/backend"
)

const heads = "refs/heads/"

func claimKey(g *policy.Grant, ref string) Hash {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %q", g.Forge.Name, g.Repo.ID, policy.FoldRef(ref)))
}

// claimOn returns the claim on a ref, in any spelling. A job that is no longer on record
// counts as ended.
func (t *txn) claimOn(g *policy.Grant, ref string) (policy.Claim, error) {
	id, err := t.Claim(claimKey(g, ref))
	if err != nil || id == "" {
		return policy.Claim{}, err
	}
	holder, err := t.job(id)
	if errors.Is(err, ErrNotFound) {
		return policy.Claim{Job: id}, nil
	}
	if err != nil {
		return policy.Claim{}, err
	}
	return policy.Claim{Job: id, Live: holder.live(t.now)}, nil
}

// claim gives a branch to the job, once package policy has allowed that.
func (t *txn) claim(st *state, g *policy.Grant, branch policy.Branch) {
	t.edit().Claims = append(t.change.Claims, backend.Claim{Key: claimKey(g, branch.Ref), Job: st.id})
	st.Holdings.Branches = append(st.Holdings.Branches, branch)
}

// release takes a ref from the job. An ended job's claim may have passed on already.
func (t *txn) release(st *state, g *policy.Grant, ref string) error {
	st.Holdings.Branches = slices.DeleteFunc(st.Holdings.Branches, func(b policy.Branch) bool { return b.Ref == ref })
	delete(st.Unconfirmed, ref)
	key := claimKey(g, ref)
	holder, err := t.Claim(key)
	if err == nil && holder == st.id {
		t.edit().Claims = append(t.change.Claims, backend.Claim{Key: key})
	}
	return err
}

// handOver gives a new job the branches that it resumes or continues.
func (t *txn) handOver(st *state, n *NewJob) error {
	if n.Resumes != "" {
		if err := t.inherit(st, n); err != nil {
			return err
		}
	}
	next := n.Grant.Continues
	if next.Branch == "" {
		return nil
	}
	if _, inherited := st.Holdings.Branch(heads + next.Branch); !inherited {
		branch := policy.Branch{Ref: heads + next.Branch, Tip: next.Tip, FastForwardOnly: !next.Rewrite}
		if err := t.takeOver(st, &n.Grant, branch); err != nil {
			return err
		}
	}
	if next.PullRequest != 0 && !st.Holdings.HasPullRequest(next.PullRequest) {
		st.Holdings.PullRequests = append(st.Holdings.PullRequests,
			policy.PullRequest{Number: next.PullRequest, Head: next.Branch, URL: n.PullRequest.URL})
	}
	return nil
}

func (t *txn) takeOver(st *state, g *policy.Grant, branch policy.Branch) error {
	claim, err := t.claimOn(g, branch.Ref)
	if err != nil {
		return err
	}
	if refusal := claim.DecideHandOver(branch.Ref); refusal != nil {
		return refusal
	}
	t.claim(st, g, branch)
	return nil
}

func (t *txn) inherit(st *state, n *NewJob) error {
	var row backend.Job
	var err error
	if validID(n.Resumes) {
		if row, err = t.Job(n.Resumes); err != nil {
			return err
		}
	}
	old, oldState, err := t.keys.decodeJob(row)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	past := policy.PastJob{ID: n.Resumes}
	if err == nil {
		past.Identity, past.Grant, past.Live = old.Identity, old.Grant, old.Live(t.now)
	}
	if refusal := n.Grant.DecideResume(n.Identity, past); refusal != nil {
		return refusal
	}
	for _, branch := range old.Holdings.Branches {
		claim, err := t.claimOn(&n.Grant, branch.Ref)
		if err != nil {
			return err
		}
		if claim.LostBy(old.ID) && !t.failedToResume(claim.Job, old.ID, branch.Ref) {
			continue
		}
		if err := t.takeOver(st, &n.Grant, branch); err != nil {
			return err
		}
		for _, commit := range oldState.Unconfirmed[branch.Ref] {
			st.attempt(branch.Ref, commit)
		}
	}
	for _, pr := range old.Holdings.PullRequests {
		if _, inherited := st.Holdings.Branch(heads + pr.Head); inherited {
			st.Holdings.PullRequests = append(st.Holdings.PullRequests, pr)
		}
	}
	return nil
}

// failedToResume reports whether a job inherited the ref from old, and was aborted before anybody got its pass.
// The ref is then still old's to hand on. A job that cannot be read counts as one that ran.
func (t *txn) failedToResume(id, old, ref string) bool {
	row, err := t.Job(id)
	if err != nil {
		return false
	}
	heir, _, err := t.keys.decodeJob(row)
	if err != nil || heir.Ended == nil || heir.Ended.Reason != policy.Aborted {
		return false
	}
	// A job gets the branch that it continues from whoever had it last.
	continued := policy.FoldRef(heads+heir.Grant.Continues.Branch) == policy.FoldRef(ref)
	return heir.Resumes == old && !continued
}

func (st *state) attempt(ref, commit string) {
	if st.Unconfirmed == nil {
		st.Unconfirmed = map[string][]string{}
	}
	st.Unconfirmed[ref] = append(st.Unconfirmed[ref], commit)
}
