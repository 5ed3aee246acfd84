package mirror

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
)

// loanSuffix ends the name of a borrowed mirror's folder.
const loanSuffix = ".loan"

// Clones are the runner's copies of repositories, for a broker in the runner's own process. Objects go one way: a
// mirror holds what jobs pushed and what the forge has purged, and none of that may reach a workspace.
type Clones interface {
	// Lend puts hard links to a clone's packs into the folder dir. The error is fs.ErrNotExist if there is no clone.
	Lend(ctx context.Context, forge, repoID, dir string) (Clone, error)
	// Discard says that the packs that were lent are damaged.
	Discard(forge, repoID string)
}

// A Clone describes packs that were lent.
type Clone struct {
	Format string
	// Refs maps full names to objects. The packs hold all that those reach, down to the Shallow commits.
	Refs    map[string]string
	Shallow []string
}

// A loan is a mirror that starts from links to a clone's packs, and lasts only as long as its process. So the clone
// may be repacked or evicted at any time, and no old pack stays behind to store the repository twice. Nothing is lost
// by that: the next job brings the clone up to date as it starts.
type loan struct {
	source Source
	dir    string
	// keeper is held until the loan ends. A folder whose lock is free was left by a process that was killed.
	keeper *flock.Flock
	// tips are the objects of the clone's refs. They say what is here, and like any tips vouch for nothing.
	tips map[string]bool
	// latest are up to maxHaves of them, and at least one: the default branch, other branches, and then tags.
	latest []string
}

// Borrow has the cache start its mirrors from clones, where there are any. It must come before any Open.
func (c *Cache) Borrow(clones Clones) { c.clones = clones }

// openLoan returns a borrowed mirror, or nil if there is nothing fit to borrow.
func (c *Cache) openLoan(ctx context.Context, source Source) (*Mirror, error) {
	if c.clones == nil || source.CloneID == "" {
		return nil, nil
	}
	if err := c.borrowing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.borrowing.Release(1)
	c.mu.Lock()
	l, barred := c.loanOf[source.key()], c.closed || c.distrusted[source.key()]
	c.mu.Unlock()
	if barred {
		return nil, nil
	}
	if l == nil || c.mirrorIn(l.dir, l).verify(source) != nil {
		var err error
		if l, err = c.borrow(ctx, source); err != nil {
			if !errors.Is(err, fs.ErrNotExist) {
				c.log.Info("a mirror cannot start from the runner's clone", "error", err)
			}
			return nil, ctx.Err()
		}
	}
	return c.mirrorIn(l.dir, l), nil
}

// borrow makes a loan, in place of the source's own mirror.
func (c *Cache) borrow(ctx context.Context, source Source) (*loan, error) {
	dir := filepath.Join(c.dir, rand.Text()+loanSuffix)
	l := &loan{source: source, dir: dir, keeper: flock.New(dir + ".lock"), tips: map[string]bool{}}
	if err := l.keeper.RLock(); err != nil {
		return nil, err
	}
	err := c.fill(ctx, l)
	c.mu.Lock()
	if err == nil && c.closed {
		err = errClosed
	}
	if err == nil {
		c.loans, c.loanOf[source.key()] = append(c.loans, l), l
	}
	c.mu.Unlock()
	if err != nil {
		l.end()
		return nil, err
	}
	c.removeIfIdle(filepath.Join(c.dir, source.key()))
	c.endStaleLoans()
	return l, nil
}

// fill makes the loan's mirror, and has the clone's packs linked into it.
func (c *Cache) fill(ctx context.Context, l *loan) error {
	if err := initialize(l.dir, l.source); err != nil {
		return err
	}
	clone, err := c.clones.Lend(ctx, l.source.Forge, l.source.CloneID, filepath.Join(l.dir, "objects", "pack"))
	switch {
	case err != nil:
		return err
	case clone.Format != l.source.Format:
		return errors.New("its ids are of another format")
	case !slices.Equal(sorted(clone.Shallow), sorted(l.source.Shallow)):
		return errors.New("its history stops at other commits than the forge's")
	case len(clone.Refs) == 0:
		return errors.New("it is empty")
	}
	// Branches sort before tags.
	for _, ref := range append([]string{"refs/heads/" + l.source.Branch}, slices.Sorted(maps.Keys(clone.Refs))...) {
		if id := clone.Refs[ref]; id != "" && !l.tips[id] {
			l.tips[id] = true
			if len(l.latest) < maxHaves {
				l.latest = append(l.latest, id)
			}
		}
	}
	m := c.mirrorIn(l.dir, l)
	if err = m.verify(l.source); isDamage(err) {
		m.drop(err)
	}
	return err
}

// distrust borrows no more for a source whose loan was damaged, and has the runner clone afresh.
func (c *Cache) distrust(l *loan) {
	c.mu.Lock()
	c.distrusted[l.source.key()] = true
	c.mu.Unlock()
	c.clones.Discard(l.source.Forge, l.source.CloneID)
}

// end removes the loan. What it cannot remove, endStaleLoans finds later.
func (l *loan) end() {
	if os.RemoveAll(l.dir) == nil {
		_ = os.Remove(l.keeper.Path()) // No other loan ever has this name.
	}
	_ = l.keeper.Close()
}

// endStaleLoans removes what killed processes had borrowed.
func (c *Cache) endStaleLoans() {
	entries, _ := os.ReadDir(c.dir)
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), loanSuffix) {
			continue
		}
		dir := filepath.Join(c.dir, entry.Name())
		stale := &loan{dir: dir, keeper: flock.New(dir + ".lock")}
		if locked, _ := stale.keeper.TryLock(); locked {
			stale.end()
		}
	}
}
