package open_test

import (
	"sync"
	"testing"

	"jobpass/internal/config"
	. "jobpass/internal/testbed/storetest"
	"jobpass/policy"
	"jobpass/store"
	"jobpass/store/open"
)

// Each store has its own descriptors, so their locks meet as those of processes do.
func TestAHundredRunsShareAFolderAndOneChain(t *testing.T) {
	const runs = 100
	ctx, o := t.Context(), options(t.TempDir(), config.Config{})
	var group sync.WaitGroup
	for range runs {
		group.Go(func() {
			run := Must(open.Embedded(ctx, o))(t)
			defer run.Close()
			job := Must(run.Create(ctx, NewJob()))(t)
			Equal(t, Must(run.End(ctx, job.ID, store.Ending{Reason: policy.Finished}))(t), true)
		})
	}
	group.Wait()
	// A checkpoint of the first event walks the chain from there to the head.
	log := all(t, o)[0]
	Must(log.Checkpoint(ctx, store.Span{Through: 1}))(t)
	Equal(t, Must(log.Status(ctx))(t).Seq, 2*runs)
}
