package workspace

import (
	"errors"
	"path/filepath"
	"slices"
	"time"
)

// BinLimits bound the workspaces that hold no work. An Age of zero means none.
type BinLimits struct {
	Age   time.Duration
	Size  int64
	Count int
}

// TrimBin removes from the bin what is too old, and then the oldest until the rest fit. The
// newest stays whatever its size, since its job's user has just been told that it is there.
// A workspace that holds work is never touched, and does not count.
func (s Store) TrimBin(limits BinLimits) error {
	var bin []Kept
	// Nothing is picked, so this only clears unfinished workspaces while it lists the bin.
	_, err := s.Prune(func(k Kept) bool {
		if k.InBin {
			bin = append(bin, k)
		}
		return false
	})
	slices.SortFunc(bin, func(a, b Kept) int { return b.Since.Compare(a.Since) })
	var total int64
	counted := map[uint64]bool{}
	for newer, kept := range bin {
		total += kept.Size
		// The bin may be all that keeps a shared file, so each counts once.
		for _, file := range kept.Shared {
			if !counted[file.Inode] {
				total, counted[file.Inode] = total+file.Size, true
			}
		}
		tooOld := limits.Age > 0 && time.Since(kept.Since) > limits.Age
		noRoom := newer > 0 && (total > limits.Size || newer >= limits.Count)
		if tooOld || noRoom {
			w := &Workspace{Dir: filepath.Join(s.Dir, kept.Job)}
			_, failure := w.removeIf(func(now Kept) bool { return now.InBin })
			err = errors.Join(err, failure)
		}
	}
	return err
}
