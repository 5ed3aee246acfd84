package bolt

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"go.etcd.io/bbolt"

	"jobpass/store/backend"
)

// maxPageBytes is the size past which a page of events ends.
const maxPageBytes = 4 << 20

// The buckets, with their keys and values.
const (
	terms         = "terms"          // job id: JSON
	states        = "states"         // job id: JSON
	live          = "live"           // job id: backend.Live
	passes        = "passes"         // pass hash: id of a live job
	identities    = "identities"     // name: number of live jobs
	claims        = "claims"         // claim key: job id
	tokens        = "tokens"         // token key: expiry, uses
	tokenExpiry   = "token_expiry"   // expiry, token key
	locks         = "locks"          // id: JSON
	credentials   = "credentials"    // id: backend.Credential
	queue         = "queue"          // due time, credential id
	events        = "events"         // number: backend.Event
	jobEvents     = "job_events"     // job id, number
	joblessEvents = "jobless_events" // time, number
)

// rows implements backend.Tx.
type rows struct {
	tx      *bbolt.Tx
	buckets map[string]*bbolt.Bucket
	failed  error
}

func (r *rows) bucket(name string) *bbolt.Bucket {
	b := r.buckets[name]
	if b != nil {
		return b
	}
	if b = r.tx.Bucket([]byte(name)); b == nil {
		panic("the bucket " + name + " is gone")
	}
	switch name {
	case terms, events, jobEvents, joblessEvents:
		b.FillPercent = 0.95 // these grow at their end, so room left in a page stays empty
	}
	if r.buckets == nil {
		r.buckets = map[string]*bbolt.Bucket{}
	}
	r.buckets[name] = b
	return b
}

func (r *rows) Expect(backend.Reads) (atHand bool) { return true }

func (r *rows) Head() ([]byte, error) { return clone(r.tx.Bucket(metaBucket).Get(headKey)), nil }

func (r *rows) State(id string) ([]byte, error) { return clone(r.bucket(states).Get([]byte(id))), nil }

func (r *rows) JobsByID(ids []string) (jobs []backend.Job, err error) {
	for _, id := range ids {
		if job := r.job([]byte(id)); job.State != nil {
			jobs = append(jobs, job)
		}
	}
	return jobs, nil
}

func (r *rows) Job(id string) (backend.Job, error) { return r.job([]byte(id)), nil }

func (r *rows) job(id []byte) backend.Job {
	return backend.Job{ID: string(id), Terms: clone(r.bucket(terms).Get(id)), State: clone(r.bucket(states).Get(id))}
}

func (r *rows) Jobs(span backend.Range) (jobs []backend.Job, err error) {
	index := states
	if span.LiveOnly {
		index = live
	}
	c := r.bucket(index).Cursor()
	id, _ := c.Seek([]byte(span.From))
	step := c.Next
	if span.Newest {
		step = c.Prev
		if id, _ = c.Seek([]byte(span.To)); id == nil {
			id, _ = c.Last()
		} else {
			id, _ = c.Prev()
		}
	}
	for ; id != nil && string(id) >= span.From && string(id) < span.To && len(jobs) < span.Limit; id, _ = step() {
		jobs = append(jobs, r.job(id))
	}
	return jobs, nil
}

func (r *rows) Live(id string) (backend.Live, error) {
	if value := r.bucket(live).Get([]byte(id)); value != nil {
		return decodeLive([]byte(id), value)
	}
	return backend.Live{}, nil
}

func (r *rows) LiveByPass(pass backend.Hash) (string, error) {
	return string(clone(r.bucket(passes).Get(pass[:]))), nil
}

func (r *rows) AllLive() (all []backend.Live, err error) {
	err = r.bucket(live).ForEach(func(id, value []byte) error {
		l, err := decodeLive(id, value)
		all = append(all, l)
		return err
	})
	return all, err
}

// identityKey is never empty, which a key must not be.
func identityKey(name string) []byte { return []byte("=" + name) }

func (r *rows) CountLive(identity string) (int, error) {
	d := decoder{rest: r.bucket(identities).Get(identityKey(identity))}
	return int(d.number()), nil
}

func (r *rows) Claim(key backend.Hash) (string, error) {
	return string(clone(r.bucket(claims).Get(key[:]))), nil
}

func (r *rows) TokenUses(key backend.Hash) (int, error) {
	value := r.bucket(tokens).Get(key[:])
	if value == nil {
		return 0, nil
	}
	use, err := decodeTokenUse(key[:], value)
	return use.Uses, err
}

func (r *rows) Locks() (all []backend.Lock, err error) {
	err = r.bucket(locks).ForEach(func(id, data []byte) error {
		all = append(all, backend.Lock{ID: string(id), Data: clone(data)})
		return nil
	})
	return all, err
}

func (r *rows) AllCredentials() (all []backend.Credential, err error) {
	err = r.bucket(credentials).ForEach(func(key, value []byte) error {
		if c, err := decodeCredential(key, value); err == nil {
			all = append(all, c)
		}
		return nil
	})
	return all, err
}

func (r *rows) Credential(id uint64) (backend.Credential, error) {
	if value := r.bucket(credentials).Get(number(id)); value != nil {
		return decodeCredential(number(id), value)
	}
	return backend.Credential{ID: id}, nil
}

func (r *rows) Queue(limit int) (due []backend.Credential, err error) {
	c := r.bucket(queue).Cursor()
	for key, _ := c.First(); key != nil && len(due) < limit; key, _ = c.Next() {
		d := decoder{rest: key}
		at, id := d.time(), d.number()
		credential, err := r.Credential(id)
		if err != nil {
			credential = backend.Credential{ID: id}
		}
		credential.Due = at
		due = append(due, credential)
	}
	return due, nil
}

func (r *rows) Events(after uint64, limit int) (page []backend.Event, err error) {
	c, size := r.bucket(events).Cursor(), 0
	for key, value := c.Seek(number(after + 1)); key != nil; key, value = c.Next() {
		if len(page) >= limit || size >= maxPageBytes {
			break
		}
		e, err := decodeEvent(key, value)
		if err != nil {
			return nil, err
		}
		page, size = append(page, e), size+len(value)
	}
	return page, nil
}

func (r *rows) Announced(after uint64) (announced []backend.Event, err error) {
	c := r.bucket(events).Cursor()
	for key, value := c.Seek(number(after + 1)); key != nil; key, value = c.Next() {
		if !backend.IsAnnounced(string(eventType(value))) {
			continue
		}
		e, err := decodeEvent(key, value)
		if err != nil {
			return nil, err
		}
		announced = append(announced, e)
	}
	return announced, nil
}

// appendIndexed appends the event whose number ends an index's key. One that is
// gone is left out, as another database would; the chain is what shows the gap.
func (r *rows) appendIndexed(page []backend.Event, key []byte) ([]backend.Event, error) {
	if len(key) < 8 {
		return nil, fmt.Errorf("%w: an index of the events has the key %x", backend.ErrDamaged, key)
	}
	key = key[len(key)-8:]
	value := r.bucket(events).Get(key)
	if value == nil {
		return page, nil
	}
	e, err := decodeEvent(key, value)
	return append(page, e), err
}

func (r *rows) JobEvents(ids []string) (found []backend.Event, err error) {
	c := r.bucket(jobEvents).Cursor()
	for _, id := range ids {
		prefix := []byte(id)
		for key, _ := c.Seek(prefix); err == nil && bytes.HasPrefix(key, prefix); key, _ = c.Next() {
			found, err = r.appendIndexed(found, key)
		}
	}
	return found, err
}

func (r *rows) JoblessEvents(since time.Time, after uint64, until time.Time, limit int) ([]backend.Event, error) {
	var page []backend.Event
	c, end := r.bucket(joblessEvents).Cursor(), timeKey(until, 0)
	key, _ := c.Seek(timeKey(since, after+1))
	for ; key != nil && bytes.Compare(key, end) < 0 && len(page) < limit; key, _ = c.Next() {
		var err error
		if page, err = r.appendIndexed(page, key); err != nil {
			return nil, err
		}
	}
	return page, nil
}

// Dump passes everything in the file to each, a part at a time, for store.Copy.
func (f *File) Dump(ctx context.Context, each func(*backend.Change) error) error {
	const rowsInPart = 1000
	return f.withRows(ctx, false, func(r *rows) error {
		part, count := &backend.Change{}, 0
		for _, name := range []string{states, live, claims, tokens, locks, credentials, events} {
			err := r.bucket(name).ForEach(func(key, value []byte) error {
				if err := r.dumpRow(part, name, key, value); err != nil {
					return err
				}
				if count++; count%rowsInPart != 0 {
					return nil
				}
				full := part
				part = &backend.Change{}
				return each(full)
			})
			if err != nil {
				return err
			}
		}
		part.Head, _ = r.Head()
		return each(part)
	})
}

func (r *rows) dumpRow(part *backend.Change, bucket string, key, value []byte) error {
	switch bucket {
	case states:
		part.Jobs = append(part.Jobs, r.job(key))
	case claims:
		d := decoder{rest: key}
		part.Claims = append(part.Claims, backend.Claim{Key: d.hash(), Job: string(value)})
	case locks:
		part.Locks = append(part.Locks, backend.Lock{ID: string(key), Data: clone(value)})
	case live:
		return appendDecoded(&part.NewLive, decodeLive, key, value)
	case tokens:
		return appendDecoded(&part.TokenUses, decodeTokenUse, key, value)
	case credentials:
		return appendDecoded(&part.Credentials, decodeCredential, key, value)
	case events:
		return appendDecoded(&part.Events, decodeEvent, key, value)
	}
	return nil
}

func appendDecoded[T any](list *[]T, decode func(key, value []byte) (T, error), key, value []byte) error {
	row, err := decode(key, value)
	*list = append(*list, row)
	return err
}
