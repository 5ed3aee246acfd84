//go:build bench

package bench

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

// BenchmarkDistantDatabase issues and ends jobs on two databases of one PostgreSQL, one of them behind a relay.
func BenchmarkDistantDatabase(b *testing.B) {
	c := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: brokerClients}}
	defer c.CloseIdleConnections()
	postgres, pairs := testbed.StartPostgres(b), scale(3000, 300)
	at := func(addr string) func() time.Duration {
		f := newBrokerFleet(b, "store: "+strings.Replace(postgres.NewDatabase(b), postgres.Addr, addr, 1))
		pair := f.issueAndEnd(c, f.Serve())
		return func() time.Duration { return brokerLoad(b, pairs, pair) / time.Duration(pairs) }
	}
	times := sideBySide(scale(5, 1), at(testbed.Distant(b, postgres.Addr, 3*time.Millisecond)), at(postgres.Addr))
	share := float64(times[1]) / float64(times[0])
	result := fmt.Sprintf("%.2f of its rate (%d beside %d pairs a second)",
		share, time.Second/times[0], time.Second/times[1])
	figure("issue and end with 32 clients on PostgreSQL 3 ms away, beside loopback",
		result, "at least 0.80", share >= 0.8)
}

// BenchmarkParallelRuns starts many "jobpass run -- true" at once. A run's CPU time includes its children's.
func BenchmarkParallelRuns(b *testing.B) {
	r := rig.New(b, rig.Options{})
	r.Hub.StopLogging()
	root, failed := testbed.TempDir(b), 0
	crowd := func(size int, folder func(run int) string) func() time.Duration {
		return func() (cpu time.Duration) {
			runs, said := make([]*exec.Cmd, size), make([]strings.Builder, size)
			for i := range runs {
				state := filepath.Join(root, folder(i))
				runs[i] = r.Command("run", "--state-dir", state, "--repo", rig.RepoName, "--", "true")
				runs[i].Stderr = &said[i]
				if err := runs[i].Start(); err != nil {
					b.Fatal(err)
				}
			}
			for i, run := range runs {
				if err := run.Wait(); err != nil {
					failed++
					fmt.Printf("a run in the folder %s: %v: %s\n", folder(i), err, &said[i])
				}
				cpu += run.ProcessState.UserTime() + run.ProcessState.SystemTime()
			}
			return cpu / time.Duration(size)
		}
	}
	shared := func(int) string { return "shared" }
	apart := func(run int) string { return fmt.Sprint(run) }
	many := scale(100, 10)
	times := sideBySide(scale(2, 1), crowd(many, shared), crowd(many, apart), crowd(many/10, shared))
	what := fmt.Sprintf("CPU time for each of %d parallel runs on one state folder", many)
	ratio(what+", beside a folder each", times[0], times[1], 1)
	ratio(what+", beside a tenth of them", times[0], times[2], 1.25)
	figure("parallel runs that failed", fmt.Sprint(failed), "none", failed == 0)
}
