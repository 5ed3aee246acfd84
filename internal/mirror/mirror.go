// Package mirror keeps copies of repositories' objects, beside which the content
// guard examines a push. Jobs and processes share them.
//
// A mirror has no refs and vouches for nothing: what is trusted is decided afresh
// for each push. It only remembers tips, the objects whose whole history it holds.
// It grows by whole packs and shrinks only by being evicted, so a reader never
// loses an object.
//
//	KEY.lock          held shared by every user, and exclusively to remove KEY
//	KEY.create        held by whoever makes KEY
//	KEY/objects/pack  what was fetched, and what upstream accepted from a job
//	KEY/tips/ID       one empty file for each tip
//	KEY/first         the size of the first fetch, in bytes
//	KEY/tmp/N         a quarantine
//	KEY/part          what has arrived of a fetch; see part.go
//	NAME.loan         a mirror that borrows the runner's clone, for one process; see loan.go
package mirror

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"jobpass/internal/gitwire"
)

// folders are those of every mirror.
var folders = []string{"objects/pack", "refs", "tips", "tmp"}

// A Cache is a folder of mirrors.
type Cache struct {
	dir  string
	size int64
	log  *slog.Logger
	// clones is nil unless the process is also the runner's.
	clones    Clones
	borrowing *semaphore.Weighted

	ctx       context.Context
	cancel    context.CancelFunc
	refreshes sync.WaitGroup

	mu       sync.Mutex
	closing  chan struct{}
	closed   bool
	untidy   map[string]bool             // the mirrors that grew since the last sweep
	tidying  chan struct{}               // closed when the sweeper stops; nil while there is none
	verified map[string]map[string]stamp // by mirror, and then by pack
	// loans are all that were made. loanOf has the current ones, and like distrusted is by the source's key.
	loans      []*loan
	loanOf     map[string]*loan
	distrusted map[string]bool
}

// NewCache returns the cache in dir, which is made when it is first needed. Past
// size bytes, unless that is zero, mirrors are evicted.
func NewCache(dir string, size int64, log *slog.Logger) *Cache {
	ctx, cancel := context.WithCancel(context.Background())
	return &Cache{
		dir: dir, size: size, log: log, borrowing: semaphore.NewWeighted(1), ctx: ctx, cancel: cancel,
		closing: make(chan struct{}), untidy: map[string]bool{}, verified: map[string]map[string]stamp{},
		loanOf: map[string]*loan{}, distrusted: map[string]bool{},
	}
}

// detach starts a refresh, which Close stops and waits for. It reports false if the cache is closed.
func (c *Cache) detach(work func(context.Context)) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.refreshes.Go(func() { work(c.ctx) })
	}
	return !c.closed
}

// Close waits briefly for tidying, stops all work, and gives back what was borrowed.
func (c *Cache) Close() {
	c.mu.Lock()
	if !c.closed {
		c.closed = true
		close(c.closing)
	}
	tidying, loans := c.tidying, c.loans
	c.loans = nil
	c.mu.Unlock()
	if tidying != nil {
		defer time.AfterFunc(closeGrace, c.cancel).Stop()
		<-tidying
	}
	c.cancel()
	c.refreshes.Wait()
	for _, l := range loans {
		l.end()
	}
}

// A Source identifies what is mirrored.
type Source struct {
	Forge, RepoID string
	// Format is sha1 or sha256.
	Format string
	// Shallow lists the commits at which upstream's own history stops.
	Shallow []string
	// CloneID is the repository whose clone may be borrowed, if any: this one, or the upstream that a fork's pushes
	// are judged against. Branch is its default branch.
	CloneID, Branch string
}

func (s Source) key() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", s.Forge, s.RepoID, s.Format, sorted(s.Shallow)))
	return hex.EncodeToString(sum[:16])
}

func (s Source) idSize() int { return len(gitwire.Format(s.Format).Zero()) / 2 }

// A gitFile is one that never changes. With no text, it must not be there.
type gitFile struct{ name, text string }

// files returns those of the source's mirror. HEAD is the last.
func (s Source) files() []gitFile {
	const config = "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = "
	shallow := ""
	if len(s.Shallow) > 0 {
		shallow = strings.Join(sorted(s.Shallow), "\n") + "\n"
	}
	return []gitFile{{"config", config + s.Format + "\n"}, {"shallow", shallow}, {"HEAD", "ref: refs/heads/none\n"}}
}

// A Mirror is one repository's objects. It is not evicted until it is closed.
type Mirror struct {
	cache *Cache
	dir   string
	// lock is nil unless the mirror is held.
	lock *os.File
	// loan is nil unless the mirror started from the runner's clone.
	loan *loan
	grew bool
}

func (c *Cache) mirrorIn(dir string, l *loan) *Mirror {
	return &Mirror{cache: c, dir: dir, loan: l}
}

// Open returns the mirror of a source. It is empty if there was none or it was damaged, and no clone can be borrowed.
func (c *Cache) Open(ctx context.Context, source Source) (*Mirror, error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	if m, err := c.openLoan(ctx, source); m != nil || err != nil {
		return m, err
	}
	m := c.mirrorIn(filepath.Join(c.dir, source.key()), nil)
	for dropped := false; ; {
		if err := m.hold(ctx); err != nil {
			return nil, err
		}
		if m.sound() {
			err := m.verify(source)
			if err == nil {
				now := time.Now()
				_ = os.Chtimes(m.dir, now, now) // only the order of eviction depends on it
				return m, nil
			}
			if dropped || !isDamage(err) {
				m.release()
				return nil, fmt.Errorf("the mirror %s: %w", m.dir, err)
			}
			m.drop(err)
			dropped = true
		}
		m.release()
		if err := m.create(ctx, source); err != nil {
			return nil, err
		}
	}
}

// sound relies on HEAD being the last file that is made and the first that is removed.
func (m *Mirror) sound() bool { return exists(filepath.Join(m.dir, "HEAD")) }

// initialize makes dir an empty mirror.
func initialize(dir string, source Source) error {
	err := os.RemoveAll(dir)
	for _, folder := range folders {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, folder), 0o700))
	}
	for _, file := range source.files() {
		if err == nil && file.text != "" {
			err = os.WriteFile(filepath.Join(dir, file.name), []byte(file.text), 0o600)
		}
	}
	return err
}

// Close lets the mirror be evicted.
func (m *Mirror) Close() {
	m.release()
	// Merging a loan's packs would copy those that it shares.
	if m.grew && m.loan == nil {
		m.cache.tidyLater(m.dir)
	}
}

// HasTip reports whether the mirror is known to hold all that id reaches.
func (m *Mirror) HasTip(id string) bool {
	if m.loan != nil && m.loan.tips[id] {
		return true
	}
	// Touching a tip keeps it among those that are remembered.
	now := time.Now()
	return os.Chtimes(filepath.Join(m.dir, "tips", id), now, now) == nil
}

// Adopt moves a pack out of quarantine. With it, the mirror must hold all that the
// tips reach. An empty name stands for no pack.
func (m *Mirror) Adopt(pack string, tips []string) error {
	m.grew = true
	if pack != "" {
		if err := movePack(pack, filepath.Join(m.dir, "objects", "pack")); err != nil {
			return err
		}
	}
	for _, id := range tips {
		if err := os.WriteFile(filepath.Join(m.dir, "tips", id), nil, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// movePack moves a pack durably, so that after a crash no tip is left without its objects.
func movePack(pack, dir string) error {
	// Git sees a pack once its index is there.
	for _, name := range []string{pack, indexOf(pack)} {
		if err := fsync(name); err != nil {
			return err
		}
		if err := os.Rename(name, filepath.Join(dir, filepath.Base(name))); err != nil {
			return err
		}
	}
	return fsync(dir)
}

func fsync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Whole runs git on the mirror's own objects. It needs no Close.
func (m *Mirror) Whole() *Quarantine {
	return &Quarantine{mirror: m, dir: filepath.Join(m.dir, "objects"), limits: upstreamLimits}
}

func sorted(ids []string) []string { return slices.Sorted(slices.Values(ids)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// newestFirst lists a folder by the time of last change. What cannot be read is left out.
func newestFirst(dir string) []string {
	entries, _ := os.ReadDir(dir)
	changed := make(map[string]time.Time, len(entries))
	names := make([]string, 0, len(entries))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			names, changed[entry.Name()] = append(names, entry.Name()), info.ModTime()
		}
	}
	slices.SortFunc(names, func(a, b string) int { return changed[b].Compare(changed[a]) })
	return names
}
