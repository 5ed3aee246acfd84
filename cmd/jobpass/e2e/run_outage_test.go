package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/fakelab"
	"jobpass/internal/testbed/rig"
)

const waitingLine = "jobpass: waiting up to 60 s for the "

// startHeldJob starts a job, and returns once that waits for proceed to be called before it runs the script.
func startHeldJob(t *testing.T, r *rig.Rig, script string, flags ...string) (p *testbed.Process, proceed func()) {
	t.Helper()
	command := []string{"--", "sh", "-ec", "echo ready; cat >/dev/null; " + script}
	cmd := r.Command(slices.Concat([]string{"run", "--repo", rig.RepoName}, flags, command)...)
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	p = testbed.Start(t, cmd)
	p.AwaitOutput(t, "ready")
	return p, func() { input.Close() }
}

// recordAt returns the server's record of the job that a run announced.
func recordAt(t *testing.T, r *rig.Rig, s *rig.Server, result rig.Result) *client.Job {
	t.Helper()
	record, err := serverClient(t, s, r.AuditorKey).Get(t.Context(), announcedID(t, result.Stderr))
	if err != nil {
		t.Fatal(err)
	}
	return record
}

func TestRunOutlastsARestartOfItsServer(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	s := r.Serve()
	throughRestart := func(status int, script string, flags ...string) *client.Job {
		t.Helper()
		p, proceed := startHeldJob(t, r, script, append(s.As("runner"), flags...)...)
		s.Kill()
		proceed()
		p.AwaitOutput(t, waitingLine+"broker")
		s.Restart()
		result := r.Wait(p).Want(status, "its pass is dead")
		record := recordAt(t, r, s, result)
		if record.EndReason != client.Finished || strings.Count(result.Stderr, waitingLine) != 1 {
			t.Errorf("the job is %s after %s", record.EndReason, result)
		}
		return record
	}
	throughRestart(7, "exit 7")
	if record := throughRestart(0, "echo work >file", "--pr", "Work"); len(record.PullRequests) != 1 {
		t.Errorf("the job opened %v", record.PullRequests)
	}
}

func TestRunOutlastsABalancersHiccupAtEachStep(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	s := r.Serve()
	front := testbed.NewFront(t, s.URL)
	flags := []string{"--server", front.URL, "--identity", r.KeyRef("runner")}
	front.Add(
		testbed.Hiccup{Pattern: "POST /v1/jobs$", Status: 503},
		testbed.Hiccup{Pattern: "POST /v1/jobs$", Status: 502, Late: true},
		testbed.Hiccup{Pattern: "/wait", Status: 404},
		testbed.Hiccup{Pattern: "/git-upload-pack", Status: 502},
		testbed.Hiccup{Pattern: "/tunnel", Status: 502}, testbed.Hiccup{Pattern: "/tunnel", Status: 404},
		testbed.Hiccup{Pattern: "DELETE", Status: 503}, testbed.Hiccup{Pattern: "DELETE", Late: true},
		testbed.Hiccup{Pattern: "/receipt", Status: 504},
	)
	result := r.Job("git ls-remote -q >/dev/null; touch work; exit 7", append(flags, "--receipt", "receipt")...).
		Want(7, waitingLine, "its pass is dead")
	record := recordAt(t, r, s, result)
	if record.EndReason != client.Finished || readFile(t, r.Dir, "receipt") == "" {
		t.Errorf("the job is %s", record.EndReason)
	}

	// The first of two jobs that resume another would take its branches.
	front.Add(testbed.Hiccup{Pattern: "POST /v1/jobs$", Status: 502, Late: true})
	r.Job("echo ran", append(flags, "--resume", record.ID)...).Want(125, "502").Lacks("ran\n", waitingLine)
}

func TestASignalEndsTheWaitForAServer(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	s := r.Serve()
	for script, status := range map[string]int{"exit 7": 7, "exec jobpass whoami": 130} {
		s.Restart()
		p, proceed := startHeldJob(t, r, script, s.As("runner")...)
		s.Kill()
		proceed()
		p.AwaitOutput(t, waitingLine)
		signalled := time.Now()
		p.Signal(t, syscall.SIGINT)
		// The command may hear first that the gateway cannot be reached.
		result := r.Wait(p)
		if result.Status != 1 {
			result.Want(status)
		}
		if result.Want(result.Status, "could not be ended"); time.Since(signalled) > 45*time.Second {
			t.Errorf("the wait went on: %s", result)
		}
	}
}

func TestASignalEndsTheWaitForAForge(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Hub.Fail("POST /pulls", fakehub.Always, http.StatusBadGateway)
	p := r.StartJob("echo work >file", "--pr", "Work")
	p.AwaitOutput(t, waitingLine)
	p.Signal(t, syscall.SIGINT)
	r.Wait(p).Want(130, "before the work was proposed", "is kept", "its pass is dead")
}

func TestRunDoesNotWaitForAServerThatWasNeverThere(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	stranger, untrusted := httptest.NewServer(http.NotFoundHandler()), httptest.NewTLSServer(http.NotFoundHandler())
	defer stranger.Close()
	defer untrusted.Close()
	for address, cause := range map[string]string{
		"http://" + testbed.FreeAddr(t): "connection refused", stranger.URL: "404", untrusted.URL: "certificate",
	} {
		r.Job("true", "--server", address, "--identity", r.KeyRef("runner")).Want(125, cause).Lacks(waitingLine)
	}
	r.Hub.Fail(fakehub.Mint, fakehub.Always, http.StatusUnauthorized)
	r.Job("true").Want(125, "401").Lacks(waitingLine)
}

func TestRunStartsThroughAForgesHiccups(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Hub.Fail(fakehub.Mint, 7, http.StatusBadGateway)
	r.Hub.Fail(fakehub.Fetch, 1, http.StatusServiceUnavailable)
	r.Job("git log --oneline", "--depth", "1").OK(waitingLine+"broker", waitingLine+"forge")
	export := r.Jobpass("audit", "export").OK().Stdout
	if sent, recorded := len(r.Hub.Matching(fakehub.Mint)), strings.Count(export, `"minting"`); sent != recorded {
		t.Errorf("%d mints were sent, and %d are on record", sent, recorded)
	}
}

func TestAHiccupOfTheForgeGivesExactlyOnePullRequest(t *testing.T) {
	t.Parallel()
	const open, list = "POST /pulls", "GET /pulls"
	r := rig.New(t, rig.Options{Policy: "pull_requests: {max: 1}"})
	for _, c := range []struct {
		name          string
		fault         func()
		pushes, opens int
		// unconfirmed is set where the broker cannot learn that the forge made the pull request.
		unconfirmed bool
	}{
		{name: "before each write", pushes: 2, opens: 2, fault: func() {
			r.Hub.Fail(fakehub.Push, 1, 502)
			r.Hub.Fail(open, 1, 502)
		}},
		{name: "after each write", pushes: 1, opens: 1, fault: func() {
			r.Hub.FailLate(fakehub.Push, 1, 502)
			r.Hub.FailLate(open, 1, 502)
		}},
		{name: "and at the broker's look", pushes: 1, opens: 1, unconfirmed: true, fault: func() {
			r.Hub.FailLate(open, 1, 502)
			r.Hub.Fail(list, 1, http.StatusForbidden)
		}},
		{name: "a rate limit", pushes: 1, opens: 2, fault: func() { r.Hub.RateLimit(open, 1, time.Second) }},
	} {
		r.Hub.ClearRequests()
		before := len(r.Repo.Pulls())
		c.fault()
		result := r.Job("echo work >file", "--pr", "Work").
			OK(fmt.Sprintf("/pull/%d\n", before+1), "jobpass: pushed").Lacks("already has", "is kept")
		pushes, opens := len(r.Hub.Matching(fakehub.Push)), len(r.Hub.Matching(open))
		if made := len(r.Repo.Pulls()) - before; made != 1 || pushes != c.pushes || opens != c.opens {
			t.Errorf("%s: %d pull requests after %d pushes and %d requests: %s", c.name, made, pushes, opens, result)
		}
		if confirmed := strings.Contains(result.Stderr, "opened pull request"); confirmed == c.unconfirmed {
			t.Errorf("%s: the record is wrong: %s", c.name, result)
		}
	}
}

func TestAPushThatArrivesAsTheServerDiesIsProposed(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	s := r.Serve()
	// The server dies as it looks for a push whose report was lost.
	r.Hub.FailLate(fakehub.Push, 1, http.StatusBadGateway)
	kill := sync.OnceFunc(s.Kill)
	r.Hub.Intercept("GET /info/refs", func(http.ResponseWriter, *http.Request) bool {
		if len(r.Hub.Matching(fakehub.Push)) > 0 {
			kill()
		}
		return false
	})
	p := r.StartJob("echo work >file", append(s.As("runner"), "--pr", "Work")...)
	p.AwaitOutput(t, waitingLine)
	s.Restart()
	result := r.Wait(p).OK("opened pull request #1").Lacks("is kept")
	if sent := r.Hub.Matching(fakehub.Push); len(sent) != 1 {
		t.Errorf("the forge got %v after %s", sent, result)
	}
}

func TestAHiccupOfGitLabGivesExactlyOneMergeRequest(t *testing.T) {
	t.Parallel()
	lab, r := fakelab.New(t, fakelab.Options{}), rig.New(t, rig.Options{})
	project, front := lab.NewProject(rig.RepoName), testbed.NewFront(t, lab.URL)
	token := r.Secret("gitlab.token", fakelab.Token)
	r.WriteConfig(fmt.Sprintf("forges: [{name: lab, kind: gitlab, url: %q, token: %q}]\n", front.URL, token))
	lost := testbed.Hiccup{Pattern: "POST .*/merge_requests$", Status: 502, Late: true}
	front.Add(lost)
	r.Job("echo work >file", "--pr", "Work").OK("opened pull request #1")
	front.Add(lost, testbed.Hiccup{Pattern: "GET .*/merge_requests$", Status: 502})
	r.Job("echo work >file", "--pr", "Work").OK("/merge_requests/2\n")
	isOther := func(write string) bool { return !strings.Contains(write, "/merge_requests") }
	if sent := slices.DeleteFunc(lab.Writes(), isOther); len(sent) != 2 {
		t.Errorf("%s got %v", project.URL(), sent)
	}
}
