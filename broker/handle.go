package broker

import (
	"context"
	"errors"

	"jobpass/broker/internal/problem"
	"jobpass/policy"
	"jobpass/store"
)

// maxHandleLookups is how many handles are looked for in the store at once. They share one read, so
// those that are made up take no more of the store's connections than one does.
const maxHandleLookups = 1024

// IsHandle reports whether a text has the form of a job's handle.
func IsHandle(text string) bool { return handleKind.is(text) }

// CheckHandle accepts a job's handle also after the job's end.
func (b *Broker) CheckHandle(ctx context.Context, id, handle string) (err error) {
	sum := hash(handle)
	var matches bool
	if j := b.jobs.withID(id); j != nil {
		matches = j.handle == sum
	} else {
		err = b.handleLookups.Do(ctx, func() (err error) {
			matches, err = b.readByHandle(id, sum)
			return err
		})
	}
	_, busy := errors.AsType[*policy.RetryError](err)
	switch {
	case busy:
		// The request may have been a heartbeat. But anyone can make up handles, so this keeps no new job out.
		b.hearing.noteStrained(b.Now())
		return ErrOverloaded
	case err == nil && !matches:
		return problem.Unauthorized("this is not the handle of that job")
	}
	return err
}

// readByHandle reports whether a stored job has the handle. If so, and the job is live, it is put
// into the table, where the rest of the request finds it.
func (b *Broker) readByHandle(id string, handle digest) (matches bool, err error) {
	_, err = b.jobs.add(func() (*job, error) {
		stored, err := b.store.JobInTurn(id)
		if err != nil {
			return nil, err
		}
		if matches = stored.HandleHash == handle; !matches || !stored.Live(b.Now()) {
			return nil, store.ErrNotFound
		}
		return b.newJob(stored), nil
	})
	if err == nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrEnded) {
		return matches, nil
	}
	if !errors.Is(err, store.ErrDamaged) {
		b.hearing.noteStrained(b.Now()) // The request may have been a heartbeat.
	}
	return false, err
}
