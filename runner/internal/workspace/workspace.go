// Package workspace keeps the folders that a job's sandbox writes to.
//
// A workspace is a folder named after its job, holding "work", "home", "tmp",
// "var-tmp" and a record. The sandbox sees the folders, so once it has run they are
// only ever measured, handed to another sandbox or removed. The record is out of its reach.
//
// A workspace that its job has left either holds work, and is removed only by a
// person, or is in the bin, which is bounded.
//
// The state folder may be any folder that the user names, so only what bears one
// of this package's two files is ever taken for a workspace.
package workspace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"jobpass/runner/internal/folder"
)

const (
	// recordFile marks a workspace that can be resumed.
	recordFile = "jobpass-record.json"
	// unfinishedFile marks one that holds nothing of value: half made, or half removed.
	unfinishedFile = "jobpass-scrap"
	// earlierJobsFile lists, one to a line, the jobs that had the workspace before its present one.
	earlierJobsFile = "jobpass-earlier-jobs"
)

// A Record is what a later job needs in order to resume.
type Record struct {
	// Repo is the repository as it was asked for.
	Repo   string `json:"repo"`
	Branch string `json:"branch"`
	// Base is the branch that a pull request is meant for.
	Base string `json:"base"`
	// BaseIsChosen says that Base is not the default branch, so the built-in policy must add it.
	BaseIsChosen bool `json:"base_is_chosen,omitzero"`
	// Tree is the user's own working tree, for a job in place.
	Tree string `json:"tree,omitzero"`
	// Backend and Image are those of the first job's sandbox, and empty if they are not known.
	Backend string `json:"backend,omitzero"`
	Image   string `json:"image,omitzero"`
	// Stranger says that the first files may have been those of someone who cannot push to Repo.
	Stranger bool `json:"stranger,omitzero"`
	// Created is when the first job began, in Unix seconds, or zero if that is not known.
	Created int64 `json:"created,omitzero"`
	// Shared are the files that no sandbox may write; see [Workspace.GuardShared].
	Shared []SharedFile `json:"shared,omitzero"`
}

// A Workspace is held by one run at a time.
type Workspace struct {
	Record
	Dir  string
	lock *os.File
}

// A Store is the folder that holds the workspaces.
type Store struct{ Dir string }

// Create makes the empty workspace of a job.
func (s Store) Create(job string) (*Workspace, error) {
	dir, err := s.path(job)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	w := &Workspace{Dir: dir}
	if w.lock, err = folder.TryLock(dir, folder.Exclusive); err != nil {
		return nil, err
	}
	if err := errors.Join(os.WriteFile(w.file(unfinishedFile), nil, 0o600), w.makeFolders()); err != nil {
		return nil, errors.Join(err, w.Remove())
	}
	return w, nil
}

// Open takes the workspace that a job left.
func (s Store) Open(job string) (*Workspace, error) {
	record, err := s.Read(job)
	if err != nil {
		return nil, err
	}
	w := &Workspace{Record: record, Dir: filepath.Join(s.Dir, job)}
	w.lock, err = folder.TryLock(w.Dir, folder.Exclusive)
	if errors.Is(err, folder.ErrBusy) {
		return nil, fmt.Errorf(`the workspace of job %s is in use; `+
			`wait for the job, or end it with "jobpass jobs revoke %[1]s"`, job)
	}
	if err != nil {
		return nil, err
	}
	if err := w.makeFolders(); err != nil {
		return nil, errors.Join(err, w.lock.Close())
	}
	return w, nil
}

// Peek returns a job's workspace without taking it, for a sandbox that only reads.
func (s Store) Peek(job string) (*Workspace, error) {
	record, err := s.Read(job)
	return &Workspace{Record: record, Dir: filepath.Join(s.Dir, job)}, err
}

// makeFolders adds those that are missing.
func (w *Workspace) makeFolders() error {
	return errors.Join(
		os.MkdirAll(w.Work(), 0o755), os.MkdirAll(w.Home(), 0o700),
		os.MkdirAll(w.Tmp(), 0o700), os.MkdirAll(w.VarTmp(), 0o700),
	)
}

// Read returns the record of a job's workspace.
func (s Store) Read(job string) (Record, error) {
	var record Record
	dir, err := s.path(job)
	if err != nil {
		return record, err
	}
	text, err := os.ReadFile(filepath.Join(dir, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return record, s.explainMissing(job)
	}
	if err == nil {
		err = json.Unmarshal(text, &record)
	}
	if err != nil {
		return record, fmt.Errorf("the record of the workspace %s cannot be read: %w; its files are still there",
			dir, err)
	}
	return record, nil
}

// explainMissing says why a job has no workspace, and which job has it if it was resumed.
func (s Store) explainMissing(job string) error {
	var newer string
	_ = s.each(func(w *Workspace) error { // A store that cannot be read names no job.
		if w.has(recordFile) && slices.Contains(w.earlierJobs(), job) {
			newer = filepath.Base(w.Dir)
		}
		return nil
	})
	if newer != "" {
		return fmt.Errorf("job %s was resumed, and its workspace now belongs to job %s; give that id instead",
			job, newer)
	}
	return fmt.Errorf(`job %s has no kept workspace in %s; "jobpass jobs prune --dry-run" lists those that have one`,
		job, s.Dir)
}

func (w *Workspace) earlierJobs() []string {
	list, _ := os.ReadFile(w.file(earlierJobsFile)) // There is none until the workspace is resumed.
	return strings.Fields(string(list))
}

func (s Store) path(job string) (string, error) {
	if job != filepath.Base(job) || !filepath.IsLocal(job) || job == "." {
		return "", fmt.Errorf(`%q is not a job's id; "jobpass jobs list" shows them`, job)
	}
	return filepath.Join(s.Dir, job), nil
}

func (w *Workspace) file(name string) string { return filepath.Join(w.Dir, name) }

func (w *Workspace) has(name string) bool {
	_, err := os.Lstat(w.file(name))
	return err == nil
}

// Work is the clone, or for a job in place the private git folder.
func (w *Workspace) Work() string { return w.file("work") }

// Home is the sandbox's home folder.
func (w *Workspace) Home() string { return w.file("home") }

// Tmp is the sandbox's /tmp.
func (w *Workspace) Tmp() string { return w.file("tmp") }

// VarTmp is the sandbox's /var/tmp.
func (w *Workspace) VarTmp() string { return w.file("var-tmp") }

// Save writes the record, once. From then on the workspace outlives a run that is killed.
func (w *Workspace) Save() error {
	text, err := json.Marshal(w.Record)
	if err == nil {
		err = os.WriteFile(w.file(unfinishedFile), text, 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(w.file(unfinishedFile), w.file(recordFile))
}

// HandTo renames the workspace for the job that resumes it.
func (w *Workspace) HandTo(job string) error {
	dir, err := Store{filepath.Dir(w.Dir)}.path(job)
	if err != nil {
		return err
	}
	earlier := append(w.earlierJobs(), filepath.Base(w.Dir))
	// The list only improves an error, so a full disk must not stop the job over it.
	_ = os.WriteFile(w.file(earlierJobsFile), []byte(strings.Join(earlier, "\n")+"\n"), 0o600)
	if err := os.Rename(w.Dir, dir); err != nil {
		return err
	}
	w.Dir = dir
	return nil
}

// Keep lets go of the workspace, and leaves its Contents as they are. Its age counts from now.
func (w *Workspace) Keep() {
	_ = os.Chtimes(w.Dir, time.Time{}, time.Now())
	w.lock.Close()
}

// Remove deletes the workspace. Its mark goes last, so that Prune can finish what
// an interruption leaves.
func (w *Workspace) Remove() error {
	defer w.lock.Close()
	if err := os.Rename(w.file(recordFile), w.file(unfinishedFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, dir := range []string{w.Work(), w.Home(), w.Tmp(), w.VarTmp()} {
		if err := folder.Remove(dir); err != nil {
			return err
		}
	}
	return folder.Remove(w.Dir)
}
