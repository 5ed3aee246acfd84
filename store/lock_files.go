package store

import (
	"context"
	"maps"
	"slices"

	"jobpass/policy"
	"jobpass/policy/egress"
)

// maxNewPackages is how many packages from outside its lock files a job's record names. Downloads of further
// ones are counted under Others.
const maxNewPackages = 3000

// jobPinned is "job.pinned": the commit whose lock files count for the job.
type jobPinned struct{ policy.LockFiles }

func (jobPinned) eventType() string { return "job.pinned" }

// PinLockFiles stores which lock files count for a live job, unless that is settled already. It returns the
// commit that counts from then on, for every replica.
func (s *Store) PinLockFiles(ctx context.Context, job string, files policy.LockFiles) (commit string, err error) {
	files.Problem = s.quote(files.Problem)
	files.Files = slices.Clone(files.Files)
	for i, name := range files.Files {
		files.Files[i] = s.quote(name)
	}
	err = s.updateJob(ctx, job, func(t *txn) error {
		st, err := t.liveJob(job)
		if err != nil {
			return err
		}
		if st.Guard.Start == nil {
			st.Guard.Start = &files.Commit
			t.record(st, jobPinned{files})
		}
		commit = *st.Guard.Start
		return nil
	})
	return commit, err
}

// PinnedCommit returns what PinLockFiles stored, and whether it has.
func (s *Store) PinnedCommit(ctx context.Context, job string) (commit string, pinned bool, err error) {
	guard, _, err := s.guardState(ctx, job)
	if err != nil || guard.Start == nil {
		return "", false, err
	}
	return *guard.Start, true, nil
}

// CountNewPackage notes the download of a package that the job's lock files lack, as Count does.
func (s *Store) CountNewPackage(id string, p egress.Package) {
	name := s.quote(p.String())
	s.counts.edit(id, func(c *Counts) { c.addNewPackage(name, 1) })
}

func (c *Counts) addNewPackage(name string, downloads int64) {
	if c.NewPackages == nil {
		c.NewPackages = map[string]int64{}
	}
	if _, known := c.NewPackages[name]; !known && len(c.NewPackages) >= maxNewPackages {
		name = Others
	}
	c.NewPackages[name] += downloads
}

// NewPackageNames returns, in order, the packages that the job downloaded and its lock files lack, each as
// "KIND NAME@VERSION". Unnamed counts the downloads of those for which the record had no room.
func (c *Counts) NewPackageNames() (names []string, unnamed int64) {
	names = slices.Sorted(maps.Keys(c.NewPackages))
	return slices.DeleteFunc(names, func(name string) bool { return name == Others }), c.NewPackages[Others]
}
