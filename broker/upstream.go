package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"jobpass/policy"
	"jobpass/providers"
)

// upstreamName returns a request's upstream as a policy would name it.
func (s *settings) upstreamName(spec string, on policy.Forge) (string, error) {
	if spec == "" || spec == policy.UpstreamNone {
		return spec, nil
	}
	forgeName, name, err := s.ResolveRepo(spec)
	if forge, named := s.Forge(forgeName); err == nil && named && forge.URL != on.URL {
		err = errors.New("it is on another forge than the fork")
	}
	if err == nil {
		err = cmp.Or(on.CheckUpstream(name), on.CheckRepo(name))
	}
	if err != nil {
		reason := "the upstream cannot be used: " + err.Error()
		return "", policy.RulePullRequestsUpstream.Refuse(reason, "").OfGrant("")
	}
	return name, nil
}

// withUpstream returns the grant anew if the job gets an upstream, and otherwise as it is.
func (b *Broker) withUpstream(
	ctx context.Context, chosen *policy.Policy, who policy.Identity, ask policy.Request, g *policy.Grant,
) (*policy.Grant, error) {
	name, err := chosen.UpstreamOf(ask, g.Forge, g.Repo)
	if err != nil || name == "" {
		return g, err
	}
	// Whether the job may start hangs on who can read each of the two at this moment.
	b.repos.forget(repoKey{g.Forge, name})
	upstream, err := b.repository(ctx, &policy.Grant{Forge: g.Forge, Repo: policy.Repository{Name: name}})
	if errors.Is(err, providers.ErrNotFound) && chosen.PullRequests.Upstream == policy.UpstreamParent {
		err = fmt.Errorf("%w; --upstream %s keeps the pull request in %s", err, policy.UpstreamNone, g.Repo.Name)
	}
	if err != nil {
		return nil, upstreamProblem(fmt.Errorf("the upstream of %s: %w", g.Repo.Name, err))
	}
	if upstream.ID == g.Repo.ID {
		return g, nil // The name was a former one of the repository itself.
	}
	return chosen.NarrowFork(who, ask, g.Forge, g.Repo, upstream)
}

// proposed returns the pull request that a follow-up job's branch has in the upstream.
func (b *Broker) proposed(ctx context.Context, g *policy.Grant) (pull policy.PullRequest, err error) {
	from := providers.ForkBranch{Fork: g.Repo, Upstream: g.Upstream, Branch: g.Continues.Branch}
	ask := func(forge providers.Forge, cred providers.Credential) error {
		open, err := forge.Proposed(ctx, cred, from)
		if err != nil {
			return err
		}
		pull = open.PullRequest
		merging, err := forge.UpstreamAutoMerge(ctx, cred, from, nil)
		if err == nil && merging.Number != 0 {
			return g.RefuseAutoMerge("grant", from.Branch, merging)
		}
		return err
	}
	err = b.credentials.Ask(ctx, &policy.Grant{Forge: g.Forge, Repo: g.Upstream}, providers.Read, ask)
	return pull, err
}
