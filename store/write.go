package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"jobpass/policy"
)

// These bound a job's share of the disk.
const (
	maxJobWrites     = 20_000
	maxJobEventBytes = 16 << 20
	// maxListedCommits is how many of a push's commits its event names. The new
	// tips are always named, and they determine the rest.
	maxListedCommits = 1000
)

// A Write is an action whose intent is on record and whose outcome is not.
type Write struct {
	job    string
	seq    uint64
	grant  *policy.Grant
	action policy.Action
	// repeats is set on a new pull request that takes the place of an unanswered one.
	repeats bool

	// Unanswered may be set before Finish, on a new pull request that the forge neither made nor refused as
	// far as anyone knows. A forge allows one open pull request from a head to a base, so the job's next
	// attempt at the same one does not count against its limit again.
	Unanswered bool
}

// Holdings returns what a job owns now.
func (s *Store) Holdings(ctx context.Context, id string) (held policy.Holdings, err error) {
	err = s.viewJob(ctx, id, func(v snapshot) error {
		st, err := v.readState(id)
		if err == nil {
			held = st.Holdings
		}
		return err
	})
	return held, err
}

// Begin records the intent to write. In the same transaction it checks that the
// job is live, judges the action by the stored holdings, and claims the branches
// that a push creates. The grant is the job's own. A verdict against the action is
// a *policy.Refusal, which is already recorded.
func (s *Store) Begin(ctx context.Context, id string, grant *policy.Grant, action policy.Action) (*Write, error) {
	intent, err := s.intentOf(action)
	if err != nil {
		return nil, err
	}
	w := &Write{job: id, grant: grant, action: action}
	err = s.updateReading(ctx, readsOfWrite(id, grant, action), func(t *txn) error {
		st, err := t.liveJob(id)
		if err != nil {
			return err
		}
		if err := st.checkCurrent(grant); err != nil {
			return err
		}
		held, unanswered := st.Holdings, -1
		if open, opens := action.(policy.OpenPullRequest); opens {
			unanswered = slices.Index(st.Unanswered, branchesOf(open))
		}
		if w.repeats = unanswered >= 0; w.repeats {
			held.Opened--
		}
		if refusal := grant.Decide(action, held).Refusal; refusal != nil {
			return refusal
		}
		if st.Writes++; st.Writes > maxJobWrites || st.EventBytes > maxJobEventBytes {
			reason := fmt.Sprintf("a job's record holds at most %d writes and %s",
				maxJobWrites, policy.Size(maxJobEventBytes))
			return policy.RuleBudgetWrites.Refuse(reason, "go on in a new job").Of(action)
		}
		switch action := action.(type) {
		case policy.Push:
			if err := t.claimPushed(st, grant, action); err != nil {
				return err
			}
		case policy.OpenPullRequest:
			st.Holdings.Opened = held.Opened + 1
			if w.repeats {
				st.Unanswered = slices.Delete(st.Unanswered, unanswered, unanswered+1)
			}
		}
		t.startCounting(st)
		st.Counts.count(action, s.nameOf(action))
		w.seq = t.record(st, intent)
		return nil
	})
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		s.Refuse(ctx, id, refusal)
		return nil, refusal
	}
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (s *Store) intentOf(action policy.Action) (writeIntended, error) {
	intent := writeIntended{Kind: action.Kind(), Target: s.quote(action.Target())}
	switch a := action.(type) {
	case policy.Push:
		intent.UnlistedCommits = max(len(a.Commits)-maxListedCommits, 0)
		a.Commits = a.Commits[:len(a.Commits)-intent.UnlistedCommits]
		a.Found = a.Found[:min(len(a.Found), maxListedCommits)] // in the same order, so none that is listed is lost
		action = a
	case policy.OpenPullRequest:
		a.Title = s.quote(a.Title)
		action = a
	case policy.Egress:
		a.Path, a.Tool = s.quote(a.Path), s.quote(a.Tool)
		a.Call.Action, a.Call.Bucket = s.quote(a.Call.Action), s.quote(a.Call.Bucket)
		a.Call.Key, a.Call.Source = s.quote(a.Call.Key), s.quote(a.Call.Source)
		action = a
	}
	var err error
	intent.Action, err = json.Marshal(action)
	return intent, err
}

// claimPushed claims the branches that a push creates, and notes what it shows about
// those whose creation is still unconfirmed.
func (t *txn) claimPushed(st *state, g *policy.Grant, push policy.Push) error {
	for _, u := range push.Updates {
		if _, own := st.Holdings.Branch(u.Ref); !own {
			if err := t.claimCreated(st, g, u); err != nil {
				return err
			}
			continue
		}
		attempts, unconfirmed := st.Unconfirmed[u.Ref]
		if !unconfirmed {
			continue
		}
		if refusal := u.DecideUnconfirmed(attempts); refusal != nil {
			return refusal
		}
		if u.Old == "" {
			st.attempt(u.Ref, u.New)
		} else {
			st.confirm(u.Ref, u.Old)
		}
	}
	return nil
}

func (t *txn) claimCreated(st *state, g *policy.Grant, u policy.RefUpdate) error {
	if err := t.store.checkBranchName(policy.Push{}.Kind(), u.Ref); err != nil {
		return err
	}
	claim, err := t.claimOn(g, u.Ref)
	if err != nil {
		return err
	}
	if refusal := claim.DecidePush(st.id, u); refusal != nil {
		return refusal
	}
	t.claim(st, g, policy.Branch{Ref: u.Ref})
	st.attempt(u.Ref, u.New)
	return nil
}

func (st *state) confirm(ref, tip string) {
	delete(st.Unconfirmed, ref)
	for i := range st.Holdings.Branches {
		if st.Holdings.Branches[i].Ref == ref {
			st.Holdings.Branches[i].Tip = tip
		}
	}
}

// Finish records a write's outcome, also after its job has ended. A branch that
// was deleted, or certainly not created, stops being the job's.
func (s *Store) Finish(ctx context.Context, w *Write, outcome policy.Outcome) error {
	outcome.Detail = s.quote(outcome.Detail)
	outcome.PullRequest.URL = s.quote(outcome.PullRequest.URL)
	// The write has happened, so its record does not depend on whether anyone still waits.
	return s.updateReading(context.WithoutCancel(ctx), readsOfWrite(w.job, w.grant, w.action), func(t *txn) error {
		st, err := t.job(w.job)
		if err != nil {
			return err
		}
		switch action := w.action.(type) {
		case policy.Push:
			for _, u := range action.Updates {
				if err := t.settleRef(st, w.grant, u, outcome); err != nil {
					return err
				}
			}
		case policy.OpenPullRequest:
			failed, number := outcome.Result == policy.Failed, outcome.PullRequest.Number
			switch {
			case w.Unanswered || (failed && w.repeats):
				st.Unanswered = append(st.Unanswered, branchesOf(action))
			case failed:
				st.Holdings.Opened--
			case number > 0 && !st.Holdings.HasPullRequest(number):
				outcome.PullRequest.Head = action.Head
				st.Holdings.PullRequests = append(st.Holdings.PullRequests, outcome.PullRequest)
			}
		}
		t.record(st, writeFinished{w.seq, outcome})
		return nil
	})
}

// branchesOf names a pull request that has no number yet. No branch's name holds a space.
func branchesOf(open policy.OpenPullRequest) string { return open.Head + " " + open.Base }

func (t *txn) settleRef(st *state, g *policy.Grant, u policy.RefUpdate, outcome policy.Outcome) error {
	switch {
	case outcome.Result == policy.Failed || slices.Contains(outcome.Rejected, u.Ref):
		attempts := st.Unconfirmed[u.Ref]
		i := slices.Index(attempts, u.New)
		if i < 0 {
			return nil
		}
		if st.Unconfirmed[u.Ref] = slices.Delete(attempts, i, i+1); len(attempts) == 1 {
			return t.release(st, g, u.Ref)
		}
	case outcome.Result == policy.Unknown:
	case u.New == "":
		return t.release(st, g, u.Ref)
	default:
		st.confirm(u.Ref, u.New)
	}
	return nil
}
