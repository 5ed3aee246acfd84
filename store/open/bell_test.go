package open

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"jobpass/internal/testbed"
	. "jobpass/internal/testbed/storetest"
	"jobpass/policy"
	"jobpass/store"
)

func TestARunHearsItsBellAndLeavesNone(t *testing.T) {
	t.Parallel()
	all := owners(t.TempDir())
	all.ring("run") // Nobody listens, which must not make the ringer wait.
	var wakes atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		withBell{owners: all, owner: "run"}.Watch(ctx, func() { wakes.Add(1) })
	}()
	testbed.Eventually(t, "a ring to be heard", func() bool {
		all.ring("run")
		return wakes.Load() > 0
	})
	stop()
	<-stopped
	Equal(t, Must(os.ReadDir(string(all)))(t), nil)
}

func TestOnlyTheRunWhoseJobChangedIsWoken(t *testing.T) {
	t.Parallel()
	w := InFile(t)
	var woken []string
	admin := w.Replica(store.Options{Owner: "admin", Wake: func(owner string) { woken = append(woken, owner) }})
	first, second := w.Replica(store.Options{Owner: "first"}).Grant(), w.Replica(store.Options{Owner: "second"})
	second.Grant()
	admin.Stop(admin.Grant())
	admin.Stop(w.Grant())
	admin.Stop(first)
	another := second.Grant(func(n *store.NewJob) { n.Grant.MaxTTL = 2 * n.Grant.TTL })
	Must(admin.Widen(t.Context(), another.ID, policy.Addition{Time: policy.Duration(time.Minute)}, "admin"))(t)
	w.OK(admin.Close())
	Equal(t, woken, []string{"first", "second"})
}
