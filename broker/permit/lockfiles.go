package permit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"jobpass/internal/bodymem"
	"jobpass/internal/gitwire"
	"jobpass/internal/lockfile"
	"jobpass/internal/mirror"
	"jobpass/policy"
	"jobpass/policy/egress"
)

const (
	// lockTime bounds reading a commit's lock files. A forge that cannot leave files out sends the whole commit.
	lockTime = 10 * time.Minute
	// openLockTime takes its place where no rule is locked. The first download waits, and uv gives up after 30 s.
	openLockTime = 20 * time.Second
	// maxLockFilesNamed is how many of them the record names.
	maxLockFilesNamed = 100
)

// A jobLock is what this process has read of the lock files of a job's start commit. The permit reads them
// itself, from the forge, so neither a filter nor the workspace has a say in them.
type jobLock struct {
	// ref is where the job was asked to start.
	ref string

	// loading is held while commit and packages are being set.
	loading sync.Mutex
	commit  string
	// rules is how many egress rules the job had then. One that is added may need other lock files.
	rules int
	// mu guards what packages learns from index pages, and indexed.
	mu       sync.RWMutex
	packages *egress.Lock
	// indexed holds the pages from which it has learnt.
	indexed map[egress.Location]bool

	// filesOnDisk bounds what is held back for its check.
	filesOnDisk *semaphore.Weighted
}

func newJobLock(ref string) *jobLock {
	return &jobLock{
		ref: ref, indexed: map[egress.Location]bool{},
		filesOnDisk: semaphore.NewWeighted(maxFilesOnDisk),
	}
}

// PinLockFiles settles which commit's lock files count for a new job. With a locked rule it returns that commit,
// or the reason why the job cannot start. Otherwise the job need not wait, and with no registry nothing is done.
func (j *Job) PinLockFiles(ctx context.Context) (commit string, err error) {
	switch {
	case j.Grant().HasLockedRule():
		err = j.loadLock(ctx)
		return j.lock().commit, err
	case len(j.Grant().LockableRegistries()) > 0:
		j.opts.Work.Go(func() { _ = j.loadLock(j.ctx) }) // The first download tries again.
	}
	return "", nil
}

// NoteDownload puts a package that the job is being sent on its record, unless a lock file has it.
func (j *Job) NoteDownload(action policy.Egress) error {
	rule := j.Grant().Egress[action.Rule]
	if rule.Locked || !slices.Contains(egress.Lockable(), rule.Registry) {
		return nil
	}
	if err := j.loadLock(j.ctx); err != nil {
		return err
	}
	j.lock().mu.RLock()
	p, isNew := j.lock().packages.Lacks(rule, action.Location())
	j.lock().mu.RUnlock()
	if isNew {
		j.opts.Store.CountNewPackage(j.id, p)
	}
	return nil
}

// loadLock reads the job's lock files, unless this process has. A request passes the job's context, since
// all other requests wait for the same reading.
func (j *Job) loadLock(ctx context.Context) error {
	lock := j.lock()
	lock.loading.Lock()
	defer lock.loading.Unlock()
	rules := len(j.Grant().Egress)
	if lock.rules == rules {
		return nil
	}
	commit, pinned, err := j.opts.Store.PinnedCommit(ctx, j.id)
	if err != nil {
		return j.opts.StoreFailure(ctx, err)
	}
	ref := commit
	if !pinned {
		ref = cmp.Or(lock.ref, j.Grant().Continues.Tip, "refs/heads/"+j.Grant().Repo.DefaultBranch)
	}
	files, packages, err := j.readLock(ctx, ref)
	if err != nil {
		return err
	}
	if !pinned {
		if commit, err = j.opts.Store.PinLockFiles(ctx, j.id, files); err != nil {
			return j.opts.StoreFailure(ctx, err)
		}
	}
	if commit != files.Commit { // Another replica was first, and the branch moved in between.
		if _, packages, err = j.readLock(ctx, commit); err != nil {
			return err
		}
	}
	lock.mu.Lock()
	defer lock.mu.Unlock()
	lock.commit, lock.rules = commit, rules
	lock.packages, lock.indexed = egress.NewLock(packages), map[egress.Location]bool{}
	return nil
}

// readLock reads the lock files at ref. Without a locked rule, what cannot be read is no error: the record says
// so, and its packages count as new.
func (j *Job) readLock(ctx context.Context, ref string) (files policy.LockFiles, _ []egress.Package, err error) {
	var contents lockfile.Contents
	if ref != "" {
		files.Commit, contents, err = j.fetchLock(ctx, ref)
	}
	const fix = "start from a branch, a tag or a commit's full id that is pushed"
	switch {
	case j.ctx.Err() != nil:
		return files, nil, policy.ErrUnknownPass
	case bodymem.IsOverload(err):
		return files, nil, err
	case err != nil:
		files.Problem = fmt.Sprintf("the lock files of %.200q cannot be read: %v", ref, err)
		if j.Grant().HasLockedRule() {
			return files, nil, j.Grant().RefuseLockFiles(files.Problem, fix)
		}
	}
	if refusal := j.Grant().DecideLockFiles(files.Commit, contents.Files, lockfile.Names); refusal != nil {
		return files, nil, refusal
	}
	for _, file := range contents.Files {
		if file.Problem != "" {
			files.Problem = cmp.Or(files.Problem, fmt.Sprintf("%q cannot be read: %s", file.Path, file.Problem))
		} else if len(files.Files) < maxLockFilesNamed {
			files.Files = append(files.Files, file.Path)
		}
	}
	return files, contents.Packages, nil
}

// fetchLock reads from the forge as the job itself would, with a permit to fetch.
func (j *Job) fetchLock(ctx context.Context, ref string) (commit string, contents lockfile.Contents, err error) {
	if j.opts.Mirrors == nil {
		return "", contents, errors.New("the broker has no folder for mirrors")
	}
	limit := openLockTime
	if j.Grant().HasLockedRule() {
		limit = lockTime
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("that takes over %s", policy.Duration(limit)))
	defer cancel()
	p, err := j.Authorize(ctx, policy.Fetch{Repo: j.Grant().Repo.Name})
	if err != nil {
		return "", contents, err
	}
	outcome := policy.Outcome{Result: policy.Failed}
	defer func() { p.Done(outcome) }()
	source := mirror.Source{Forge: j.Grant().Forge.URL, RepoID: "lock files of " + j.Grant().Repo.ID}
	repo := &lockfile.Repository{Ask: p.askUploadPack, Mirrors: j.opts.Mirrors, Source: source, Memory: j.Memory()}
	if commit, err = repo.Resolve(ctx, ref); err != nil {
		return "", contents, err
	}
	if contents, err = repo.Read(ctx, commit, j.Grant().LockableRegistries()); err != nil {
		return commit, lockfile.Contents{}, err
	}
	outcome.Result = policy.Succeeded
	return commit, contents, nil
}

// askUploadPack implements lockfile.Repository.Ask.
func (p *Permit) askUploadPack(ctx context.Context, request []byte) (io.ReadCloser, error) {
	name, err := p.RepoName(ctx)
	if err != nil {
		return nil, err
	}
	method, route := http.MethodGet, "/info/refs?service="+gitwire.UploadPack
	header := http.Header{"Git-Protocol": {"version=2"}, "User-Agent": {"git/2 (jobpass)"}}
	if request != nil {
		method, route = http.MethodPost, "/"+gitwire.UploadPack
		header.Set("Content-Type", "application/x-git-upload-pack-request")
	}
	address := p.job.Grant().Forge.UpstreamURL(name) + route
	r, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(request))
	if err != nil {
		return nil, err
	}
	r.Header = header
	resp, err := p.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		resp.Body.Close()
		return nil, fmt.Errorf("the forge answered with HTTP %d", resp.StatusCode)
	}
	return resp.Body, nil
}
