package broker

import (
	"context"
	"math"
	"sync"
	"time"

	"jobpass/broker/internal/concurrency"
	"jobpass/client"
	"jobpass/internal/bodymem"
)

// This file opens the package to the tests that use brokertest, which imports it.

const RepoMemory, MinHeartbeat = repoMemory, minHeartbeat

func (b *Broker) Memory() *bodymem.Pool { return b.permits.Memory }

func (b *Broker) Reaper() func() { return b.reap }

func (b *Broker) PendingEnds() int { return len(b.jobs.allPendingEnds()) }

// NoteAwake tells the broker that it has not stood still, as its sweeps do.
func (b *Broker) NoteAwake() { b.hearing.look(b.Now) }

// FillDisk has the broker find too little room on its disk.
func (b *Broker) FillDisk() { b.minFreeSpace.Store(math.MaxUint64) }

// TakeTurnsToCreate takes the places of so many new jobs at the store for good, if they are free.
func (b *Broker) TakeTurnsToCreate(n int64) bool { return b.creating.TryAcquire(n) }

// Drop makes the broker forget a job and its token.
func (b *Broker) Drop(id string) { b.jobs.drop(id) }

func (b *Broker) Warmed(id string) bool { return b.jobs.withID(id).warmed.Load() }

// RenewalIsSet reports whether a job's leases are due for renewal at some time.
func (b *Broker) RenewalIsSet(id string) bool {
	j := b.jobs.withID(id)
	return j != nil && j.credentials.RenewalDue(j.Expires().Add(time.Hour))
}

func MadeUpTokens() (pass, handle client.Token) {
	pass, _ = passKind.mint()
	handle, _ = handleKind.mint()
	return pass, handle
}

// FillLookups takes every turn at looking for a pass or a handle in the store, until ctx ends.
func (b *Broker) FillLookups(ctx context.Context) {
	var taken sync.WaitGroup
	turns := map[concurrency.Limit]int{b.lookups: maxLookups, b.handleLookups: maxHandleLookups}
	for limit, size := range turns {
		taken.Add(size)
		for range size {
			go limit.Do(ctx, func() error { //nolint:errcheck // It only holds a turn.
				taken.Done()
				<-ctx.Done()
				return nil
			})
		}
	}
	taken.Wait()
}
