package cache

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxPacks is how many pile up beside the trunk, one a refresh, before the smaller half is merged.
const maxPacks = 16

// purge drops the objects that only the tips left reach. It fails if the packs lack one of the tips has.
func (u *updater) purge(ctx context.Context, left, has []string) error {
	// Git lists all such objects, and some that a file or folder of another commit has too.
	suspects, err := u.objects(ctx, left, has)
	if err != nil {
		return err
	}
	if len(suspects) > 0 {
		trunk := u.next.Trunk
		if _, isSuspect := slices.BinarySearch(suspects, trunk.Commit); isSuspect || trunk.Pack == "" {
			return u.repack(ctx, has)
		}
		// Outside the trunk, an object is needed only if the way from the tips to the trunk meets it.
		needed, err := u.objects(ctx, has, []string{trunk.Commit})
		if err != nil {
			return err
		}
		if err := u.drop(ctx, without(suspects, needed)); err != nil {
			return err
		}
	}
	return u.merge(ctx)
}

// objects returns, sorted, what the tips from reach, less most of what the tips not do.
func (u *updater) objects(ctx context.Context, from, not []string) ([]string, error) {
	listed, err := u.bare(ctx, revisions(from, not), "rev-list", "--objects", "--no-object-names", "--stdin")
	return slices.Sorted(strings.FieldsSeq(listed)), err
}

// revisions returns the lines by which git takes what from reaches, and not does not.
func revisions(from, not []string) string {
	var lines strings.Builder
	for _, id := range from {
		lines.WriteString(id + "\n")
	}
	for _, id := range not {
		lines.WriteString("^" + id + "\n")
	}
	return lines.String()
}

// besideTrunk returns the other packs, smallest first.
func (u *updater) besideTrunk() []string {
	return slices.DeleteFunc(packNames(packsIn(packDir(u.dir))), func(name string) bool {
		return name == u.next.Trunk.Pack || !slices.Contains(u.packs, name)
	})
}

// drop rewrites the packs beside the trunk that hold any of the sorted ids, without those.
func (u *updater) drop(ctx context.Context, ids []string) error {
	for _, pack := range u.besideTrunk() {
		held, err := u.idsIn(ctx, pack)
		if err != nil {
			return err
		}
		if kept := without(held, ids); len(kept) < len(held) {
			if err := u.replace(ctx, []string{pack}, kept); err != nil {
				return err
			}
		}
	}
	return nil
}

func (u *updater) merge(ctx context.Context) error {
	packs := u.besideTrunk()
	if len(packs) <= maxPacks {
		return nil
	}
	smaller := packs[:len(packs)-maxPacks/2]
	var ids []string
	for _, pack := range smaller {
		held, err := u.idsIn(ctx, pack)
		if err != nil {
			return err
		}
		ids = append(ids, held...)
	}
	return u.replace(ctx, smaller, ids)
}

// replace puts one pack of the ids in the place of the old ones.
func (u *updater) replace(ctx context.Context, old, ids []string) error {
	u.packs = slices.DeleteFunc(u.packs, func(name string) bool { return slices.Contains(old, name) })
	_, err := u.pack(ctx, revisions(ids, nil))
	return err
}

// repack writes all anew, which is needed when the trunk itself has lost commits, or there is none.
func (u *updater) repack(ctx context.Context, has []string) error {
	lost, tip := u.next.Trunk.Commit, u.defaultTip()
	u.packs, u.next.Trunk = nil, trunk{}
	var inTrunk []string
	if tip != "" {
		// What has outlasted one forced push is likely to outlast the next. There may be no such commit.
		survivor, _ := u.bare(ctx, "", "merge-base", "--", cmp.Or(lost, tip), tip)
		inTrunk = []string{cmp.Or(strings.TrimSpace(survivor), tip)}
		pack, err := u.pack(ctx, revisions(inTrunk, nil), "--revs")
		if err != nil {
			return err
		}
		u.next.Trunk = trunk{Commit: inTrunk[0], Pack: pack}
	}
	_, err := u.pack(ctx, revisions(has, inTrunk), "--revs")
	return err
}

// pack adds a pack of the objects in the input, if there are any, and returns its name. Git copies
// them as they are stored, and looks for no new deltas, which is what makes a repack slow.
func (u *updater) pack(ctx context.Context, input string, options ...string) (string, error) {
	args := slices.Concat([]string{"pack-objects", "--quiet", "--non-empty", "--window=0", "--delta-base-offset"},
		options, []string{filepath.Join(packDir(u.dir), "pack")})
	sum, err := u.bare(ctx, input, args...)
	if err != nil || sum == "" {
		return "", err
	}
	return u.add(strings.TrimSpace(sum)), nil
}

func (u *updater) idsIn(ctx context.Context, pack string) ([]string, error) {
	index, err := os.ReadFile(u.next.path(pack + ".idx"))
	if err != nil {
		return nil, err
	}
	listed, err := u.bare(ctx, string(index), "show-index")
	var ids []string
	for line := range strings.Lines(listed) {
		// Each line is "OFFSET ID (CRC)".
		_, rest, _ := strings.Cut(line, " ")
		id, _, _ := strings.Cut(rest, " ")
		ids = append(ids, id)
	}
	return ids, err
}
