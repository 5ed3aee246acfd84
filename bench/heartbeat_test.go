//go:build bench

package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
	"jobpass/policy"
)

// These are the defaults of "jobpass run".
const (
	heartbeatTimeout = 30 * time.Second
	heartbeatEvery   = heartbeatTimeout / 3
	heartbeatRetry   = 2 * time.Second
)

// A beatingFleet is a server with PostgreSQL 3 ms away, and runners that each send heartbeats and wait for the end.
type beatingFleet struct {
	server   *rig.Server
	postgres *testbed.PostgresServer
	database string
	// stored holds, for each job, when the last heartbeat that succeeded was sent, in Unix nanoseconds.
	stored       []atomic.Int64
	sent, failed atomic.Int64
	stop         func()
}

func startBeatingFleet(b *testing.B, postgres *testbed.PostgresServer, jobs int) *beatingFleet {
	f := &beatingFleet{postgres: postgres, database: postgres.NewDatabase(b), stored: make([]atomic.Int64, jobs)}
	distant := strings.Replace(f.database, postgres.Addr, testbed.Distant(b, postgres.Addr, 3*time.Millisecond), 1)
	settings := newBrokerFleet(b, "store: "+distant)
	f.server = settings.Serve()
	ctx, cancel := context.WithCancel(b.Context())
	var runners sync.WaitGroup
	f.stop = func() { cancel(); runners.Wait(); f.server.Kill() }
	issuer := settings.client(b, f.server, settings.key)
	// Each wait has a connection to itself. The heartbeats share theirs, to stay under 20,000 open files.
	pools := make([]*client.Client, brokerClients)
	for i := range pools {
		pools[i] = settings.client(b, f.server, "")
	}
	brokerLoad(b, jobs, func(i int) error {
		job, err := issuer.Create(ctx, client.Request{Repo: rig.RepoName, Heartbeat: policy.Duration(heartbeatTimeout)})
		if err != nil {
			return err
		}
		runner := pools[i%len(pools)]
		runners.Go(func() { _, _ = runner.Wait(ctx, job.ID, job.Handle) })
		runners.Go(func() { f.beat(ctx, runner, job, &f.stored[i]) })
		return nil
	})
	return f
}

func (f *beatingFleet) beat(ctx context.Context, runner *client.Client, job *client.Issued, stored *atomic.Int64) {
	// A real fleet's jobs did not all start within a few seconds.
	for pause := rand.N(heartbeatEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		attempt, cancel := context.WithTimeout(ctx, heartbeatEvery)
		err := runner.Heartbeat(attempt, job.ID, job.Handle)
		cancel()
		f.sent.Add(1)
		if pause = heartbeatRetry; err == nil {
			stored.Store(began.UnixNano())
			pause = heartbeatEvery - time.Since(began)
		} else {
			f.failed.Add(1)
		}
	}
}

func (f *beatingFleet) number(b *testing.B, query string) int {
	n, err := strconv.Atoi(f.postgres.SQL(b, f.database, query))
	if err != nil {
		b.Fatal(err)
	}
	return n
}

// watch lets the fleet run, and returns the server's CPU time for each heartbeat and its commits a second.
func (f *beatingFleet) watch(b *testing.B, window time.Duration) (cpu time.Duration, commits float64) {
	const nextTransaction = "SELECT pg_snapshot_xmax(pg_current_snapshot())"
	pid := f.server.Cmd.Process.Pid
	cpuBefore, sentBefore, commitsBefore := brokerCPU(b, pid), f.sent.Load(), f.number(b, nextTransaction)
	time.Sleep(window)
	cpu = (brokerCPU(b, pid) - cpuBefore) / time.Duration(f.sent.Load()-sentBefore)
	return cpu, float64(f.number(b, nextTransaction)-commitsBefore) / window.Seconds()
}

// restart kills the server, and returns how long it then takes until every job has had a heartbeat stored.
func (f *beatingFleet) restart() time.Duration {
	f.server.Restart()
	back := time.Now()
	for i := range f.stored {
		for f.stored[i].Load() < back.UnixNano() && time.Since(back) < 2*heartbeatTimeout {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return time.Since(back)
}

func BenchmarkHeartbeats(b *testing.B) {
	postgres := testbed.StartPostgres(b)
	few, many := scale(1000, 100), scale(10_000, 1000)
	small := startBeatingFleet(b, postgres, few)
	fewCPU, fewCommits := small.watch(b, heartbeatEvery)
	small.stop()

	f := startBeatingFleet(b, postgres, many)
	defer f.stop()
	manyCPU, manyCommits := f.watch(b, heartbeatTimeout+5*time.Second)
	what := fmt.Sprintf("%d live jobs with default heartbeats, PostgreSQL 3 ms away", many)
	ended := func() int { return many - f.number(b, "SELECT count(*) FROM jobpass_live_jobs") }
	result := fmt.Sprintf("%d ended, and %d of %d heartbeats failed", ended(), f.failed.Load(), f.sent.Load())
	figure(what, result, "none is ended", ended() == 0)
	ratio(what+", CPU time for each heartbeat beside a tenth of the jobs", manyCPU, fewCPU, 1)
	fmt.Printf("\nFIGURE %s: %.0f commits a second, beside %.0f for a tenth of the jobs\n",
		what, manyCommits, fewCommits)

	took := f.restart()
	result = fmt.Sprintf("%d ended, and all heard again after %s", ended(), short(took))
	figure(what+", after the server was killed", result, "none is ended", ended() == 0 && took < heartbeatTimeout)
}
