package store

import (
	"context"
	"encoding/json"
	"slices"

	"jobpass/policy"
	"jobpass/store/backend"
)

// A database may be far away, so a transaction says beforehand which rows it will read, and those
// of a whole commit come in one round trip. A row that nobody named is still read, in a round trip of its own.

// updateJob is update for a change to one job.
func (s *Store) updateJob(ctx context.Context, id string, run func(*txn) error) error {
	return s.updateReading(ctx, backend.Reads{States: []string{id}}, run)
}

// viewJob is viewWithKeys for a view that reads one job's state and nothing else.
func (s *Store) viewJob(ctx context.Context, id string, read func(snapshot) error) error {
	return s.viewReading(ctx, backend.Reads{States: onlyValid([]string{id}), Last: true}, read)
}

// onlyValid leaves out what cannot be a job's id. A database may refuse such a text, and would
// then fail all the writes that share the commit.
func onlyValid(ids []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !validID(id) })
}

func readsOfWrite(id string, grant *policy.Grant, action policy.Action) backend.Reads {
	reads := backend.Reads{States: []string{id}}
	push, _ := action.(policy.Push)
	for _, u := range push.Updates {
		reads.Claims = append(reads.Claims, claimKey(grant, u.Ref))
	}
	return reads
}

// addFollowUp adds what the write after this one is likely to read. A job's writes come in runs: its
// grant, the intent of a mint, the token; or a push's intent and its outcome. So do an identity's grants.
func addFollowUp(next *backend.Reads, t *txn, reads backend.Reads) {
	next.LiveCounts = append(next.LiveCounts, reads.LiveCounts...)
	if len(t.dirty) == 1 && t.dirty[0].Ended == nil {
		next.States, next.Live = append(next.States, t.dirty[0].id), append(next.Live, t.dirty[0].id)
	}
}

// linkedTo returns the rows that those of a write lead to: the credentials of the jobs that may
// end, and the jobs of credentials. This only guesses, so it checks nothing and leaves errors to the write.
func linkedTo(rows backend.Rows, reads backend.Reads) (linked backend.Reads) {
	if len(reads.Live) > 0 {
		for _, id := range reads.States {
			var st struct{ Credentials []uint64 }
			if data, _ := rows.State(id); json.Unmarshal(data, &st) == nil {
				linked.Credentials = append(linked.Credentials, st.Credentials...)
			}
		}
	}
	for _, id := range reads.Credentials {
		var c struct{ Job string }
		if row, _ := rows.Credential(id); json.Unmarshal(row.Data, &c) == nil && validID(c.Job) {
			linked.States = append(linked.States, c.Job)
		}
	}
	return linked
}
