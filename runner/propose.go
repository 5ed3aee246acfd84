package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"jobpass/sandbox"
)

// proposalStep returns the command that runs one step of internal/pullrequest in the sandbox.
func proposalStep(name string, args ...string) []string {
	return append([]string{sandbox.BinDir + "/jobpass", "proposal", name}, args...)
}

// noteUsersWork has a sandbox in place note the tree before and after its command. It does so
// without --pr too, since a job that resumes this one may have it.
func (j *job) noteUsersWork(spec *sandbox.Spec) {
	spec.Before = append(spec.Before, proposalStep("begin",
		"--resumed="+strconv.FormatBool(j.Request.Resume != ""),
		"--proposing="+strconv.FormatBool(j.PullRequest != "")))
	spec.After = slices.Concat(step("note_end"), spec.After)
	// A command that has left its workspace alone may still have changed the tree.
	spec.IfUntouched = step("note_end", "true")
}

// propose sends the command's work to the forge, from a second sandbox like the first.
func (j *job) propose(ctx context.Context, spec *sandbox.Spec) (int, error) {
	// A command that is told to stop may succeed at that, with its work half done.
	if j.signalled != nil {
		return 0, fmt.Errorf("%w, so nothing is proposed", j.signalled)
	}
	grant := &j.issued.Grant
	spec.Before, spec.Stdin, spec.StartDir = nil, strings.NewReader(j.Body), ""
	spec.Command = proposalStep("send", "--title="+j.PullRequest,
		"--branch="+j.space.Branch, "--prefix="+grant.BranchPrefix, "--base="+j.space.Base,
		"--in-place="+strconv.FormatBool(j.space.Tree != ""),
		"--draft="+strconv.FormatBool(j.Draft),
		"--open="+strconv.FormatBool(grant.Forge.HasAPI()))
	status, err := j.launch(ctx, spec)
	switch failed := err == nil && status != 0; {
	case failed && j.signalled != nil:
		err = fmt.Errorf("%w, before the work was proposed", j.signalled)
	case failed:
		err = errors.New("the command succeeded, but its work could not be proposed; the reason is above")
	}
	if err != nil {
		j.keep = cmp.Or(j.keep, "its work could not be proposed")
	}
	return status, err
}
