package e2e

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/rig"
)

// crashRounds returns how many runs a test disturbs, and the source of its moments. A run costs
// far more than a restart of the broker, so there are fewer of them.
func crashRounds(t *testing.T, least int) (int, *rand.Rand) {
	seed := crashSetting(t, "JOBPASS_TEST_SEED", 1)
	return max(crashSetting(t, "JOBPASS_TEST_KILLS", 0)/5, least), rand.New(rand.NewPCG(uint64(seed), 0))
}

// awaitMoment returns soon after the forge has had some more requests, or when the run has ended. Counting those
// spreads the moments over a run's steps, however slow the machine is.
func (f fullRig) awaitMoment(p *testbed.Process, random *rand.Rand, mostRequests int) {
	f.t.Helper()
	enough := len(f.Hub.Requests()) + random.IntN(mostRequests+1)
	p.Await(f.t, "its moment", func() bool { return p.Exited() || len(f.Hub.Requests()) >= enough })
	time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
}

// wantProposed checks that a branch has the work, signed, and exactly one pull request.
func (f fullRig) wantProposed(branch, output string) {
	f.t.Helper()
	pulls := 0
	for _, pull := range f.Repo.Pulls() {
		if pull.Head == branch {
			pulls++
		}
	}
	if pulls != 1 || testbed.Git(f.t, f.Repo.Dir, "show", branch+":work") != "precious" {
		f.t.Fatalf("%s has %d pull requests after:\n%s", branch, pulls, output)
	}
	wantSigned(f.t, f.Rig, branch, f.signer, 1)
}

func TestCrashOfARunAtAnyMomentLosesNoWorkAndLeavesNothing(t *testing.T) {
	t.Parallel()
	f := newFullRig(t)
	rounds, random := crashRounds(t, 3)
	before := f.entries()
	for round := range rounds {
		switch round % 3 {
		case 0: // while it starts
			p := f.StartJob("git ls-remote", []string{"--fresh", "--in-place"}[random.IntN(2)])
			f.awaitMoment(p, random, 4)
			p.Kill()
		case 1: // while it proposes or ends
			p := f.StartJob(leaveMark+"; echo precious >work; "+f.useRules, "--pr", "Work")
			p.AwaitOutput(t, "every rule works")
			f.awaitMoment(p, random, 9)
			p.Kill()
			f.awaitQuiet()
			id := announcedID(t, p.Stderr())
			// A run that has put its workspace in the bin can be resumed too.
			f.wantProposed("agent/"+id, f.Job(findMark, "--resume", id, "--pr", "Work").OK(warm).Stderr)
		case 2: // while it changes the user's tree, or ends
			p := f.StartJob("rm notes.txt; echo job >main.go; mkdir .vscode; echo changed; git ls-remote", "--in-place")
			p.AwaitOutput(t, "changed\n")
			f.awaitMoment(p, random, 3)
			p.Kill()
			f.awaitQuiet()
			f.Jobpass("jobs", "undo", announcedID(t, p.Stderr())).OK()
		}
		f.awaitQuiet()
		f.wantEntries(before)
	}
	// The next job revokes what they left, and clears away their locks and empty folders after an hour.
	f.sh(`cd "$JOBPASS_STATE_DIR"; find owners workspaces -maxdepth 1 -exec touch -d "2 hours ago" {} +`)
	f.Job("true").OK()
	f.Jobpass("jobs", "list").OK().Lacks("running")
	f.wantNoUsedToken()
	f.Jobpass("audit", "verify").OK()
	f.wantOnlyLastingFiles()
}

func TestCrashOfTheServerAtAnyMomentCostsNoRunItsResult(t *testing.T) {
	t.Parallel()
	f := newFullRig(t)
	s := f.Serve()
	rounds, random := crashRounds(t, 2)
	for range rounds {
		p, proceed := startHeldJob(t, f.Rig, "echo precious >work", append(s.As("runner"), "--pr", "Work")...)
		id := announcedID(t, p.Stderr())
		f.Jobpass("jobs", "allow", id, f.manual+"/").OK()
		proceed()
		for range 2 {
			f.awaitMoment(p, random, 5)
			s.Restart()
		}
		result := f.Wait(p).OK("its pass is dead").Lacks("is kept")
		f.wantProposed("agent/"+id, result.Stderr)

		record, err := serverClient(t, s, f.AdminKey).Get(t.Context(), id)
		if err != nil || record.EndReason != client.Finished || len(record.Additions) != 1 || record.Signatures == 0 {
			t.Fatalf("the record is %+v, %v after %s", record, err, result)
		}
		export := serverAs(f.Rig, s, "admin", "audit", "export").OK().Stdout
		sent := len(f.Hub.Matching(fakehub.Push)) + len(f.Hub.Matching("POST /pulls"))
		if intents := strings.Count(export, `"type":"write.intended"`); intents < sent {
			t.Fatalf("%d writes were sent, and %d are on record", sent, intents)
		}
	}
	f.wantNoUsedToken()
	serverAs(f.Rig, s, "admin", "audit", "verify").OK()
	f.awaitQuiet(s.Process)
	f.wantOnlyLastingFiles()
}

func TestTheNextCommandRevokesTheTokenOfAKilledRunsCheck(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	defer r.Hub.Stall("POST /check-runs")()
	p := r.StartJob(pushOneCommit)
	p.Await(t, "the check", func() bool { return len(r.Hub.Matching("POST /check-runs")) > 0 })
	isLive := func() bool {
		posting := r.Hub.Matching("POST /check-runs")[0].Token
		return slices.ContainsFunc(r.Hub.LiveTokens(), func(token fakehub.Token) bool { return token.Value == posting })
	}
	if r.Jobpass("jobs", "list").OK(); !isLive() {
		t.Error("the token of a live run is revoked")
	}
	p.Kill()
	if r.Jobpass("jobs", "list").OK(); isLive() {
		t.Error("the token of a dead run still works")
	}
}
