package broker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"jobpass/broker/permit"
	"jobpass/policy"
	"jobpass/store"
)

const (
	// maxLookups is how many passes are looked for in the store at once.
	// Anyone can make up one with the right checksum, and a store that they kept
	// silent would stop every job.
	maxLookups = 4
	// jobsPerPage is how many live jobs are read from the store at a time.
	jobsPerPage = 1000
)

// A jobTable holds the live jobs that this process has met.
type jobTable struct {
	mu     sync.RWMutex
	byID   map[string]*job
	byPass map[digest]*job
	// reads are those of jobs on their way from the store into the table.
	reads map[*pendingRead]struct{}
	// pendingEnds are the ends that the store could not take. Their jobs stay out of
	// the table until it has.
	pendingEnds map[string]store.Ending
	// emptied counts the times that the table was emptied.
	emptied atomic.Int64
}

// A pendingRead collects what is announced while a job is being read,
// and so would find nothing in the table to end or widen.
type pendingRead struct {
	ended   []string
	widened []*store.Job
}

// add puts the job that read returns into the table, unless it is there already.
// For one that has ended by then, the error is store.ErrEnded.
func (t *jobTable) add(read func() (*job, error)) (*job, error) {
	r := new(pendingRead)
	t.mu.Lock()
	if t.reads == nil {
		t.byID, t.byPass, t.reads = map[string]*job{}, map[digest]*job{}, map[*pendingRead]struct{}{}
	}
	t.reads[r] = struct{}{}
	t.mu.Unlock()

	j, err := read()

	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.reads, r)
	if err != nil {
		return nil, err
	}
	switch _, pending := t.pendingEnds[j.id]; {
	case pending || slices.Contains(r.ended, j.id):
		return nil, store.ErrEnded
	case t.byID[j.id] != nil:
		return t.byID[j.id], nil
	}
	for _, stored := range r.widened {
		if stored.ID == j.id {
			j.Update(stored)
		}
	}
	t.byID[j.id], t.byPass[j.pass] = j, j
	return j, nil
}

// drop takes a job out of the table and ends its context, which cuts its
// connections.
func (t *jobTable) drop(id string) {
	t.mu.Lock()
	for r := range t.reads {
		r.ended = append(r.ended, id)
	}
	j := t.byID[id]
	if j != nil {
		delete(t.byID, id)
		delete(t.byPass, j.pass)
	}
	t.mu.Unlock()
	if j != nil {
		j.cancel()
	}
}

// markEndPending is drop for a job that the store still takes for live.
func (t *jobTable) markEndPending(id string, how store.Ending) {
	t.mu.Lock()
	if t.pendingEnds == nil {
		t.pendingEnds = map[string]store.Ending{}
	}
	if _, already := t.pendingEnds[id]; !already {
		t.pendingEnds[id] = how
	}
	t.mu.Unlock()
	t.drop(id)
}

// forget is drop for a job whose end the store has.
func (t *jobTable) forget(id string) {
	t.drop(id)
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.pendingEnds, id)
}

// pendingEnd returns the end of a job that the store has yet to take.
func (t *jobTable) pendingEnd(id string) (how store.Ending, pending bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	how, pending = t.pendingEnds[id]
	return how, pending
}

func (t *jobTable) allPendingEnds() map[string]store.Ending {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return maps.Clone(t.pendingEnds)
}

func (t *jobTable) dropAll() {
	defer t.emptied.Add(1)
	for _, id := range t.ids() {
		t.drop(id)
	}
}

func (t *jobTable) withID(id string) *job {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

func (t *jobTable) withPass(pass digest) *job {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byPass[pass]
}

func (t *jobTable) size() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.byID)
}

func (t *jobTable) ids() []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.byID))
}

func (t *jobTable) all() []*job { return t.where(func(*job) bool { return true }) }

func (t *jobTable) where(match func(*job) bool) (jobs []*job) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, j := range t.byID {
		if match(j) {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// liveJob returns the job with an id. For one that is not live the error is
// store.ErrEnded or store.ErrNotFound.
func (b *Broker) liveJob(ctx context.Context, id string) (*job, error) {
	if j := b.jobs.withID(id); j != nil {
		return j, nil
	}
	return b.jobs.add(func() (*job, error) {
		stored, err := b.store.Job(ctx, id)
		if err != nil {
			return nil, err
		}
		if !stored.Live(b.Now()) {
			return nil, store.ErrEnded
		}
		return b.newJob(stored), nil
	})
}

// eachLive calls f for the stored jobs that a filter matches and that have not ended.
func (b *Broker) eachLive(ctx context.Context, filter store.Filter, f func(*store.Job) error) error {
	filter.LiveOnly, filter.Limit = true, jobsPerPage
	for {
		page, err := b.store.Jobs(ctx, filter)
		if err != nil {
			return err
		}
		for _, listed := range page.Jobs {
			if err := f(listed); err != nil {
				return err
			}
		}
		if filter.Cursor = page.Next; filter.Cursor == "" {
			return nil
		}
	}
}

// Lookup returns the live job that a pass belongs to. Its errors are for the job.
func (b *Broker) Lookup(ctx context.Context, pass string) (*permit.Job, error) {
	j, err := b.jobWithPass(ctx, pass)
	if err == nil {
		err = j.CheckLive()
	}
	if err != nil {
		return nil, err
	}
	return j.Job, nil
}

func (b *Broker) jobWithPass(ctx context.Context, pass string) (*job, error) {
	if !passKind.is(pass) {
		return nil, policy.ErrUnknownPass
	}
	sum := hash(pass)
	if j := b.jobs.withPass(sum); j != nil {
		return j, nil
	}
	if !b.store.Fresh() {
		return nil, permit.ErrNoStore
	}
	var j *job
	err := b.lookups.Do(ctx, func() (err error) {
		j, err = b.jobs.add(func() (*job, error) {
			stored, err := b.store.ByPass(ctx, sum)
			if err != nil {
				return nil, err
			}
			return b.newJob(stored), nil
		})
		return err
	})
	if retry, busy := errors.AsType[*policy.RetryError](err); busy {
		return nil, retry
	}
	if err != nil {
		return nil, b.permits.StoreFailure(ctx, err)
	}
	return j, nil
}
