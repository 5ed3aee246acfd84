package report

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"jobpass/policy"
	"jobpass/store"
)

// addSource reads what a log holds besides jobs: refused requests for one, changes to
// the broker, and the tokens with which the broker looked up repositories.
func (b *builder) addSource(ctx context.Context, log store.Log) error {
	status, err := log.Status(ctx)
	if err != nil {
		return err
	}
	b.Sources = append(b.Sources, source{log.Name(), status})
	if status.Pruned > 0 && !b.Period.Since.After(status.PrunedAt) {
		b.note("Jobs granted up to %s UTC were archived and pruned from %s, and are not in this report.",
			stamp(status.PrunedAt), log.Name())
	}
	if _, err := log.PublicKey(ctx); err != nil {
		b.note("%s was read without its state key, "+
			"so a record that was edited and hashed anew does not show as altered.",
			log.Name())
	}
	if err := b.addConfigured(ctx, log, status); err != nil || b.Filter.needsJob() {
		return err
	}
	open := map[uint64]store.Credential{}
	err = eachJobless(ctx, log, b.Period, func(e *store.Event, detail store.Detail) bool {
		if e.Sum() != e.Hash {
			b.flag("", flags{{Kind: Altered, Detail: fmt.Sprintf("event %d is not the one that was written", e.Seq)}})
		}
		switch d := detail.(type) {
		case store.AdminEvent:
			b.addChange(e, d)
		case store.GrantRefused:
			b.addRefusedGrant(e.Time, d)
		case store.CredentialChanged:
			if d.ID == e.Seq && !b.Filter.narrows() {
				open[d.ID] = d.Credential
			}
			b.followLookup(open, d.Credential)
		}
		return true
	})
	if err == nil && len(open) > 0 && !b.Period.Until.IsZero() {
		afterwards := Period{b.Period.Until, b.Period.Until.Add(lookupLife)}
		err = eachJobless(ctx, log, afterwards, func(_ *store.Event, detail store.Detail) bool {
			if d, ok := detail.(store.CredentialChanged); ok {
				b.followLookup(open, d.Credential)
			}
			return len(open) > 0
		})
	}
	for _, id := range slices.Sorted(maps.Keys(open)) {
		b.addLookup(open[id])
	}
	return err
}

func (b *builder) followLookup(open map[uint64]store.Credential, c store.Credential) {
	if _, followed := open[c.ID]; !followed {
		return
	}
	switch open[c.ID] = c; {
	case c.Job != "":
		delete(open, c.ID) // It was minted ahead of its job, whose record has the rest.
	case !isOpen(c):
		delete(open, c.ID)
		b.addLookup(c)
	}
}

func (b *builder) addLookup(c store.Credential) { b.Summary.Lookups[b.examineLookup(c)]++ }

// examineLookup raises the findings of a look-up token, and returns its fate.
func (b *builder) examineLookup(c store.Credential) policy.Fate {
	if c.Fate == policy.FateInUse && b.options.Now.Sub(c.Minted) > lateAfter {
		c.Fate, c.Unneeded = policy.FatePending, c.Minted
	}
	var fs flags
	fs.examineCredential(&c, true)
	b.flag("", fs)
	return c.Fate
}

func (b *builder) addRefusedGrant(at time.Time, d store.GrantRefused) {
	bare := func(repo string) string { return strings.TrimSuffix(repo, ".git") }
	otherIdentity := b.Filter.Identity != "" && b.Filter.Identity != d.Identity
	otherRepo := b.Filter.Repo != "" && !strings.EqualFold(bare(b.Filter.Repo), bare(d.Refusal.Target))
	otherPerson := b.Filter.Subject != "" && !strings.EqualFold(b.Filter.Subject, d.Subject)
	if otherIdentity || otherRepo || otherPerson {
		return
	}
	b.Summary.RefusedGrants += 1 + d.Unlisted
	b.histogram.add(at, 0, 1+d.Unlisted)
	if len(b.RefusedGrants) < maxRefusedGrants {
		b.RefusedGrants = append(b.RefusedGrants, refusedGrant{at, d})
	}
}

// eachJobless passes on a period's events of no job, until each returns false.
func eachJobless(ctx context.Context, log store.Log, p Period, each func(*store.Event, store.Detail) bool) error {
	q := store.EventQuery{Jobless: true, Since: p.Since, Until: p.Until, Limit: pageSize}
	for {
		events, err := log.Events(ctx, q)
		if err != nil || len(events) == 0 {
			return err
		}
		for i := range events {
			e := &events[i]
			seenAlready := e.Time.Equal(q.Since) && e.Seq <= q.After
			if e.Time.Before(q.Since) || seenAlready {
				return fmt.Errorf("%s: %w: event %d is not where its time belongs", log.Name(), store.ErrDamaged, e.Seq)
			}
			detail, err := e.Detail()
			if err != nil {
				return fmt.Errorf("%s: %w", log.Name(), err)
			}
			if q.Since, q.After = e.Time, e.Seq; !each(e, detail) {
				return nil
			}
		}
	}
}
