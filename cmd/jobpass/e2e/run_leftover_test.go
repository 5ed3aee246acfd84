package e2e

import (
	"slices"
	"strings"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/rig"
)

// What the closing line of a run says of its workspace.
const (
	fateRemoved   = ""
	fateBin       = "the workspace is in the bin"
	fateCommits   = "is kept, since it has commits that were not pushed"
	fateChanges   = "is kept, since it has changes that were not committed"
	fateStash     = "is kept, since it has a stash"
	fateLFS       = "is kept, since it has LFS files"
	fateUnchecked = "is kept, since it has files that could not be checked"
)

// savePrelude defines "save NAME", which commits a new file, and makes the job the author of all its commits.
// Otherwise two jobs in one second would make the same commit, and one of them may push it.
const savePrelude = `export GIT_AUTHOR_NAME=$JOBPASS_JOB
	save() { echo "text of $1" >"$1"; git add "$1"; git commit -qm "Add $1"; }; `

type fateCase struct{ script, fate string }

// wantFates runs each script as a job of its own, and checks what becomes of its workspace.
func wantFates(t *testing.T, r *rig.Rig, cases map[string]fateCase, flags ...string) {
	t.Helper()
	for name, c := range cases {
		result := r.Job(savePrelude+c.script, flags...).OK()
		exists := slices.Contains(workspaceNames(r), announcedID(t, result.Stderr))
		mentioned := strings.Contains(result.Stderr, "the workspace is")
		stays := c.fate != fateRemoved
		if exists != stays || mentioned != stays || !strings.Contains(result.Stderr, c.fate) {
			t.Errorf("%s: want %q; the workspace exists: %v\n%s", name, c.fate, exists, result)
		}
	}
}

func leftoverRig(t *testing.T) *rig.Rig {
	files := testbed.Files{".gitignore": "build/\n", "a": "a\n", "src/b": "b\n"}
	return rig.New(t, rig.Options{OrdinaryUser: true, Files: files})
}

func TestRunKeepsChangesWhereverTheyAre(t *testing.T) {
	t.Parallel()
	wantFates(t, leftoverRig(t), map[string]fateCase{
		"nothing":              {"true", fateRemoved},
		"only reading":         {"cat a; git log; ls -R ~ /tmp", fateRemoved},
		"an edit of like size": {"echo b >a", fateChanges},
		"a deletion":           {"rm src/b", fateChanges},
		"an old date":          {"echo b >a; touch -d 2001-01-01 a .", fateChanges},
		"hidden by a setting":  {"git config status.showUntrackedFiles no; echo b >b", fateChanges},
		"assumed unchanged":    {"git update-index --assume-unchanged a; echo b >a", fateChanges},
		"skipped":              {"git update-index --skip-worktree a; echo b >a", fateChanges},
		"a sparse checkout":    {"git update-index --assume-unchanged a; git sparse-checkout set none", fateBin},
		"a stash":              {"echo b >a; git stash -q", fateStash},
		"a rebase's stash": {
			"save x; git push -q; echo b >a; " +
				"GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi --autostash main",
			fateStash,
		},
		"no git folder":   {"rm -rf .git", fateUnchecked},
		"a closed folder": {"mkdir -p build/x; chmod 0 build/x", fateUnchecked},
		"a worktree at home": {
			"git worktree add -q ~/aside; echo b >~/aside/b", fateChanges + ` in "/home/job/aside"`,
		},
		"a worktree in /tmp": {
			"git worktree add -q /tmp/aside; echo b >/tmp/aside/a", fateChanges + ` in "/tmp/aside"`,
		},
		"clean worktrees": {
			"git worktree add -q ~/aside; git worktree add -q /tmp/gone; rm -r /tmp/gone", fateBin,
		},
		"a second clone":      {`git clone -q "$JOBPASS_GIT_URL" /var/tmp/c; echo b >/var/tmp/c/a`, fateChanges},
		"an ignored file":     {"mkdir build; echo 42 >build/result", fateBin},
		"a file in the home":  {"mkdir -p ~/go/x; touch ~/go/x/y; chmod 555 ~/go/x", fateBin},
		"a file in /tmp":      {": >/tmp/x", fateBin},
		"a file in /var/tmp":  {": >/var/tmp/x", fateBin},
		"a file in .git":      {": >.git/notes", fateBin},
		"a tool's empty .git": {"mkdir -p ~/.cache/uv; : >~/.cache/uv/.git", fateBin},
	})
}

func TestRunKeepsCommitsWhereverTheyAre(t *testing.T) {
	t.Parallel()
	const clone = `git clone -q "$JOBPASS_GIT_URL" `
	wantFates(t, leftoverRig(t), map[string]fateCase{
		"pushed":          {"save x; git push -q", fateBin},
		"on the branch":   {"git commit -q --allow-empty -m Work", fateCommits},
		"tagged":          {"git switch -q --detach; save x; git tag v9; git switch -q main", fateCommits},
		"left detached":   {"git switch -q --detach; save x; git switch -q main", fateCommits},
		"left and packed": {"git switch -q --detach; save x; git switch -q main; git gc -q", fateCommits},
		"left, with a date": {
			"export GIT_COMMITTER_DATE=2001-01-01T00:00:00; save x; git reset -q --hard main", fateCommits,
		},
		"in a removed worktree": {
			"git worktree add -q --detach ~/w; (cd ~/w; save x); git worktree remove ~/w", fateCommits,
		},
		"pushed to a folder": {
			"save x; git init -q --bare /dev/shm/x; git remote add x /dev/shm/x; git push -q x", fateCommits,
		},
		"origin moved": {
			"save x; git init -q --bare /dev/shm/x; git remote set-url origin /dev/shm/x; git push -q", fateCommits,
		},
		"origin's ref by hand": {"save x; git update-ref refs/remotes/origin/x HEAD", fateCommits},
		"forced off the forge": {"save x; git push -q; git reset -q --hard main; save y; git push -qf", fateCommits},
		"deleted on the forge": {
			`save x; git push -q; git push -q "$JOBPASS_GIT_URL" ":$JOBPASS_BRANCH"`, fateCommits,
		},
		"checked in as test data": {
			"git init -q ~/d; (cd ~/d; save x); git clone -q --bare ~/d d.git; rm -rf ~/d; " +
				"git add .; save y; git push -q",
			fateBin,
		},
		"a clone at home":  {clone + "~/c; cd ~/c; save x", fateCommits + ` in "/home/job/c"`},
		"an ignored clone": {"git clone -q . build/c; cd build/c; save x", fateCommits + ` in "/work/build/c"`},
		"a clone that pushed": {
			clone + `~/c; cd ~/c; git switch -qc "$JOBPASS_BRANCH"; save x; git push -q`, fateBin,
		},
		"a copy, then a push": {"save x; git clone -q . /tmp/c; save y; git push -q", fateBin},
		"a bare repository": {
			"git init -q --bare /tmp/b; git clone -q . ~/c; cd ~/c; save x; git push -q /tmp/b; rm -rf ~/c",
			fateCommits,
		},
		"in a tracked folder": {
			"cd src; git init -q; git add b; git commit -qm Nested", fateCommits + ` in "/work/src"`,
		},
	})
}

func TestRunTellsReplacedCommitsFromLostOnes(t *testing.T) {
	t.Parallel()
	const amend = "echo more >>x; git commit -qa --amend -m Better; "
	const base = "git switch -qc agent/base-$JOBPASS_JOB main; save z; git push -q; git switch -q -; "
	wantFates(t, leftoverRig(t), map[string]fateCase{
		"amended twice":         {"save x; " + amend + amend + "git push -q", fateBin},
		"amended after a push":  {"save x; git push -q; " + amend + "git push -qf", fateBin},
		"amended and abandoned": {"save x; " + amend + "git reset -q --hard main; save y; git push -q", fateCommits},
		"amended, with a copy":  {"save x; git branch copy; " + amend + "git push -q", fateCommits},
		"rebased": {
			"save x; " + amend + "save y; " + base + "git rebase -q @{-1}; git push -q", fateBin,
		},
		"dropped by a rebase": {"save x; save y; git rebase -q --onto main HEAD~; git push -q", fateCommits},
		"squashed": {
			"save x; save y; git reset -q --soft main; git commit -qm Both; git push -q", fateBin,
		},
		"a stash that came back": {
			"echo b >a; echo n >n; git stash -qu; git stash pop -q; git add .; git commit -qm B; git push -q", fateBin,
		},
	})
}

// libraryRig lets a job read acme/lib, whose releases v1 and v2 only their tags reach.
func libraryRig(t *testing.T) (r *rig.Rig, v1 string) {
	r = rig.New(t, rig.Options{ForgeURL: fakehub.DotComURL, Policy: "read_repos: [acme/lib]"})
	lib := r.Hub.NewRepo("acme/lib", testbed.Files{"lib.txt": "library"})
	// A commit of the very second in which a job starts could be the job's own, so all of these are old.
	oldCommit := func(args ...string) string {
		cmd := testbed.GitCommand(t, lib.Dir, append([]string{"commit-tree", "main^{tree}"}, args...)...)
		cmd.Env = testbed.Override(cmd.Env, "GIT_COMMITTER_DATE=2020-01-01T00:00:00Z")
		return strings.TrimSpace(testbed.Output(t, cmd))
	}
	testbed.Git(t, lib.Dir, "update-ref", "refs/heads/main", oldCommit("-m", "Start"))
	release := func(tag string) string {
		id := oldCommit("-m", tag, "-p", "main")
		testbed.Git(t, lib.Dir, "tag", tag, id)
		return id
	}
	release("v2")
	return r, release("v1")
}

// submoduleRig has two submodules, of which the job may fetch only "lib", pinned at v1.
func submoduleRig(t *testing.T) *rig.Rig {
	r, pinned := libraryRig(t)
	hidden := r.Hub.NewRepo("acme/hidden", nil)
	checkout := r.Checkout()
	testbed.WriteFiles(t, checkout, testbed.Files{
		".gitmodules": "[submodule \"hidden\"]\npath = hidden\nurl = ../hidden.git\n" +
			"[submodule \"lib\"]\npath = lib\nurl = ../lib.git\n",
	})
	testbed.Git(t, checkout, "add", ".")
	testbed.Git(t, checkout, "update-index", "--add",
		"--cacheinfo", "160000,"+hidden.Tip("main")+",hidden", "--cacheinfo", "160000,"+pinned+",lib")
	testbed.Git(t, checkout, "commit", "-qm", "Add submodules")
	testbed.Git(t, checkout, "push", "-q", r.Repo.Dir, "main")
	return r
}

func TestRunKeepsWorkInSubmodules(t *testing.T) {
	t.Parallel()
	const tagged = "cd lib; save x; git tag mine; git checkout -q v1; "
	wantFates(t, submoduleRig(t), map[string]fateCase{
		"untouched":           {"cat lib/lib.txt", fateRemoved},
		"other work, pushed":  {"save x; git push -q", fateBin},
		"not fetched":         {"echo new >hidden/new", fateChanges + ` in "/work/hidden"`},
		"an edit":             {"echo new >lib/lib.txt", fateChanges + ` in "/work/lib"`},
		"a tag":               {tagged, fateCommits},
		"a tag and no reflog": {tagged + "git reflog expire --expire=all --all; git gc -q", fateCommits},
		"put away":            {tagged + "cd ..; git submodule -q deinit lib", fateCommits},
	})
}

func TestRunKeepsWorkInDependencies(t *testing.T) {
	t.Parallel()
	const lib = " https://github.com/acme/lib.git "
	r, _ := libraryRig(t)
	wantFates(t, r, map[string]fateCase{
		"a dependency": {
			"git clone -q" + lib + "~/.cache/lib; git clone -qn" + lib + "~/.cache/empty", fateBin,
		},
		"a mirror and a copy": {
			"git clone -q --mirror" + lib + "~/db; git clone -q -b v2 ~/db ~/co; : >~/co/.cargo-ok", fateBin,
		},
		"one commit of it": {
			"git init -q ~/d; cd ~/d; git fetch -q --depth=1" + lib + "v2; git checkout -q FETCH_HEAD", fateBin,
		},
		"a patched one": {"git clone -q" + lib + "~/d; cd ~/d; save x", fateCommits},
	})
}

func TestRunKeepsLargeFilesThatTheForgeLacks(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	checkout := r.Checkout()
	testbed.Commit(t, checkout, "Use LFS", testbed.Files{
		".gitattributes": "*.bin filter=lfs -text\n", "old.bin": r.Repo.AddLFS("old"),
	})
	testbed.Git(t, checkout, "push", "-q", r.Repo.Dir, "main")
	wantFates(t, r, map[string]fateCase{
		"untouched":   {"cat old.bin", fateRemoved},
		"uploaded":    {"save a.bin; git push -q", fateBin},
		"no hook":     {"save b.bin; git push -q --no-verify", fateLFS},
		"other hooks": {"save c.bin; git -c core.hooksPath=.husky push -q", fateLFS},
		"second clone": {
			`git clone -q "$JOBPASS_GIT_URL" ~/c; cd ~/c; save d.bin; ` +
				`git push -q --no-verify origin "HEAD:$JOBPASS_BRANCH"`,
			fateLFS,
		},
	})
}

func TestRunInPlaceKeepsWhatIsOutsideTheTree(t *testing.T) {
	t.Parallel()
	r := leftoverRig(t)
	r.Checkout()
	wantFates(t, r, map[string]fateCase{
		"a transcript":  {"echo said >~/transcript", fateBin},
		"a commit":      {"git commit -q --allow-empty -m Work", fateCommits},
		"a worktree":    {"git worktree add -q /tmp/aside; echo b >/tmp/aside/a", fateChanges},
		"only the tree": {"echo b >a", fateBin},
		"nothing":       {"true", fateRemoved},
	}, "--in-place")
}
