package store

import (
	"context"
	"math/bits"
	"slices"
	"time"

	"jobpass/policy"
	"jobpass/store/backend"
)

const (
	// takenFor is how long a revocation is left to the process that took it.
	takenFor = 30 * time.Second
	// A failed revocation waits firstRetry, and twice as long each time up to lastRetry.
	firstRetry = time.Second
	lastRetry  = 2 * time.Minute
	// maxQueue is how much of the queue one call looks at.
	maxQueue = 100_000
)

func (t *txn) enqueue(c *openCredential, unneeded time.Time) {
	c.Fate, c.Unneeded, c.due, t.queued = policy.FatePending, unneeded, t.now, true
	t.putCredential(c)
}

// Queued returns a channel that is closed when this process next queues a
// revocation. Get it before Take. Retries, and what other processes leave, need polling.
func (s *Store) Queued() <-chan struct{} { return s.queued.next() }

// Queue returns the credentials that wait to be revoked, in the order of their turns.
func (s *Store) Queue(ctx context.Context) ([]Credential, error) {
	queue, err := s.readQueue(ctx)
	var pending []Credential
	for _, c := range queue {
		if c.Fate == policy.FatePending {
			pending = append(pending, c.Credential)
		}
	}
	return pending, err
}

func (s *Store) readQueue(ctx context.Context) (queue []*openCredential, err error) {
	err = s.view(ctx, func(rows backend.Rows) error {
		all, err := rows.Queue(maxQueue)
		if err != nil {
			return err
		}
		for _, row := range all {
			c, err := decodeCredential(row)
			if err != nil || c == nil {
				s.logDamaged(row.ID)
				continue
			}
			queue = append(queue, c)
		}
		return nil
	})
	return queue, err
}

// Take hands out up to limit revocations that are due and that can accepts; nil
// accepts all. The caller reports each to Settle, and until then, or for 30 seconds,
// no other process gets it. Credentials that have lapsed are closed on the way. When
// nothing is due, it only reads.
func (s *Store) Take(ctx context.Context, limit int, can func(Credential) bool) (taken []Secret, err error) {
	// A round that only closes credentials has not reached those behind them.
	for len(taken) == 0 {
		due, err := viewOne(ctx, s, func(rows backend.Rows) ([]*openCredential, error) {
			return findDue(rows, s.now(), min(limit, 1), can)
		})
		if err != nil || len(due) == 0 {
			return nil, err
		}
		if err := s.update(ctx, func(t *txn) (err error) { taken, err = t.take(limit, can); return err }); err != nil {
			return nil, err
		}
	}
	return taken, nil
}

func (t *txn) take(limit int, can func(Credential) bool) (taken []Secret, err error) {
	due, err := findDue(t, t.now, limit, can)
	for i := 0; err == nil && i < len(due); i++ {
		switch c := due[i]; {
		case c.Fate == policy.FateMinting:
			err = t.closeCredential(c, policy.FateLost, time.Time{})
		case c.Lapsed(t.now):
			err = t.closeCredential(c, policy.FateExpired, c.Expires)
		default:
			if c.Fate == policy.FateInUse {
				c.Fate, c.Unneeded = policy.FatePending, c.Minted
			}
			token, unsealErr := t.keys.unseal(&c.Credential, c.sealed)
			if unsealErr != nil {
				// One damaged row must not hold up the revocation of the others.
				err = t.postpone(c, unsealErr)
				continue
			}
			c.due = t.now.Add(takenFor)
			t.putCredential(c)
			taken = append(taken, Secret{c.Credential, token})
		}
	}
	return taken, err
}

// findDue returns up to limit credentials to revoke, and a batch of those before them
// that only need closing. It reads further into the queue only when the front yields none.
func findDue(rows backend.Rows, now time.Time, limit int, can func(Credential) bool) ([]*openCredential, error) {
	var due []*openCredential
	for read := limit; read > 0; read *= 8 {
		queue, err := rows.Queue(min(read, maxQueue))
		if err != nil {
			return nil, err
		}
		revocable := 0
		for _, row := range queue {
			if row.Due.After(now) || revocable == limit || len(due)-revocable == maxBatch {
				return due, nil
			}
			switch c, err := decodeCredential(row); {
			case err != nil || c == nil: // readQueue logs it
			case c.Fate == policy.FateMinting || c.Lapsed(now):
				due = append(due, c)
			case can == nil || can(c.Credential):
				due, revocable = append(due, c), revocable+1
			}
		}
		if len(due) > 0 || len(queue) < read {
			break
		}
	}
	return due, nil
}

// Lapsed reports whether the credential has died by itself. It is never true of a
// lease: another replica may have renewed it, and its server may have failed to
// revoke it, so only a revocation settles the matter.
func (c *Credential) Lapsed(now time.Time) bool {
	return c.Kind != Lease && !c.Expires.IsZero() && now.After(c.Expires)
}

// Settle records an attempt to revoke a credential. With a nil failure the
// credential is revoked; otherwise it is tried again later, until it lapses.
func (s *Store) Settle(ctx context.Context, id uint64, failure error) error {
	return s.changeCredential(ctx, id, func(t *txn, c *openCredential) error {
		if c.Unneeded.IsZero() {
			c.Unneeded = t.now
		}
		if failure == nil {
			return t.closeCredential(c, policy.FateRevoked, t.now)
		}
		if c.sealed == nil {
			// Minted could not store the token, so nobody can try again.
			c.Error = t.store.quote(failure.Error())
			return t.closeCredential(c, policy.FateLost, time.Time{})
		}
		return t.postpone(c, failure)
	})
}

// Settled reports whether a credential's fate is final.
func (s *Store) Settled(ctx context.Context, id uint64) (settled bool, err error) {
	err = s.view(ctx, func(rows backend.Rows) error {
		row, err := rows.Credential(id)
		settled = err == nil && row.Data == nil
		return err
	})
	return settled, err
}

func (t *txn) postpone(c *openCredential, failure error) error {
	c.due = t.now.Add(min(firstRetry<<min(c.Attempts, 10), lastRetry))
	c.Fate, c.Attempts, c.Error = policy.FatePending, c.Attempts+1, t.store.quote(failure.Error())
	t.putCredential(c)
	// Only the 1st, 2nd, 4th, 8th… failure gets an event, so an outage does not fill the log.
	if bits.OnesCount(uint(c.Attempts)) > 1 {
		return nil
	}
	return t.recordCredential(&c.Credential)
}

// RetryNow makes every pending revocation due, and that of each token which a dead run used
// for itself, as a broker does when it starts. One that another process is making may then be
// made twice, which is harmless.
func (s *Store) RetryNow(ctx context.Context) error {
	return s.makeDue(ctx, func(c *openCredential) bool {
		isOrphan := c.Owner != "" && s.opts.Dead != nil && s.opts.Dead(c.Owner)
		return c.Fate == policy.FatePending || isOrphan
	})
}

// TakeOver is RetryNow for a broker that has the store to itself and has minted
// nothing yet. Whatever was being minted, or was in use without a job, is then a
// dead process's, and need not wait to be given up.
func (s *Store) TakeOver(ctx context.Context) error {
	return s.makeDue(ctx, func(*openCredential) bool { return true })
}

func (s *Store) makeDue(ctx context.Context, picks func(*openCredential) bool) error {
	queue, err := s.readQueue(ctx)
	if err != nil {
		return err
	}
	now := s.now()
	queue = slices.DeleteFunc(queue, func(c *openCredential) bool { return !picks(c) || !c.due.After(now) })
	for part := range slices.Chunk(queue, maxBatch) {
		var reads backend.Reads
		for _, seen := range part {
			reads.Credentials = append(reads.Credentials, seen.ID)
		}
		err := s.updateReading(ctx, reads, func(t *txn) error {
			for _, seen := range part {
				c, err := t.credential(seen.ID)
				if err != nil {
					return err
				}
				if c != nil {
					c.due, t.queued = t.now, true
					t.putCredential(c)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
