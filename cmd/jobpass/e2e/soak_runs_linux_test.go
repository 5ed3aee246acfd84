package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

func descriptorsOf(t *testing.T, p *testbed.Process) int {
	t.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.Cmd.Process.Pid))
	if err != nil {
		t.Fatal(err)
	}
	return len(open)
}

// soakDay is a person's day with a server. Each job ends in another way, with replies still open.
func (f fullRig) soakDay(s *rig.Server) {
	t := f.t
	asAdmin := func(args ...string) rig.Result { return serverAs(f.Rig, s, "admin", args...).OK() }
	f.Jobpass("login", "--server", s.URL, "--device").OK()

	job := startLiveShell(t, f.Rig, "--pr", "Work", "--server", s.URL)
	job.run(leaveMark+"; date +%N >work; "+f.useRules, "every rule works")
	f.Jobpass("jobs", "allow", job.id, f.manual+"/").OK()
	f.Jobpass("exec", job.id, "--", "curl", "-sS", "--noproxy", "", f.manual).OK("hello")
	held := descriptorsOf(t, job.Process)
	for range 2 {
		f.Jobpass("exec", job.id, "--", "sh", "-c", "sleep 600 >/dev/null 2>&1 & git ls-remote -q").OK()
	}
	job.Await(t, "the runner to close what exec opened", func() bool { return descriptorsOf(t, job.Process) <= held })
	f.Jobpass("store", "rotate-key", "--local", "--state-dir", s.StateDir).OK()
	job.input.Close()
	f.Wait(job.Process).OK("opened pull request")
	wantSigned(t, f.Rig, "agent/"+job.id, f.signer, 1)

	before := f.entries()
	job = startLiveShell(t, f.Rig, "--in-place", "--server", s.URL)
	job.run(findMark+"; rm notes.txt; echo job >main.go; "+f.useRules, "every rule works")
	var lock struct{ ID string }
	asAdmin("lock", "--subject", "one@example.com", "--reason", "A drill", "--json").Decode(&lock)
	f.Wait(job.Process).Want(124, "was revoked")
	asAdmin("unlock", lock.ID)
	f.Jobpass("jobs", "undo", job.id).OK()
	f.wantEntries(before)

	reloads := strings.Count(s.Stderr(), "configuration reloaded")
	s.Signal(t, syscall.SIGHUP)
	s.Await(t, "a reload", func() bool { return strings.Count(s.Stderr(), "configuration reloaded") > reloads })
	f.Job("date +%N >work", "--repo", "lab/widgets", "--server", s.URL, "--pr", "Work").OK("opened pull request")
	f.Jobpass("logout", "--server", s.URL).OK()
}

func TestSoakOfWholeRunsWithEveryFeatureLeaksNothing(t *testing.T) {
	t.Parallel()
	f := newFullRig(t)
	s := f.Serve()
	before, days := soakMeasure(t, s, f.scratch), crashSetting(t, "JOBPASS_TEST_SOAK_DAYS", 1)
	for range days {
		f.soakDay(s)
	}
	if posts := len(f.Hub.Evidence()); posts != days {
		t.Errorf("%d days left %d checks", days, posts)
	}
	soakAwait(t, s, f.scratch, before, func() bool { return len(f.Hub.LiveTokens()) == 0 })
	serverAs(f.Rig, s, "admin", "audit", "verify").OK()
	f.awaitQuiet(s.Process)
	f.wantOnlyLastingFiles()
}
