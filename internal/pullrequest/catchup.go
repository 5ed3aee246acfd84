package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"jobpass/internal/safetext"
	"jobpass/policy"
)

// caughtUpNote holds the last merge that was pushed in place of HEAD.
const caughtUpNote = "caught-up"

// errBehind is the content guard's refusal of a branch that starts too far back.
var errBehind = errors.New("git push failed: the branch starts before a change to a protected path")

// push is safe to repeat. Git reads the forge's refs first, and sends nothing if an earlier attempt has arrived.
func (w *Workspace) push(ctx context.Context, commit, branch string) error {
	said, err := w.online(ctx, "push", "--quiet", "origin", commit+":refs/heads/"+branch)
	switch {
	case err == nil:
		w.Pushed = w.resolve(ctx, commit)
	case strings.Contains(said, policy.RebaseAdvice):
		return errBehind
	}
	return err
}

// pushInPlace pushes HEAD, merged with the base if the user's checkout lags too far for the
// content guard. A rebase would rewrite the user's files, some of which are read-only, so
// the merge is only on the forge.
func (w *Workspace) pushInPlace(ctx context.Context, branch, base string) error {
	head := w.resolve(ctx, "HEAD")
	earlier, err := w.readNote(caughtUpNote)
	if err != nil {
		return err
	}
	tip := head
	if earlier != "" && earlier == w.resolve(ctx, "refs/remotes/origin/"+branch) {
		if tip, err = w.mergeAside(ctx, tip, "refs/remotes/origin/"+branch, branch); err != nil {
			return err
		}
	}
	err = w.push(ctx, tip, branch)
	if errors.Is(err, errBehind) {
		w.sayf("your checkout lags behind %s, so that is merged into the job's branch; your tree stays as it is",
			safetext.Line(base))
		ref := w.baseRef(ctx, base)
		if _, err := w.online(ctx, "fetch", "--quiet", w.baseRemote(ctx), "+refs/heads/"+base+":"+ref); err != nil {
			return err
		}
		if tip, err = w.mergeAside(ctx, tip, ref, base); err != nil {
			return err
		}
		err = w.push(ctx, tip, branch)
	}
	if err != nil || tip == head {
		return err
	}
	return w.writeNote(caughtUpNote, tip)
}

// mergeAside returns a merge of a commit and a branch of the forge, which is at ref, and touches no
// file. It follows no rename, so none can carry a change into a protected path.
func (w *Workspace) mergeAside(ctx context.Context, ours, ref, branch string) (string, error) {
	failure := func(why string) error {
		return fmt.Errorf("the command's work cannot be merged with %s: %s; all of it is in your tree, "+
			"to commit, merge and push with your own git", safetext.Line(branch), why)
	}
	theirs := w.resolve(ctx, ref)
	fork, _ := w.ask(ctx, "merge-base", "--all", ours, theirs)
	switch {
	case len(strings.Fields(fork)) != 1:
		return "", failure("they have no single commit at which they fork")
	case fork == ours:
		return theirs, nil
	case fork == theirs:
		return ours, nil
	}
	ourChanges, err := w.diff(ctx, fork, ours)
	if err != nil {
		return "", err
	}
	theirChanges, err := w.diff(ctx, fork, theirs)
	if err != nil {
		return "", err
	}
	var conflicts []string
	entries := map[string]entry{}
	for name, our := range ourChanges {
		entries[name] = our.after
		if their, both := theirChanges[name]; both {
			merged, ok := w.merge(ctx, our.before, our.after, their.after)
			if entries[name] = merged; !ok {
				conflicts = append(conflicts, name)
			}
		}
	}
	if conflicts != nil {
		return "", failure("both changed " + named(conflicts))
	}
	tree, err := w.edit(ctx, theirs+"^{tree}", entries)
	if err != nil {
		return "", failure("one has a file where the other has a folder")
	}
	return w.ask(ctx, w.signed(ctx, "commit-tree", "-m", "Merge "+branch, "-p", ours, "-p", theirs, tree)...)
}
