package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"jobpass/internal/retry"
)

// A Workspace is the job's clone, or the user's tree over a private git folder, seen
// from its top inside the sandbox.
type Workspace struct {
	repo
	// Log takes git's messages, and what the user must be told.
	Log io.Writer
	// Pushed is the commit that Send pushed.
	Pushed string
	// notes is the folder in which the runner's steps keep their files.
	notes string
	// start is the commit at which the job began, and empty in a repository without one.
	start string
	forge *retry.Waiter
}

// OpenWorkspace opens the workspace whose top is the current folder.
func OpenWorkspace(ctx context.Context, log io.Writer) (*Workspace, error) {
	w := &Workspace{Log: log, forge: retry.ForForge(log)}
	gitDir, err := w.ask(ctx, "rev-parse", "--git-common-dir")
	if err == nil {
		gitDir, err = filepath.Abs(gitDir)
	}
	if err != nil {
		return nil, err
	}
	w.notes = filepath.Join(gitDir, "jobpass")
	start, err := w.readNote("start")
	w.start = strings.TrimSpace(start)
	return w, err
}

func (w *Workspace) note(name string) string { return filepath.Join(w.notes, name) }

// readNote returns "" for a note that was never written.
func (w *Workspace) readNote(name string) (string, error) {
	text, err := os.ReadFile(w.note(name))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return string(text), err
}

func (w *Workspace) writeNote(name, text string) error {
	return os.WriteFile(w.note(name), []byte(text), 0o644)
}

func (w *Workspace) addToNote(name, text string) error {
	old, err := w.readNote(name)
	if err != nil {
		return err
	}
	return w.writeNote(name, old+text)
}

func (w *Workspace) sayf(format string, args ...any) {
	fmt.Fprintf(w.Log, "jobpass: "+format+"\n", args...)
}

// show runs a git command whose output is for the user.
func (w *Workspace) show(ctx context.Context, args ...string) error {
	cmd := w.command(ctx, args...)
	cmd.Stdout, cmd.Stderr = w.Log, w.Log
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("git %s failed: %w", args[0], err)
	}
	return nil
}

// online is show for a command that talks to the forge and is safe to repeat. It returns what git said.
func (w *Workspace) online(ctx context.Context, args ...string) (string, error) {
	return w.forge.RunGit(ctx, w.Log, func() *exec.Cmd { return w.command(ctx, args...) })
}

// A Proposal says how the work is to be sent.
type Proposal struct {
	// Title is the message of the commit that takes what the command left uncommitted.
	Title string
	// Branch is pushed, unless the command moved to another branch under Prefix.
	Branch, Prefix string
	// Base is the branch that the pull request is meant for.
	Base string
	// InPlace says that the tree is the user's, and that Begin has run.
	InPlace bool
	// Draft says that the pull request is to be opened as one.
	Draft bool
}

// Send commits what is left and pushes it, with its large files. It returns the branch,
// or "" if nothing changed. If any of the work cannot go to the forge, it pushes nothing.
func (w *Workspace) Send(ctx context.Context, p Proposal) (branch string, err error) {
	if err := w.checkFinished(ctx); err != nil {
		return "", err
	}
	// What is behind these commits is not the job's work.
	behind := strings.Fields(w.start + " " + w.resolve(ctx, w.baseRef(ctx, p.Base)))
	if p.InPlace {
		err = w.commitInPlace(ctx, p.Title, behind)
	} else {
		err = w.commitAll(ctx, p.Title)
	}
	if err != nil {
		return "", err
	}
	own := slices.Concat([]string{"--ignore-missing", "HEAD", "--not"}, behind, []string{"--"})
	if newest, err := w.ask(ctx, append([]string{"rev-list", "--max-count=1"}, own...)...); err != nil {
		return "", err
	} else if newest == "" {
		return "", w.checkNothingElsewhere(ctx, behind)
	}
	// A start that only the user had is about to be pushed too.
	if published, err := w.readNote("published"); err != nil {
		return "", err
	} else if published != "" {
		own = slices.Concat([]string{"--ignore-missing", "HEAD", "--not"}, strings.Fields(published), behind[1:])
	}
	if err := w.uploadLargeFiles(ctx, own); err != nil {
		return "", err
	}
	// The command may have moved to a branch of its own choosing, or to none.
	branch = p.Branch
	if ref, _ := w.ask(ctx, "symbolic-ref", "--quiet", "HEAD"); strings.HasPrefix(ref, "refs/heads/"+p.Prefix) {
		branch = strings.TrimPrefix(ref, "refs/heads/")
	}
	isNew := w.resolve(ctx, "refs/remotes/origin/"+branch) == ""
	if isNew && len(behind) == 2 && w.do(ctx, "merge-base", "--is-ancestor", behind[0], behind[1]) != nil {
		w.sayf("the job started from commits that %s lacks, so they are part of what it proposes", p.Base)
	}
	if p.InPlace {
		return branch, w.pushInPlace(ctx, branch, p.Base)
	}
	return branch, w.explainRejection(ctx, branch, w.push(ctx, "HEAD", branch))
}

func (w *Workspace) commitAll(ctx context.Context, title string) error {
	if err := w.checkRepositories(ctx, nil); err != nil {
		return err
	}
	if err := w.checkHiddenEdits(ctx); err != nil {
		return err
	}
	if err := w.show(ctx, "add", "--all"); err != nil {
		return err
	}
	if w.do(ctx, "diff", "--cached", "--quiet", "--ignore-submodules=dirty") == nil {
		return nil
	}
	return w.show(ctx, w.signed(ctx, "commit", "--quiet", "--message="+title)...)
}
