//go:build linux

package host

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"jobpass/sandbox"
)

// maxCopy is the size of the largest file that is copied to save a mount.
const maxCopy = 256 << 10

// Skeleton makes the root folder of a sandbox without an image, for an engine that
// does not make one itself. It holds the links and the small files of /etc. Call it
// before Mounts, which then lacks those files and has what a scratch folder would
// otherwise hide.
func (box *Sandbox) Skeleton() (string, error) {
	root := filepath.Join(box.Dir, "root")
	var errs []error
	for _, dir := range box.Scratch() {
		errs = append(errs, mkdirAll(root+dir))
	}
	for _, file := range box.TakeSmallFiles() {
		data, err := io.ReadAll(file)
		errs = append(errs, err, file.Close(), writeFile(root+file.Name(), data, file.Mode))
	}
	for _, m := range box.Mounts() {
		if info, err := os.Stat(m.Source); err == nil && !info.IsDir() {
			errs = append(errs, writeFile(root+m.Target, nil, 0o644))
		} else {
			errs = append(errs, mkdirAll(root+m.Target))
		}
	}
	for _, link := range box.Links {
		errs = append(errs, mkdirAll(filepath.Dir(root+link.Path)), os.Symlink(link.Target, root+link.Path))
		for _, dir := range box.Scratch() {
			rest, hidden := strings.CutPrefix(link.Path, dir+"/")
			first, _, _ := strings.Cut(rest, "/")
			top := Bind{Source: filepath.Join(root, dir, first), Target: filepath.Join(dir, first)}
			if top.Target == link.Path {
				top.Source = link.Target
			}
			if hidden && !slices.Contains(box.binds, top) {
				box.binds = append(box.binds, top)
			}
		}
	}
	return root, errors.Join(errs...)
}

// A SmallFile is one of the host's, open for reading. Its name is also its path inside.
type SmallFile struct {
	*os.File
	Mode fs.FileMode
}

// TakeSmallFiles takes the small files of /etc out of Mounts, since a copy costs less than a mount. The
// caller must put them into the sandbox's root before it mounts anything there, and close them.
func (box *Sandbox) TakeSmallFiles() (files []SmallFile) {
	box.binds = slices.DeleteFunc(box.binds, func(b Bind) bool {
		// A cover lies on top of another mount, as in a tree under /etc, which would hide its copy.
		_, isCover := box.covered[b.Target]
		if isCover || !sandbox.Within(b.Target, "/etc") || b.Source != b.Target {
			return false
		}
		info, err := os.Stat(b.Source)
		if err != nil || !isSmallAndPublic(info) {
			return false
		}
		file, err := os.Open(b.Source)
		if err == nil {
			files = append(files, SmallFile{file, info.Mode().Perm()})
		}
		return err == nil
	})
	return files
}

// isSmallAndPublic reports whether a copy is cheap, and gives nobody a permission that they lack.
func isSmallAndPublic(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && info.Mode()&0o044 == 0o044 && info.Size() <= maxCopy
}
