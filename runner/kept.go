package runner

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"jobpass/runner/internal/hostpath"
	"jobpass/runner/internal/snapshot"
	"jobpass/runner/internal/workspace"
	"jobpass/sandbox"
)

// The bin's bounds, besides Options.KeepFor.
const (
	maxBinSize  = 10 << 30
	maxBinCount = 1000
)

// Kept is what a job has left: a workspace that can be resumed, a saved copy from which
// it can be undone, or both.
type Kept struct {
	Job    string `json:"job"`
	Repo   string `json:"repo"`
	Branch string `json:"branch"`
	// Tree is the checkout of which there is a saved copy, if there is one.
	Tree string `json:"tree,omitzero"`
	// Since is when its job ended.
	Since time.Time `json:"since"`
	// Size is how many bytes it takes on disk.
	Size int64 `json:"size"`
	// InBin is true if it holds no work, and so goes by itself in time.
	InBin bool `json:"in_bin"`
	// Holds says what is in it, for a person.
	Holds string `json:"holds"`
}

func workspaces(stateDir string) workspace.Store {
	return workspace.Store{Dir: filepath.Join(stateDir, "workspaces")}
}

// isJobs reports whether a host path leads into a job's workspace or a kept home, or to the
// files of a job that an undo has kept.
func isJobs(path, stateDir string) bool {
	within := func(dir string) bool { return sandbox.Within(hostpath.Resolve(path), hostpath.Resolve(dir)) }
	written := []string{workspaces(stateDir).Dir, savedCopies(stateDir).Dir, keptHomes(stateDir).Dir}
	return path != "" && slices.ContainsFunc(written, within)
}

// CheckKept says why the job has left nothing, if that is so.
func CheckKept(stateDir, job string) error {
	if _, _, busy := workspaces(stateDir).Status(job); busy {
		return fmt.Errorf(`job %s is still running; wait for it, or end it with "jobpass jobs revoke %[1]s"`, job)
	}
	if savedCopies(stateDir).Has(job) || keptHomes(stateDir).Has(job) {
		return nil
	}
	_, err := workspaces(stateDir).Read(job)
	return err
}

// ListKept returns what the jobs that have ended have left, oldest first.
func ListKept(stateDir string) ([]Kept, error) {
	spaces, err := workspaces(stateDir).List()
	kept := make([]Kept, len(spaces))
	for i, k := range spaces {
		kept[i] = Kept{
			Job: k.Job, Repo: k.Repo, Branch: k.Branch, Since: k.Since, Size: k.Size, InBin: k.InBin,
			Holds: describeContents(k.Contents),
		}
	}
	kept, savedErr := withSavedCopies(kept, savedCopies(stateDir))
	slices.SortStableFunc(kept, func(a, b Kept) int { return a.Since.Compare(b.Since) })
	return kept, errors.Join(err, savedErr)
}

// withSavedCopies adds each saved copy to its job's entry, or as an entry of its own.
func withSavedCopies(kept []Kept, store snapshot.Store) ([]Kept, error) {
	list, err := store.List()
	for _, saved := range list {
		if saved.Running {
			continue
		}
		i := slices.IndexFunc(kept, func(k Kept) bool { return k.Job == saved.Job })
		if i < 0 {
			i, kept = len(kept), append(kept, Kept{Job: saved.Job, Since: saved.Since, InBin: true})
		}
		k := &kept[i]
		if k.InBin {
			k.Holds = saved.Holds
		} else {
			k.Holds += "; " + saved.Holds
		}
		k.Tree, k.Size, k.InBin = saved.Tree, k.Size+store.Size(saved.Job), k.InBin && !saved.OnlyCopy
	}
	return kept, err
}

func describeContents(contents workspace.Contents) string {
	if contents.InBin {
		return "no unpushed work (in the bin)"
	}
	return cmp.Or(strings.TrimPrefix(contents.Reason, "it has "), "perhaps unpushed work (not checked)")
}

// Prune removes what the jobs have left, and returns the jobs of which it removed something.
func Prune(stateDir string, jobs []string) ([]string, error) {
	removed, err := workspaces(stateDir).Prune(func(k workspace.Kept) bool { return slices.Contains(jobs, k.Job) })
	store := savedCopies(stateDir)
	for _, job := range jobs {
		if savedErr := store.Remove(job); savedErr == nil {
			removed = append(removed, job)
		} else if !errors.Is(savedErr, snapshot.ErrNone) {
			err = errors.Join(err, explainSaved(savedErr, store, job))
		}
	}
	shared, sharedErr := pruneHomes(stateDir, jobs)
	removed, err = append(removed, shared...), errors.Join(err, sharedErr)
	slices.Sort(removed)
	return slices.Compact(removed), err
}

// trimBin holds the bin to its bounds. A failure is left for "jobs prune" to report.
func (j *job) trimBin() {
	_ = workspaces(j.StateDir).TrimBin(workspace.BinLimits{Age: j.KeepFor, Size: maxBinSize, Count: maxBinCount})
	savedCopies(j.StateDir).Sweep(j.KeepFor)
}
