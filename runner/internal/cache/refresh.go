package cache

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"jobpass/internal/gitcmd"
	"jobpass/internal/retry"
)

// serves reports whether the packs are right for the job that has the listing.
func (m *manifest) serves(listing *Listing) bool {
	// A shallow source may have gained history while no ref moved.
	same := maps.Equal(m.Refs, listing.Refs) && m.Shallow == ""
	// The clock may have been set back, so the manifest must also be one that the job has not seen.
	unseen := listing.known == nil || !m.Asked.Equal(listing.known.Asked)
	return same || (unseen && m.Asked.After(listing.asked))
}

// refresh returns a manifest that serves the listing. The caller holds the lock, and may have
// waited for a run that has done the work.
func refresh(ctx context.Context, g git, listing *Listing) (*manifest, error) {
	old, err := readManifest(g.dir)
	if err == nil {
		err = old.check()
	}
	switch {
	case err == nil && old.serves(listing) && old.touched():
		// The check has read what was touched, which the next job need not repeat.
		return old, old.commit(packNames(old.Packs))
	case err == nil && old.serves(listing):
		return old, nil
	case err != nil || old.Format != listing.format:
		old = &manifest{Contents: Contents{Format: listing.format}, dir: g.dir}
		if err := os.RemoveAll(filepath.Join(g.dir, manifestFile)); err != nil {
			return nil, err
		}
	}
	// What a failed or killed refresh left behind cannot be vouched for.
	if err := old.sweep(); err != nil {
		return nil, err
	}
	if old.Shallow == "" && old.Format != "" {
		m, err := update(ctx, g, old, listing)
		if err == nil || retry.IsPassing(err) || ctx.Err() != nil {
			return m, err
		}
		if err := old.sweep(); err != nil {
			return nil, err
		}
	}
	// Only git's own clone can tell that a source is shallow, or the format of an empty one.
	// It also replaces packs that git cannot read, and gives any other failure in git's words.
	return clone(ctx, g)
}

// An updater changes a set of packs. Its new ones lie beside the old, unnamed by the manifest.
type updater struct {
	git
	// next is the manifest that is being made, and packs are the names of its packs.
	next  *manifest
	packs []string
}

// update downloads what the listing has and the old packs lack, and drops what it does not reach.
func update(ctx context.Context, g git, old *manifest, listing *Listing) (*manifest, error) {
	u := &updater{git: g, packs: packNames(old.Packs), next: &manifest{
		Contents: Contents{Format: old.Format, Refs: listing.Refs}, Trunk: old.Trunk, Asked: listing.asked, dir: g.dir,
	}}
	if err := u.makeRepository(); err != nil {
		return nil, err
	}
	had, has := tips(old.Refs), tips(listing.Refs)
	left := without(had, has)
	if err := u.fetch(ctx, had, has, left); err != nil {
		return nil, err
	}
	if err := u.purge(ctx, left, has); err != nil {
		return nil, err
	}
	return u.next, u.next.commit(u.packs)
}

// makeRepository writes the little that git needs around the packs. It has no refs, since each
// command is given the ids.
func (u *updater) makeRepository() error {
	var config gitcmd.Config
	config.Set("core", "", "repositoryformatversion", "1", "bare", "true")
	config.Set("extensions", "", "objectformat", u.next.Format)
	bare := filepath.Join(u.dir, bareDir)
	return errors.Join(
		os.MkdirAll(packDir(u.dir), 0o700), os.MkdirAll(filepath.Join(bare, "refs"), 0o700),
		os.WriteFile(filepath.Join(bare, "HEAD"), []byte("ref: refs/heads/main\n"), 0o600),
		os.WriteFile(filepath.Join(bare, "config"), []byte(config.String()), 0o600),
	)
}

// defaultTip is empty if the repository lacks its default branch.
func (u *updater) defaultTip() string { return u.next.Refs["refs/heads/"+u.src.DefaultBranch] }

// add takes a pack by the checksum that git printed for it, and returns its name.
func (u *updater) add(sum string) string {
	name := "pack-" + sum
	if !slices.Contains(u.packs, name) {
		u.packs = append(u.packs, name)
	}
	return name
}

// tips returns the objects that refs name, sorted and each once.
func tips(refs map[string]string) []string { return slices.Compact(slices.Sorted(maps.Values(refs))) }

// without returns the ids that the sorted list others lacks.
func without(ids, others []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		_, found := slices.BinarySearch(others, id)
		return found
	})
}
