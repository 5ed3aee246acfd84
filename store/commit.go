package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"jobpass/store/backend"
)

const (
	// maxBatch is how many changes may share one commit.
	maxBatch = 256
	// transactionTimeout bounds the wait for a database that does not answer.
	transactionTimeout = 15 * time.Second
)

var errClosed = errors.New("the store is closed")

// A write waits for its turn in a commit.
type write struct {
	run   func(*txn) error
	reads backend.Reads
	// taken is set by the committer when it starts the write, or by the caller
	// when it gives up. So a caller that returns early knows that nothing happened.
	taken atomic.Bool
	err   error
	done  chan struct{}
}

// update runs one transaction. If run fails, nothing that it did is stored.
func (s *Store) update(ctx context.Context, run func(*txn) error) error {
	return s.updateReading(ctx, backend.Reads{}, run)
}

// updateReading is update for a transaction that knows which rows it will read.
func (s *Store) updateReading(ctx context.Context, reads backend.Reads, run func(*txn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	reads.States, reads.Live = onlyValid(reads.States), onlyValid(reads.Live)
	w := &write{run: run, reads: reads, done: make(chan struct{})}
	var early error
	for queue := s.writes; early == nil; {
		select {
		case queue <- w:
			queue = nil
		case <-w.done:
			return w.err
		case <-ctx.Done():
			early = ctx.Err()
		case <-s.stopped:
			early = errClosed
		}
	}
	if w.taken.CompareAndSwap(false, true) {
		return early
	}
	<-w.done
	return w.err
}

// commitLoop commits, each time, whatever arrived during the previous commit. A
// lone write therefore waits for nothing, and a crowd shares one fsync.
func (s *Store) commitLoop(open context.Context) {
	var waiting []*write
	// Callers who hear that one commit is done find the next under way, so they come in time for the third.
	var lastTwo [2]backend.Reads
	for open.Err() == nil {
		if len(waiting) == 0 {
			select {
			case first := <-s.writes:
				waiting = append(waiting, first)
			case <-open.Done():
				return
			}
		}
		waiting = append(waiting, s.arrivals(maxBatch-len(waiting))...)
		waiting = slices.DeleteFunc(waiting, func(w *write) bool { return w.taken.Load() })
		if len(waiting) > 0 {
			b := &batch{store: s, waiting: waiting, likely: lastTwo, ran: make(chan struct{})}
			s.running.Go(func() { b.commit(open) })
			<-b.ran
			waiting, lastTwo = b.later, [2]backend.Reads{lastTwo[1], b.followUps}
		}
	}
}

// arrivals returns up to limit of the writes that are queued now.
func (s *Store) arrivals(limit int) (arrived []*write) {
	for range min(limit, len(s.writes)) {
		arrived = append(arrived, <-s.writes)
	}
	return arrived
}

var errUnchanged = errors.New("nothing to commit")

// A batch is the writes of one commit, and what they have done so far.
type batch struct {
	store *Store
	// waiting are yet to be taken, and later are left for the next commit.
	waiting, taken, later []*write

	// likely are rows that are fetched in case a write that needs them arrives, and
	// followUps those that the callers of this batch may need next.
	likely    [2]backend.Reads
	followUps backend.Reads
	// ran is closed once the writes have run. The next commit then asks for its turn while
	// this one is on its way to the database, and so the two share a round trip.
	ran chan struct{}

	head head
	keys *keyring

	changed, announced, queued bool
	owners                     []string
}

// commit stores the waiting writes, and some that arrive meanwhile, in one transaction.
func (b *batch) commit(open context.Context) {
	ctx, cancel := context.WithTimeout(context.Background(), transactionTimeout)
	defer cancel()
	// Closing the store ends the wait for a turn, but not a commit that is under way.
	turnHasCome := context.AfterFunc(open, cancel)
	defer turnHasCome()
	passOn := sync.OnceFunc(func() { close(b.ran) })
	defer passOn()
	s := b.store
	known := s.keys.Load()
	err := s.db.Update(ctx, func(tx backend.Tx) error {
		if known == nil {
			return s.opts.NoKey
		}
		for _, w := range b.waiting {
			tx.Expect(w.reads)
		}
		for _, reads := range b.likely {
			tx.Expect(reads)
		}
		before, err := s.snapshotOf(ctx, tx, known)
		if err != nil {
			return err
		}
		if !turnHasCome() {
			return errClosed
		}
		defer passOn()
		return b.run(tx, before)
	})
	b.finish(err)
}

func (b *batch) run(tx backend.Tx, before snapshot) error {
	if err := before.keys.checkHead(before.head); err != nil {
		return err
	}
	b.head, b.keys = before.head, before.keys
	for len(b.waiting) > 0 {
		group := b.take()
		for _, w := range group {
			tx.Expect(linkedTo(tx, w.reads))
		}
		for _, w := range group {
			if err := b.runOne(tx, w); err != nil {
				return err
			}
		}
		// Every process waits for this one now, so a write joins only if that takes no round trip.
		for _, w := range b.store.arrivals(maxBatch - len(b.taken) - len(b.later)) {
			if tx.Expect(w.reads) {
				b.waiting = append(b.waiting, w)
			} else {
				b.later = append(b.later, w)
			}
		}
	}
	switch {
	case !b.changed:
		return errUnchanged
	case b.head.Seq == before.head.Seq:
		return nil
	}
	return b.keys.writeHead(tx, b.head)
}

// take returns the waiting writes whose callers have not given up, and now cannot.
func (b *batch) take() (group []*write) {
	for _, w := range b.waiting {
		if w.taken.CompareAndSwap(false, true) {
			group = append(group, w)
		}
	}
	b.waiting, b.taken = nil, append(b.taken, group...)
	return group
}

// runOne returns only an error that fails the whole commit.
func (b *batch) runOne(tx backend.Tx, w *write) error {
	t := &txn{snapshot: snapshot{tx, b.head, b.keys}, store: b.store, now: b.store.now()}
	if w.err = errors.Join(w.run(t), t.failed); w.err != nil || !t.changed {
		return nil
	}
	b.head, b.keys = t.head, t.keys
	b.changed, b.announced, b.queued = true, b.announced || t.announced, b.queued || t.queued
	addFollowUp(&b.followUps, t, w.reads)
	b.owners = append(b.owners, t.owners...)
	return t.apply(tx)
}

// finish tells the callers, and whoever waits for what they did, how the commit ended.
func (b *batch) finish(err error) {
	s := b.store
	if errors.Is(err, errUnchanged) {
		err = nil
	} else {
		s.commitFailed.Store(err != nil)
	}
	if err == nil {
		s.adopt(b.keys)
	}
	for _, owner := range b.owners {
		s.opts.Wake(owner)
	}
	b.take() // those whose turn never came
	for _, w := range b.taken {
		if err != nil {
			w.err = s.describe(err)
		} else if errors.Is(w.err, ErrDamaged) {
			w.err = s.describe(w.err)
		}
		close(w.done)
	}
	if b.announced {
		s.announced.raise()
	}
	if b.queued {
		s.queued.raise()
	}
}

// A txn collects the changes of one write. They reach the database only when the
// write has succeeded, so it does not read them back, except through job.
type txn struct {
	snapshot
	store *Store
	now   time.Time

	change backend.Change
	jobs   map[string]*state
	dirty  []*state
	failed error

	changed, announced, queued bool
	// owners are the other processes that are to be woken.
	owners []string
}

// announce has those who serve a job hear of its change at once.
func (t *txn) announce(live backend.Live) {
	t.announced = true
	if opts := &t.store.opts; opts.Wake != nil && live.Owner != "" && live.Owner != opts.Owner {
		t.owners = append(t.owners, live.Owner)
	}
}

// edit returns the change, for adding to it.
func (t *txn) edit() *backend.Change {
	t.changed = true
	return &t.change
}

// job returns a job's state. Changes to it are stored if save or record follows.
func (t *txn) job(id string) (*state, error) {
	if st, ok := t.jobs[id]; ok {
		return st, nil
	}
	st, err := t.readState(id)
	if err != nil {
		return nil, err
	}
	if t.jobs == nil {
		t.jobs = map[string]*state{}
	}
	t.jobs[id] = st
	return st, nil
}

func (t *txn) liveJob(id string) (*state, error) {
	st, err := t.job(id)
	if err == nil && !st.live(t.now) {
		return nil, ErrEnded
	}
	return st, err
}

func (t *txn) save(st *state) {
	t.changed = true
	if !slices.Contains(t.dirty, st) {
		t.dirty = append(t.dirty, st)
	}
}

// record appends an event about a job, or with nil about none, and returns its number.
func (t *txn) record(st *state, detail Detail) uint64 {
	data, err := t.store.encodeDetail(detail)
	t.failed = errors.Join(t.failed, err)
	return t.recordEncoded(st, detail.eventType(), data)
}

func (t *txn) recordEncoded(st *state, eventType string, data []byte) uint64 {
	e := Event{Log: t.head.Log, Seq: t.head.Seq + 1, Time: t.now, Type: eventType, Data: data, Prev: t.head.Hash}
	if st != nil {
		e.Job = st.id
	}
	e.Hash = e.Sum()
	if st != nil {
		st.Digest = t.keys.generation(st.Generation).digest(st.Digest, e.Hash)
		st.EventBytes += int64(len(data))
		t.save(st)
	}
	t.head.Seq, t.head.Hash = e.Seq, e.Hash
	t.edit().Events = append(t.change.Events, e.row())
	return e.Seq
}

// digest folds an event into its job's own keyed chain, by which one job's record
// can be checked without reading the whole log.
func (g generation) digest(before, event Hash) Hash { return mac(g.Job, before[:], event[:]) }

func (t *txn) apply(tx backend.Tx) error {
	for _, st := range t.dirty {
		data, err := t.keys.encodeState(st)
		if err != nil {
			return err
		}
		t.change.Jobs = append(t.change.Jobs, backend.Job{ID: st.id, Terms: st.newTerms, State: data})
	}
	return tx.Apply(&t.change)
}
