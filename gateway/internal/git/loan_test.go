package git

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"jobpass/internal/mirror"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
)

// A clone stands for the runner's cache, with one repository in it.
type clone struct {
	id, dir   string
	contents  mirror.Clone
	discarded atomic.Bool
}

// lendClone clones the repository as it is now, for a new filter to borrow.
func (f *forge) lendClone() *clone {
	c := &clone{id: fmt.Sprint(f.repo.ID), dir: f.TempDir()}
	testbed.Git(f.T, c.dir, "clone", "-q", "--bare", "file://"+f.repo.Dir, ".")
	shallow, _ := os.ReadFile(filepath.Join(c.dir, "shallow"))
	c.contents = mirror.Clone{
		Format: testbed.Git(f.T, c.dir, "rev-parse", "--show-object-format"), Refs: testbed.Refs(f.T, c.dir),
		Shallow: strings.Fields(string(shallow)),
	}
	f.filter = f.newFilter(0)
	f.filter.mirrors.Borrow(c)
	return c
}

func (c *clone) packs() []string {
	packs, _ := filepath.Glob(filepath.Join(c.dir, "objects/pack/*"))
	return packs
}

func (c *clone) Lend(_ context.Context, _, repoID, dir string) (mirror.Clone, error) {
	if repoID != c.id || len(c.packs()) == 0 {
		return mirror.Clone{}, fs.ErrNotExist
	}
	for _, path := range c.packs() {
		if err := os.Link(path, filepath.Join(dir, filepath.Base(path))); err != nil {
			return mirror.Clone{}, err
		}
	}
	return c.contents, nil
}

func (c *clone) Discard(_, _ string) { c.discarded.Store(true) }

func TestAPushBesideABorrowedCloneFetchesNothing(t *testing.T) {
	for name, prepare := range map[string]func(*forge){
		"plain":   func(*forge) {},
		"sha256":  (*forge).useSHA256,
		"shallow": (*forge).useShallow,
	} {
		t.Run(name, func(t *testing.T) {
			f := newForge(t)
			prepare(f)
			c := f.lendClone()
			before, a := c.packs(), f.working()
			f.hub.ClearRequests()
			a.commit(files{"a": "1"})
			a.pushes()
			if after := c.packs(); !slices.Equal(before, after) {
				t.Errorf("the clone had %v, and has %v", before, after)
			}
			// The clone is evicted.
			if err := os.RemoveAll(c.dir); err != nil {
				t.Fatal(err)
			}
			a.commit(files{"a": "2"})
			a.pushes()
			a.commit(files{workflow: "evil"})
			a.refused("content.protected")
			if fetches := f.hub.Matching(fakehub.Fetch); len(fetches) > 0 {
				t.Errorf("fetched: %v", fetches)
			}
			f.filter.Close()
			if left, _ := os.ReadDir(f.mirrors); len(left) > 0 {
				t.Errorf("%v is left", left)
			}
		})
	}
}

func (f *forge) useShallow() {
	f.repo.Commit("main", "Second", files{"b": "1"})
	f.importing("clone", "-q", "--bare", "--depth=1", "file://"+f.repo.Dir)
}

func TestBeingInTheCloneMakesNoObjectTrusted(t *testing.T) {
	f := newForge(t)
	clean := f.repo.Tip("main")
	stranger := f.repo.Commit("stranger", "Trust me", files{workflow: "evil"})
	leak := f.repo.Commit("main", "Oops", files{"customers.csv": "private"})
	f.lendClone()
	f.purge("main", clean)
	a := f.working()
	a.rawRefused("content.unknown", leak, a.pack())
	a.rawRefused("content.protected", stranger, a.pack())
	a.commit(files{"a": "1"})
	a.pushes()
}

func TestACloneThatLacksHistoryIsNotBorrowed(t *testing.T) {
	f := newForge(t)
	first, whole := f.repo.Tip("main"), f.TempDir()
	f.repo.Commit("main", "Before", files{"c": "1"})
	testbed.Git(t, whole, "clone", "-q", "--bare", f.repo.Dir, ".")
	f.importing("clone", "-q", "--bare", "--depth=1", "file://"+whole)
	c := f.lendClone()
	// The source gains its history, and no ref moves.
	testbed.Git(t, f.repo.Dir, "fetch", "-q", "--unshallow", whole)
	a := f.working()
	a.git("reset", "-q", "--hard", first)
	a.commit(files{"a": "1"})
	a.pushes()
	if dirs := f.mirrorDirs(); len(dirs) != 1 || strings.HasSuffix(dirs[0], ".loan") || c.discarded.Load() {
		t.Errorf("the clone was borrowed: %v", dirs)
	}
}

func TestALoanReplacesTheRepositorysMirrorAndWhatAKilledProcessLeft(t *testing.T) {
	f := newForge(t)
	earlier := f.working()
	earlier.commit(files{workflow: "evil"})
	earlier.refused("content.protected")
	f.filter.Close()
	testbed.WriteFiles(t, f.mirrors, files{"KILLED.loan/HEAD": ""})
	for i := range 2 {
		f.lendClone()
		a := f.working()
		a.git("branch", "-m", fmt.Sprint("agent/", i))
		a.commit(files{"a": "1"})
		a.pushes()
	}
	isStale := func(dir string) bool { return !strings.HasSuffix(dir, ".loan") || strings.Contains(dir, "KILLED") }
	if dirs := f.mirrorDirs(); len(dirs) != 2 || slices.ContainsFunc(dirs, isStale) {
		t.Errorf("two processes have left %v", dirs)
	}
}

func TestADamagedCloneIsDiscardedAndThePushGoesThrough(t *testing.T) {
	// The last byte of an index is in its checksum, and the twentieth of a pack in its first commit.
	for suffix, at := range map[string]int{".idx": -1, ".pack": 20} {
		t.Run(suffix, func(t *testing.T) {
			f := newForge(t)
			c := f.lendClone()
			for _, path := range c.packs() {
				if strings.HasSuffix(path, suffix) {
					f.rewrite(path, func(data []byte) { data[(len(data)+at)%len(data)] ^= 0x55 })
				}
			}
			a := f.working()
			a.commit(files{"a": "1"})
			a.pushes()
			if !c.discarded.Load() {
				t.Error("the clone was not discarded")
			}
		})
	}
}
