package mirror

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Git checks an object's content as it inflates it, and fails on one that is missing. But it believes an index, and
// the list of shallow commits, and with those damaged it could answer for the wrong objects. So verify checks them
// before a mirror is used, and DropIfDamaged looks for the rest once git has failed.

// A stamp tells whether a pack or its index has been written to.
type stamp struct{ packSize, packTime, indexSize, indexTime int64 }

// verify returns what is wrong with the mirror's files. It reads each index once in a process's life.
func (m *Mirror) verify(source Source) error {
	for _, dir := range folders {
		if info, err := os.Stat(filepath.Join(m.dir, dir)); err != nil || !info.IsDir() {
			return fmt.Errorf("its folder %s is gone", dir)
		}
	}
	for _, file := range source.files() {
		text, err := os.ReadFile(filepath.Join(m.dir, file.name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if string(text) != file.text {
			return fmt.Errorf("its file %s has changed", file.name)
		}
	}
	m.cache.mu.Lock()
	before := m.cache.verified[m.dir]
	m.cache.mu.Unlock()
	verified := map[string]stamp{}
	for _, pack := range packsIn(filepath.Join(m.dir, "objects", "pack")) {
		now, err := stampOf(pack)
		if err == nil && now != before[pack] {
			err = verifyIndex(pack, newHash(source.idSize()))
		}
		// A pack comes before its index, and goes when it has been merged into another.
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return fmt.Errorf("%s: %w", filepath.Base(pack), err)
		}
		verified[pack] = now
	}
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	m.cache.verified[m.dir] = verified
	return nil
}

// isDamage reports whether an error of verify is the mirror's fault, and not the process's.
func isDamage(err error) bool {
	return err != nil && !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE)
}

func stampOf(pack string) (stamp, error) {
	p, err := os.Stat(pack)
	if err != nil {
		return stamp{}, err
	}
	i, err := os.Stat(indexOf(pack))
	if err != nil {
		return stamp{}, err
	}
	return stamp{p.Size(), p.ModTime().UnixNano(), i.Size(), i.ModTime().UnixNano()}, nil
}

// verifyIndex checks that an index is as git wrote it, and that its pack ends as it did then. An index ends with
// the pack's checksum and its own.
func verifyIndex(pack string, sum hash.Hash) error {
	size := sum.Size()
	packEnd, err := tail(pack, size, nil)
	if err != nil {
		return err
	}
	indexEnd, err := tail(indexOf(pack), 2*size, sum)
	if err != nil {
		return err
	}
	sum.Write(indexEnd[:size])
	if !bytes.Equal(indexEnd, sum.Sum(packEnd)) {
		return errors.New("a checksum is wrong")
	}
	return nil
}

// tail returns the last bytes of a file. It adds all before them to sum, unless that is nil.
func tail(path string, size int, sum hash.Hash) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	start, err := file.Seek(-int64(size), io.SeekEnd)
	if err == nil && sum != nil {
		_, err = io.Copy(sum, io.NewSectionReader(file, 0, start))
	}
	end := make([]byte, size)
	if err == nil {
		_, err = io.ReadFull(file, end)
	}
	return end, err
}

// newHash returns git's hash function for ids of a size in bytes.
func newHash(size int) hash.Hash {
	if size == sha256.Size {
		return sha256.New()
	}
	return sha1.New()
}

// DropIfDamaged finds out whether the mirror is to blame for git's failure: it has lost a commit below the bases or
// the other tips, or a file of the bases, or a pack that git names is unsound. If so, the next Open starts it afresh.
// A job can put words in git's mouth, so the complaint only says where to look.
func (m *Mirror) DropIfDamaged(ctx context.Context, failure *GitError, bases, others []string) bool {
	fails := func(tips []string, args ...string) bool {
		known := slices.DeleteFunc(slices.Clone(tips), func(id string) bool { return !m.HasTip(id) })
		failed, ok := errors.AsType[*GitError](m.Whole().Git(ctx, lines(known), io.Discard, args...))
		return ok && !failed.OverLimit()
	}
	walk := []string{"rev-list", "--quiet", "--stdin"}
	if failure.unaided {
		// Walking every file of the history is slow, so it is kept for failures that no job can bring about.
		walk = append(walk, "--objects")
	}
	damaged := fails(bases, "rev-list", "--objects", "--quiet", "--no-walk", "--stdin") ||
		fails(slices.Concat(bases, others), walk...)
	for _, pack := range packsIn(filepath.Join(m.dir, "objects", "pack")) {
		if !damaged && failure.Says(strings.TrimSuffix(filepath.Base(pack), "pack")) {
			damaged = fails(nil, "verify-pack", indexOf(pack)) && exists(indexOf(pack))
		}
	}
	if damaged {
		m.drop(failure)
	}
	return damaged
}

// drop has the mirror made anew, once those who use it are done.
func (m *Mirror) drop(why error) {
	m.cache.log.Warn("a copy of the repository is damaged, and will be fetched again", "dir", m.dir, "error", why)
	_ = os.Remove(filepath.Join(m.dir, "HEAD")) // another user may have done so
	if m.loan != nil {
		m.cache.distrust(m.loan)
	}
}

// packsIn returns the paths of the packs in a folder.
func packsIn(dir string) []string {
	packs, _ := fs.Glob(os.DirFS(dir), "pack-*.pack") // only a pattern can be at fault
	for i, name := range packs {
		packs[i] = filepath.Join(dir, name)
	}
	return packs
}

func indexOf(pack string) string { return strings.TrimSuffix(pack, ".pack") + ".idx" }
