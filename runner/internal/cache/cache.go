// Package cache keeps the packs of each repository on the runner's machine, so that
// a second job neither downloads nor stores them again.
//
// No sandbox sees the cache. A job first lists the refs with its own pass, which proves
// that it may read the repository, and then borrows the packs that go with that list. They
// hold what the branches and tags reach and nothing else, so a commit that was removed
// upstream is as absent from a workspace as from a fresh clone.
//
// A pack never changes, and counts only once the manifest names it. So a job that finds the
// manifest current takes no lock, and a refresh that fails or is killed has changed nothing.
//
//	refs.go      list the refs
//	refresh.go   bring the packs up to date (download.go, purge.go, clone.go)
//	manifest.go  say which packs count, and check them
//	damage.go    find what a disk has spoilt in a large one
//	loan.go      link or copy them into a workspace
//	evict.go     hold the cache to its size
package cache

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"time"

	"jobpass/internal/secret"
	"jobpass/runner/internal/folder"
)

// suffix ends the name of each repository's folder. The state folder may be any
// that the user names, and what else lies there is never removed.
const suffix = ".jobpass-clone"

// A Source is a repository as one job reaches it.
type Source struct {
	// Key is the same for every job on the repository.
	Key string
	// URL is the job's git_url.
	URL  string
	Pass secret.Value
	// DefaultBranch is the one whose history is least likely to go.
	DefaultBranch string
}

// Contents describe a repository.
type Contents struct {
	// Format is sha1 or sha256.
	Format string `json:"format"`
	// Refs maps the full name of each branch and tag to its object.
	Refs map[string]string `json:"refs"`
	// Shallow is git's file of that name, where the source itself lacks history,
	// as a CI job's checkout does.
	Shallow string `json:"shallow,omitzero"`
}

// A Cache is a folder that several runs may share.
type Cache struct{ Dir string }

func (c Cache) folderOf(key string) string {
	sum := sha256.Sum256([]byte(key))
	return filepath.Join(c.Dir, hex.EncodeToString(sum[:16])+suffix)
}

// Lend puts into the folder packs those of the repository as it was listed, or as it has been
// since. A failure that may pass is marked for package retry, and needs a new listing.
func (c Cache) Lend(ctx context.Context, listing *Listing, packs string) (Loan, error) {
	dir := c.folderOf(listing.source.Key)
	// This is the usual case, and starts no process. What goes wrong here is for refresh to mend.
	if m := listing.known; m != nil && m.serves(listing) && !m.touched() && m.check() == nil {
		if loan, err := m.lend(packs); err == nil {
			_ = os.Chtimes(dir, time.Time{}, time.Now())
			return loan, nil
		}
	}
	lock, err := folder.Lock(ctx, dir, folder.Exclusive)
	if err != nil {
		return Loan{}, err
	}
	defer lock.Close()
	m, err := refresh(ctx, git{dir: dir, src: listing.source, lock: lock}, listing)
	if err != nil {
		return Loan{}, err
	}
	c.evict(maxSize)
	return m.lend(packs)
}

// Link puts into the folder packs those of the last refresh, current or not, and asks no server.
// It is for the host's own programs, which must not write to them. It waits for a refresh that
// is under way, and fails with [os.ErrNotExist] if the repository is not in the cache.
func (c Cache) Link(ctx context.Context, key, packs string) (Contents, error) {
	dir := c.folderOf(key)
	if _, err := os.Stat(dir); err != nil {
		return Contents{}, err
	}
	lock, err := folder.Lock(ctx, dir, folder.Shared)
	if err != nil {
		return Contents{}, err
	}
	defer lock.Close()
	m, err := readManifest(dir)
	if err != nil {
		return Contents{}, err
	}
	if err := m.check(); err != nil {
		return Contents{}, err
	}
	return m.Contents, m.linkAll(packs)
}

// Discard has the next job download the repository anew.
func (c Cache) Discard(key string) { _ = os.Remove(filepath.Join(c.folderOf(key), manifestFile)) }
