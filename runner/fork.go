package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"jobpass/internal/config"
	"jobpass/internal/safetext"
	"jobpass/policy"
	"jobpass/runner/internal/cache"
	"jobpass/runner/internal/checkout"
)

// remoteHints are found before the job exists. Only its grant says which remote is the upstream.
type remoteHints struct {
	// doubt is said if another remote could have been the job's repository.
	doubt string
	// toolsBase is where the user's forge tool opens pull requests.
	toolsBase string
	// ofRef is the remote that --ref named, if that is not the job's own.
	ofRef string
	// tracked and trackedBranch are what the current branch follows, if that is not on the job's own remote.
	tracked, trackedBranch string
}

// locateRepos decides the request's repository and upstream. Given is the former, if the user named it.
func (o *Options) locateRepos(ctx context.Context, given string) (err error) {
	_, repo := o.checkout.AddressesOf(given)
	if given == "" {
		choice, err := o.checkout.Repo(ctx, o.Describe)
		if err != nil {
			return err
		}
		repo, o.remotes.doubt = choice.Address, choice.Doubt
	}
	if o.Request.Repo, err = config.RepoArg(repo); err != nil {
		return err
	}
	if o.Request.Upstream != "" && o.Request.Upstream != policy.UpstreamNone {
		upstream, _ := o.checkout.AddressesOf(o.Request.Upstream)
		o.Request.Upstream, err = config.RepoArg(upstream)
		return err
	}
	base := o.checkout.ToolsBase()
	if base == "" || o.Request.Resume != "" {
		return nil
	}
	if checkout.SameRepo(base, o.Request.Repo) {
		o.remotes.toolsBase = policy.UpstreamNone
	} else if given == "" {
		o.remotes.toolsBase, err = config.RepoArg(base)
	}
	return err
}

// locateRemoteRef spells a --ref such as mine/topic as the job's clone does, where the remotes have other names.
func (o *Options) locateRemoteRef(ctx context.Context, own string) {
	remote, branch, ok := o.checkout.SplitRemoteBranch(ctx, own, o.Ref)
	switch {
	case ok && remote == own:
		o.Ref = "origin/" + branch
	case ok:
		o.Ref, o.remotes.ofRef = branch, remote
	}
}

// locateTracked notes a base that the current branch has on another remote than the job's own.
func (o *Options) locateTracked(ctx context.Context, own string) {
	if remote, branch := o.checkout.Tracked(ctx); remote != own && remote != "." {
		o.remotes.tracked, o.remotes.trackedBranch = remote, branch
	}
}

// joinUpstream holds the user's checkout to what the grant says of forks. It fails where the pull request would go to
// another repository than the checkout suggests.
func (j *job) joinUpstream(ctx context.Context) (err error) {
	if j.remotes.doubt != "" {
		j.sayf("%s", j.remotes.doubt)
	}
	grant, remote := &j.issued.Grant, ""
	if grant.Repo.PushDenied && !grant.ReadOnly {
		j.sayf("warning: the forge lets the token only read %s, so the job cannot push; "+
			"fork it, and name the fork with --repo", grant.Repo.Name)
	}
	own, related := j.checkout.RemoteFor(j.Request.Repo)
	if grant.HasUpstream() && related {
		j.checkout, remote = j.checkout.WithUpstream(grant.Upstream.Name)
	}
	if j.remotes.ofRef != "" && j.remotes.ofRef != remote {
		return fmt.Errorf("--ref names a branch of your remote %s, which the job does not have; "+
			"check that branch out, and give --ref HEAD", safetext.Line(j.remotes.ofRef))
	}
	if remote != "" && j.remotes.tracked == remote {
		j.base = cmp.Or(j.remotes.trackedBranch, j.base)
	}
	if remote != "" && j.ownCommit {
		if j.unpushed, err = j.checkout.FindUnpushed(ctx, own, j.Ref); err != nil {
			return fmt.Errorf("cannot read your checkout: %w", err)
		}
	}
	return j.checkDestination()
}

// checkDestination is for a fork whose upstream nobody named.
func (j *job) checkDestination() error {
	grant := &j.issued.Grant
	repo, listed := grant.Repo, grant.PullRequests.Upstream
	isNamed := j.Request.Upstream != "" || (listed != "" && listed != policy.UpstreamParent)
	if !repo.Fork || isNamed || grant.ReadOnly {
		return nil
	}
	hasRemote := func(name string) bool {
		_, has := j.checkout.RemoteFor(name)
		return name != "" && has
	}
	if grant.HasUpstream() {
		if hasRemote(repo.Source) && !hasRemote(repo.Parent) {
			return fmt.Errorf("%s is a fork of %s, and your checkout has a remote for %s; "+
				"say with --upstream which of the two gets the pull request", repo.Name, repo.Parent, repo.Source)
		}
		return nil
	}
	stays := fmt.Sprintf("%s is a fork, and policy %q opens pull requests on the fork itself; "+
		"set its pull_requests.upstream to %s, or confirm with --upstream %s",
		repo.Name, grant.Policy, cmp.Or(repo.Parent, policy.UpstreamParent), policy.UpstreamNone)
	if j.opensPullRequest() && hasRemote(repo.Parent) {
		return errors.New(stays)
	}
	j.sayf("warning: %s", stays)
	return nil
}

// baseSource is the repository that has the job's bases, as the runner reaches it.
func (j *job) baseSource() cache.Source {
	grant, source := &j.issued.Grant, j.source()
	if grant.HasUpstream() {
		path := func(repo policy.Repository) string { return (&url.URL{Path: "/" + repo.Name + ".git"}).EscapedPath() }
		source.Key = cloneKey(grant.Forge.URL, grant.Upstream.ID)
		source.URL = strings.TrimSuffix(source.URL, path(grant.Repo)) + path(grant.Upstream)
	}
	return source
}

// forkSteps add the fork to a clone of its upstream, which the cache holds. The options are those of git fetch.
func (j *job) forkSteps(options ...string) [][]string {
	grant := &j.issued.Grant
	if !grant.HasUpstream() {
		return nil
	}
	return [][]string{step("add_fork", append([]string{grant.Forge.OriginURL(grant.Repo.Name)}, options...)...)}
}
