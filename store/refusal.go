package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"jobpass/policy"
)

const (
	// maxListedRefusals is how many different refusals by one rule get an event in
	// a job. The limit is for each rule so that noise cannot hide an attack.
	maxListedRefusals = 20
)

// A refusalKey stands for one refusal of a job or, with whole set, for all by a rule.
type refusalKey struct {
	job, rule string
	sum       uint32
	whole     bool
}

// Refuse records a refusal. The first few different ones by each rule get an event
// before it returns; repeats and the rest are only counted, without I/O. Two are the
// same only if they read the same. The action stays refused whatever the store does,
// so a failure is logged and not returned.
func (s *Store) Refuse(ctx context.Context, id string, refusal *policy.Refusal) {
	r := s.quoteRefusal(refusal)
	sum := sha256.Sum256([]byte(strings.Join([]string{r.Action, r.Target, r.Reason, r.Hint}, "\x00")))
	key := refusalKey{job: id, rule: r.Rule, sum: binary.BigEndian.Uint32(sum[:])}
	state := s.counts.listingOf(key)
	if state == unlisted {
		err := s.updateJob(context.WithoutCancel(ctx), id, func(t *txn) (err error) {
			state, err = t.list(key, r)
			return err
		})
		if err == nil {
			s.counts.setListing(key, state)
		} else if state = unlisted; !errors.Is(err, ErrNotFound) {
			s.opts.Log.Warn("a refusal is counted but not listed", "job", id, "rule", r.Rule, "error", err)
		}
	}
	if state == listedNow {
		return
	}
	s.counts.edit(id, func(t *Counts) {
		bump(&t.Refusals, r.Rule, 1, plus)
		if state == listedBefore {
			bump(&t.Repeats, key.name(), 1, plus)
		}
	})
}

// A listing says whether a refusal has an event.
type listing int

const (
	unlisted listing = iota
	listedNow
	listedBefore
	// overLimit means that no more refusals by its rule get an event.
	overLimit
)

// list gives a refusal an event, and counts it, unless it has one or its rule is over the limit.
func (t *txn) list(key refusalKey, r policy.Refusal) (listing, error) {
	st, err := t.job(key.job)
	if err != nil {
		return unlisted, err
	}
	t.startCounting(st)
	sums := st.Listed[r.Rule]
	tooManyRules := sums == nil && len(st.Listed) >= maxCountedNames
	switch {
	case slices.Contains(sums, key.sum):
		return listedBefore, nil
	case st.Ended != nil || len(sums) >= maxListedRefusals || tooManyRules:
		return overLimit, nil
	}
	if st.Listed == nil {
		st.Listed = map[string][]uint32{}
	}
	st.Listed[r.Rule] = append(sums, key.sum)
	bump(&st.Counts.Refusals, r.Rule, 1, plus)
	t.record(st, actionRefused{r, key.name()})
	return listedNow, nil
}

func (s *Store) quoteRefusal(r *policy.Refusal) policy.Refusal {
	return *r.Quoted(s.quote)
}

// name is the refusal's in Counts.Repeats.
func (k refusalKey) name() string { return fmt.Sprintf("%s %08x", k.rule, k.sum) }

func (k refusalKey) wholeRule() refusalKey { return refusalKey{job: k.job, rule: k.rule, whole: true} }

// listingOf returns what this process remembers of a refusal.
func (c *counts) listingOf(key refusalKey) listing {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.refusals[key]:
		return listedBefore
	case c.refusals[key.wholeRule()]:
		return overLimit
	}
	return unlisted
}

func (c *counts) setListing(key refusalKey, state listing) {
	if state == overLimit {
		key = key.wholeRule()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	remember(&c.refusals, key)
}

// RefuseGrants records that authenticated callers were refused a job. Each gets an event,
// so the caller limits the rate.
func (s *Store) RefuseGrants(ctx context.Context, all ...GrantRefused) error {
	return s.update(context.WithoutCancel(ctx), func(t *txn) error {
		for _, refused := range all {
			refused.Refusal = s.quoteRefusal(&refused.Refusal)
			t.record(nil, refused)
		}
		return nil
	})
}
