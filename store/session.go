package store

import (
	"context"
	"time"

	"jobpass/policy"
)

// Lapses records that a credential from Intend was made and that nothing can revoke it, which is its final fate.
// The caller has set Expires. Its secret is not stored, so another replica takes one of its own. If the job has ended
// meanwhile, the error is ErrEnded.
func (s *Store) Lapses(ctx context.Context, c Credential) error {
	late := false
	err := s.updateJob(context.WithoutCancel(ctx), c.Job, func(t *txn) error {
		st, err := t.jobOf(&c)
		if err != nil {
			return err
		}
		late = st == nil || !st.live(t.now)
		c.Minted, c.Expires = t.now, c.Expires.UTC()
		return t.closeCredential(&openCredential{Credential: c}, policy.FateLapses, time.Time{})
	})
	if err == nil && late {
		return ErrEnded
	}
	return err
}
