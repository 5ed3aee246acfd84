package postgres

import (
	"slices"
	"time"

	"jobpass/store/backend"
)

const (
	// maxUnsent is how many new jobs and events wait before they are sent.
	maxUnsent = 1000
	// maxUpdated is how many jobs one statement updates, since each is searched for among them all.
	maxUpdated = 256
)

// unsent holds the changes that no table does. All that a transaction writes to one of
// PostgreSQL's tables is one statement, which costs the server far less than one for each row.
type unsent struct {
	newJobs      []backend.Job
	newEvents    []backend.Event
	forgetTokens time.Time
}

func (r *rows) Apply(c *backend.Change) error {
	r.wrote = true
	r.applyJobs(c)
	for _, claim := range c.Claims {
		r.claims.set(key(claim.Key), claim.Job)
	}
	if c.ForgetTokens.After(r.forgetTokens) {
		r.forgetTokens = c.ForgetTokens
	}
	for _, use := range c.TokenUses {
		r.tokenUses.set(key(use.Key), use)
	}
	for _, credential := range c.Credentials {
		r.credentials.set(int64(credential.ID), credential)
	}
	for _, id := range c.DropCredentials {
		r.credentials.set(int64(id), backend.Credential{})
	}
	for _, e := range c.Events {
		r.newEvents = append(r.newEvents, e)
		r.announced = r.announced || backend.IsAnnounced(e.Type)
		delete(r.jobEvents.known, e.Job)
	}
	r.applyRare(c)
	if c.Head != nil {
		r.queue(`UPDATE jobpass_head SET head = $1`, c.Head)
	}
	if len(r.newJobs)+len(r.newEvents) >= maxUnsent {
		return r.flush()
	}
	return r.failed
}

func (r *rows) applyJobs(c *backend.Change) {
	for _, job := range c.Jobs {
		delete(r.jobs.known, job.ID)
		if job.Terms == nil {
			r.states.set(job.ID, job.State)
		} else {
			r.newJobs = append(r.newJobs, job)
			delete(r.states.known, job.ID)
		}
	}
	for _, l := range c.NewLive {
		r.live.set(l.ID, l)
		r.countLive(l.Identity, 1)
	}
	for _, l := range c.Beats {
		r.live.set(l.ID, l)
	}
	for _, l := range c.DropLive {
		r.live.set(l.ID, backend.Live{})
		r.countLive(l.Identity, -1)
	}
}

func (r *rows) countLive(identity string, more int) {
	if _, known := r.liveCounts.known[identity]; known {
		r.liveCounts.known[identity] += more
	}
}

// applyRare queues the changes that no crowd makes.
func (r *rows) applyRare(c *backend.Change) {
	for _, lock := range c.Locks {
		r.queue(`INSERT INTO jobpass_locks VALUES ($1, $2)`, lock.ID, lock.Data)
	}
	if len(c.DropLocks) > 0 {
		r.queue(`DELETE FROM jobpass_locks WHERE id = ANY($1)`, c.DropLocks)
	}
	if len(c.DropJobs) > 0 {
		r.queue(`DELETE FROM jobpass_jobs WHERE id = ANY($1)`, c.DropJobs)
		clear(r.states.known)
		clear(r.jobs.known)
	}
	if len(c.DropEvents) > 0 {
		r.queue(`DELETE FROM jobpass_events WHERE seq = ANY($1)`, column(c.DropEvents, seqOf))
		clear(r.jobEvents.known)
	}
}

func column[Row, Value any](rows []Row, of func(Row) Value) []Value {
	values := make([]Value, len(rows))
	for i, row := range rows {
		values[i] = of(row)
	}
	return values
}

func seqOf(e backend.Event) int64 { return int64(e.Seq) }

// split takes the changed rows, as the keys of those that are kept and of those that are gone.
func (t *table[K, V]) split(isGone func(V) bool) (kept, gone []K) {
	changed := t.takeChanged()
	gone = slices.DeleteFunc(slices.Clone(changed), func(k K) bool { return !isGone(t.known[k]) })
	kept = slices.DeleteFunc(changed, func(k K) bool { return isGone(t.known[k]) })
	return kept, gone
}

func (t *table[K, V]) values(keys []K) []V { return column(keys, func(k K) V { return t.known[k] }) }

// queueChanges turns what was applied into statements.
func (r *rows) queueChanges() {
	r.writeJobs()
	r.writeLive()
	r.writeClaims()
	r.writeTokenUses()
	r.writeCredentials()
	r.writeEvents()
	r.unsent = unsent{}
}

func (r *rows) writeJobs() {
	if jobs := r.newJobs; len(jobs) > 0 {
		r.exec(`INSERT INTO jobpass_jobs SELECT * FROM unnest($1::text[], $2::json[], $3::json[])`,
			column(jobs, func(j backend.Job) string { return j.ID }),
			column(jobs, func(j backend.Job) []byte { return j.Terms }),
			column(jobs, func(j backend.Job) []byte { return j.State }))
	}
	for ids := range slices.Chunk(r.states.takeChanged(), maxUpdated) {
		r.exec(`UPDATE jobpass_jobs SET state = ($2::json[])[array_position($1, id)] WHERE id = ANY($1::text[])`,
			ids, r.states.values(ids))
	}
}

func (r *rows) writeLive() {
	kept, gone := r.live.split(func(l backend.Live) bool { return l.ID == "" })
	if live := r.live.values(kept); len(live) > 0 {
		r.exec(`INSERT INTO jobpass_live_jobs SELECT * FROM
			unnest($1::text[], $2::text[], $3::text[], $4::bytea[], $5::timestamptz[], $6::timestamptz[], $7::int8[])
			ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at, heartbeat_due = excluded.heartbeat_due`,
			kept,
			column(live, func(l backend.Live) string { return l.Identity }),
			column(live, func(l backend.Live) string { return l.Owner }),
			column(live, func(l backend.Live) key { return key(l.Pass) }),
			column(live, func(l backend.Live) time.Time { return l.Expires }),
			column(live, func(l backend.Live) *time.Time { return orNull(l.Beat) }),
			column(live, func(l backend.Live) int64 { return int64(l.Timeout) }))
	}
	if len(gone) > 0 {
		r.exec(`DELETE FROM jobpass_live_jobs WHERE id = ANY($1)`, gone)
	}
}

func (r *rows) writeClaims() {
	kept, gone := r.claims.split(func(job string) bool { return job == "" })
	if len(kept) > 0 {
		r.exec(`INSERT INTO jobpass_claims SELECT * FROM unnest($1::bytea[], $2::text[])
			ON CONFLICT (key) DO UPDATE SET job = excluded.job`,
			kept, r.claims.values(kept))
	}
	if len(gone) > 0 {
		r.exec(`DELETE FROM jobpass_claims WHERE key = ANY($1)`, gone)
	}
}

func (r *rows) writeTokenUses() {
	if !r.forgetTokens.IsZero() {
		r.exec(`DELETE FROM jobpass_token_uses WHERE expires_at < $1`, r.forgetTokens)
	}
	keys := r.tokenUses.takeChanged()
	if uses := r.tokenUses.values(keys); len(uses) > 0 {
		r.exec(`INSERT INTO jobpass_token_uses SELECT * FROM unnest($1::bytea[], $2::int8[], $3::timestamptz[])
			ON CONFLICT (key) DO UPDATE SET uses = excluded.uses, expires_at = excluded.expires_at`,
			keys,
			column(uses, func(u backend.TokenUse) int64 { return int64(u.Uses) }),
			column(uses, func(u backend.TokenUse) time.Time { return u.Expires }))
	}
}

func (r *rows) writeCredentials() {
	kept, gone := r.credentials.split(func(c backend.Credential) bool { return c.Data == nil })
	if open := r.credentials.values(kept); len(open) > 0 {
		r.exec(`INSERT INTO jobpass_credentials
			SELECT * FROM unnest($1::int8[], $2::timestamptz[], $3::json[], $4::bytea[])
			ON CONFLICT (id) DO UPDATE SET due = excluded.due, data = excluded.data, sealed = excluded.sealed`,
			kept,
			column(open, func(c backend.Credential) *time.Time { return orNull(c.Due) }),
			column(open, func(c backend.Credential) []byte { return c.Data }),
			column(open, func(c backend.Credential) []byte { return c.Sealed }))
	}
	if len(gone) > 0 {
		r.exec(`DELETE FROM jobpass_credentials WHERE id = ANY($1)`, gone)
	}
}

func (r *rows) writeEvents() {
	if events := r.newEvents; len(events) > 0 {
		r.exec(`INSERT INTO jobpass_events SELECT * FROM
			unnest($1::int8[], $2::timestamptz[], $3::text[], $4::text[], $5::json[], $6::bytea[], $7::bytea[])`,
			column(events, seqOf),
			column(events, func(e backend.Event) time.Time { return e.Time }),
			column(events, func(e backend.Event) string { return e.Job }),
			column(events, func(e backend.Event) string { return e.Type }),
			column(events, func(e backend.Event) []byte { return e.Data }),
			column(events, func(e backend.Event) key { return key(e.Prev) }),
			column(events, func(e backend.Event) key { return key(e.Hash) }))
	}
}
