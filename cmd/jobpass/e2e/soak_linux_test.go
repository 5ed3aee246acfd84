package e2e

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/rig"
)

// A soakUse is what a server holds that could leak.
type soakUse struct {
	goroutines, descriptors int
	children, files         string
}

func soakMeasure(t *testing.T, s *rig.Server, scratch string) (use soakUse) {
	_, rest, _ := strings.Cut(testbed.Call(t, http.MethodGet, s.URL+"/metrics", "", nil).Body, "\ngo_goroutines ")
	if _, err := fmt.Sscan(rest, &use.goroutines); err != nil {
		t.Fatal(err)
	}
	pid := strconv.Itoa(s.Cmd.Process.Pid)
	descriptors, err := os.ReadDir("/proc/" + pid + "/fd")
	if err != nil {
		t.Fatal(err)
	}
	use.descriptors = len(descriptors)
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		if name, rest, _ := strings.Cut(string(stat), ") "); len(rest) > 2 && strings.HasPrefix(rest[2:], pid+" ") {
			use.children += name + ") "
		}
	}
	for _, dir := range []string{s.StateDir, scratch} {
		_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
			// A mirror's finished packs and their indexes are meant to grow.
			mayGrow := strings.Contains(path, "/mirrors/") && !strings.Contains(path[len(dir):], "tmp")
			ofRotation := strings.Contains(path, "/state.key.until-") || strings.HasSuffix(path, "/rotation.lock")
			if err == nil && !d.IsDir() && !mayGrow && !ofRotation {
				use.files += path + " "
			}
			return nil
		})
	}
	return use
}

// soakAwait waits until the server holds no more than before, and done reports true. If that does not happen, it
// shows the server's stacks.
func soakAwait(t *testing.T, s *rig.Server, scratch string, before soakUse, done func() bool) {
	t.Helper()
	var after soakUse
	defer func() {
		t.Logf("before %+v, after %+v", before, after)
		if t.Failed() {
			s.Signal(t, unix.SIGQUIT)
			s.Wait(t)
			_, stacks, _ := strings.Cut(s.Stderr(), "SIGQUIT")
			t.Log(stacks)
		}
	}()
	testbed.Eventually(t, "the server to hold no more than at its start", func() bool {
		isDone := done()
		after = soakMeasure(t, s, scratch)
		noMoreOpen := after.goroutines <= before.goroutines && after.descriptors <= before.descriptors
		nothingLeft := after.children == "" && after.files == before.files
		return isDone && noMoreOpen && nothingLeft
	})
}

// soakMisbehave starts a job and one request, and is a bad client about it.
func soakMisbehave(
	ctx context.Context, runner *client.Client, addr, tip, host string, random *rand.Rand,
) (conn net.Conn) {
	job, err := runner.Create(ctx, client.Request{Repo: rig.RepoName})
	if err != nil {
		return nil
	}
	packet := func(text string) string { return fmt.Sprintf("%04x%s", len(text)+4, text) }
	post := func(service, body string, length int) string {
		return fmt.Sprintf("POST /git/github/%s.git/%s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n"+
			"Content-Type: application/x-%[2]s-request\r\nContent-Length: %[5]d\r\n\r\n%s",
			rig.RepoName, service, addr, job.Pass.Reveal(), length, body)
	}
	clone := packet("want "+tip+"\n") + "0000" + packet("done\n")
	push := packet(strings.Repeat("0", 40)+" "+strings.Repeat("1", 40)+" refs/heads/"+job.Branch+"\x00 report-status") +
		"0000PACK\x00\x00\x00\x02\x00\x00\x00\x09"
	requests := []string{
		post("git-upload-pack", clone, len(clone)),
		post("git-receive-pack", push, 1<<20),
		fmt.Sprintf("GET /v1/jobs/%s/wait HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n\r\n", job.ID, addr,
			job.Handle.Reveal()),
		fmt.Sprintf("POST /whoami HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Length: 99\r\n\r\n{",
			addr, job.Pass.Reveal()),
		fmt.Sprintf("GET http://%s/ HTTP/1.1\r\nHost: %[1]s\r\n\r\n", host),
		"GET http://" + host,
	}
	which := random.IntN(len(requests))
	if which < 4 {
		conn, err = net.Dial("tcp", addr)
	} else {
		conn, err = runner.Tunnel(ctx, job.Pass)
	}
	if err != nil {
		return nil
	}
	_, _ = io.WriteString(conn, requests[which])
	_ = conn.SetReadDeadline(time.Now().Add(300 * time.Millisecond))
	switch random.IntN(3) {
	case 0: // slow
		for range 10 {
			_, _ = conn.Read(make([]byte, 16))
			time.Sleep(20 * time.Millisecond)
		}
	case 1: // vanishing
		_, _ = conn.Read(make([]byte, 1))
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		conn.Close()
		return nil
	}
	if which == 2 {
		// This would wait as an idle connection of a runner, which outlasts its job.
		conn.Close()
		return nil
	}
	return conn // stalled from now on
}

func TestSoakLeaksNothingAndStarvesNobody(t *testing.T) {
	t.Parallel()
	spell := time.Duration(crashSetting(t, "JOBPASS_TEST_SOAK_SECONDS", 6)) * time.Second / 3
	host := &http.Server{Addr: testbed.FreeAddr(t),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			for piece := make([]byte, 64<<10); ; time.Sleep(10 * time.Millisecond) {
				if _, err := w.Write(piece); err != nil {
					return
				}
			}
		})}
	go func() { _ = host.ListenAndServe() }()
	defer host.Close()
	const budget = "budget: {forge_requests: 300, paced_requests: 1}" // At that pace, the greedy job is refused.
	r, key := crashRoomyRig(t, fmt.Sprintf(`egress: [{url: "http://%s/"}], %s`, host.Addr, budget))
	large := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	tip, scratch := r.Repo.Commit("large", "Large", testbed.Files{"large": string(large)}), testbed.TempDir(t)
	// Connections that the broker keeps for the next request would look like leaks.
	r.Hub.Intercept(fakehub.Any, func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Connection", "close")
		return false
	})
	r.Setenv("TMPDIR=" + scratch)
	s := r.Serve()
	runner, admin, addr := serverClient(t, s, key), serverClient(t, s, r.AdminKey), strings.TrimPrefix(s.URL, "http://")
	start := func() *client.Issued {
		t.Helper()
		job, err := runner.Create(t.Context(), client.Request{Repo: rig.RepoName})
		if err != nil {
			t.Fatal(err)
		}
		return job
	}
	dir := testbed.NewRepo(t, nil)
	push := func(job *client.Issued) (string, error) {
		testbed.Commit(t, dir, "Work", testbed.Files{"work": job.ID + time.Now().String()})
		return testbed.TryGit(t, dir, "push", strings.Replace(job.GitURL, "//", "//job:"+job.Pass.Reveal()+"@", 1),
			"HEAD:refs/heads/"+job.Branch)
	}
	bePolite := func() {
		t.Helper()
		for end := time.Now().Add(spell); ; {
			job := start()
			testbed.Call(t, http.MethodGet, job.APIURL+"/repos/"+rig.RepoName+"/pulls", job.Pass.Reveal(), nil).OK(t)
			if out, err := push(job); err != nil {
				t.Fatalf("a well-behaved job could not push: %s", out)
			}
			if time.Now().After(end) {
				return
			}
		}
	}
	before, greedy, bystander := soakMeasure(t, s, scratch), start(), start()

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	var greedyRefused, stalled atomic.Int64
	for range 80 {
		clients.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				issues := greedy.APIURL + "/repos/" + rig.RepoName + "/issues"
				if crashCall(ctx, http.MethodGet, issues, greedy.Pass, "") == http.StatusForbidden {
					greedyRefused.Add(1)
				}
			}
		})
	}
	for i := range 3 {
		clients.Go(func() {
			for random := rand.New(rand.NewPCG(1, uint64(i))); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				if conn := soakMisbehave(ctx, runner, addr, tip, host.Addr, random); conn != nil {
					// It stays open through the count at the end: the broker must let go first.
					t.Cleanup(func() { conn.Close() })
					stalled.Add(1)
				}
			}
		})
	}

	bePolite()
	s.Await(t, "the greedy job to be refused, and stalled clients", func() bool {
		return greedyRefused.Load() > 0 && stalled.Load() >= 6
	})
	if n := len(r.Hub.Matching("/issues")); n > 300 {
		t.Errorf("the greedy job made %d requests upstream", n)
	}

	mend := crashFlakyForge(r.Hub, rand.New(rand.NewPCG(1, 99)), 3)
	for end := time.Now().Add(spell); time.Now().Before(end); {
		_, _ = push(bystander)
	}
	mend()

	free, was := fillDisk(t, s.Process), r.Repo.Tip(bystander.Branch)
	if _, err := runner.Create(t.Context(), client.Request{Repo: rig.RepoName}); err == nil {
		t.Error("a job was granted with no space to record it")
	}
	if out, err := push(bystander); err == nil || r.Repo.Tip(bystander.Branch) != was {
		t.Errorf("a push went through with no space to record it: %s", out)
	}
	if _, err := admin.Revoke(t.Context(), client.Selection{Job: bystander.ID}); err == nil ||
		serverPassStatus(t, s, bystander.Pass) != http.StatusUnauthorized {
		t.Errorf("a revocation with no space to record it must fail, and still kill the pass: %v", err)
	}
	free()
	bePolite()

	stop()
	clients.Wait()
	t.Logf("%d stalled clients", stalled.Load())
	soakAwait(t, s, scratch, before, func() bool {
		// A request that was given up may still have become a job.
		if _, err := admin.Revoke(t.Context(), client.Selection{All: true}); err != nil {
			t.Fatal(err)
		}
		runner.Close()
		admin.Close()
		return len(r.Hub.LiveTokens()) == 0
	})
	serverAs(r, s, "auditor", "audit", "verify").OK()
}
