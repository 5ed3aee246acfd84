package e2e

import (
	"strings"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

// diverged leaves the job's branch and the branch "side" with different versions of the file "both".
const diverged = `save() { echo "$2" >"$1"; git add "$1"; git commit -qm "$2"; }
	git checkout -qb side; save both theirs; save more more; git checkout -q -; save both ours; save last last
`

func TestProposingStopsAtWorkThatItWouldLeaveOut(t *testing.T) {
	t.Parallel()
	const commit = "echo new >new; git add new; git commit -qm New -m $JOBPASS_JOB; "
	// Without a remedy, the command in the hint is run as it is printed.
	for name, c := range map[string]struct{ script, reason, remedy, files string }{
		"a conflict": {
			script: diverged + "git merge side || true", reason: "conflicts in both",
			remedy: "echo settled >both", files: "both last more",
		},
		"a conflict without markers": {
			script: commit + "git checkout -qb side; git rm -q new; git commit -qm Gone; git checkout -q -\n" +
				"echo more >>new; git commit -qam More; git merge side || true",
			reason: "conflicts in new", remedy: "git add new", files: "new",
		},
		"a rebase": {
			script: diverged + "git rebase side || true", reason: "a rebase unfinished", files: "both last",
		},
		"cherry-picks": {
			script: diverged + "git cherry-pick side~ side || true", reason: "unfinished", files: "both last",
		},
		"patches": {
			script: diverged + "git format-patch --stdout -2 side | git am || true", reason: "unfinished",
			files: "both last",
		},
		"a hidden edit": {
			script: commit + "git update-index --assume-unchanged new; echo more >>new",
			reason: "pass over the changes to new",
			remedy: "git update-index --no-assume-unchanged new; git update-index --no-skip-worktree new", files: "new",
		},
		"another branch": {
			script: "git checkout -qb side; " + commit + "git checkout -q -", reason: "branch side", files: "new",
		},
		"a worktree": {
			script: "git worktree add -q /tmp/side; cd /tmp/side; " + commit, reason: "/tmp/side is a worktree",
			files: "new",
		},
		"a worktree in the clone": {
			script: "git worktree add -q trees/side; cd trees/side; " + commit, reason: "side is a worktree",
			files: "new",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{})
			result := r.Job(c.script, "--pr", "Work").Want(125, c.reason, "is kept")
			wantNothingPushed(t, r)
			if c.remedy == "" {
				c.remedy = hintedCommand(t, result.Stderr)
			}
			r.Job(c.remedy, "--resume", announcedID(t, result.Stderr), "--pr", "Work").OK("opened pull request")
			if files := proposedFiles(t, r); files != c.files {
				t.Errorf("after the hint, the pull request has %q, want %q", files, c.files)
			}
		})
	}
}

func hintedCommand(t *testing.T, stderr string) string {
	t.Helper()
	_, rest, found := strings.Cut(stderr, " command: ")
	if !found {
		t.Fatalf("there is no command to run in:\n%s", stderr)
	}
	command, _, _ := strings.Cut(rest, "\n")
	return command
}

func TestProposingSaysHowToGoOnAfterTheCommandsOwnPush(t *testing.T) {
	t.Parallel()
	const push = "echo new >new; git add new; git commit -qm New -m $JOBPASS_JOB; git push -q; "
	for _, then := range []string{"git commit -q --amend -m Better", "git checkout -q --detach HEAD~"} {
		r := rig.New(t, rig.Options{})
		result := r.Job(push+then, "--pr", "Work").Want(125, "is kept")
		r.Job(hintedCommand(t, result.Stderr), "--resume", announcedID(t, result.Stderr), "--pr", "Work").OK()
		wantProposal(t, r, "main", "new")
	}
}

func TestProposingNothingAfterOnlyLookingAround(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Repo.Commit("other", "Other", map[string]string{"other": "other"})
	r.Job("git worktree add -q /tmp/other other; git branch idle", "--pr", "Work").OK("nothing changed").
		Lacks("is kept")
}

func TestWhatAJobOnlyFetchedIsNoWork(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	tip := r.Repo.Commit("gone", "A contribution", map[string]string{"other": "other"})
	testbed.Git(t, r.Repo.Dir, "update-ref", "refs/pull/7/head", tip)
	testbed.Git(t, r.Repo.Dir, "update-ref", "-d", "refs/heads/gone")
	const review = "git fetch -q origin refs/pull/7/head:review; git checkout -q review; git fetch -q"
	r.Job(review).OK("in the bin")
	r.Job(review + "; git commit -q --allow-empty -m Mine").OK("commits that were not pushed")
}
