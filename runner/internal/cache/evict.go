package cache

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"jobpass/runner/internal/folder"
)

// maxSize is the size past which the least recently used repositories go.
const maxSize = 20 << 30

// Clear removes every repository that no run is refreshing.
func (c Cache) Clear() { c.evict(-1) }

// evict is housekeeping, so what it cannot do it leaves for the next time.
func (c Cache) evict(limit int64) {
	type entry struct {
		dir  string
		used time.Time
		size int64
	}
	var entries []entry
	var size int64
	found, _ := os.ReadDir(c.Dir)
	for _, f := range found {
		info, err := f.Info()
		if err != nil || !strings.HasSuffix(f.Name(), suffix) {
			continue
		}
		e := entry{dir: filepath.Join(c.Dir, f.Name()), used: info.ModTime()}
		e.size = total(packsIn(packDir(e.dir)))
		entries, size = append(entries, e), size+e.size
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(a.used.Compare(b.used), cmp.Compare(a.dir, b.dir)) })
	for _, e := range entries {
		if size <= limit {
			return
		}
		if lock, err := folder.TryLock(e.dir, folder.Exclusive); err == nil {
			if os.RemoveAll(e.dir) == nil {
				size -= e.size
			}
			lock.Close()
		}
	}
}
