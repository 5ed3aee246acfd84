package mirror

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	// maxTips is how many tips a mirror remembers. A forgotten one costs a small fetch.
	maxTips = 4096
	// maxPacks is how many packs a mirror collects before the small ones are merged.
	maxPacks = 32
	// sweepPause has one sweep of the cache serve many pushes.
	sweepPause = time.Second
	// closeGrace lets a short-lived process finish tidying, or none ever would.
	closeGrace = 2 * time.Second
)

// tidyLater has the mirror in dir compacted, and the cache brought within its
// size, off the path of any push.
func (c *Cache) tidyLater(dir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.untidy[dir] = true
	if c.tidying == nil && !c.closed {
		c.tidying = make(chan struct{})
		go c.tidy()
	}
}

func (c *Cache) tidy() {
	for {
		c.mu.Lock()
		dirs := c.untidy
		c.untidy = map[string]bool{}
		if len(dirs) == 0 {
			close(c.tidying)
			c.tidying = nil
			c.mu.Unlock()
			return
		}
		c.mu.Unlock()
		c.endStaleLoans()
		c.evict()
		for dir := range dirs {
			if err := c.compact(dir); err != nil && c.ctx.Err() == nil {
				c.log.Warn("cannot compact a mirror", "dir", dir, "error", err)
			}
		}
		select {
		case <-time.After(sweepPause):
		case <-c.closing:
		}
	}
}

func (c *Cache) compact(dir string) error {
	m := c.mirrorIn(dir, nil)
	if err := m.hold(c.ctx); err != nil {
		return err
	}
	defer m.release()
	if tips, _ := os.ReadDir(filepath.Join(dir, "tips")); len(tips) > maxTips {
		for i, id := range newestFirst(filepath.Join(dir, "tips")) {
			if i >= maxTips {
				_ = os.Remove(filepath.Join(dir, "tips", id)) // another process may be first
			}
		}
	}
	if files, _ := os.ReadDir(filepath.Join(dir, "objects", "pack")); len(files) <= 2*maxPacks || !m.sound() {
		return nil
	}
	repacking := flock.New(filepath.Join(dir, "repack.lock"))
	if locked, err := repacking.TryLock(); !locked {
		return err
	}
	defer repacking.Close()
	// A geometric repack merges packs without asking what is reachable.
	return m.Whole().Git(c.ctx, nil, io.Discard, "repack", "--geometric=2", "-d", "-n", "-q", "--window=0",
		"--no-write-bitmap-index")
}

// evict removes the mirrors that were used longest ago until the rest fit. One
// that is in use stays. So does the latest until it is overgrown, or a repository
// larger than the cache would be fetched whole for every push.
func (c *Cache) evict() {
	var total int64
	latest := true
	for _, name := range newestFirst(c.dir) {
		if len(name) != len(Source{}.key()) || strings.Trim(name, "0123456789abcdef") != "" {
			continue
		}
		dir := filepath.Join(c.dir, name)
		size, litter := survey(dir)
		total += size
		evict := c.size > 0 && total > c.size && (!latest || overgrown(dir, size))
		latest = false
		if evict && c.removeIfIdle(dir) {
			total -= size
		} else if len(litter) > 0 {
			c.clearIfIdle(dir, litter...)
		}
	}
}

// removeIfIdle removes a mirror that nobody is using, and reports whether it did.
func (c *Cache) removeIfIdle(dir string) bool {
	if !exists(dir) || !c.clearIfIdle(dir, filepath.Join(dir, "HEAD"), dir) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.verified, dir)
	return true
}

// clearIfIdle removes paths of a mirror that nobody is using, and reports whether nobody was.
func (c *Cache) clearIfIdle(dir string, paths ...string) bool {
	lock := flock.New(dir + ".lock")
	if locked, _ := lock.TryLock(); !locked {
		return false
	}
	defer lock.Close()
	for _, path := range paths {
		if err := os.RemoveAll(path); err != nil {
			c.log.Warn("cannot evict from the mirrors", "error", err)
		}
	}
	return true
}

// overgrown reports whether a mirror has doubled since its first fetch. It keeps
// what upstream has long dropped, and only starting afresh sheds that.
func overgrown(dir string, size int64) bool {
	text, _ := os.ReadFile(filepath.Join(dir, "first")) // one that grew by pushes alone has none
	first, _ := strconv.ParseInt(string(text), 10, 64)
	isFirstFetch := first == 0 && exists(filepath.Join(dir, "part"))
	return size > 2*first && !isFirstFetch
}

// survey returns the size of a mirror's packs and of its part, and the temporary files
// that, if nobody is using the mirror, a killed process left.
func survey(dir string) (size int64, litter []string) {
	quarantines, _ := os.ReadDir(filepath.Join(dir, "tmp"))
	for _, entry := range quarantines {
		litter = append(litter, filepath.Join(dir, "tmp", entry.Name()))
	}
	for _, path := range append(packsIn(filepath.Join(dir, "part", "pack")), filepath.Join(dir, "part", "incoming")) {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	_ = filepath.WalkDir(filepath.Join(dir, "objects", "pack"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil
		}
		if !strings.HasPrefix(entry.Name(), "pack-") {
			litter = append(litter, path)
		} else if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		return nil
	})
	return size, litter
}
