package store

import (
	"context"

	"jobpass/policy"
)

// commitSigned is "commit.signed". It is stored before the job gets the signature.
type commitSigned struct {
	// Commit is the id that the commit has with its signature.
	Commit string `json:"commit"`
}

func (commitSigned) eventType() string { return "commit.signed" }

// Signed records the signature of a text, which becomes the commit with that id. In the same transaction it checks
// that the job is live and judges the text, so that replicas cannot pass the limit together. A verdict against it is
// a *policy.Refusal, which is not yet recorded.
func (s *Store) Signed(ctx context.Context, id string, grant *policy.Grant, text, commit string) error {
	return s.updateJob(ctx, id, func(t *txn) error {
		st, err := t.liveJob(id)
		if err != nil {
			return err
		}
		if refusal := grant.DecideSigning(id, text, st.Signatures); refusal != nil {
			return refusal
		}
		st.Signatures++
		t.record(st, commitSigned{commit})
		return nil
	})
}
