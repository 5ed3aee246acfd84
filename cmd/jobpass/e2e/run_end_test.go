package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/rig"
)

// processesWith returns the command lines, on the whole host, that hold text.
func processesWith(text string) (found []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if line, _ := os.ReadFile(file); strings.Contains(string(line), text) {
			found = append(found, string(line))
		}
	}
	return found
}

// startStubborn starts a job that resists ending, and returns a word by which its
// processes are found. Its first line of output is the pass.
func startStubborn(t *testing.T, r *rig.Rig, flags ...string) (p *testbed.Process, marker string) {
	t.Helper()
	marker = "marker-" + rand.Text()
	p = r.StartJob(`
		trap '' TERM HUP INT
		echo unsaved >unsaved.txt
		setsid sh -c 'while :; do sleep 1; done' `+marker+` &
		echo "$JOBPASS_PASS"; echo ready
		while :; do sleep 1; done`, flags...)
	p.AwaitOutput(t, "ready")
	return p, marker
}

func TestRunExpiresWith124(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Job("sleep 600", "--ttl", "2s").Want(124, "expired after 2s")
	if live := r.Hub.LiveTokens(); len(live) > 0 {
		t.Errorf("%d tokens still work", len(live))
	}
}

func TestRunStopsWhenRevoked(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"embedded", "server"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{})
			var runner, admin []string
			if mode == "server" {
				server := r.Serve()
				runner, admin = server.As("runner"), server.As("admin")
			}
			p, marker := startStubborn(t, r, runner...)
			r.Jobpass(append(admin, "jobs", "revoke", announcedID(t, p.Stderr()))...).OK()
			r.Wait(p).Want(124, "was revoked", "changes that were not committed")
			if left, live := processesWith(marker), r.Hub.LiveTokens(); len(left)+len(live) > 0 {
				t.Errorf("%d tokens still work, and these processes are left: %q", len(live), left)
			}
		})
	}
}

func TestRunKilledLeavesNothingAlive(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	checkout := r.Checkout()
	p, marker := startStubborn(t, r)
	pass, _, _ := strings.Cut(p.Stdout(), "\n")
	if shown := processesWith(pass); len(shown) > 0 || len(r.Hub.LiveTokens()) == 0 {
		t.Fatalf("the pass is in the arguments of %q, or the job has no token", shown)
	}
	p.Kill()
	testbed.Eventually(t, "the job's processes end", func() bool { return len(processesWith(marker)) == 0 })

	r.Jobpass("jobs", "list").OK("abandoned")
	if live := r.Hub.LiveTokens(); len(live) > 0 {
		t.Errorf("after the next command, %d tokens still work", len(live))
	}
	if status := testbed.Git(t, checkout, "status", "--porcelain"); status != "" {
		t.Errorf("the checkout has changed:\n%s", status)
	}
	r.Job("cat unsaved.txt", "--resume", announcedID(t, p.Stderr())).OK("unsaved")
}

func TestRunKilledLosesItsPassAtTheServer(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	server := r.Serve()
	p := r.StartJob(`echo ready; sleep 600`, append(server.As("runner"), "--heartbeat", "8s")...)
	p.AwaitOutput(t, "ready")
	ended := func() bool {
		var job struct {
			EndReason string `json:"end_reason"`
		}
		record := server.URL + "/v1/jobs/" + announcedID(t, p.Stderr())
		testbed.Call(t, http.MethodGet, record, r.AuditorKey, nil).OK(t).Decode(t, &job)
		return job.EndReason != ""
	}
	if ended() {
		t.Fatal("the job ended while its runner lived")
	}
	p.Kill()
	testbed.Eventually(t, "the pass and the token die", func() bool {
		return ended() && len(r.Hub.LiveTokens()) == 0
	})
}

func TestRunOutlivesItsTerminalUnderNohup(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	p := testbed.Start(t, r.Program("nohup", r.Binary, "run", "--repo", rig.RepoName, "--", "sh", "-c",
		"echo ready; exec sleep 600"))
	p.AwaitOutput(t, "ready")
	// The kernel knows what becomes of SIGHUP, the first bit, with no need to wait and see.
	status := readFile(t, fmt.Sprintf("/proc/%d/status", p.Cmd.Process.Pid))
	if !regexp.MustCompile(`(?m)^SigIgn:\s*\w*[13579bdf]$`).MatchString(status) {
		t.Errorf("SIGHUP is not ignored:\n%s", status)
	}
	p.Signal(t, syscall.SIGHUP)
	p.Signal(t, syscall.SIGTERM)
	r.Wait(p).Want(143, "its pass is dead")
}

func TestRunInterruptedWhileCloning(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	// The runner's own download is refused, so that git clones, with the pass.
	var refused, cloning atomic.Bool
	resume := make(chan struct{})
	defer close(resume)
	r.Hub.Intercept("POST /git-upload-pack", func(w http.ResponseWriter, req *http.Request) bool {
		switch {
		case req.Header.Get("Git-Protocol") == "":
			refused.Store(true)
			w.WriteHeader(http.StatusBadRequest)
		case refused.Load():
			cloning.Store(true)
			<-resume
		default:
			return false
		}
		return true
	})
	p := r.StartJob("echo ran")
	p.Await(t, "the clone starts", cloning.Load)
	var git []string
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if dir, _ := os.Readlink(process + "/cwd"); strings.HasPrefix(dir, r.StateDir) {
			line, _ := os.ReadFile(process + "/cmdline")
			git = append(git, string(line))
		}
	}
	if strings.Contains(fmt.Sprint(git), "jp_") {
		t.Errorf("a pass is in the arguments %q", git)
	}
	p.Signal(t, syscall.SIGINT)
	r.Wait(p).Want(130, "its pass is dead").Lacks("ran\n")
	if len(git) == 0 || len(r.Hub.LiveTokens()) > 0 || len(workspaceNames(r)) > 0 {
		t.Errorf("git was %q; left are %d tokens and the workspaces %v", git, len(r.Hub.LiveTokens()),
			workspaceNames(r))
	}
}

func TestRunInterruptedWhileTheSandboxClones(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	defer r.Hub.Stall(fakehub.Fetch)()
	p := r.StartJob("echo ran", "--depth", "1")
	p.Await(t, "the clone starts", func() bool { return len(r.Hub.Matching(fakehub.Fetch)) > 0 })
	p.Signal(t, syscall.SIGINT)
	if result := r.Wait(p).Want(130).Lacks("ran\n", "is kept"); len(workspaceNames(r)) > 0 {
		t.Errorf("the workspaces %v are left after:\n%s", workspaceNames(r), result)
	}
}

func TestRunProposesNothingOnceItIsToldToStop(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	p := r.StartJob("trap 'exit 0' TERM; echo half >done; echo ready; sleep 600 & wait", "--pr", "Work")
	p.AwaitOutput(t, "ready")
	p.Signal(t, syscall.SIGTERM)
	if r.Wait(p).Want(143, "nothing is proposed", "is kept"); len(r.Hub.Writes()) > 0 {
		t.Errorf("the forge got %v", r.Hub.Writes())
	}
}

func TestRunReportsAFailedRevocation(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	p, _ := startStubborn(t, r)
	undo := r.Hub.Fail(fakehub.Revoke, fakehub.Always, http.StatusBadGateway)
	r.Jobpass("jobs", "revoke", "--all")
	p.AwaitOutput(t, "Ctrl-C stops the wait")
	p.Signal(t, syscall.SIGINT)
	r.Wait(p).Want(124, "is not revoked yet", "502", "lapses at")
	undo()
	testbed.Eventually(t, "a later command revokes the token", func() bool {
		r.Jobpass("jobs", "list")
		return len(r.Hub.LiveTokens()) == 0
	})
}

func TestRunsShareAStateFolder(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	const runs = 5
	var started []*testbed.Process
	for i := range runs {
		started = append(started, r.StartJob(fmt.Sprintf("git fsck; echo %d >n", i), "--pr", "Number"))
	}
	for _, p := range started {
		r.Wait(p).OK("opened pull request")
	}
	numbers := map[string]bool{}
	for _, pull := range r.Repo.Pulls() {
		numbers[r.Repo.File(pull.Head, "n")] = true
	}
	if len(numbers) != runs || len(r.Hub.LiveTokens()) > 0 {
		t.Errorf("the pull requests hold %v, and %d tokens still work", numbers, len(r.Hub.LiveTokens()))
	}
	r.Jobpass("audit", "verify").OK()
}

func TestRunOnATerminal(t *testing.T) {
	t.Parallel()
	r := newUnconfigured(t, rig.Options{})
	r.Dir = testbed.NewRepo(t, nil)
	r.Setenv("TERM=xterm")
	cmd := r.Command("run", "--", "sh", "-c", `
		trap 'echo "size $(stty size)"' WINCH
		trap 'git ls-remote origin >/dev/null && printf "\033[8m" && exit 9' INT
		echo "size $(stty size)"
		while :; do sleep 0.1; done`)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 80})
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	defer func() { _ = cmd.Process.Kill() }()
	var screen screenText
	go func() { _, _ = io.Copy(&screen, terminal) }()
	shows := func(text string) {
		t.Helper()
		testbed.Eventually(t, "the terminal shows "+text, func() bool {
			return strings.Contains(screen.String(), text)
		})
	}

	shows("for 8h")
	shows("size 24 80")
	if err := pty.Setsize(terminal, &pty.Winsize{Rows: 50, Cols: 132}); err != nil {
		t.Fatal(err)
	}
	shows("size 50 132")
	if _, err := terminal.Write([]byte{0x03}); err != nil {
		t.Fatal(err)
	}
	shows("its pass is dead")
	_, after, _ := strings.Cut(screen.String(), "\x1b[8m")
	if !regexp.MustCompile(`(?s)\x1b\[0m.*its pass is dead`).MatchString(after) {
		t.Errorf("the job has concealed the closing lines: %q", after)
	}
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 9 {
		t.Errorf("the program that handled Ctrl-C had no network: %v", cmd.ProcessState)
	}
}

type screenText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screenText) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screenText) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
