package e2e

import (
	"crypto/rand"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/engines"
	"jobpass/internal/testbed/rig"
)

// largeRepo has a pack that is shared, and not copied.
func largeRepo() rig.Options {
	data := make([]byte, 1200_000)
	_, _ = rand.Read(data)
	return rig.Options{Files: testbed.Files{"large": string(data)}}
}

// cachedPack returns the pack of largeRepo, and what a job must not be able to change of it.
func cachedPack(t *testing.T, r *rig.Rig) (path string, state [4]int64) {
	t.Helper()
	packs, _ := filepath.Glob(r.StateDir + "/clones/*/bare.git/objects/pack/*.pack")
	for _, pack := range packs {
		if info, err := os.Stat(pack); err == nil && info.Size() > 1<<20 {
			owner := int64(info.Sys().(*syscall.Stat_t).Uid)
			return pack, [4]int64{info.Size(), int64(info.Mode()), info.ModTime().UnixNano(), owner}
		}
	}
	t.Fatalf("the cache has %v", packs)
	return "", state
}

// changeNoPack fails if any way to change the borrowed pack works.
const changeNoPack = `
	pack=$(echo "$(git rev-parse --git-dir)"/objects/pack/*.pack)
	no() { if ("$@") 2>/dev/null; then echo "WORKED: $*"; exit 9; fi; }
	no chmod u+w $pack; no touch $pack; no sh -c ": >$pack"; no ln $pack $pack.2; no mv $pack $pack.2; no rm -f $pack
	git fsck --no-progress`

// An ordinary user's job owns the pack, so only the mount protects it.
func TestNoJobCanChangeABorrowedPack(t *testing.T) {
	t.Parallel()
	r := sandboxRig(t, engines.BwrapAsUser, largeRepo())
	r.Checkout()
	r.Job(changeNoPack).OK()
	_, before := cachedPack(t, r)
	r.Job(changeNoPack, "--in-place").OK()
	linked := testbed.TempDir(t)
	testbed.GiveToOrdinaryUser(t, linked)
	testbed.Output(t, r.Program("git", "worktree", "add", "-q", linked))
	r.Dir = linked
	r.Job(changeNoPack, "--in-place").OK()
	if _, after := cachedPack(t, r); after != before {
		t.Errorf("the pack went from %v to %v", before, after)
	}
}

func TestMovingTheGitFolderGivesNoWayToABorrowedPack(t *testing.T) {
	t.Parallel()
	r := sandboxRig(t, engines.BwrapAsUser, largeRepo())
	job := announcedID(t, r.Job(`
		mv .git moved; cp -R moved .git
		if chmod u+w moved/objects/pack/*.pack; then exit 9; fi`).OK().Stderr)
	_, before := cachedPack(t, r)
	r.Jobpass("run", "--resume", job, "--", "sh", "-ec", `git --git-dir=moved fsck
		for pack in moved/objects/pack/*.pack; do chmod u+w $pack; echo spoilt >$pack; done`).OK()
	if _, after := cachedPack(t, r); after != before {
		t.Errorf("the pack went from %v to %v", before, after)
	}
}

func TestAWorkspaceThatBorrowsIsAnOrdinaryCloneAndOutlivesTheCache(t *testing.T) {
	t.Parallel()
	r := rig.New(t, largeRepo())
	r.Checkout()
	job := announcedID(t, r.Job(`
		echo work >work; git add work; git commit -qm Work
		git gc -q --prune=now; git repack -adq; git fsck --strict
		git clone -q . /tmp/clone; git -C /tmp/clone fsck; rm -rf /tmp/clone`).OK(fateCommits).Stderr)
	pack, _ := cachedPack(t, r)
	cached, _ := os.Stat(pack)
	own, _ := os.Stat(filepath.Join(r.StateDir, "workspaces", job, "work/.git/objects/pack", filepath.Base(pack)))
	if !os.SameFile(cached, own) {
		t.Error("the workspace has a copy of the pack")
	}
	var kept []struct{ Size int64 }
	if r.Jobpass("jobs", "prune", "--dry-run", "--json").OK().Decode(&kept); kept[0].Size > 2*cached.Size() {
		t.Errorf("the workspace is said to take %d bytes", kept[0].Size)
	}

	if err := os.RemoveAll(r.StateDir + "/clones"); err != nil {
		t.Fatal(err)
	}
	r.Jobpass("jobs", "diff", job).OK("+work")
	r.Jobpass("jobs", "fetch", job).OK()
	r.Jobpass("run", "--resume", job, "--pr", "Work", "--", "git", "fsck", "--strict").OK("pushed")
}

func TestAnotherJobsLoanIsNoWrite(t *testing.T) {
	t.Parallel()
	r := rig.New(t, largeRepo())
	p := r.StartJob("echo waiting; exec sleep 600")
	p.AwaitOutput(t, "waiting")
	r.Job("true").OK()
	p.Signal(t, syscall.SIGTERM)
	if r.Wait(p).Want(143); len(workspaceNames(r)) > 0 {
		t.Errorf("%v is left", workspaceNames(r))
	}
}

func TestTheCacheOutlivesAHiccupAndAKill(t *testing.T) {
	t.Parallel()
	r := rig.New(t, largeRepo())
	r.Job("true").OK()
	_, before := cachedPack(t, r)
	// A refresh sends its one request for a pack in version 0.
	onDownload := func(handle func(http.ResponseWriter, *http.Request)) chan struct{} {
		once, met := make(chan bool, 1), make(chan struct{})
		once <- true
		close(once)
		r.Hub.Intercept("POST /git-upload-pack", func(w http.ResponseWriter, req *http.Request) bool {
			if req.Header.Get("Git-Protocol") != "" || !<-once {
				return false
			}
			close(met)
			handle(w, req)
			return true
		})
		return met
	}
	r.Repo.Commit("main", "One", testbed.Files{"new": "one\n"})
	failed := onDownload(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	r.Job("cat new").OK("one\n")
	<-failed

	r.Repo.Commit("main", "Two", testbed.Files{"new": "two\n"})
	killed := make(chan struct{})
	stalled := onDownload(func(http.ResponseWriter, *http.Request) { <-killed })
	p := r.StartJob("true")
	<-stalled
	p.Kill()
	close(killed)
	r.Job("cat new").OK("two\n")
	if _, after := cachedPack(t, r); after != before {
		t.Errorf("the pack went from %v to %v", before, after)
	}
}

// spoilPack changes some bytes of largeRepo's pack, and neither its size nor its time.
func spoilPack(t *testing.T, r *rig.Rig, offset int) {
	t.Helper()
	pack, state := cachedPack(t, r)
	text := []byte(readFile(t, pack))
	slices.Reverse(text[offset:][:64])
	if os.Chmod(pack, 0o644) != nil || os.WriteFile(pack, text, 0) != nil ||
		os.Chtimes(pack, time.Time{}, time.Unix(0, state[2])) != nil {
		t.Fatal("cannot damage the pack")
	}
}

// The offsets in largeRepo's pack of its last commit, and of the large file.
const inCommit, inLargeFile = 20, 600_000

func TestAJobThatMeetsASpoiltPackGetsANewOne(t *testing.T) {
	t.Parallel()
	r := rig.New(t, largeRepo())
	r.Checkout()
	r.Job("true").OK()
	spoilPack(t, r, inLargeFile)
	want := testbed.Git(t, r.Repo.Dir, "rev-parse", "main:large")
	cmd := r.Command("run", "--", "sh", "-ec", "git fsck; git hash-object large; cat")
	cmd.Stdin = strings.NewReader("its input")
	if got := testbed.Output(t, cmd); !strings.Contains(got, want+"\nits input") {
		t.Errorf("the job printed %q", got)
	}
	spoilPack(t, r, inCommit)
	r.Job("git fsck; echo edited >README.md", "--in-place").OK("made again", "undo that with")
	r.Job("true", "--ref", "mistyped").Want(125, "has no branch").Lacks("made again")
}

func TestDamageInOldHistoryIsHealed(t *testing.T) {
	t.Parallel()
	r := rig.New(t, largeRepo())
	r.Repo.Commit("main", "Shrink", testbed.Files{"large": "small"})
	r.Job("true").OK().Lacks("damaged")
	spoilPack(t, r, inLargeFile)
	r.Job("true").OK("the next job downloads it anew")
	r.Job("git fsck").OK().Lacks("damaged")
}
