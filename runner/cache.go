package runner

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"jobpass/internal/mirror"
	"jobpass/internal/retry"
	"jobpass/internal/secret"
	"jobpass/runner/internal/cache"
	"jobpass/sandbox"
)

func clones(stateDir string) cache.Cache { return cache.Cache{Dir: filepath.Join(stateDir, "clones")} }

// ClearCache removes the cached clones that no run is refreshing. Workspaces keep what they have borrowed.
func ClearCache(stateDir string) { clones(stateDir).Clear() }

// cloneKey names a repository in the cache.
func cloneKey(forgeURL, repoID string) string { return forgeURL + " " + repoID }

// Clones lends a state folder's cached clones to a broker in the same process, whose guard only reads them.
type Clones struct{ StateDir string }

// Lend implements [mirror.Clones]. It asks no server, and waits for a download that is under way.
func (c Clones) Lend(ctx context.Context, forge, repoID, dir string) (mirror.Clone, error) {
	lent, err := clones(c.StateDir).Link(ctx, cloneKey(forge, repoID), dir)
	return mirror.Clone{Format: lent.Format, Refs: lent.Refs, Shallow: strings.Fields(lent.Shallow)}, err
}

// Discard implements [mirror.Clones]. The next job downloads the repository anew.
func (c Clones) Discard(forge, repoID string) { clones(c.StateDir).Discard(cloneKey(forge, repoID)) }

// source is the job's repository, as the runner reaches it.
func (j *job) source() cache.Source {
	grant := &j.issued.Grant
	return cache.Source{
		Key: cloneKey(grant.Forge.URL, grant.Repo.ID), URL: j.issued.GitURL, Pass: secret.New(j.issued.Pass.Reveal()),
		DefaultBranch: grant.BaseRepo().DefaultBranch,
	}
}

// usesCache is false where the sandbox must clone for itself.
func (j *job) usesCache() bool {
	_, missing := exec.LookPath("git")
	return missing == nil && j.Depth <= 0 && j.Filter == ""
}

// baseRefs are those of the repository that has the job's bases. The steps of a start share one request for them.
type baseRefs struct {
	ask   func() (*cache.Listing, error)
	get   func() (*cache.Listing, error)
	forge retry.Waiter
}

// listBase sends that request at once if it is sure to be needed, so that it passes while the workspace is made.
func (j *job) listBase(ctx context.Context) *baseRefs {
	store, source := clones(j.StateDir), j.baseSource()
	refs := &baseRefs{forge: retry.Waiter{For: "the forge", Say: j.sayf}}
	refs.ask = func() (*cache.Listing, error) { return store.List(ctx, source) }
	refs.get = sync.OnceValues(refs.ask)
	if get := refs.get; j.usesCache() {
		go func() { _, _ = get() }() // The step that needs the answer gets the error too.
	}
	return refs
}

// use runs a step with the refs, and after a hiccup runs it again with new ones.
func (b *baseRefs) use(ctx context.Context, step func(*cache.Listing) error) error {
	return b.forge.Do(ctx, func() error {
		listing, err := b.get()
		if err == nil {
			err = step(listing)
		}
		if err != nil {
			b.get = sync.OnceValues(b.ask)
		}
		return err
	})
}

func (b *baseRefs) hasBranch(ctx context.Context, branch string) (has bool, err error) {
	err = b.use(ctx, func(listing *cache.Listing) error {
		has = listing.Refs["refs/heads/"+branch] != ""
		return nil
	})
	return has, err
}

// borrowPacks fills the git folder, which is at that path below the workspace's own, from the cache.
func (j *job) borrowPacks(ctx context.Context, gitDir string) (cache.Contents, error) {
	defer j.sayIfSlow("cloning %s; later jobs start from a cached copy", j.repoName())()
	packs := filepath.Join(gitDir, "objects", "pack")
	err := j.baseRefs.use(ctx, func(listing *cache.Listing) (err error) {
		j.loan, err = clones(j.StateDir).Lend(ctx, listing, filepath.Join(j.space.Work(), packs))
		return err
	})
	if err != nil {
		return cache.Contents{}, err
	}
	for _, name := range j.loan.Shared {
		if err := j.space.Share(filepath.Join(packs, name)); err != nil {
			return cache.Contents{}, err
		}
	}
	return j.loan.Contents, nil
}

// errSuspectLoan marks a set-up that failed, and may work with another loan from the cache.
var errSuspectLoan = errors.New("the cached clone was damaged, or has just been replaced")

// blameCache is for a sandbox that failed before its command. Git is the first to notice some damage.
func (j *job) blameCache(ctx context.Context, failure error) error {
	ctx, release := j.untilSignal(ctx)
	defer release()
	suspect := j.loan.Suspect(ctx)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case suspect:
		return fmt.Errorf("%w: %w", errSuspectLoan, failure)
	}
	return failure
}

// prepareAgain replaces a fresh workspace in which no command has run.
func (j *job) prepareAgain(ctx context.Context) (*sandbox.Spec, error) {
	j.sayf("%v, so the workspace is made again", errSuspectLoan)
	spoilt := j.space
	j.space = nil
	if err := spoilt.Remove(); err != nil {
		return nil, fmt.Errorf("cannot remove the first workspace: %w; run the job again", err)
	}
	return j.prepare(ctx)
}

// scrubCache returns the functions that start and stop a search for damage in the packs that the job has borrowed.
func (j *job) scrubCache(ctx context.Context) (start, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var scrubbing sync.WaitGroup
	scrub := func() {
		if j.loan.Scrub(ctx) {
			j.sayOverJob("warning: the cached clone of %s is damaged, so git may call an old object corrupt "+
				"in this workspace; the next job downloads it anew", j.repoName())
		}
	}
	return sync.OnceFunc(func() { scrubbing.Go(scrub) }), func() {
		cancel()
		scrubbing.Wait()
	}
}
