package broker

import (
	"context"
	"errors"
	"sync"
	"time"

	"jobpass/store"
)

const (
	// beatsStoredPerTimeout is the most heartbeats of one job that are stored in its timeout.
	beatsStoredPerTimeout = 20
	// maxPause is the longest that this process may stand still without its being noticed.
	maxPause = 2 * time.Second
	// maxStrainGrace is the most that overload or a full disk adds to a runner's time, since either may last all day.
	maxStrainGrace = 5 * time.Minute
	// A replica that did not take a job's last heartbeat gives it replicaGraceTimeouts more timeouts, and at
	// most maxReplicaGrace. The replica that did may be holding a newer one that it cannot store.
	replicaGraceTimeouts = 3
	maxReplicaGrace      = 90 * time.Second
)

// Heartbeat tells that a job's runner is still there. It is stored, unless one was stored so lately
// that it would change little. After an error this replica still counts it, but the others do not
// know of it, and so the runner should send another soon.
func (b *Broker) Heartbeat(ctx context.Context, id string) error {
	j, err := b.liveJob(ctx, id)
	if err != nil {
		return err
	}
	now := b.Now().UnixNano()
	j.heard.Store(now)
	elapsed := time.Duration(now - j.lastBeat.Load())
	storedLately := 0 <= elapsed && elapsed < j.heartbeat/beatsStoredPerTimeout
	if j.heartbeat == 0 || storedLately {
		return j.CheckLive()
	}
	err = b.promptly(ctx, func(ctx context.Context) error { return b.store.Heartbeat(ctx, j.id) })
	if err == nil {
		j.lastBeat.Store(now)
	}
	return err
}

// hearing remembers when a broker last may have missed a heartbeat through its own fault.
type hearing struct {
	mu sync.Mutex
	// deaf is the last time at which it could take none, and strained the last at which it could lose some.
	deaf, strained time.Time
	// awake is the last time at which the process is known to have run.
	awake time.Time
}

func (h *hearing) noteDeaf(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.deaf = now
}

func (h *hearing) noteStrained(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.strained = now
}

// look returns both times, having checked whether the process stood still since the last look.
func (h *hearing) look(clock func() time.Time) (deaf, strained time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := clock()
	switch pause := now.Sub(h.awake); {
	case pause > store.MaxSilence:
		h.deaf = now
	case pause > maxPause:
		h.strained = now
	}
	h.awake = now
	return h.deaf, h.strained
}

// excused is the broker's store.Excuse. A runner has its whole timeout from the last moment at
// which this replica heard it, or might have failed to.
func (b *Broker) excused(silence store.Silence, now time.Time) bool {
	// A job that was revoked must not go on record as abandoned. Its pass is refused here already.
	if _, ending := b.jobs.pendingEnd(silence.Job); ending {
		return true
	}
	var heard time.Time
	if j := b.jobs.withID(silence.Job); j != nil {
		if j.issuing.Load() {
			return true
		}
		heard = time.Unix(0, j.heard.Load())
	}
	deaf, strained := b.hearing.look(b.Now)
	since := later(silence.Since, later(heard, deaf))
	allowed := silence.Timeout + min(max(strained.Sub(since), 0), maxStrainGrace)

	// A heartbeat is stored a little after it is heard.
	tookLast := silence.Since.Sub(heard) < maxStoreWait
	if !tookLast && !b.alone() {
		allowed += min(replicaGraceTimeouts*silence.Timeout, maxReplicaGrace)
	}
	return now.Sub(since) <= allowed
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// reap ends the jobs that have expired or been abandoned.
func (b *Broker) reap() {
	b.hearing.look(b.Now)
	// A load balancer may send nothing to a replica that fails /readyz.
	unwritable := !b.embedded && b.store.CheckWritable(b.ctx) != nil
	if unwritable || b.CheckReady() != nil {
		b.hearing.noteDeaf(b.Now())
	}
	// Jobs can bring these about, so what they excuse has a bound.
	if b.CheckLoad() != nil || b.diskIsFull() {
		b.hearing.noteStrained(b.Now())
	}
	b.storeEndings()
	_, err := b.store.ReapUnless(b.ctx, b.excused)
	if wasFailing := b.reapFailing.Swap(err != nil); err != nil && !wasFailing && b.ctx.Err() == nil {
		b.log.Error("cannot end the jobs that are over", "error", err)
	}
	// One job's damaged row stops no other job's heartbeats.
	isOneRow := errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrNotFound)
	if err != nil && !isOneRow {
		b.hearing.noteDeaf(b.Now())
	}
}
