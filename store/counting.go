package store

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"jobpass/policy"
	"jobpass/store/backend"
)

// Reads are counted in memory and stored now and then, so a process that is killed
// loses its last counts. Two things keep the record true all the same. The first use
// of anything is stored before it happens. And a process puts its name in the job's
// row before it counts, and takes it out with its last counts, so a name that is left
// marks the counts as short.

const (
	// flushInterval is how much counting a crash can lose.
	flushInterval = 2 * time.Second
	// maxRemembered bounds the memory of which uses and refusals are stored already.
	maxRemembered = 50_000
	// counterLength is that of a process's random name.
	counterLength = 10
)

// Count notes an allowed read; Begin counts writes itself. It does no I/O: counts
// are stored within seconds, when the job ends, and by Flush and Close.
func (s *Store) Count(id string, action policy.Action) {
	name := s.nameOf(action)
	s.counts.edit(id, func(t *Counts) { t.count(action, name) })
}

// A use is what a job's first read of its sort must leave on record.
type use struct {
	job, kind, name string
	rule            int
	lease           bool
}

// StoreFirstUse follows Count. It returns once the store shows that the job has used
// the action's rule, host or repository, which takes a commit only the first time.
func (s *Store) StoreFirstUse(ctx context.Context, id string, action policy.Action) error {
	request, _ := action.(policy.Egress)
	u := use{id, action.Kind(), s.nameOf(action), request.Rule, request.Lease}
	if s.counts.isStored(u) {
		return nil
	}
	var counted map[string]*Counts
	err := s.updateJob(ctx, id, func(t *txn) error {
		st, err := t.liveJob(id)
		if err != nil {
			return err
		}
		t.startCounting(st)
		if !st.Counts.shows(action, u.name) {
			counted = s.counts.take(id)
			t.count(st, counted[id])
			// The action's own count may be on its way here with a Flush.
			st.Counts.show(action, u.name)
			t.save(st)
		}
		return nil
	})
	if err != nil {
		s.counts.putBack(counted)
		return err
	}
	s.counts.setStored(u)
	return nil
}

// Spend notes what a policy.Egress or policy.UploadLargeFile consumed, as Count does.
func (s *Store) Spend(id string, action policy.Action, used policy.Usage) {
	name := s.nameOf(action)
	s.counts.edit(id, func(t *Counts) { t.spend(action, name, used) })
}

// Flush stores what has been counted.
func (s *Store) Flush(ctx context.Context) error {
	// One at a time, so that a caller also waits for what the loop has just taken.
	s.counts.flushing.Lock()
	defer s.counts.flushing.Unlock()
	for ids := range slices.Chunk(s.counts.jobs(), maxBatch) {
		counted := s.counts.take(ids...)
		err := s.updateReading(ctx, backend.Reads{States: ids}, func(t *txn) error {
			for id, more := range counted {
				if st, err := t.job(id); err == nil {
					t.count(st, more)
				} else if !isUnreadable(err) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			s.counts.putBack(counted)
			return err
		}
	}
	return nil
}

func (s *Store) flushLoop(ctx context.Context) {
	tick := time.NewTicker(flushInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			if err := s.Flush(ctx); err != nil && ctx.Err() == nil {
				s.opts.Log.Warn("counts are not stored yet", "error", err)
			}
		}
	}
}

// updateWithCounts is update for a change to a job that takes the job's counts along,
// which saves StoreFirstUse a commit of its own.
func (s *Store) updateWithCounts(ctx context.Context, id string, run func(*txn) error) error {
	counted := s.counts.take(id)
	err := s.updateJob(ctx, id, func(t *txn) error {
		if err := run(t); err != nil || counted[id] == nil {
			return err
		}
		st, err := t.job(id)
		if err == nil {
			t.count(st, counted[id])
		}
		return err
	})
	if err != nil {
		s.counts.putBack(counted)
	}
	return err
}

// count adds to a job's counts. They enter the log with the job's end, so
// what comes later, from another replica or a transfer that was cut, needs an event.
func (t *txn) count(st *state, more *Counts) {
	if more == nil {
		more = new(Counts)
	}
	stopped := false
	if st.Ended != nil || t.store.counts.closing.Load() {
		stopped = t.stopCounting(st)
	} else if !more.isEmpty() {
		t.startCounting(st)
		st.Active = t.now
	}
	complete := stopped && len(st.Counters) == 0
	if more.isEmpty() && !complete {
		return
	}
	st.Counts.add(more)
	t.save(st)
	if st.Ended != nil {
		t.record(st, jobCounted{*more, complete})
	}
}

// startCounting puts this process among the counters of a job that has not ended.
func (t *txn) startCounting(st *state) {
	if st.Ended == nil && !slices.Contains(st.Counters, t.store.counter) {
		st.Counters = append(st.Counters, t.store.counter)
		t.store.counts.setServing(st.id, true)
		t.save(st)
	}
}

// stopCounting takes this process from a job's counters, and reports whether it was one.
func (t *txn) stopCounting(st *state) bool {
	t.store.counts.setServing(st.id, false)
	i := slices.Index(st.Counters, t.store.counter)
	if i >= 0 {
		st.Counters = slices.Delete(st.Counters, i, i+1)
		t.save(st)
	}
	return i >= 0
}

// counts holds what this process has counted and not yet stored.
type counts struct {
	flushing sync.Mutex
	mu       sync.Mutex
	pending  map[string]*Counts
	// serving holds the jobs that have this process among their counters, and closing
	// is set once it gives its last counts for all of them.
	serving map[string]bool
	closing atomic.Bool
	// uses and refusals hold those that are known to need no commit.
	uses     map[use]bool
	refusals map[refusalKey]bool
}

// remember adds to a set that starts anew when it is full.
func remember[K comparable](set *map[K]bool, key K) {
	if *set == nil || len(*set) >= maxRemembered {
		*set = map[K]bool{}
	}
	(*set)[key] = true
}

func (c *counts) isStored(u use) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.uses[u]
}

func (c *counts) setStored(u use) {
	c.mu.Lock()
	defer c.mu.Unlock()
	remember(&c.uses, u)
}

func (c *counts) setServing(id string, serving bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.serving == nil {
		c.serving = map[string]bool{}
	}
	if serving {
		c.serving[id] = true
	} else {
		delete(c.serving, id)
	}
}

// finish has the next Flush give the last counts of a job that has ended, even if
// there are none.
func (c *counts) finish(id string) {
	c.mu.Lock()
	serving := c.serving[id]
	c.mu.Unlock()
	if serving {
		c.edit(id, func(*Counts) {})
	}
}

// finishAll is finish for every job, ended or not.
func (c *counts) finishAll() {
	c.closing.Store(true)
	c.mu.Lock()
	ids := slices.Collect(maps.Keys(c.serving))
	c.mu.Unlock()
	for _, id := range ids {
		c.finish(id)
	}
}

func (c *counts) edit(id string, edit func(*Counts)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending == nil {
		c.pending = map[string]*Counts{}
	}
	if c.pending[id] == nil {
		c.pending[id] = &Counts{}
	}
	edit(c.pending[id])
}

func (c *counts) addTo(total *Counts, id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if pending := c.pending[id]; pending != nil {
		total.add(pending)
	}
}

func (c *counts) jobs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.pending))
}

func (c *counts) take(ids ...string) map[string]*Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := map[string]*Counts{}
	for _, id := range ids {
		if more := c.pending[id]; more != nil {
			taken[id] = more
			delete(c.pending, id)
		}
	}
	return taken
}

func (c *counts) putBack(taken map[string]*Counts) {
	for id, more := range taken {
		c.edit(id, func(t *Counts) { t.add(more) })
	}
}
