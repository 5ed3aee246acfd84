package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/rig"
)

// withBuiltinPolicy returns a rig with no configuration, for which the hub stands in for github.com.
func withBuiltinPolicy(t *testing.T) *rig.Rig {
	r := newUnconfigured(t, rig.Options{ForgeURL: fakehub.DotComURL})
	r.Setenv(append(r.Hub.ProxyEnv(), "GH_TOKEN="+r.Hub.UserToken())...)
	return r
}

func wantProposal(t *testing.T, r *rig.Rig, base, files string) {
	t.Helper()
	got, pulls := proposedFiles(t, r), r.Repo.Pulls()
	if to := pulls[len(pulls)-1].Base; to != base || got != files {
		t.Errorf("the pull request brings %q to %s, want %q to %s", got, to, files, base)
	}
}

func TestTheBranchThatAJobStartsFromIsItsBase(t *testing.T) {
	t.Parallel()
	r := withBuiltinPolicy(t)
	r.Repo.Commit("release", "Release", testbed.Files{"version": "1", ".github/workflows/release.yml": "on: push"})
	for _, flags := range [][]string{
		{"release"}, {"origin/release"}, {"refs/heads/release"}, {"release", "--depth", "1"},
	} {
		r.Job("test -f version; touch fix", append([]string{"--pr", "Fix", "--ref"}, flags...)...).OK()
		wantProposal(t, r, "release", "fix")
	}
	const script = "touch fix; git add .; git commit -qm $JOBPASS_JOB; ! git push origin HEAD:release"
	job := announcedID(t, r.Job(script, "--ref", "release").OK("is kept").Stderr)
	r.Job("true", "--resume", job, "--pr", "Fix").OK()
	wantProposal(t, r, "release", "fix")
}

func TestNoOtherRefBecomesABase(t *testing.T) {
	t.Parallel()
	r := withBuiltinPolicy(t)
	plain := r.Repo.Commit("agent/plain", "Plain", testbed.Files{"theirs": "x"})
	testbed.Git(t, r.Repo.Dir, "tag", "v1", plain)
	for _, ref := range []string{"agent/plain", "v1", plain} {
		r.Job("touch fix", "--ref", ref, "--pr", "Fix").OK("started from commits that main lacks")
		wantProposal(t, r, "main", "fix theirs")
	}

	// The content guard would trust what a base holds.
	workflow := r.Repo.Commit("agent/workflow", "Workflow", testbed.Files{".github/workflows/x.yml": "on: push"})
	testbed.Git(t, r.Repo.Dir, "update-ref", "refs/pull/77/head", workflow)
	before := len(r.Repo.Refs())
	for _, ref := range []string{"agent/workflow", "origin/agent/workflow", "refs/pull/77/head", "pull/77/head"} {
		r.Job("touch fix", "--ref", ref, "--pr", "Fix").Want(125, ".github/workflows/x.yml", "is kept")
	}
	if refs := r.Repo.Refs(); len(refs) != before {
		t.Errorf("the forge has %v", refs)
	}
}

// onFeatureBranch moves the rig's user to a branch of two commits, which the forge has.
func onFeatureBranch(t *testing.T, r *rig.Rig) {
	r.Repo.Commit("feature", "One", testbed.Files{"one": "1"})
	r.Repo.Commit("feature", "Two", testbed.Files{"two": "2"})
	testbed.Git(t, r.Checkout(), "switch", "-q", "feature")
}

func TestHeadIsTheUsersOwn(t *testing.T) {
	t.Parallel()
	r := withBuiltinPolicy(t)
	r.Job("echo ran", "--ref", "HEAD").Want(125, "no checkout of acme/widgets").Lacks("ran\n")
	onFeatureBranch(t, r)
	for ref, want := range map[string]string{"HEAD": "Two", "@": "Two", "HEAD~1": "One", "@^": "One", "@{u}": "Two"} {
		r.Job(`git log -1 --format='at %s'`, "--ref", ref).OK("at " + want).Lacks("warning")
	}
	r.Job("touch fix", "--ref", "HEAD", "--pr", "Fix").OK()
	wantProposal(t, r, "feature", "fix")
	r.Job("echo ran", "--ref", "HEAD~9").Want(125, "no commit in your checkout").Lacks("ran\n")
	testbed.Commit(t, r.Dir, "Three", nil)
	r.Job(`git log -1 --format='at %s'`, "--ref", "HEAD").OK("at Three").Lacks("warning")
}

func TestInPlaceAPullRequestHoldsNoCommitOfTheUsersBranch(t *testing.T) {
	t.Parallel()
	for base, r := range map[string]*rig.Rig{"feature": withBuiltinPolicy(t), "main": rig.New(t, rig.Options{})} {
		onFeatureBranch(t, r)
		r.Job("test -f two; touch fix", "--in-place", "--pr", "Fix").OK()
		wantProposal(t, r, base, "fix")
	}
}

func TestTheCommandStartsInTheUsersFolder(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Files: testbed.Files{
		"web/notes.txt": "web", "api/notes.txt": "api", "web/where.sh": "#!/bin/sh\necho \"in $PWD $(pwd -P).\"",
	}})
	checkout := r.Checkout()
	r.Dir = filepath.Join(checkout, "web")
	r.Jobpass("run", "--", "./where.sh").OK("in /work/web /work/web.")
	r.Jobpass("run", "--pr", "Tidy", "--", "find", ".", "-name", "notes.txt", "-delete").OK().Lacks("is kept")
	wantProposal(t, r, "main", "web/notes.txt")

	job := announcedID(t, r.Job("touch ../api/new").OK("is kept").Stderr)
	r.Jobpass("run", "--resume", job, "--", "./where.sh").OK("in /work/web ", "is kept")

	r.Jobpass("run", "--in-place", "--", "find", ".", "-name", "notes.txt", "-delete").OK()
	if _, err := os.Stat(r.Dir + "/notes.txt"); err == nil || readFile(t, checkout, "api/notes.txt") != "api" {
		t.Error("the command did not act on web alone")
	}

	r.Hub.NewRepo("acme/other", testbed.Files{"web/x": "x"})
	r.Job(`test "$PWD" = /work`, "--repo", "acme/other").OK()

	testbed.WriteFiles(t, checkout, testbed.Files{"drafts/new/x": "x"})
	r.Dir = filepath.Join(checkout, "drafts/new")
	r.Job(`test "$PWD" = /work/drafts/new; test -z "$(ls)"`).OK("have no folder drafts/new").Lacks("is kept")
}
