package cache

import (
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"jobpass/internal/filelock"
	"jobpass/runner/internal/folder"
)

// A disk can spoil a large pack and leave its size and time alone. To read it all would slow every start, so that is
// done only once a start has failed (Suspect), and otherwise bit by bit while the jobs run (Scrub).

const (
	bookmarkFile = "bookmark.json"
	// A job reads from scrubStep to maxScrubbed bytes, depending on how long it runs.
	scrubStep   = 4 << 20
	maxScrubbed = 256 << 20
)

// Suspect is for a loan on which git has failed, and reports whether a new one might do better: its packs
// are damaged, or are no longer the cache's, as when another job has found the damage first.
func (l Loan) Suspect(ctx context.Context) bool {
	return l.from != nil && (l.from.discardIfDamaged(ctx) || l.from.touched())
}

// discardIfDamaged reads every byte of the packs. If one is wrong, the next job downloads the repository anew.
func (m *manifest) discardIfDamaged(ctx context.Context) bool {
	unstamped := *m
	unstamped.Written = nil
	if m.touched() || unstamped.check() == nil {
		return false
	}
	// A refresh that is under way would write a manifest that names the same packs.
	lock, err := folder.Lock(ctx, m.dir, folder.Exclusive)
	if err != nil {
		return false
	}
	defer lock.Close()
	return !m.touched() && os.RemoveAll(filepath.Join(m.dir, manifestFile)) == nil
}

// A bookmark says how far the jobs have read. A wrong one does no harm, since discardIfDamaged reads for itself.
type bookmark struct {
	Pack   string `json:"pack"`
	Offset int64  `json:"offset"`
	// Hash is the state of the pack's hash at the offset.
	Hash []byte `json:"hash"`
}

// Scrub reads on in the large packs from where the last job stopped, unless another is at it.
// It takes at least one step before it heeds ctx, and reports whether it has discarded them.
func (l Loan) Scrub(ctx context.Context) (discarded bool) {
	m := l.from
	if m == nil {
		return false
	}
	large := slices.DeleteFunc(smallestFirst(m.Packs), func(name string) bool { return !m.isLargePack(name) })
	if len(large) == 0 {
		return false
	}
	file, err := os.OpenFile(filepath.Join(m.dir, bookmarkFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return false
	}
	defer filelock.Release(file)
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		return false
	}
	var at bookmark
	if json.NewDecoder(file).Decode(&at) != nil || !slices.Contains(large, at.Pack) {
		at = bookmark{Pack: large[0]}
	}
	for range maxScrubbed / scrubStep {
		ended, err := m.readOn(&at)
		if err != nil && m.discardIfDamaged(ctx) {
			return true
		}
		if ended || err != nil {
			at = bookmark{Pack: large[(slices.Index(large, at.Pack)+1)%len(large)]}
		}
		if roundIsOver := at.Pack == large[0] && at.Offset == 0; roundIsOver || ctx.Err() != nil {
			break
		}
	}
	// The decoder stops after one value, so the end of a longer bookmark may stay.
	if text, err := json.Marshal(at); err == nil {
		_, _ = file.WriteAt(text, 0) // At worst, the next job reads the same again.
	}
	return false
}

// readOn moves the bookmark by one step. At the end of its pack, it fails unless the checksum is right.
func (m *manifest) readOn(at *bookmark) (ended bool, err error) {
	sum := newHash(at.Pack)
	if at.Offset > 0 {
		if err := sum.(encoding.BinaryUnmarshaler).UnmarshalBinary(at.Hash); err != nil {
			return false, err
		}
	}
	file, err := os.Open(m.path(at.Pack))
	if err != nil {
		return false, err
	}
	defer file.Close()
	size := m.Packs[at.Pack]
	left := size - int64(sum.Size()) - at.Offset
	if at.Offset < 0 || left < 0 {
		return false, errors.New("the bookmark is outside the pack")
	}
	read, err := io.Copy(sum, io.NewSectionReader(file, at.Offset, min(left, scrubStep)))
	if err != nil {
		return false, err
	}
	if left <= scrubStep {
		return true, matchTrailer(file, size, sum)
	}
	at.Offset += read
	at.Hash, err = sum.(encoding.BinaryMarshaler).MarshalBinary()
	return false, err
}
