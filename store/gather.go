package store

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"jobpass/store/backend"
)

// A gatherer does one thing for many jobs at once: each round serves all who came during the last.
// A lone caller therefore waits for nobody, and a crowd takes one connection to the database.
type gatherer[Result any] struct {
	mu sync.Mutex
	// next is the round that has yet to begin, if anyone waits for it.
	next    *round[Result]
	running bool
}

// A round has its result and its error once done is closed.
type round[Result any] struct {
	ids    map[string]bool
	done   chan struct{}
	result Result
	err    error
}

// A roundFunc does a round's work, and says how long to rest before the next.
type roundFunc[Result any] func(ids []string) (_ Result, rest time.Duration, _ error)

// join adds a job to a round that begins after this call. Every caller must give the same run.
func (g *gatherer[Result]) join(id string, run roundFunc[Result]) *round[Result] {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.next == nil {
		g.next = &round[Result]{ids: map[string]bool{}, done: make(chan struct{})}
	}
	g.next.ids[id] = true
	if !g.running {
		g.running = true
		go g.work(run)
	}
	return g.next
}

func (g *gatherer[Result]) work(run roundFunc[Result]) {
	for r := g.take(); r != nil; r = g.take() {
		var rest time.Duration
		r.result, rest, r.err = run(slices.Sorted(maps.Keys(r.ids)))
		close(r.done)
		time.Sleep(rest)
	}
}

func (g *gatherer[Result]) take() (r *round[Result]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r, g.next = g.next, nil
	g.running = r != nil
	return r
}

// jobRows are rows by id, with the keys of the snapshot that they came from.
type jobRows struct {
	byID map[string]backend.Job
	keys *keyring
}

// JobInTurn is Job for callers that come in crowds, as all runners do after a restart. They share
// one read. It cannot be cancelled, so a limit on its callers also bounds the size of that read.
func (s *Store) JobInTurn(id string) (*Job, error) {
	if !validID(id) {
		return nil, ErrNotFound
	}
	r := s.jobReads.join(id, s.readJobRows)
	if <-r.done; r.err != nil {
		return nil, r.err
	}
	job, _, err := r.result.keys.decodeJob(r.result.byID[id])
	if err != nil {
		return nil, s.describe(err)
	}
	s.counts.addTo(&job.Counts, job.ID)
	return job, nil
}

func (s *Store) readJobRows(ids []string) (found jobRows, rest time.Duration, err error) {
	err = s.viewReading(context.Background(), backend.Reads{Jobs: ids, Last: true}, func(v snapshot) error {
		rows, err := v.JobsByID(ids)
		found = jobRows{map[string]backend.Job{}, v.keys}
		for _, row := range rows {
			found.byID[row.ID] = row
		}
		return err
	})
	return found, 0, err
}
