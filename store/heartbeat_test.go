package store_test

import (
	"context"
	"errors"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	. "jobpass/internal/testbed/storetest"
	"jobpass/policy"
	"jobpass/store"
	"jobpass/store/backend"
	"jobpass/store/bolt"
)

// A gatedDB counts its updates, and holds each while there is a gate that is not closed.
type gatedDB struct {
	backend.Backend
	updates atomic.Int64
	gate    atomic.Pointer[chan struct{}]
}

func (db *gatedDB) Update(ctx context.Context, write func(backend.Tx) error) error {
	db.updates.Add(1)
	if gate := db.gate.Load(); gate != nil {
		<-*gate
	}
	return db.Backend.Update(ctx, write)
}

func TestHeartbeatsShareAWriteAndOutlastTheirCallers(t *testing.T) {
	t.Parallel()
	db := &gatedDB{Backend: Must(bolt.Share(t.Context(), filepath.Join(t.TempDir(), "store.db")))(t)}
	w := New(t, func() backend.Backend { return db })
	beats := func(n *store.NewJob) { n.Heartbeat = policy.Duration(30 * time.Second) }
	quiet, ended := w.Grant(beats), w.Grant(beats)
	w.Stop(ended)
	var crowd []*store.Job
	for range 10 {
		crowd = append(crowd, w.Grant(beats))
	}
	w.Advance(20 * time.Second)

	gate, before := make(chan struct{}), db.updates.Load()
	db.gate.Store(&gate)
	hungUp, cancel := context.WithCancel(t.Context())
	cancel()
	for _, job := range crowd {
		Equal(t, errors.Is(w.Heartbeat(hungUp, job.ID), context.Canceled), true)
	}
	close(gate)
	Equal(t, errors.Is(w.Heartbeat(t.Context(), ended.ID), store.ErrEnded), true)
	// The first had begun, the others gathered behind it, and the last may have come after those.
	if writes := db.updates.Load() - before; writes > 3 {
		t.Errorf("%d heartbeats took %d writes", len(crowd)+1, writes)
	}
	w.Advance(20 * time.Second)
	Equal(t, Must(w.Reap(t.Context(), Start))(t), []string{quiet.ID})
}

func TestJobsThatAreReadInTurnAreEachTheirOwn(t *testing.T) {
	t.Parallel()
	w := InFile(t)
	ids := []string{w.Grant().ID, w.Grant().ID, w.Grant().ID, "0000000000000000", "no id"}
	for _, id := range ids {
		t.Run(id, func(t *testing.T) {
			t.Parallel()
			want, wantErr := w.Job(t.Context(), id)
			got, err := w.JobInTurn(id)
			Equal(t, got, want)
			Equal(t, errors.Is(err, wantErr), true)
		})
	}
}
