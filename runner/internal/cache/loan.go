package cache

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// A shared file costs each sandbox a mount. So the smallest files are copied instead, up to
// minCopied bytes or a hundredth of them all, whichever is more.
const (
	minCopied   = 1 << 20
	copiedShare = 100
)

// canShare is false on macOS, which finds a file under several spellings, of which a mount covers one.
const canShare = runtime.GOOS == "linux"

// keepNote is the text of the file by which git leaves a pack alone when it tidies up.
const keepNote = "jobpass lends this pack read-only\n"

// A Loan is what a workspace got. It stays whole whatever becomes of the cache.
type Loan struct {
	Contents
	// Shared names the files that are hard links to the cache's. No sandbox may be able to write them.
	Shared []string

	// from is nil in the zero Loan, which is that of a job that borrowed nothing.
	from *manifest
}

func smallestFirst(sizes map[string]int64) []string {
	return slices.SortedFunc(maps.Keys(sizes), func(a, b string) int {
		return cmp.Or(cmp.Compare(sizes[a], sizes[b]), cmp.Compare(a, b))
	})
}

func total(sizes map[string]int64) (sum int64) {
	for _, size := range sizes {
		sum += size
	}
	return sum
}

// lend leaves nothing behind if it fails.
func (m *manifest) lend(to string) (Loan, error) {
	loan := Loan{Contents: m.Contents, from: m}
	toCopy := max(minCopied, total(m.Packs)/copiedShare)
	for _, name := range smallestFirst(m.Packs) {
		from, target := m.path(name), filepath.Join(to, name)
		toCopy -= m.Packs[name]
		var err error
		// No link leads to another file system, and some have none at all.
		if canShare && toCopy < 0 && os.Link(from, target) == nil {
			loan.Shared = append(loan.Shared, name)
			err = os.WriteFile(keepFile(target), []byte(keepNote), 0o644)
		} else {
			err = copyFile(from, target)
		}
		if err != nil {
			return Loan{}, errors.Join(err, m.takeBack(to))
		}
	}
	return loan, nil
}

func keepFile(path string) string { return strings.TrimSuffix(path, filepath.Ext(path)) + ".keep" }

func (m *manifest) takeBack(from string) (err error) {
	for name := range m.Packs {
		path := filepath.Join(from, name)
		err = errors.Join(err, os.RemoveAll(path), os.RemoveAll(keepFile(path)))
	}
	return err
}

// linkAll passes over the files that are there already. Each pack comes before its index, by which git finds it.
func (m *manifest) linkAll(to string) error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(m.Packs))) {
		from, target := m.path(name), filepath.Join(to, name)
		err := os.Link(from, target)
		if err != nil && !errors.Is(err, os.ErrExist) {
			err = copyFile(from, target)
		}
		if err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return nil
}

// copyFile has the kernel do the copying, which shares the blocks where the file system can.
func copyFile(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	if err = errors.Join(err, out.Close()); err != nil {
		return errors.Join(err, os.Remove(to))
	}
	return nil
}
