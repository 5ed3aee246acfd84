package bodymem

import (
	"slices"
	"sync"
	"time"
)

// A queue gives out an amount of memory. Jobs take turns, however many requests each has waiting, and a large request
// is not overtaken by small ones.
type queue struct {
	size, perJob int64

	mu      sync.Mutex
	used    int64
	usedBy  map[string]int64
	holding map[*Hold]bool
	waiting []*Hold
}

func newQueue(size, perJob int64) *queue {
	return &queue{size: size, perJob: perJob, usedBy: map[string]int64{}, holding: map[*Hold]bool{}}
}

func (q *queue) needs(h *Hold) int64 { return min(h.most, q.perJob) }

func (q *queue) fitsItsJob(h *Hold) bool { return q.usedBy[h.share.job]+q.needs(h) <= q.perJob }

func (q *queue) join(h *Hold) {
	q.mu.Lock()
	defer q.mu.Unlock()
	h.admitted = make(chan struct{})
	q.waiting = append(q.waiting, h)
	q.admit()
}

// leave takes a hold out of the line, and reports whether it was still there, and kept there by its job's others.
func (q *queue) leave(h *Hold) (wasWaiting, byOwnJob bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting, h)
	if i < 0 {
		return false, false
	}
	q.waiting = slices.Delete(q.waiting, i, i+1)
	byOwnJob = !q.fitsItsJob(h)
	q.admit()
	return true, byOwnJob
}

func (q *queue) resize(h *Hold, size int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.holding[h] {
		q.account(h, size)
		q.admit()
	}
}

func (q *queue) account(h *Hold, size int64) {
	job, more := h.share.job, size-h.size.Swap(size)
	q.used += more
	if q.usedBy[job] += more; q.usedBy[job] == 0 {
		delete(q.usedBy, job)
	}
	if q.holding[h] = true; size == 0 {
		delete(q.holding, h)
	}
}

// admit lets in those whose turn it is. One that waits only for its own job keeps nobody else waiting.
func (q *queue) admit() {
	for {
		i := slices.IndexFunc(q.waiting, q.fitsItsJob)
		if i < 0 || q.used+q.needs(q.waiting[i]) > q.size {
			return
		}
		h := q.waiting[i]
		q.waiting = slices.Delete(q.waiting, i, i+1)
		q.moveToBack(h.share.job)
		h.since = time.Now()
		q.account(h, q.needs(h))
		close(h.admitted)
	}
}

func (q *queue) moveToBack(job string) {
	var own []*Hold
	others := q.waiting[:0]
	for _, h := range q.waiting {
		if h.share.job == job {
			own = append(own, h)
		} else {
			others = append(others, h)
		}
	}
	q.waiting = append(others, own...)
}

// stalledBefore returns the stalled holds of the job that has most in such holds, if waiter's turn is next. Taking
// one job at a time breaks off no more than is needed.
func (q *queue) stalledBefore(waiter *Hold) (worst []*Hold) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if next := slices.IndexFunc(q.waiting, q.fitsItsJob); next < 0 || q.waiting[next] != waiter {
		return nil
	}
	for _, holds := range q.olderThan(maxLag) {
		stalled := slices.DeleteFunc(holds, func(h *Hold) bool { return !ClientOf(h.ctx).hasStalled() })
		if totalSize(stalled) > totalSize(worst) {
			worst = stalled
		}
	}
	return worst
}

// overdue returns the holds that are older than maxHoldTime, of each job that has much memory in such holds.
func (q *queue) overdue() (all []*Hold) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, holds := range q.olderThan(maxHoldTime) {
		if totalSize(holds) >= q.size/overdueShare {
			all = append(all, holds...)
		}
	}
	return all
}

// olderThan returns the holds that have had their memory for age, by job.
func (q *queue) olderThan(age time.Duration) map[string][]*Hold {
	old := map[string][]*Hold{}
	for h := range q.holding {
		if time.Since(h.since) >= age {
			old[h.share.job] = append(old[h.share.job], h)
		}
	}
	return old
}

func totalSize(holds []*Hold) (total int64) {
	for _, h := range holds {
		total += h.size.Load()
	}
	return total
}
