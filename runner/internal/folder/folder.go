// Package folder locks, measures, moves and removes folders, also those that a job has written.
// It follows no link in them.
package folder

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"jobpass/internal/filelock"
)

// ErrBusy means that another process holds the lock.
var ErrBusy = errors.New("in use")

// A Mode says whom a lock keeps out.
type Mode int

// The modes.
const (
	Shared    Mode = syscall.LOCK_SH
	Exclusive Mode = syscall.LOCK_EX
)

// TryLock locks dir itself, until the file is closed by every process that has it.
// The kernel lets go after kill -9, which is how a dead run's folder is recognised.
func TryLock(dir string, mode Mode) (*os.File, error) {
	lock, err := openDir(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), int(mode)|syscall.LOCK_NB); err != nil {
		lock.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrBusy
		}
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return stillNamed(lock, dir)
}

func openDir(dir string) (*os.File, error) {
	return os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
}

// stillNamed returns the lock, unless the last holder has removed or renamed the folder since it was opened.
func stillNamed(lock *os.File, dir string) (*os.File, error) {
	held, err1 := lock.Stat()
	named, err2 := os.Lstat(dir)
	if err1 != nil || err2 != nil || !os.SameFile(held, named) {
		lock.Close()
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: fs.ErrNotExist}
	}
	return lock, nil
}

// Busy reports whether a process holds dir's lock alone.
func Busy(dir string) bool {
	lock, err := TryLock(dir, Shared)
	if err == nil {
		lock.Close()
	}
	return errors.Is(err, ErrBusy)
}

// Lock makes dir if it is missing, and waits for its lock.
func Lock(ctx context.Context, dir string, mode Mode) (*os.File, error) {
	for {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		lock, err := waitFor(ctx, dir, mode)
		if !errors.Is(err, fs.ErrNotExist) {
			return lock, err
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
}

func waitFor(ctx context.Context, dir string, mode Mode) (*os.File, error) {
	lock, err := openDir(dir)
	if err != nil {
		return nil, err
	}
	if err := filelock.Wait(ctx, lock, int(mode)); err != nil {
		return nil, err
	}
	return stillNamed(lock, dir)
}

// Size returns the bytes that dir takes on disk, following no link. It leaves out what
// cannot be read, and counts a file with several names once.
func Size(dir string) int64 {
	const blockSize = 512
	var size int64
	seen := map[uint64]bool{}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil && !seen[stat.Ino] {
			size += stat.Blocks * blockSize
			if stat.Nlink > 1 {
				seen[stat.Ino] = true
			}
		}
		return nil
	})
	return size
}

// Remove deletes dir, following no link. Unlike os.RemoveAll it gets into folders
// that their owner has closed, as Go does with its module cache.
func Remove(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer parent.Close()
	reopen(parent, filepath.Base(dir))
	return os.RemoveAll(dir)
}

// reopen leaves its failures for os.RemoveAll to report.
func reopen(parent *os.Root, name string) {
	_ = parent.Chmod(name, 0o700)
	root, err := parent.OpenRoot(name)
	if err != nil {
		return
	}
	defer root.Close()
	entries, _ := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() {
			reopen(root, entry.Name())
		}
	}
}
