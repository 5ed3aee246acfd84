package workspace

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"jobpass/policy/lazy"
	"jobpass/runner/internal/folder"
)

// contentsFile says what a workspace held when its last job ended.
const contentsFile = "jobpass-contents.json"

// Contents are what is known of a workspace that no run is using. The zero value stands
// for one whose run was killed or said nothing, and that is taken to hold work.
type Contents struct {
	// InBin means that it holds no work, so that TrimBin may remove it.
	InBin bool `json:"in_bin,omitzero"`
	// Size is its bytes on disk, without the files that it shares.
	Size int64 `json:"size,omitzero"`
	// Reason says why one that is not in the bin was kept.
	Reason string `json:"reason,omitzero"`
}

// Kept is a workspace that no run is using.
type Kept struct {
	Job string
	Record
	Contents
	Since time.Time
}

// Contents returns what the last job said of the workspace.
func (w *Workspace) Contents() Contents {
	var contents Contents
	text, err := os.ReadFile(w.file(contentsFile))
	if err != nil || json.Unmarshal(text, &contents) != nil {
		return Contents{}
	}
	return contents
}

// Use must come before a sandbox writes to the workspace. It forgets the Contents, so that
// the workspace holds work if the run is killed, and returns them.
func (w *Workspace) Use() (Contents, error) {
	contents := w.Contents()
	if err := os.Remove(w.file(contentsFile)); !errors.Is(err, fs.ErrNotExist) {
		return contents, err
	}
	return contents, nil
}

// SetContents reports no failure, since a workspace without them is only kept for longer.
func (w *Workspace) SetContents(contents Contents) {
	if text, err := json.Marshal(contents); err == nil {
		_ = os.WriteFile(w.file(contentsFile), text, 0o600)
	}
}

// KeepWork lets go of a workspace that only a person may remove.
func (w *Workspace) KeepWork(reason string) {
	w.SetContents(Contents{Reason: reason})
	w.Keep()
}

// MoveToBin lets go of a workspace that holds no work.
func (w *Workspace) MoveToBin() {
	w.SetContents(Contents{InBin: true, Size: w.size()})
	w.Keep()
}

// List returns the kept workspaces with their sizes, oldest first. One whose record is
// damaged has an empty Record.
func (s Store) List() ([]Kept, error) {
	var list []Kept
	err := s.each(func(w *Workspace) error {
		if kept, ok := w.describe(); ok && !folder.Busy(w.Dir) {
			if !kept.InBin {
				w.Record = kept.Record
				kept.Size = w.size()
			}
			list = append(list, kept)
		}
		return nil
	})
	slices.SortStableFunc(list, func(a, b Kept) int { return a.Since.Compare(b.Since) })
	return list, err
}

// Prune removes the kept workspaces that pick chooses, and returns their jobs. It also removes
// what interrupted runs left half made or half removed.
func (s Store) Prune(pick func(Kept) bool) ([]string, error) {
	var removed []string
	err := s.each(func(w *Workspace) error {
		gone, err := w.removeIf(pick)
		if gone {
			removed = append(removed, filepath.Base(w.Dir))
		}
		return err
	})
	return removed, err
}

// removeIf removes a workspace that is picked or is unfinished, and reports the former.
func (w *Workspace) removeIf(pick func(Kept) bool) (removed bool, err error) {
	picked := func() bool {
		kept, ok := w.describe()
		return ok && pick(kept)
	}
	if !picked() && !w.has(unfinishedFile) {
		w.removeIfUnmarked()
		return false, nil
	}
	if w.lock, err = folder.TryLock(w.Dir, folder.Exclusive); err != nil {
		return false, nil // A run has it.
	}
	// A run may have used and left it since the first look.
	stillPicked := picked()
	if !stillPicked && !w.has(unfinishedFile) {
		return false, w.lock.Close()
	}
	err = w.Remove()
	return stillPicked && err == nil, err
}

// jobID matches the name of a folder that Create may have made.
var jobID = lazy.Regexp(`^[0-9a-z]{16}$`)

// removeIfUnmarked removes the empty folder of a run that was killed just before it wrote its mark, or just
// after it removed it. A new one may be about to get its mark.
func (w *Workspace) removeIfUnmarked() {
	info, err := os.Lstat(w.Dir)
	if err == nil && jobID().MatchString(info.Name()) && time.Since(info.ModTime()) > time.Hour {
		_ = syscall.Rmdir(w.Dir) // It fails unless the folder is empty.
	}
}

// describe returns false for a folder that cannot be resumed.
func (w *Workspace) describe() (Kept, bool) {
	info, err := os.Lstat(w.Dir)
	if err != nil || !w.has(recordFile) {
		return Kept{}, false
	}
	job := filepath.Base(w.Dir)
	record, _ := Store{filepath.Dir(w.Dir)}.Read(job)
	return Kept{Job: job, Record: record, Contents: w.Contents(), Since: info.ModTime()}, true
}

// each visits every folder in the store, unlocked, and joins the errors.
func (s Store) each(visit func(*Workspace) error) error {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, visit(&Workspace{Dir: filepath.Join(s.Dir, entry.Name())}))
		}
	}
	return err
}
