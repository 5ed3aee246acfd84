package cache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"jobpass/internal/retry"
	"jobpass/internal/testbed"
)

func TestWaitersShareOneRefresh(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	for _, change := range []string{"the first download", "a new commit"} {
		testbed.Commit(t, o.dir, change, testbed.Files{"file": change})
		listings := []*Listing{o.list(), o.list(), o.list()}
		o.requests.Store(0)
		var jobs sync.WaitGroup
		for _, listing := range listings {
			packs := testbed.TempDir(t)
			jobs.Go(func() {
				if loan, err := o.cache.Lend(t.Context(), listing, packs); !maps.Equal(loan.Refs, listing.Refs) {
					t.Errorf("got %v, %v", loan.Refs, err)
				}
			})
		}
		jobs.Wait()
		if n := o.requests.Load(); n != 1 {
			t.Errorf("%s took %d requests beside the lists", change, n)
		}
	}
}

func TestASlowJobBringsNoPurgedCommitBack(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.copy()
	slip := testbed.Commit(t, o.dir, "A slip", testbed.Files{"password": "1"})
	slow := o.list()
	o.git("commit", "-q", "--amend", "-m", "Mended")
	o.copy()
	o.requests.Store(0)
	loan, err := o.cache.Lend(t.Context(), slow, testbed.TempDir(t))
	if err != nil || loan.Refs["refs/heads/main"] == slip || o.requests.Load() > 0 {
		t.Errorf("got %v, %v after %d requests", loan.Refs, err, o.requests.Load())
	}
}

func TestAPurgeRewritesOnlyThePacksThatItMust(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	testbed.Commit(t, o.dir, "Old", testbed.Files{"file": "only in old commits"})
	testbed.Commit(t, o.dir, "New", testbed.Files{"file": "new"})
	branch := func(name string, files testbed.Files) {
		o.git("switch", "-qC", name, "main")
		testbed.Commit(t, o.dir, name, files)
		o.git("switch", "-q", "main")
	}
	// Git takes both files of the branch that goes for its own.
	branch("stays", testbed.Files{"twin": "in two branches"})
	branch("goes", testbed.Files{"twin": "in two branches", "file": "only in old commits", "own": "1"})
	o.copy()
	first := o.manifest()
	branch("later", testbed.Files{"later": "1"})
	o.copy()
	spared := o.manifest().Written
	maps.DeleteFunc(spared, func(name string, _ int64) bool { return first.Written[name] != 0 })
	spared[first.Trunk.Pack+".pack"] = first.Written[first.Trunk.Pack+".pack"]

	o.git("branch", "-D", "goes")
	o.check("the deletion of a branch")
	branch("stays", testbed.Files{"other": "1"})
	o.check("a forced push")
	now := o.manifest().Written
	for name, written := range spared {
		if now[name] != written || written == 0 {
			t.Errorf("%s was written anew", name)
		}
	}

	var trunks []trunk
	for _, message := range []string{"Amended", "Amended again"} {
		o.git("branch", "-f", "stays", "main~")
		o.git("branch", "-f", "later", "main~")
		o.git("commit", "-q", "--amend", "-m", message)
		o.check("a forced push to the default branch")
		trunks = append(trunks, o.manifest().Trunk)
	}
	if trunks[0] == first.Trunk || trunks[1] != trunks[0] {
		t.Errorf("the trunk went from %v to %v", first.Trunk, trunks)
	}
}

func TestATipThatTheForgeHasForgottenCostsNoHistory(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.copy()
	o.addLargeFile()
	testbed.Commit(t, o.dir, "A slip", testbed.Files{"password": "1"})
	o.copy()
	o.git("commit", "-q", "--amend", "-m", "Mended")
	o.git("reflog", "expire", "--expire=now", "--all")
	o.git("gc", "-q", "--prune=now")
	o.check("a purge on the forge")
	if size := total(o.manifest().Packs); size > 3*minCopied {
		t.Errorf("the large file was downloaded again, and the packs take %d bytes", size)
	}
}

// Few names and texts make branches share files, which is what a purge can get wrong.
func TestAnyHistoryLeavesWhatAFreshCloneWould(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for round := range 12 {
		for range 2 {
			start := pick(append(tips(testbed.Refs(t, o.dir)), o.git("rev-list", "--max-parents=0", "main"))...)
			o.git("switch", "-qC", pick("main", "one", "two", "three"), start)
			testbed.WriteFiles(t, o.dir, testbed.Files{pick("a", "b/c"): pick("1", "2", "3")})
			o.git("add", ".")
			o.git("commit", "-q", "--allow-empty", "-m", strconv.Itoa(round))
		}
		o.check(fmt.Sprint("round ", round))
	}
}

func TestSmallPacksAreMerged(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	for i := range maxPacks + 1 {
		if _, err := o.lend(testbed.TempDir(t)); err != nil {
			t.Fatal(err)
		}
		o.git("commit", "-q", "--allow-empty", "-m", strconv.Itoa(i))
	}
	o.check("many refreshes")
	if packs := packNames(packsIn(packDir(o.manifest().dir))); len(packs) != maxPacks/2+2 {
		t.Errorf("there are %d packs", len(packs))
	}
}

func TestARefreshThatFailsCostsNothing(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.copy()
	before := o.manifest()
	testbed.Commit(t, o.dir, "New", testbed.Files{"new": "1"})
	stopped, stop := context.WithCancel(t.Context())
	defer stop()
	const startOfPack = "0008NAK\n0011\x01PACK\x00\x00\x00\x02\x00\x00\x00\x03"
	for name, answer := range map[string]func(http.ResponseWriter){
		"a 502":            func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway) },
		"the forge's 502":  func(w http.ResponseWriter) { fmt.Fprint(w, "001cERR jobpass: an HTTP 502") },
		"a pack cut short": func(w http.ResponseWriter) { fmt.Fprint(w, startOfPack) },
	} {
		o.intercept.Store(new(func(w http.ResponseWriter, _ *http.Request) bool { answer(w); return true }))
		if _, err := o.lend(testbed.TempDir(t)); !retry.IsPassing(err) {
			t.Errorf("after %s the error is %v", name, err)
		}
	}
	o.intercept.Store(new(func(http.ResponseWriter, *http.Request) bool { stop(); return true }))
	if _, err := o.cache.Lend(stopped, o.list(), testbed.TempDir(t)); err == nil {
		t.Error("a refresh that was stopped has succeeded")
	}
	o.intercept.Store(nil)

	// A run that is killed may leave a whole pack, of commits that are purged before the next.
	o.git("pack-objects", "-q", "--all", filepath.Join(packDir(before.dir), "pack"))
	o.git("reset", "-q", "--hard", "HEAD~")
	o.check("a kill")
	testbed.Commit(t, o.dir, "Newer", testbed.Files{"newer": "1"})
	o.check("a kill and a commit")
	trunk := before.Trunk.Pack + ".pack"
	if after := o.manifest(); after.Written[trunk] != before.Written[trunk] ||
		!maps.Equal(packsIn(packDir(after.dir)), after.Packs) {
		t.Errorf("the packs were %v, and are %v", before.Packs, packsIn(packDir(after.dir)))
	}
}

func TestAShallowSourceIsClonedAndMayDeepen(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	tip := testbed.Commit(t, o.dir, "Second", testbed.Files{"second": "1"})
	testbed.WriteFiles(t, o.dir, testbed.Files{".git/shallow": tip + "\n"})
	o.check("a shallow clone")
	if m := o.manifest(); m.Shallow != tip+"\n" {
		t.Errorf("it is cut at %q", m.Shallow)
	}
	if err := os.Remove(o.dir + "/.git/shallow"); err != nil {
		t.Fatal(err)
	}
	o.check("the rest of the history")
}

func TestARepositoryMayChangeToSHA256(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.copy()
	if err := os.RemoveAll(o.dir + "/.git"); err != nil {
		t.Fatal(err)
	}
	o.format = "sha256"
	o.git("init", "-q", "-b", "main", "--object-format=sha256")
	testbed.Commit(t, o.dir, "First", testbed.Files{"first": "1"})
	o.check("the change")
	testbed.Commit(t, o.dir, "Second", testbed.Files{"second": "1"})
	o.check("a commit")
	o.git("commit", "-q", "--amend", "-m", "Amended")
	o.requests.Store(0)
	if o.check("a forced push"); o.requests.Load() != 2 {
		t.Errorf("a refresh took %d requests", o.requests.Load())
	}
}

func TestTheHostMayLinkWhatIsCached(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	packs := testbed.TempDir(t)
	if _, err := o.cache.Link(t.Context(), o.source.Key, packs); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("with no cache, the error is %v", err)
	}
	o.copy()
	for range 2 {
		contents, err := o.cache.Link(t.Context(), o.source.Key, packs)
		if m := o.manifest(); err != nil || !maps.Equal(contents.Refs, m.Refs) || !maps.Equal(packsIn(packs), m.Packs) {
			t.Errorf("got %v and %v, %v", contents, packsIn(packs), err)
		}
	}
	if _, err := o.cache.Link(t.Context(), "another", packs); err == nil {
		t.Error("another repository has the same packs")
	}
}
