package store

import (
	"context"
	"fmt"

	"jobpass/policy"
)

// Assign gives a job a credential that was minted for it before it existed, and so is stored with no job.
// From then on it is like any other of the job's. After an error it is as it was, and the caller must revoke it.
//
// The change is recorded twice, among the events of no job and among the job's, since each is read alone.
func (s *Store) Assign(ctx context.Context, minted Secret, job string) error {
	return s.updateWithCounts(context.WithoutCancel(ctx), job, func(t *txn) error {
		st, err := t.liveJob(job)
		if err != nil {
			return err
		}
		c, err := t.credential(minted.ID)
		if err != nil {
			return err
		}
		if c == nil || c.Job != "" || c.Fate != policy.FateInUse {
			return fmt.Errorf("credential %d is no longer free for a job", minted.ID)
		}
		c.Job, st.Credentials = job, append(st.Credentials, c.ID)
		t.putCredential(&openCredential{Credential: c.Credential, sealed: t.keys.seal(&c.Credential, minted.Token)})
		t.record(nil, CredentialChanged{c.Credential})
		t.record(st, CredentialChanged{c.Credential})
		return nil
	})
}
