package broker

import (
	"time"

	"jobpass/store"
)

const (
	// sweepInterval is how late an expired job's connections may be cut.
	sweepInterval = 200 * time.Millisecond
	reapInterval  = time.Second
)

// sweepLoop does what needs no store, so that a store that hangs cannot delay it.
func (b *Broker) sweepLoop() {
	silent := 0
	b.every(sweepInterval, func() {
		b.hearing.look(b.Now)
		b.closeOverload()
		now := b.Now()
		if silent++; b.store.Fresh() {
			silent = 0
		}
		// The first look may only show that this process was suspended, and has yet to ask.
		if silent > 1 && b.jobs.size() > 0 {
			// Any of them may have been revoked. They are read again on their next request.
			const message = "the store is silent, so every job's connections are cut until it answers"
			b.log.Error(message, "for", store.MaxSilence.String())
			b.jobs.dropAll()
		}
		due := b.jobs.where(func(j *job) bool { return !now.Before(j.Expires()) || j.credentials.RenewalDue(now) })
		for _, j := range due {
			if now.Before(j.Expires()) {
				j.credentials.StartRenewal()
			} else {
				b.jobs.drop(j.id)
			}
		}
		b.old.close(now)
	})
}
