package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"jobpass/runner/internal/folder"
)

// maxLookalikes bounds the copies that a job can have the host make, for each shared file.
const maxLookalikes = 8

// A SharedFile is one in Work that has other names outside, as a pack has in the cache of clones.
// Every sandbox gets it read-only, but a job can move the folder that it lies in.
type SharedFile struct {
	// Path is below Work.
	Path  string `json:"path"`
	Inode uint64 `json:"inode"`
	Size  int64  `json:"size"`
}

// Share notes, before Save, that the file at that path below Work has other names.
func (w *Workspace) Share(path string) error {
	var stat syscall.Stat_t
	if err := syscall.Lstat(filepath.Join(w.Work(), path), &stat); err != nil {
		return err
	}
	w.Shared = append(w.Shared, SharedFile{Path: path, Inode: stat.Ino, Size: stat.Size})
	return nil
}

// GuardShared returns the paths that the next sandbox must get read-only. A shared file
// that is no longer in its place becomes a copy of the workspace's own.
func (w *Workspace) GuardShared() ([]string, error) {
	var inPlace []string
	var moved []int64
	for _, file := range w.Shared {
		if w.links(file) > 0 {
			inPlace = append(inPlace, file.Path)
		} else {
			moved = append(moved, file.Size)
		}
	}
	if moved == nil {
		return inPlace, nil
	}
	if err := w.unshare(moved); err != nil {
		return nil, fmt.Errorf("its git folder has moved, and the packs that it shares cannot be copied: %w; "+
			"make room, or put that path right", err)
	}
	return inPlace, nil
}

// links returns how many names the file has, and zero unless its path leads to it by no symbolic link.
func (w *Workspace) links(file SharedFile) uint64 {
	work, _ := filepath.EvalSymlinks(w.Work())
	path := filepath.Join(work, file.Path)
	end, _ := filepath.EvalSymlinks(path)
	var stat syscall.Stat_t
	if end != path || syscall.Lstat(path, &stat) != nil || stat.Ino != file.Inode {
		return 0
	}
	return uint64(stat.Nlink) //nolint:unconvert // Its type differs between processors.
}

// unshare replaces with a copy each file of one of those sizes that has a second name. A size outlasts both a
// rename, which a mount forbids only within its own namespace, and a copy of the state folder, which changes inodes.
func (w *Workspace) unshare(sizes []int64) error {
	work, err := os.OpenRoot(w.Work())
	if err != nil {
		return err
	}
	defer work.Close()
	var found []string
	err = filepath.WalkDir(w.Work(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		var stat syscall.Stat_t
		if err := syscall.Lstat(path, &stat); err != nil {
			return &fs.PathError{Op: "stat", Path: path, Err: err}
		}
		if stat.Nlink == 1 || !slices.Contains(sizes, stat.Size) {
			return nil
		}
		if found = append(found, path[len(w.Work())+1:]); len(found) > maxLookalikes*len(sizes) {
			return fmt.Errorf("too many hard links have the size of %s", path)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, path := range found {
		if err := replaceWithCopy(work, path); err != nil {
			return err
		}
	}
	return nil
}

func replaceWithCopy(in *os.Root, path string) error {
	source, err := in.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	temporary := filepath.Join(filepath.Dir(path), "tmp_"+rand.Text())
	file, err := in.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	if err = errors.Join(err, file.Chmod(info.Mode().Perm()), file.Sync(), file.Close()); err != nil {
		return errors.Join(err, in.Remove(temporary))
	}
	return in.Rename(temporary, path)
}

// size returns the bytes that removing the workspace would free.
func (w *Workspace) size() int64 {
	size := folder.Size(w.Dir)
	for _, file := range w.Shared {
		if w.links(file) > 1 {
			size -= file.Size
		}
	}
	return max(size, 0)
}
