//go:build linux

package guest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"jobpass/sandbox"
)

const (
	// maxTickWait is how long the guest waits for the file system's clock to move. Where
	// it is coarser than that, every command counts as having written.
	maxTickWait = 25 * time.Millisecond
	tickPoll    = 200 * time.Microsecond
	// maxClockSetback is how far the time of day may seem to fall behind before it counts as set back.
	maxClockSetback = time.Millisecond
)

// A writeMark divides the writes of the set-up from those of the command. It goes by
// the time at which a file last changed, which no program can set.
type writeMark struct {
	// lastTick is the file system's time at the end of the set-up.
	lastTick int64
	taken    time.Time
	// unwatched are the files whose changes are the host's.
	unwatched []string
}

// markWrites returns once any further write gets a later time than all earlier ones.
// It returns nil if that cannot be had.
func markWrites(unwatched []string) *writeMark {
	probe, err := os.CreateTemp(sandbox.HomeDir, ".jobpass-")
	if err != nil {
		return nil
	}
	defer probe.Close()
	if os.Remove(probe.Name()) != nil {
		return nil
	}
	fileTime := func() (int64, error) {
		var stat unix.Stat_t
		_, err := probe.WriteAt([]byte{0}, 0)
		err = errors.Join(err, unix.Fstat(int(probe.Fd()), &stat))
		return stat.Ctim.Nano(), err
	}
	mark := &writeMark{taken: time.Now(), unwatched: unwatched}
	if mark.lastTick, err = fileTime(); err != nil {
		return nil
	}
	for {
		overdue := time.Since(mark.taken) > maxTickWait
		if now, err := fileTime(); err == nil && now > mark.lastTick {
			return mark
		}
		if overdue {
			return nil
		}
		time.Sleep(tickPoll)
	}
}

// untouched reports whether it is certain that nothing in the folders has changed since the mark.
func (m *writeMark) untouched(folders []string) bool {
	if m == nil {
		return false
	}
	now := time.Now()
	elapsed, byTheClock := now.Sub(m.taken), now.Round(0).Sub(m.taken.Round(0))
	return elapsed-byTheClock <= maxClockSetback && !slices.ContainsFunc(folders, m.changed)
}

// changed stops at the first change, so it walks no more than the set-up wrote.
func (m *writeMark) changed(folder string) bool {
	tree := workDir()
	return filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		// A read-only folder is a mount of the host's, and so is a tree in place below /tmp.
		isTree := path == tree && path != folder
		if entry.IsDir() && (isTree || errors.Is(unix.Access(path, unix.W_OK), unix.EROFS)) {
			return fs.SkipDir
		}
		var stat unix.Stat_t
		if err := unix.Lstat(path, &stat); err != nil || stat.Ctim.Nano() <= m.lastTick {
			return err
		}
		if slices.Contains(m.unwatched, path) {
			return nil
		}
		return errors.New("changed")
	}) != nil
}
