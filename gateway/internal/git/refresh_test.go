package git

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
)

// largeSize is that of the files in largeHistory, and cutAt a point in their pack at which a part is worth keeping.
const largeSize, cutAt = 2 << 20, 3 << 19

// largeHistory gives main some commits of files that do not compress.
func (f *forge) largeHistory() {
	// The forge need not try to compress them, or look for deltas.
	testbed.Git(f.T, f.repo.Dir, "config", "core.compression", "0")
	testbed.Git(f.T, f.repo.Dir, "config", "core.bigFileThreshold", "10k")
	for commit := range 2 {
		changes := files{}
		for file := range 8 {
			changes[fmt.Sprintf("data/%d/%d", commit, file)] = noise(largeSize / 16)
		}
		f.repo.Commit("main", "Data", changes)
	}
}

// sentOnce checks that the forge has sent the large history about once, and that the mirror is whole.
func (f *forge) sentOnce(meter *fakehub.Meter) {
	f.Helper()
	if sent := meter.Take(); sent < largeSize || sent > largeSize*5/4 {
		f.Errorf("the forge sent %d bytes for a repository of %d", sent, largeSize)
	}
	testbed.Git(f.T, f.mirrorDirs()[0], "rev-list", "--objects", "--quiet", f.repo.Tip("main"))
	if left := f.inMirrors("part"); len(left) > 0 {
		f.Errorf("%v is left", left)
	}
}

func TestAFetchThatIsCutGoesOnWithWhatIsMissing(t *testing.T) {
	f := newForge(t)
	f.useSHA256()
	f.largeHistory()
	a := f.working()
	// The request that follows the cut fails as well.
	var asked atomic.Int32
	f.hub.Intercept(fakehub.Fetch, func(w http.ResponseWriter, _ *http.Request) bool {
		fails := asked.Add(1) == 2
		if fails {
			http.Error(w, "", http.StatusBadGateway)
		}
		return fails
	})
	meter := f.hub.Meter(fakehub.Fetch)
	meter.CutNext(cutAt, nil)
	a.commit(files{"a": "1"})
	a.pushes()
	f.sentOnce(meter)
}

func (f *forge) useSHA256() {
	source := f.TempDir()
	testbed.Git(f.T, source, "init", "-q", "-b", "main", "--object-format=sha256")
	testbed.Commit(f.T, source, "First", files{"a": "0"})
	f.importing("clone", "-q", "--bare", source)
}

// leavePart has a job end, and its broker stop, in the middle of the mirror's first fetch.
func (f *forge) leavePart(meter *fakehub.Meter) {
	stalled := make(chan struct{})
	meter.CutNext(cutAt, func(r *http.Request) {
		close(stalled)
		<-r.Context().Done()
	})
	first, filter := f.newAgent(), f.newFilter(1)
	filter.warmDelay = 0
	filter.Warm(first.session(filter))
	<-stalled
	testbed.Eventually(f.T, "the part to be written", func() bool {
		paths := append(f.inMirrors("part/incoming"), "")
		info, err := os.Stat(paths[0])
		return err == nil && info.Size() > cutAt-128<<10
	})
	f.hub.ClearRequests()
	first.job.End()
	filter.warming.Wait()
	filter.Close()
	if late := f.hub.Requests(); len(late) > 0 {
		f.Errorf("after the job's end, the forge saw %v", late)
	}
}

func TestTheNextJobGoesOnWithTheFetchOfOneThatEnded(t *testing.T) {
	f := newForge(t)
	f.largeHistory()
	a := f.working()
	meter := f.hub.Meter(fakehub.Fetch)
	f.leavePart(meter)
	f.repo.Commit("main", "Later", files{"later": "1"})
	a.commit(files{workflow: "evil"})
	a.refused("content.protected")
	f.sentOnce(meter)
}

func TestAPartThatCannotBeCompletedIsFetchedAfresh(t *testing.T) {
	for name, spoil := range map[string]func(*forge){
		"the forge speaks only version 0": func(f *forge) {},
		"its objects were purged":         func(f *forge) { f.purge("main", "main~2") },
		"it is damaged": func(f *forge) {
			testbed.WriteFiles(f.T, f.inMirrors("part")[0], files{"incoming": noise(cutAt)})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newForge(t)
			a := f.working()
			f.largeHistory()
			f.hub.Intercept(fakehub.Any, func(_ http.ResponseWriter, r *http.Request) bool {
				if strings.Contains(name, "version 0") {
					r.Header.Del("Git-Protocol")
				}
				return false
			})
			f.leavePart(f.hub.Meter(fakehub.Fetch))
			spoil(f)
			a.commit(files{"a": "1"})
			a.pushes()
			if left := f.inMirrors("part"); len(left) > 0 {
				t.Errorf("%v is left", left)
			}
		})
	}
}

func TestARewrittenBaseIsFetchedFromWhereItForks(t *testing.T) {
	f := newForge(t)
	f.largeHistory()
	kept := f.repo.Tip("main")
	f.repo.Commit("main", "Oops", files{"oops": "1"})
	earlier := f.working()
	earlier.commit(files{workflow: "evil"})
	earlier.refused("content.protected")
	// The forge no longer knows the mirror's only tip.
	f.purge("main", kept)
	a := f.working()
	meter := f.hub.Meter(fakehub.Fetch)
	a.commit(files{workflow: "evil"})
	a.refused("content.protected")
	if sent := meter.Take(); sent > 0 {
		t.Errorf("the forge sent %d bytes for a commit that the mirror has", sent)
	}

	f.purge("main", kept+"^")
	f.repo.Commit("main", "Instead", files{"instead": "1"})
	a.git("fetch", "-q")
	a.git("reset", "-q", "--hard", "origin/main")
	meter.Take()
	a.commit(files{"a": "1"})
	a.pushes()
	if sent := meter.Take(); sent == 0 || sent > 4<<10 {
		t.Errorf("the forge sent %d bytes for one small commit", sent)
	}
}
