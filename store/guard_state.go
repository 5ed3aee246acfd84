package store

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"jobpass/internal/secret"
)

// maxBaseTips bounds the tips that are kept for a job, since every write rewrites its row.
const maxBaseTips = 256

// guardState is what the content guard needs to know of a live job, on any replica.
// It is no part of the record, and is dropped when the job ends.
type guardState struct {
	// BaseTips are where the job saw its bases, oldest first.
	BaseTips []string `json:"base_tips,omitzero"`
	// Start is the commit whose lock files count, or "" if none was found. It is nil until that is settled.
	Start *string `json:"start,omitzero"`
	// Leased holds the secret values of the job's leases, sealed.
	Leased []byte `json:"leased,omitzero"`
}

// WithBaseTips returns known with the ids that it lacks, and whether there were any.
// Past the limit the first and the latest stay: a job builds on those.
func WithBaseTips(known, ids []string) (all []string, grew bool) {
	all = slices.Clone(known)
	for _, id := range ids {
		if slices.Contains(all, id) {
			continue
		}
		if len(all) >= maxBaseTips {
			all = slices.Delete(all, maxBaseTips/2, maxBaseTips/2+1)
		}
		all, grew = append(all, id), true
	}
	return all, grew
}

// NoteBaseTips adds to the tips at which a live job has seen its bases.
func (s *Store) NoteBaseTips(ctx context.Context, job string, ids []string) error {
	return s.updateJob(ctx, job, func(t *txn) error {
		st, err := t.liveJob(job)
		if err != nil {
			return err
		}
		if all, grew := WithBaseTips(st.Guard.BaseTips, ids); grew {
			st.Guard.BaseTips = all
			t.save(st)
		}
		return nil
	})
}

// BaseTips returns what NoteBaseTips stored.
func (s *Store) BaseTips(ctx context.Context, job string) ([]string, error) {
	guard, _, err := s.guardState(ctx, job)
	return guard.BaseTips, err
}

// KeepLeased stores, sealed, the secret values that a live job is about to be handed.
func (s *Store) KeepLeased(ctx context.Context, job string, values []secret.Value) error {
	revealed := make([][]byte, len(values))
	for i, value := range values {
		revealed[i] = []byte(value.Reveal())
	}
	plaintext, err := json.Marshal(revealed)
	if err != nil {
		return err
	}
	return s.updateJob(ctx, job, func(t *txn) error {
		st, err := t.liveJob(job)
		if err == nil {
			st.Guard.Leased = t.keys.sealing.Seal(nil, nil, plaintext, t.keys.leasedFor(job))
			t.save(st)
		}
		return err
	})
}

// Leased returns what KeepLeased stored.
func (s *Store) Leased(ctx context.Context, job string) ([]secret.Value, error) {
	if s.keys.Load() == nil {
		return nil, s.opts.NoKey
	}
	guard, keys, err := s.guardState(ctx, job)
	if err != nil || guard.Leased == nil {
		return nil, err
	}
	var revealed [][]byte
	plaintext, err := keys.sealing.Open(nil, nil, guard.Leased, keys.leasedFor(job))
	if err != nil || json.Unmarshal(plaintext, &revealed) != nil {
		return nil, damaged("the leased secrets of job %q cannot be unsealed", job)
	}
	values := make([]secret.Value, len(revealed))
	for i, value := range revealed {
		values[i] = secret.New(string(value))
	}
	return values, nil
}

func (k *keyring) leasedFor(job string) []byte { return fmt.Appendf(nil, "%s leased %q", k.log, job) }

// guardState fails for a job that has ended, whose empty state would let more through.
func (s *Store) guardState(ctx context.Context, job string) (guard guardState, keys *keyring, err error) {
	err = s.viewJob(ctx, job, func(v snapshot) error {
		st, err := v.readState(job)
		switch {
		case err != nil:
			return err
		case st.Ended != nil:
			return ErrEnded
		}
		guard, keys = st.Guard, v.keys
		return nil
	})
	return guard, keys, err
}
