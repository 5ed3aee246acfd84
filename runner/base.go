package runner

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"jobpass/policy"
	"jobpass/runner/internal/checkout"
)

// ownRevision matches what only the user's checkout can resolve: HEAD, @, ORIG_HEAD, a step
// back from one of those, and anything from a reflog or an upstream.
var ownRevision = regexp.MustCompile(`^(?:@|HEAD|(?:ORIG|FETCH|MERGE|REBASE|CHERRY_PICK)_HEAD)(?:$|[~^])|@\{`)

// locateStart turns a Ref such as HEAD into the user's own commit, and notes the branch of
// the forge that the job's work builds on.
func (o *Options) locateStart(ctx context.Context) error {
	remote, related := o.checkout.RemoteFor(o.Request.Repo)
	switch {
	case o.Request.Resume != "" || o.Request.Branch != "":
	case o.InPlace:
		if related && o.PullRequest != "" {
			o.base = o.checkout.PublishedBranch(ctx, remote)
			o.locateTracked(ctx, remote)
		}
	case ownRevision.MatchString(o.Ref) && !strings.HasPrefix(o.Ref, "-"):
		if !related {
			return fmt.Errorf("--ref %s means a commit of your checkout, and this folder is no checkout of %s; "+
				"name a branch, a tag or a commit", o.Ref, o.Request.Repo)
		}
		commit, err := o.checkout.Ask(ctx, "", "rev-parse", "--quiet", "--verify", o.Ref+"^{commit}")
		if err != nil {
			return fmt.Errorf("--ref %s is no commit in your checkout; name a branch, a tag or a commit", o.Ref)
		}
		if o.checkout.IsAncestor(ctx, commit, "HEAD") {
			o.base, o.ownBranch = o.checkout.PublishedBranch(ctx, remote), o.checkout.Branch(ctx)
			o.locateTracked(ctx, remote)
		}
		if o.unpushed, err = o.checkout.FindUnpushed(ctx, remote, commit); err != nil {
			return fmt.Errorf("cannot read your checkout: %w", err)
		}
		o.Ref, o.ownCommit = commit, true
	default:
		if related {
			o.locateRemoteRef(ctx, remote)
		}
		o.base = checkout.BranchNamed(o.Ref)
	}
	return nil
}

// allowBase lets the built-in policy propose to the branch that the user started from, also if
// they push it only later.
// The content guard trusts a base, so a branch that jobs can write never becomes one.
func (o *Options) allowBase(builtin *policy.Policy) {
	// Only this policy takes an upstream from the checkout. A configured one has its own.
	o.Request.Upstream = cmp.Or(o.Request.Upstream, o.remotes.toolsBase)
	var bases []string
	for _, branch := range slices.Compact([]string{o.base, o.ownBranch, o.remotes.trackedBranch}) {
		if branch != "" && !isJobBranch(branch, cmp.Or(builtin.BranchPrefix, policy.DefaultBranchPrefix)) {
			bases = append(bases, policy.Literal(branch))
		}
	}
	if bases != nil {
		builtin.PullRequests.Bases = append([]string{policy.DefaultBase}, bases...)
	}
}

func isJobBranch(branch, prefix string) bool {
	return strings.HasPrefix(policy.FoldRef(branch), policy.FoldRef(prefix))
}

// chooseBase returns the branch that a pull request is meant for. It fails if one is to be
// opened, and the policy would send it to another branch than the user's.
func (j *job) chooseBase(ctx context.Context) (string, error) {
	if err := j.joinUpstream(ctx); err != nil {
		return "", err
	}
	grant := &j.issued.Grant
	main, allowed := grant.BaseRepo().DefaultBranch, grant.AllowsBase(j.base)
	if j.base == "" || j.base == main {
		return main, nil
	}
	// In place, the work can be put on the default branch without the commits of the user's.
	canUseMain := j.InPlace || isJobBranch(j.base, grant.BranchPrefix)
	if j.ownCommit {
		remote, _ := j.checkout.RemoteFor(j.Request.Repo)
		canUseMain = canUseMain || j.checkout.IsAncestor(ctx, j.Ref, j.checkout.BaseBranch(remote, main))
	}
	if !allowed && (canUseMain || !j.opensPullRequest()) {
		return main, nil
	}
	switch isBranch, err := j.baseRefs.hasBranch(ctx, j.base); {
	case err != nil:
		return "", fmt.Errorf("cannot list the branches of %s: %w", j.repoName(), err)
	case !isBranch:
		return main, nil
	}
	return j.base, j.checkBase(j.base)
}

func (j *job) opensPullRequest() bool {
	return j.PullRequest != "" && j.issued.Grant.Forge.HasAPI()
}

// checkBase fails if a pull request is to be opened on a branch that the policy does not allow.
func (j *job) checkBase(base string) error {
	grant := &j.issued.Grant
	if !j.opensPullRequest() || base == grant.BaseRepo().DefaultBranch || grant.AllowsBase(base) {
		return nil
	}
	return fmt.Errorf("policy %q allows no pull request to %s; add that branch to its pull_requests.bases, "+
		"or leave out --pr", grant.Policy, base)
}
