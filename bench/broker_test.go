//go:build bench

package bench

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

const brokerClients = 32

// A brokerFleet is a server's configuration with room for many jobs, and a host
// from which they can download without end.
type brokerFleet struct {
	*rig.Rig
	key, host string
}

func newBrokerFleet(b *testing.B, settings string) *brokerFleet {
	f := &brokerFleet{Rig: rig.New(b, rig.Options{}), key: rand.Text()}
	f.host = brokerHost(b)
	f.Hub.StopLogging()
	if settings != "" {
		settings += fmt.Sprintf("\nstate_key: %q", f.Secret("state", strings.Repeat("state-key-", 4)))
	}
	f.Configure(rig.Options{
		Settings: settings,
		Identities: fmt.Sprintf("- {name: fleet, kind: key, key: %q, max_jobs: 1000000, jobs_per_minute: 10000000}",
			f.Secret("fleet", f.key)),
		Policies: fmt.Sprintf(`- {name: fleet, identity: fleet, forge: github, repos: ["acme/*"], egress: [{url: %q}]}`,
			f.host),
	})
	return f
}

// brokerHost serves a quarter of a megabyte a second to each client.
func brokerHost(b *testing.B) string {
	piece := make([]byte, 64<<10)
	download := func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = w.Write(piece)
			_ = http.NewResponseController(w).Flush()
			time.Sleep(250 * time.Millisecond)
		}
	}
	server := &http.Server{Addr: testbed.FreeAddr(b), Handler: http.HandlerFunc(download)}
	go func() { _ = server.ListenAndServe() }()
	b.Cleanup(func() { server.Close() })
	return "http://" + server.Addr + "/"
}

func (f *brokerFleet) client(b *testing.B, s *rig.Server, key string) *client.Client {
	c, err := client.New(s.URL, client.Options{Identity: client.Key(client.Token(key))})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(c.Close)
	return c
}

// download starts a transfer through a job's tunnel, and sends the time at which it is cut.
func (f *brokerFleet) download(b *testing.B, c *client.Client, job *client.Issued) <-chan time.Time {
	conn, err := c.Tunnel(b.Context(), job.Pass)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { conn.Close() })
	host := strings.Trim(strings.TrimPrefix(f.host, "http:"), "/")
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", f.host, host)
	head := make([]byte, 12)
	if _, err := io.ReadFull(conn, head); err != nil || string(head) != "HTTP/1.1 200" {
		b.Fatalf("the download did not start: %q, %v", head, err)
	}
	cut := make(chan time.Time, 1)
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		cut <- time.Now()
	}()
	return cut
}

// brokerLoad has the clients do work n times in all.
func brokerLoad(b *testing.B, n int, work func(i int) error) time.Duration {
	var next atomic.Int64
	var clients errgroup.Group
	return timed(func() {
		for range brokerClients {
			clients.Go(func() error {
				for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
					if err := work(i - 1); err != nil {
						return err
					}
				}
				return nil
			})
		}
		if err := clients.Wait(); err != nil {
			b.Fatal(err)
		}
	})
}

// brokerCall is the one client of both contenders, so that it costs each the same.
func brokerCall(c *http.Client, method, url, token, body string, reply any) error {
	req, err := http.NewRequestWithContext(context.Background(), method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := c.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %s", method, url, resp.Status, text)
	}
	if err != nil || reply == nil {
		return err
	}
	return json.Unmarshal(text, reply)
}

// issueAndEnd returns the work for brokerLoad that makes one job and ends it.
func (f *brokerFleet) issueAndEnd(c *http.Client, server *rig.Server) func(int) error {
	return func(int) error {
		var job struct{ ID, Handle string }
		const request = `{"repo": "acme/widgets"}`
		if err := brokerCall(c, http.MethodPost, server.URL+"/v1/jobs", f.key, request, &job); err != nil {
			return err
		}
		return brokerCall(c, http.MethodDelete, server.URL+"/v1/jobs/"+job.ID, job.Handle, "", nil)
	}
}

func BenchmarkIssueAndEnd(b *testing.B) {
	c := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: brokerClients}}
	defer c.CloseIdleConnections()
	perPair := func(pairs int, pair func(int) error) func() time.Duration {
		return func() time.Duration { return brokerLoad(b, pairs, pair) / time.Duration(pairs) }
	}
	jobpass := func(pairs int, settings string) func() time.Duration {
		f := newBrokerFleet(b, settings)
		return perPair(pairs, f.issueAndEnd(c, f.Serve()))
	}
	database := testbed.StartPostgres(b).NewDatabase(b)
	onPostgres := sideBySide(scale(3, 1), jobpass(scale(1500, 200), "store: "+database))[0]
	const what = "durable issue and end with 32 clients"
	fmt.Printf("\nFIGURE %s, on PostgreSQL: %d pairs a second\n", what, time.Second/onPostgres)

	vault := testbed.StartVault(b)
	postToVault := func(route, body string, reply any) error {
		return brokerCall(c, http.MethodPost, vault.URL+"/v1/auth/token/"+route, vault.Token, body, reply)
	}
	times := sideBySide(scale(5, 1), jobpass(scale(6000, 1000), ""), perPair(scale(800, 200), func(int) error {
		var token struct{ Auth struct{ Accessor string } }
		if err := postToVault("create", `{"policies": ["default"], "ttl": "1h"}`, &token); err != nil {
			return err
		}
		return postToVault("revoke-accessor", fmt.Sprintf(`{"accessor": %q}`, token.Auth.Accessor), nil)
	}))
	factor := float64(times[1]) / float64(times[0])
	ours, theirs := time.Second/times[0], time.Second/times[1]
	result := fmt.Sprintf("%.1f times its rate (%d beside %d pairs a second)", factor, ours, theirs)
	figure(what+", beside Vault on raft", result, "at least three times", factor >= 3)
}

func BenchmarkRevokeToCut(b *testing.B) {
	measure := func(what string, f *brokerFleet, serving, revoking *rig.Server, limit time.Duration) {
		runner, admin := f.client(b, serving, f.key), f.client(b, revoking, f.AdminKey)
		samples := make([]time.Duration, scale(300, 20))
		for i := range samples {
			job, err := runner.Create(b.Context(), client.Request{Repo: rig.RepoName})
			if err != nil {
				b.Fatal(err)
			}
			cut, asked := f.download(b, runner, job), time.Now()
			if _, err := admin.Revoke(b.Context(), client.Selection{Job: job.ID}); err != nil {
				b.Fatal(err)
			}
			samples[i] = (<-cut).Sub(asked)
		}
		p99 := percentile(samples, 99)
		result := fmt.Sprintf("%s at p99, %s at the median", short(p99), short(percentile(samples, 50)))
		figure("from asking to revoke to the cut of a transfer, "+what, result, "under "+limit.String(), p99 < limit)
	}
	alone := newBrokerFleet(b, "")
	server := alone.Serve()
	measure("on one node", alone, server, server, 50*time.Millisecond)
	pair := newBrokerFleet(b, "store: "+testbed.StartPostgres(b).NewDatabase(b))
	measure("across replicas", pair, pair.Serve(), pair.Serve(), time.Second)
}

func BenchmarkLiveJobs(b *testing.B) {
	f := newBrokerFleet(b, "")
	// Each job has made a request and holds a token; one in fifty is downloading.
	measure := func(n int, watched bool) (peak int64, cpu time.Duration) {
		server := f.Serve()
		defer server.Kill()
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		runner, jobs := f.client(b, server, f.key), make([]*client.Issued, n)
		web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: brokerClients}}
		defer web.CloseIdleConnections()
		brokerLoad(b, n, func(i int) (err error) {
			if jobs[i], err = runner.Create(b.Context(), client.Request{Repo: rig.RepoName}); err != nil {
				return err
			}
			if watched {
				go func() { _, _ = runner.Wait(ctx, jobs[i].ID, jobs[i].Handle) }()
			}
			pulls := jobs[i].APIURL + "/repos/" + rig.RepoName + "/pulls"
			return brokerCall(web, http.MethodGet, pulls, jobs[i].Pass.Reveal(), "", nil)
		})
		for _, job := range jobs[:n/50] {
			f.download(b, runner, job)
		}
		time.Sleep(scale(3*time.Second, time.Second))
		pid := server.Cmd.Process.Pid
		before, window := brokerCPU(b, pid), scale(5*time.Second, time.Second)
		time.Sleep(window)
		return peakMemory(b, pid), (brokerCPU(b, pid) - before) / (window / time.Second)
	}
	few, many := scale(1000, 200), scale(10_000, 2000)
	fewPeak, fewCPU := measure(few, false)
	manyPeak, manyCPU := measure(many, false)
	what := fmt.Sprintf("%d live jobs with %d transferring", many, many/50)
	memory(what, manyPeak, 256)
	eachOfMany, eachOfFew := manyPeak/int64(many), fewPeak/int64(few)
	figure(what+", memory for each job beside a tenth of them",
		fmt.Sprintf("%d KiB beside %d KiB", eachOfMany>>10, eachOfFew>>10), "no higher", eachOfMany <= eachOfFew)
	ratio(what+", CPU time a second for each job beside a tenth of them",
		manyCPU/time.Duration(many), fewCPU/time.Duration(few), 1)

	// "jobpass run" also keeps a request open for each job, to hear of its end.
	watchedPeak, _ := measure(few, true)
	eachConnection := (watchedPeak - fewPeak) / int64(few)
	fmt.Printf("\nFIGURE memory for each open connection of a waiting runner: %d KiB\n", eachConnection>>10)
}

// brokerCPU returns the CPU time of a process's threads.
func brokerCPU(b *testing.B, pid int) (total time.Duration) {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	if err != nil {
		b.Fatal(err)
	}
	for _, thread := range threads {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", pid, thread.Name()))
		running, _, _ := strings.Cut(string(stat), " ")
		nanoseconds, _ := strconv.ParseInt(running, 10, 64)
		total += time.Duration(nanoseconds)
	}
	if total == 0 {
		b.Fatal("the kernel reports no CPU time in schedstat")
	}
	return total
}
