package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"jobpass/runner/internal/workspace"
	"jobpass/sandbox"
)

// prepare readies the job's workspace, and returns the description of its sandbox.
func (j *job) prepare(ctx context.Context) (spec *sandbox.Spec, err error) {
	ctx, release := j.untilSignal(ctx)
	defer func() {
		err = cmp.Or(context.Cause(ctx), err)
		release()
	}()
	if j.Request.Resume != "" {
		return j.prepareResumed()
	}
	return j.prepareFresh(ctx)
}

func (j *job) prepareResumed() (*sandbox.Spec, error) {
	// The new job has the branches now, whatever fails from here on.
	if err := j.space.HandTo(j.issued.ID); err != nil {
		return nil, err
	}
	if err := cmp.Or(j.checkPullRequest(), j.checkBase(j.space.Base)); err != nil {
		return nil, err
	}
	return j.sandboxSpec()
}

func (j *job) prepareFresh(ctx context.Context) (*sandbox.Spec, error) {
	if err := j.checkPullRequest(); err != nil {
		return nil, err
	}
	j.baseRefs = j.listBase(ctx)
	base, err := j.chooseBase(ctx)
	if err != nil {
		return nil, err
	}
	if j.space, err = workspaces(j.StateDir).Create(j.issued.ID); err != nil {
		return nil, fmt.Errorf("cannot make the workspace: %w; check --state-dir", err)
	}
	j.space.Record = workspace.Record{
		Repo: j.Request.Repo, Branch: j.issued.Branch, Tree: j.tree, Created: time.Now().Unix(),
		Backend: j.backend.Name(), Image: j.Image, Stranger: j.stranger,
		Base: base, BaseIsChosen: base != j.issued.Grant.BaseRepo().DefaultBranch,
	}
	spec, err := j.sandboxSpec()
	if err != nil {
		return nil, err
	}
	if spec.Before, err = j.clone(ctx); err != nil {
		return nil, err
	}
	return spec, j.space.Save()
}

// checkPullRequest fails if --pr is given, and the grant would refuse it once the work is done.
func (j *job) checkPullRequest() error {
	grant := &j.issued.Grant
	noneToOpen := grant.Forge.HasAPI() && grant.MaxPullRequests() == 0 && j.issued.Holdings.PullRequests == nil
	if j.PullRequest != "" && (grant.ReadOnly || noneToOpen) {
		return fmt.Errorf("policy %q allows no pull request; leave out --pr", grant.Policy)
	}
	if !grant.Forge.HasAPI() && (j.Draft || j.Body != "") {
		return errors.New("plain git has no pull requests; leave out --draft and --body")
	}
	return nil
}
