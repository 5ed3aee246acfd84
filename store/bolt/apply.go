package bolt

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"time"

	"jobpass/store/backend"
)

// tokensForgotten is how many expired token uses one change removes. Each change
// adds at most one, so they cannot pile up.
const tokensForgotten = 8

func (r *rows) put(bucket string, key, value []byte) {
	r.failed = cmp.Or(r.failed, r.bucket(bucket).Put(key, value))
}

// insert is put for a key that must be new.
func (r *rows) insert(bucket string, key, value []byte) {
	if r.bucket(bucket).Get(key) != nil {
		r.failed = cmp.Or(r.failed, errors.New("the new job's id or pass is taken; ask again"))
	}
	r.put(bucket, key, value)
}

func (r *rows) delete(bucket string, key []byte) {
	r.failed = cmp.Or(r.failed, r.bucket(bucket).Delete(key))
}

func (r *rows) Apply(c *backend.Change) error {
	if c.Head != nil {
		r.failed = cmp.Or(r.failed, r.tx.Bucket(metaBucket).Put(headKey, c.Head))
	}
	r.applyJobs(c)
	for _, claim := range c.Claims {
		if claim.Job == "" {
			r.delete(claims, claim.Key[:])
		} else {
			r.put(claims, claim.Key[:], []byte(claim.Job))
		}
	}
	if !c.ForgetTokens.IsZero() {
		r.forgetTokens(c.ForgetTokens)
	}
	for _, use := range c.TokenUses {
		if old := r.bucket(tokens).Get(use.Key[:]); len(old) >= 8 {
			r.delete(tokenExpiry, append(clone(old[:8]), use.Key[:]...))
		}
		r.put(tokens, use.Key[:], binary.BigEndian.AppendUint64(appendTime(nil, use.Expires), uint64(use.Uses)))
		r.put(tokenExpiry, append(appendTime(nil, use.Expires), use.Key[:]...), nil)
	}
	for _, lock := range c.Locks {
		r.put(locks, []byte(lock.ID), lock.Data)
	}
	for _, id := range c.DropLocks {
		r.delete(locks, []byte(id))
	}
	for _, credential := range c.Credentials {
		r.dequeue(credential.ID)
		r.put(credentials, number(credential.ID), encodeCredential(credential))
		if !credential.Due.IsZero() {
			r.put(queue, timeKey(credential.Due, credential.ID), nil)
		}
	}
	for _, id := range c.DropCredentials {
		r.dequeue(id)
		r.delete(credentials, number(id))
	}
	for _, e := range c.Events {
		r.put(events, number(e.Seq), encodeEvent(e))
		bucket, key := eventIndex(e)
		r.put(bucket, key, nil)
	}
	for _, e := range c.DropEvents {
		r.delete(events, number(e.Seq))
		r.delete(eventIndex(e))
	}
	return r.failed
}

func (r *rows) applyJobs(c *backend.Change) {
	for _, job := range c.Jobs {
		if job.Terms != nil {
			r.insert(terms, []byte(job.ID), job.Terms)
		}
		r.put(states, []byte(job.ID), job.State)
	}
	for _, id := range c.DropJobs {
		r.delete(terms, []byte(id))
		r.delete(states, []byte(id))
	}
	for _, l := range c.NewLive {
		r.put(live, []byte(l.ID), encodeLive(l))
		r.insert(passes, l.Pass[:], []byte(l.ID))
		r.addLive(l.Identity, 1)
	}
	for _, l := range c.Beats {
		r.put(live, []byte(l.ID), encodeLive(l))
	}
	for _, l := range c.DropLive {
		r.delete(live, []byte(l.ID))
		r.delete(passes, l.Pass[:])
		r.addLive(l.Identity, -1)
	}
}

func (r *rows) addLive(identity string, n int) {
	count, _ := r.CountLive(identity)
	r.put(identities, identityKey(identity), number(uint64(max(count+n, 0))))
}

func (r *rows) dequeue(id uint64) {
	d := decoder{rest: r.bucket(credentials).Get(number(id))}
	if due := d.time(); !due.IsZero() {
		r.delete(queue, timeKey(due, id))
	}
}

func (r *rows) forgetTokens(before time.Time) {
	end := appendTime(nil, before)
	for range tokensForgotten {
		key, _ := r.bucket(tokenExpiry).Cursor().First()
		if len(key) <= len(end) || bytes.Compare(key, end) >= 0 {
			return
		}
		key = clone(key)
		r.delete(tokens, key[len(end):])
		r.delete(tokenExpiry, key)
	}
}

func eventIndex(e backend.Event) (bucket string, key []byte) {
	if e.Job == "" {
		return joblessEvents, timeKey(e.Time, e.Seq)
	}
	return jobEvents, jobEventKey(e.Job, e.Seq)
}
