package report

import (
	"context"
	"maps"
	"slices"

	"jobpass/policy"
	"jobpass/store"
)

// lasting are the kinds of finding that can hold, or arise, after their job has ended.
var lasting = []Kind{Altered, Pending, Late, Lost}

// addEarlier adds the findings of jobs that were granted before the period, as far as
// they arose in it or still hold. The jobs themselves stay out of the report.
func (b *builder) addEarlier(ctx context.Context, logs []store.Log) error {
	if !b.options.Earlier || b.Period.Since.IsZero() {
		return nil
	}
	flagged := 0
	err := b.eachRecord(ctx, logs, Period{Until: b.Period.Since}, func(r *store.Record) error {
		if found := b.examineEarlier(r); len(found) > 0 {
			b.flag(r.ID, found)
			flagged++
		}
		return nil
	})
	if err != nil {
		return err
	}
	if flagged > 0 {
		b.note("The findings include those of %s granted before the period.", count(flagged, "job"))
	}
	for _, log := range logs {
		if err := b.addEarlierLookups(ctx, log); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) examineEarlier(r *store.Record) flags {
	end := r.Expires
	if r.Ended != nil {
		end = r.Ended.At
	}
	if ranInPeriod := !end.Before(b.Period.Since); ranInPeriod {
		return examine(r, b.options.Now)
	}
	r.Credentials = slices.DeleteFunc(r.Credentials, b.settledEarlier)
	return slices.DeleteFunc(examine(r, b.options.Now), func(f flag) bool { return !slices.Contains(lasting, f.Kind) })
}

func (b *builder) settledEarlier(c store.Credential) bool {
	return !isOpen(c) && c.Died.Before(b.Period.Since)
}

func isOpen(c store.Credential) bool {
	return c.Fate == policy.FateMinting || c.Fate == policy.FateInUse || c.Fate == policy.FatePending
}

// addEarlierLookups does the same for the broker's own tokens, which match no filter.
func (b *builder) addEarlierLookups(ctx context.Context, log store.Log) error {
	if b.Filter.narrows() {
		return nil
	}
	unsettled := map[uint64]store.Credential{}
	err := eachJobless(ctx, log, Period{}, func(e *store.Event, detail store.Detail) bool {
		earlier := e.Time.Before(b.Period.Since)
		if d, ok := detail.(store.CredentialChanged); ok {
			_, followed := unsettled[d.ID]
			if d.Job != "" || b.settledEarlier(d.Credential) {
				delete(unsettled, d.ID)
			} else if earlier || followed {
				unsettled[d.ID] = d.Credential
			}
		}
		return earlier || len(unsettled) > 0
	})
	for _, id := range slices.Sorted(maps.Keys(unsettled)) {
		b.examineLookup(unsettled[id])
	}
	return err
}
