package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"jobpass/store/backend"
)

func toHash(column []byte, into *backend.Hash) error {
	if copy(into[:], column); len(column) != len(into) {
		return fmt.Errorf("%w: a hash has %d bytes", backend.ErrDamaged, len(column))
	}
	return nil
}

func orNull(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}

func orZero(t *time.Time) time.Time { return *cmp.Or(t, &time.Time{}) }

// Head also checks the schema, which a newer replica may have upgraded since Open.
// Every commit reads the head, and so does the watch on which passes depend.
func (r *rows) Head() ([]byte, error) {
	type headRow struct {
		Head   []byte
		Schema int64
	}
	heads, err := query(r, pgx.RowToStructByPos[headRow], `SELECT head, (`+selectSchema+`) FROM jobpass_head`)
	switch {
	case err != nil:
		return nil, err
	case len(heads) == 0:
		return nil, fmt.Errorf("%w: the row of jobpass_head is gone", backend.ErrDamaged)
	case heads[0].Schema > r.schema:
		return nil, backend.NewerFormat(heads[0].Schema, r.schema)
	}
	return heads[0].Head, nil
}

func scanJob(row pgx.CollectableRow) (job backend.Job, err error) {
	err = row.Scan(&job.ID, &job.Terms, &job.State)
	return job, err
}

func (r *rows) Job(id string) (backend.Job, error) { return r.jobs.get(r, id) }

func (r *rows) State(id string) ([]byte, error) { return r.states.get(r, id) }

func (r *rows) JobsByID(ids []string) ([]backend.Job, error) {
	err := r.jobs.load(r, ids...)
	return slices.DeleteFunc(r.jobs.values(ids), func(job backend.Job) bool { return job.ID == "" }), err
}

func (r *rows) Jobs(span backend.Range) ([]backend.Job, error) {
	sql := `SELECT id, terms, state FROM jobpass_jobs`
	if span.LiveOnly {
		sql = `SELECT id, terms, state FROM jobpass_live_jobs JOIN jobpass_jobs USING (id)`
	}
	sql += ` WHERE id >= $1 AND id < $2 ORDER BY id`
	if span.Newest {
		sql += ` DESC`
	}
	return query(r, scanJob, sql+` LIMIT $3`, span.From, span.To, span.Limit)
}

const selectLive = `SELECT id, identity, owner, pass_hash, expires_at, heartbeat_due, heartbeat_timeout
	FROM jobpass_live_jobs`

func scanLive(row pgx.CollectableRow) (l backend.Live, err error) {
	var pass []byte
	var beat *time.Time
	var timeout int64
	if err := row.Scan(&l.ID, &l.Identity, &l.Owner, &pass, &l.Expires, &beat, &timeout); err != nil {
		return l, err
	}
	l.Beat, l.Timeout = orZero(beat), time.Duration(timeout)
	err = toHash(pass, &l.Pass)
	return l, err
}

func (r *rows) Live(id string) (backend.Live, error) { return r.live.get(r, id) }

func (r *rows) AllLive() ([]backend.Live, error) {
	return query(r, scanLive, selectLive+` ORDER BY id`)
}

func (r *rows) LiveByPass(pass backend.Hash) (string, error) {
	return queryOne(r, pgx.RowTo[string], `SELECT id FROM jobpass_live_jobs WHERE pass_hash = $1`, pass[:])
}

func (r *rows) CountLive(identity string) (int, error) { return r.liveCounts.get(r, identity) }

func (r *rows) Claim(claim backend.Hash) (string, error) { return r.claims.get(r, key(claim)) }

func (r *rows) TokenUses(token backend.Hash) (int, error) {
	use, err := r.tokenUses.get(r, key(token))
	return use.Uses, err
}

func (r *rows) Locks() ([]backend.Lock, error) {
	return query(r, pgx.RowToStructByPos[backend.Lock], `SELECT id, data FROM jobpass_locks`)
}

const selectCredentials = `SELECT id, due, data, sealed FROM jobpass_credentials`

func scanCredential(row pgx.CollectableRow) (c backend.Credential, err error) {
	var due *time.Time
	err = row.Scan(&c.ID, &due, &c.Data, &c.Sealed)
	c.Due = orZero(due)
	return c, err
}

func (r *rows) Credential(id uint64) (backend.Credential, error) {
	return r.credentials.get(r, int64(id))
}

func (r *rows) AllCredentials() ([]backend.Credential, error) {
	return query(r, scanCredential, selectCredentials)
}

func (r *rows) Queue(limit int) ([]backend.Credential, error) {
	return query(r, scanCredential, selectCredentials+` WHERE due IS NOT NULL ORDER BY due, id LIMIT $1`, limit)
}

const selectEvents = `SELECT seq, time, job, type, data, prev, hash FROM jobpass_events`

func scanEvent(row pgx.CollectableRow) (e backend.Event, err error) {
	var prev, hash []byte
	if err := row.Scan(&e.Seq, &e.Time, &e.Job, &e.Type, &e.Data, &prev, &hash); err != nil {
		return e, err
	}
	err = errors.Join(toHash(prev, &e.Prev), toHash(hash, &e.Hash))
	return e, err
}

func (r *rows) Events(after uint64, limit int) ([]backend.Event, error) {
	var page []backend.Event
	readPage := func(result pgx.Rows) error {
		page = nil
		for size := 0; size < maxPageBytes && result.Next(); {
			e, err := scanEvent(result)
			if err != nil {
				return err
			}
			page, size = append(page, e), size+len(e.Data)
		}
		return nil
	}
	err := r.ask(readPage, selectEvents+` WHERE seq > $1 ORDER BY seq LIMIT $2`, after, limit)
	return page, err
}

func (r *rows) Announced(after uint64) ([]backend.Event, error) {
	return query(r, scanEvent, selectEvents+` WHERE seq > $1 AND type IN ($2, $3) ORDER BY seq`,
		after, backend.EndedType, backend.WidenedType)
}

func (r *rows) JobEvents(ids []string) ([]backend.Event, error) {
	err := r.jobEvents.load(r, ids...)
	return slices.Concat(r.jobEvents.values(ids)...), err
}

func (r *rows) JoblessEvents(since time.Time, after uint64, until time.Time, limit int) ([]backend.Event, error) {
	return query(r, scanEvent,
		selectEvents+` WHERE job = '' AND (time, seq) > ($1, $2) AND time < $3 ORDER BY time, seq LIMIT $4`,
		since, after, until, limit)
}
