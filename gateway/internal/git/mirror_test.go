package git

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/policy"
)

func (f *forge) mirrorDirs() []string {
	heads, _ := filepath.Glob(filepath.Join(f.mirrors, "*", "HEAD"))
	for i, head := range heads {
		heads[i] = filepath.Dir(head)
	}
	return heads
}

func (f *forge) inMirrors(pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(f.mirrors, "*", pattern))
	return paths
}

func TestAWarmedMirrorServesEveryJob(t *testing.T) {
	f := newForge(t)
	f.filter.warmDelay = time.Millisecond
	f.filter.Warm(f.newAgent().session(f.filter))
	testbed.Eventually(t, "the mirror to be warm",
		func() bool { return len(f.inMirrors("tips/"+f.repo.Tip("main"))) == 1 })
	a := f.working()
	f.hub.ClearRequests()
	a.commit(files{"a": "1"})
	a.pushes()
	if fetches := f.hub.Matching(fakehub.Fetch); len(fetches) > 0 {
		t.Errorf("a warm mirror was fetched: %v", fetches)
	}
}

func TestWarmingCostsAShortOrReadOnlyJobNothing(t *testing.T) {
	f := newForge(t)
	f.filter.warmDelay = 0
	f.filter.Warm(f.newAgent(func(g *policy.Grant) { g.ReadOnly = true }).session(f.filter))
	f.filter.warming.Wait()
	f.filter.warmDelay = time.Hour
	f.filter.Warm(f.newAgent().session(f.filter))
	f.filter.Close()
	if _, err := os.Stat(f.mirrors); err == nil || len(f.hub.Requests()) > 0 {
		t.Errorf("the folder of mirrors: %v; upstream saw %v", err, f.hub.Requests())
	}
}

func TestTheMirrorFetchesOnlyWhatIsNew(t *testing.T) {
	f := newForge(t)
	f.repo.Commit("main", "Large", files{"large": noise(1 << 20)})
	a := f.working()
	for i := range 3 {
		f.repo.Commit("main", "Small", files{"small": fmt.Sprint(i)})
		a.commit(files{"a": fmt.Sprint(i)})
		a.pushes()
	}
	var size int64
	for _, pack := range f.inMirrors("objects/pack/*.pack") {
		info, _ := os.Stat(pack)
		size += info.Size()
	}
	if size < 1<<20 || size > 2<<20 {
		t.Errorf("the mirror has %d bytes", size)
	}
}

func TestConcurrentPushesFromSeveralProcessesShareAMirror(t *testing.T) {
	f := newForge(t)
	const jobs, rounds = 4, 3
	var agents []*agent
	for i := range jobs {
		if i%2 == 1 {
			f.filter = f.newFilter(0)
		}
		agents = append(agents, f.working())
		agents[i].git("branch", "-m", fmt.Sprint("agent/", i))
	}
	f.hub.ClearRequests()
	var group sync.WaitGroup
	for i, a := range agents {
		group.Go(func() {
			for round := range rounds {
				a.commit(files{fmt.Sprint(i): fmt.Sprint(round)})
				a.pushes()
			}
		})
	}
	group.Wait()
	dirs := f.mirrorDirs()
	if len(dirs) != 1 {
		t.Fatalf("the mirrors are %v", dirs)
	}
	testbed.Git(t, dirs[0], "fsck", "--no-dangling")
	if fetches := f.hub.Matching(fakehub.Fetch); len(fetches) != 1 {
		t.Errorf("the mirror was fetched by %v", fetches)
	}
}

func TestTheMirrorUsedLongestAgoIsEvicted(t *testing.T) {
	f := newForge(t)
	f.filter = f.newFilter(250 << 10)
	var agents []*agent
	var tips []string
	for i := range 3 {
		each := *f
		each.repo = f.hub.NewRepo(fmt.Sprint("acme/r", i), files{"data": noise(100 << 10)})
		agents, tips = append(agents, each.working()), append(tips, each.repo.Tip("main"))
		agents[i].commit(files{"a": "1"})
		agents[i].pushes()
	}
	testbed.Eventually(t, "an eviction", func() bool { return len(f.inMirrors("tips/"+tips[0])) == 0 })
	if len(f.inMirrors("tips/"+tips[1])) != 1 || len(f.inMirrors("tips/"+tips[2])) != 1 {
		t.Errorf("more was evicted than had to be: %v", f.inMirrors("tips/*"))
	}
	// The job's own tip is fetched again, and is not judged again.
	tip := agents[0].commit(files{"a": "2"})
	agents[0].pushes()
	if push, _ := agents[0].lastPush(); len(push.Commits) != 1 || push.Commits[0] != tip {
		t.Errorf("judged %v", push.Commits)
	}
}

func TestAJobWhoseEarlierTipIsGoneStillPushes(t *testing.T) {
	a := newForge(t).working()
	a.job.HoldBranch("agent/work", "1234567890123456789012345678901234567890")
	a.repo.Commit("agent/work", "A person's rewrite", files{"b": "1"})
	a.commit(files{"a": "1"})
	a.pushes("--force")
}

func TestAJobCannotTalkTheMirrorIntoBeingDropped(t *testing.T) {
	a := newForge(t).working()
	a.commit(files{"a": "1"})
	a.pushes()
	// Git's complaint about a submodule's name quotes it.
	pack := a.inMirrors("objects/pack/*.pack")[0]
	modules := fmt.Sprintf("[submodule \"../%s\"]\npath = x\n", pack)
	tip, crafted := commitOf(a.repo.Tip("main"), modules, "100644 .gitmodules\x00"+rawID("blob", modules))
	a.says(a.rawRefused("malformed", tip, crafted), filepath.Base(pack))
	if len(a.mirrorDirs()) != 1 {
		t.Error("the mirror was dropped")
	}
}

func TestAnEarlierTipThatOnlyThePackHoldsIsJudgedAgain(t *testing.T) {
	a := newForge(t).working()
	a.job.HoldBranch("agent/work", a.commit(files{workflow: "evil"}))
	a.repo.Commit("agent/work", "A person's rewrite", files{"b": "1"})
	a.commit(files{"a": "1"})
	a.refused("content.protected", "--force", "HEAD")
}
