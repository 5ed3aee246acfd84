package store

import (
	"context"
	"time"

	"jobpass/policy"
	"jobpass/store/backend"
)

// jobWidened is "job.widened": what was added to a live job, and by whom.
type jobWidened struct {
	policy.Addition
	// By is an identity's name, or "handle".
	By string `json:"by"`
}

func (jobWidened) eventType() string { return backend.WidenedType }

// A RecordedAddition is one widening of a live job.
type RecordedAddition struct {
	At time.Time `json:"at"`
	policy.Addition
	By string `json:"by"`
}

// WidenedGrant returns the job's grant with all that was added to it.
func (r *Record) WidenedGrant() *policy.Grant {
	grant := &r.Grant
	for _, added := range r.Additions {
		grant = grant.With(added.Addition)
	}
	return grant
}

// Widen judges an addition and records it in one transaction, so that two at once cannot pass a
// limit together. It returns the job as it then is. A verdict against the addition is a
// *policy.Refusal, and for a job that is not live the error is ErrEnded.
func (s *Store) Widen(ctx context.Context, id string, addition policy.Addition, by string) (*Job, error) {
	// The rule is enforced from the job's row, which must say what its event does.
	for _, text := range append([]string{addition.String()}, addition.Downloads...) {
		if s.opts.Secrets.Mask(text) != text {
			return nil, policy.RuleSecret.Refuse("the address holds what looks like a credential", "leave that out")
		}
	}
	ids := []string{id}
	err := s.updateReading(ctx, backend.Reads{States: ids, Jobs: onlyValid(ids), Live: ids}, func(t *txn) error {
		st, err := t.liveJob(id)
		if err != nil {
			return err
		}
		row, err := t.Job(id)
		if err != nil {
			return err
		}
		job, _, err := t.keys.decodeJob(row)
		if err != nil {
			return err
		}
		if refusal := job.Grant.DecideAddition(addition); refusal != nil {
			return refusal
		}
		st.Additions = append(st.Additions, addition)
		t.record(st, jobWidened{addition, s.quote(by)})
		return t.putOff(st, addition.Time.Std())
	})
	if err != nil {
		return nil, err
	}
	return s.Job(ctx, id)
}

func (t *txn) putOff(st *state, by time.Duration) error {
	live, err := t.Live(st.id)
	if err != nil {
		return err
	}
	if live.ID == "" {
		return ErrEnded
	}
	st.Expires = st.Expires.Add(by).Truncate(time.Microsecond)
	live.Expires = st.Expires
	t.edit().Beats = []backend.Live{live}
	t.announce(live)
	return nil
}

// checkCurrent stops a write that was vetted by a grant from before the job got a private source.
// Another replica may have let it read that source a moment ago.
func (st *state) checkCurrent(grant *policy.Grant) error {
	missed := st.Additions[min(grant.Additions, len(st.Additions)):]
	if len(missed) > 0 && grant.With(missed...).NeedsPrivateRepo() != grant.NeedsPrivateRepo() {
		return &policy.RetryError{After: time.Second, Why: "the job has just been widened"}
	}
	return nil
}
