package store

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"jobpass/internal/secret"
	"jobpass/policy"
	"jobpass/store/backend"
)

// mintTimeout is how long a mint, or the use of a credential that has no job, may
// take before the queue assumes that its process has died.
const mintTimeout = 2 * time.Minute

// A CredentialKind is what a credential is for.
type CredentialKind string

// The kinds of credential.
const (
	ForgeToken CredentialKind = "forge"
	Lease      CredentialKind = "lease"
	// EgressKey is the standing key of a model or registry rule.
	EgressKey CredentialKind = "egress"
	// Session is one of an AWS role, whose ARN is its source.
	Session CredentialKind = "session"
)

// A Credential describes a real credential, without its secret.
type Credential struct {
	// ID is the number of the credential's first event.
	ID uint64 `json:"id"`
	// Job is empty for one that the broker uses by itself, as to look up a repository.
	Job  string         `json:"job,omitzero"`
	Kind CredentialKind `json:"kind"`
	// Source is the forge's name, the path of the lease, or the egress rule's host.
	Source string `json:"source"`
	// Address is the URL of the server that made it. A name can come to
	// mean another server, and the credential must never be sent there.
	Address string `json:"address,omitzero"`
	// Scope is what was asked for, such as "write acme/widgets".
	Scope string `json:"scope,omitzero"`
	// Permissions are what its maker said that it can do.
	Permissions map[string]string `json:"permissions,omitzero"`

	Fate    policy.Fate `json:"fate"`
	Minted  time.Time   `json:"minted_at,omitzero"`
	Expires time.Time   `json:"expires_at,omitzero"`
	// Unneeded is when it should have died, and Died when it did.
	Unneeded time.Time `json:"unneeded_at,omitzero"`
	Died     time.Time `json:"died_at,omitzero"`
	// Attempts counts the revocations that failed, and Error is the last failure.
	Attempts int    `json:"attempts,omitzero"`
	Error    string `json:"error,omitzero"`
}

// A Secret is a credential with what is needed to use or revoke it.
type Secret struct {
	Credential
	Token secret.Value
}

// An openCredential is a row of the table of those whose fate is open.
type openCredential struct {
	Credential
	// Owner is the run that uses a credential which has no job, and that was to revoke it.
	Owner string `json:"owner,omitzero"`

	due    time.Time
	sealed []byte
}

func decodeCredential(row backend.Credential) (*openCredential, error) {
	if row.Data == nil {
		return nil, nil
	}
	c := &openCredential{due: row.Due, sealed: row.Sealed}
	if err := json.Unmarshal(row.Data, c); err != nil || c.ID != row.ID {
		return nil, damaged("credential %d cannot be read", row.ID)
	}
	return c, nil
}

func (s *Store) logDamaged(credential uint64) {
	s.opts.Log.Error(`a credential's row is damaged, so it cannot be revoked; `+
		`"jobpass report" shows its source and expiry`, "credential", credential)
}

// credential returns nil for one whose fate is final.
func (t *txn) credential(id uint64) (*openCredential, error) {
	row, err := t.Credential(id)
	if err != nil {
		return nil, err
	}
	return decodeCredential(row)
}

func (t *txn) putCredential(c *openCredential) {
	data, err := json.Marshal(c)
	t.failed = errors.Join(t.failed, err)
	row := backend.Credential{ID: c.ID, Due: c.due, Data: data, Sealed: c.sealed}
	t.edit().Credentials = append(t.change.Credentials, row)
}

// jobOf returns nil for a credential that has no job, or no longer has a readable one.
func (t *txn) jobOf(c *Credential) (*state, error) {
	st, err := t.job(c.Job)
	if isUnreadable(err) {
		return nil, nil
	}
	return st, err
}

// Intend records that a credential is about to be minted, and returns it with its
// id. The caller sets Job, Kind, Source, Address and Scope, and goes on to Minted
// or MintFailed. For a job that is not live the error is ErrEnded.
func (s *Store) Intend(ctx context.Context, c Credential) (Credential, error) {
	err := s.updateWithCounts(ctx, c.Job, func(t *txn) (err error) {
		var st *state
		c.ID, c.Fate = t.head.Seq+1, policy.FateMinting
		if c.Job != "" {
			if st, err = t.liveJob(c.Job); err != nil {
				return err
			}
			st.Credentials = append(st.Credentials, c.ID)
		}
		t.putCredential(&openCredential{Credential: c, due: t.now.Add(mintTimeout)})
		t.record(st, CredentialChanged{c})
		return nil
	})
	return c, err
}

// Minted seals and stores the token, or lease id, of a credential from Intend, in
// which the caller has set Expires and Permissions. If the job has ended meanwhile,
// the token goes straight into the revocation queue and the error is ErrEnded.
// After any other error the token is not stored, and the caller must revoke it.
//
// A credential with no job is queued with a delay, in case its user dies before it
// calls Release or Settle.
func (s *Store) Minted(ctx context.Context, c Credential, token secret.Value) error {
	late := false
	err := s.updateJob(context.WithoutCancel(ctx), c.Job, func(t *txn) error {
		st, err := t.jobOf(&c)
		if err != nil {
			return err
		}
		c.Fate, c.Minted, c.Expires = policy.FateInUse, t.now, c.Expires.UTC()
		open := &openCredential{Credential: c, sealed: t.keys.seal(&c, token)}
		if st != nil && !slices.Contains(st.Credentials, c.ID) {
			st.Credentials = append(st.Credentials, c.ID) // it was given up as lost
		}
		if late = c.Job != "" && (st == nil || !st.live(t.now)); late {
			t.enqueue(open, t.now)
		} else {
			if c.Job == "" {
				open.due, open.Owner = t.now.Add(mintTimeout), s.opts.Owner
			}
			t.putCredential(open)
		}
		t.record(st, CredentialChanged{open.Credential})
		return nil
	})
	if err == nil && late {
		return ErrEnded
	}
	return err
}

// MintFailed records that an intended credential was not made.
func (s *Store) MintFailed(ctx context.Context, id uint64, why error) error {
	return s.changeCredential(ctx, id, func(t *txn, c *openCredential) error {
		if c.Fate != policy.FateMinting {
			return nil
		}
		c.Error = s.quote(why.Error())
		return t.closeCredential(c, policy.FateNotMinted, time.Time{})
	})
}

// Renewed records the new expiry of a lease.
func (s *Store) Renewed(ctx context.Context, id uint64, expires time.Time) error {
	return s.changeCredential(ctx, id, func(t *txn, c *openCredential) error {
		c.Expires = expires.UTC()
		t.putCredential(c)
		return t.recordCredential(&c.Credential)
	})
}

// Release queues a credential that is no longer needed, as when a newer one has
// taken its place. Those that are left are queued when their job ends.
func (s *Store) Release(ctx context.Context, id uint64) error {
	return s.changeCredential(ctx, id, func(t *txn, c *openCredential) error {
		if c.Fate != policy.FateInUse {
			return nil
		}
		t.enqueue(c, t.now)
		return t.recordCredential(&c.Credential)
	})
}

// changeCredential does nothing to a credential whose fate is final.
func (s *Store) changeCredential(ctx context.Context, id uint64, change func(*txn, *openCredential) error) error {
	return s.updateReading(context.WithoutCancel(ctx), backend.Reads{Credentials: []uint64{id}}, func(t *txn) error {
		c, err := t.credential(id)
		if err != nil || c == nil {
			return err
		}
		return change(t, c)
	})
}

func (t *txn) recordCredential(c *Credential) error {
	st, err := t.jobOf(c)
	if err == nil {
		t.record(st, CredentialChanged{*c})
	}
	return err
}

// closeCredential gives a credential its final fate, and destroys its sealed token.
func (t *txn) closeCredential(c *openCredential, fate policy.Fate, died time.Time) error {
	st, err := t.jobOf(&c.Credential)
	if err != nil {
		return err
	}
	if st != nil {
		st.Credentials = slices.DeleteFunc(st.Credentials, func(id uint64) bool { return id == c.ID })
	}
	c.Fate, c.Died = fate, died
	t.edit().DropCredentials = append(t.change.DropCredentials, c.ID)
	t.record(st, CredentialChanged{c.Credential})
	return nil
}

// Share records, before its first use, that a job is served with a standing
// credential. The caller sets Job, Kind, Source and Address. Repeats change nothing.
func (s *Store) Share(ctx context.Context, c Credential) error {
	return s.updateWithCounts(ctx, c.Job, func(t *txn) error {
		st, err := t.liveJob(c.Job)
		if err != nil {
			return err
		}
		if name := string(c.Kind) + " " + c.Source; !slices.Contains(st.Shared, name) {
			st.Shared = append(st.Shared, name)
			c.ID, c.Fate = t.head.Seq+1, policy.FateShared
			t.record(st, CredentialChanged{c})
		}
		return nil
	})
}

// Secrets returns the credentials that a job has in use, oldest first, for another
// replica or a restarted broker to go on with.
func (s *Store) Secrets(ctx context.Context, id string) (secrets []Secret, err error) {
	if s.keys.Load() == nil {
		return nil, s.opts.NoKey
	}
	err = s.viewReading(ctx, backend.Reads{States: onlyValid([]string{id})}, func(v snapshot) error {
		t := &txn{snapshot: v, store: s}
		st, err := t.job(id)
		if err != nil {
			return err
		}
		v.Expect(backend.Reads{Credentials: st.Credentials})
		for _, credential := range st.Credentials {
			c, err := t.credential(credential)
			if err != nil {
				return err
			}
			if c == nil || c.Fate != policy.FateInUse || c.Job != id {
				continue
			}
			token, err := v.keys.unseal(&c.Credential, c.sealed)
			if err != nil {
				return err
			}
			secrets = append(secrets, Secret{c.Credential, token})
		}
		return nil
	})
	return secrets, err
}
