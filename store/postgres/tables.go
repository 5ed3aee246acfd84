package postgres

import (
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"jobpass/store/backend"
)

// A table is what one transaction knows of rows that are found by a key. It stays true, since
// a view reads a snapshot, and an update holds the writers' lock.
type table[K comparable, V any] struct {
	// known has the zero value for a row that does not exist.
	known map[K]V
	// expected are to be fetched with the next read, and changed to be written before it.
	expected, changed map[K]bool
}

type tables struct {
	states      table[string, []byte]
	jobs        table[string, backend.Job]
	jobEvents   table[string, []backend.Event]
	live        table[string, backend.Live]
	liveCounts  table[string, int]
	claims      table[key, string]
	tokenUses   table[key, backend.TokenUse]
	credentials table[int64, backend.Credential]

	unsent
}

// A key is a hash as pgx encodes and scans it.
type key backend.Hash

func (k key) BytesValue() ([]byte, error)    { return k[:], nil }
func (k *key) ScanBytes(column []byte) error { return toHash(column, (*backend.Hash)(k)) }

func put[K comparable, V any](m *map[K]V, k K, v V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[k] = v
}

// expect reports whether the rows are all known already.
func (t *table[K, V]) expect(keys ...K) (atHand bool) {
	atHand = true
	for _, k := range keys {
		if _, known := t.known[k]; !known {
			put(&t.expected, k, true)
			atHand = false
		}
	}
	return atHand
}

// load makes the rows known.
func (t *table[K, V]) load(r *rows, keys ...K) error {
	if t.expect(keys...) {
		return r.failed
	}
	return r.flush()
}

func (t *table[K, V]) get(r *rows, k K) (V, error) {
	err := t.load(r, k)
	return t.known[k], err
}

func (t *table[K, V]) set(k K, v V) {
	put(&t.known, k, v)
	put(&t.changed, k, true)
	delete(t.expected, k)
}

// takeChanged returns the keys of the rows that are to be written.
func (t *table[K, V]) takeChanged() []K {
	defer clear(t.changed)
	return slices.Collect(maps.Keys(t.changed))
}

// fetch queues the query for the expected rows, whose keys are its one parameter. Scan adds a row to found.
func (t *table[K, V]) fetch(r *rows, sql string, scan func(row pgx.Rows, found map[K]V) error) {
	if len(t.expected) == 0 {
		return
	}
	keys := slices.Collect(maps.Keys(t.expected))
	clear(t.expected)
	read := func(result pgx.Rows) error {
		found := map[K]V{}
		for result.Next() {
			if err := scan(result, found); err != nil {
				return err
			}
		}
		if err := result.Err(); err != nil {
			return err
		}
		for _, k := range keys {
			put(&t.known, k, found[k])
		}
		return nil
	}
	r.queued = append(r.queued, statement{sql, []any{keys}, read})
}

func (r *rows) Expect(reads backend.Reads) (atHand bool) {
	r.lastRead = reads.Last
	known := []bool{
		r.states.expect(reads.States...),
		r.jobs.expect(reads.Jobs...),
		r.jobEvents.expect(reads.JobEvents...),
		r.live.expect(reads.Live...),
		r.liveCounts.expect(reads.LiveCounts...),
	}
	for _, claim := range reads.Claims {
		known = append(known, r.claims.expect(key(claim)))
	}
	for _, token := range reads.TokenUses {
		known = append(known, r.tokenUses.expect(key(token)))
	}
	for _, id := range reads.Credentials {
		known = append(known, r.credentials.expect(int64(id)))
	}
	return !slices.Contains(known, false)
}

func (r *rows) queueExpected() {
	r.states.fetch(r, `SELECT id, state FROM jobpass_jobs WHERE id = ANY($1)`, addPair)
	r.jobs.fetch(r, `SELECT id, terms, state FROM jobpass_jobs WHERE id = ANY($1)`, addJob)
	r.jobEvents.fetch(r, selectEvents+` WHERE job <> '' AND job = ANY($1) ORDER BY job, seq`, addEvent)
	r.live.fetch(r, selectLive+` WHERE id = ANY($1)`, addLive)
	r.liveCounts.fetch(r,
		`SELECT identity, count(*) FROM jobpass_live_jobs WHERE identity = ANY($1) GROUP BY identity`, addPair)
	r.claims.fetch(r, `SELECT key, job FROM jobpass_claims WHERE key = ANY($1)`, addPair)
	r.tokenUses.fetch(r, `SELECT key, uses FROM jobpass_token_uses WHERE key = ANY($1)`, addTokenUse)
	r.credentials.fetch(r, selectCredentials+` WHERE id = ANY($1)`, addCredential)
}

func addPair[K comparable, V any](row pgx.Rows, found map[K]V) error {
	var k K
	var v V
	err := row.Scan(&k, &v)
	found[k] = v
	return err
}

func addJob(row pgx.Rows, found map[string]backend.Job) error {
	job, err := scanJob(row)
	found[job.ID] = job
	return err
}

func addEvent(row pgx.Rows, found map[string][]backend.Event) error {
	e, err := scanEvent(row)
	found[e.Job] = append(found[e.Job], e)
	return err
}

func addLive(row pgx.Rows, found map[string]backend.Live) error {
	l, err := scanLive(row)
	found[l.ID] = l
	return err
}

func addTokenUse(row pgx.Rows, found map[key]backend.TokenUse) error {
	var use backend.TokenUse
	err := row.Scan((*key)(&use.Key), &use.Uses)
	found[key(use.Key)] = use
	return err
}

func addCredential(row pgx.Rows, found map[int64]backend.Credential) error {
	c, err := scanCredential(row)
	found[int64(c.ID)] = c
	return err
}
