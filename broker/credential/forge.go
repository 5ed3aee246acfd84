package credential

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"jobpass/internal/retry"
	"jobpass/policy"
	"jobpass/providers"
	"jobpass/store"
)

// scopeOf returns the least that an allowed action needs of the forge. All work on
// the job's own repository shares one token; every other repository gets its own.
func (s *Set) scopeOf(action policy.Action) providers.Scope {
	g := s.grant
	if name, other := g.FetchesOther(action); other {
		name = strings.TrimSuffix(name, ".git")
		if g.Forge.Spec().IgnoresCase {
			name = strings.ToLower(name)
		}
		return providers.Scope{Repo: policy.Repository{Name: name}, Access: providers.Contents}
	}
	pushOnly := g.MaxPullRequests() == 0 && g.Issue == 0 && !s.inherits
	switch {
	case g.ReadOnly || (g.OnUpstream(action) && pushOnly):
		return providers.Scope{Repo: g.RepoOf(action), Access: providers.Read}
	case g.OnUpstream(action):
		return providers.Scope{Repo: g.Upstream, Access: providers.Propose, IssueComments: g.Issue != 0}
	case g.HasUpstream():
		return providers.Scope{Repo: g.Repo, Access: providers.Write, Workflows: g.WritesWorkflows(), PushOnly: true}
	}
	return providers.Scope{
		Repo: g.Repo, Access: providers.Write, Workflows: g.WritesWorkflows(), IssueComments: g.Issue != 0,
		PushOnly: pushOnly,
	}
}

// limitedAs returns a grant whose repository has the rate limits that an action counts against. A fork and its
// upstream are in two installations.
func (s *Set) limitedAs(action policy.Action) *policy.Grant {
	if !s.grant.OnUpstream(action) {
		return s.grant
	}
	return &policy.Grant{Forge: s.grant.Forge, Repo: s.grant.Upstream}
}

func describeScope(scope providers.Scope) string { return string(scope.Access) + " " + scope.Repo.Name }

// tokenRecord is how the store knows a token of the forge. The job is empty for one
// that the broker uses by itself.
func tokenRecord(job string, forge policy.Forge, scope string) store.Credential {
	return store.Credential{Job: job, Kind: store.ForgeToken, Source: forge.Name, Address: address(forge), Scope: scope}
}

// Prepare gets the forge's credential for an action ahead of its first request.
func (s *Set) Prepare(ctx context.Context, action policy.Action) error {
	_, _, err := s.forgeFor(ctx, action)
	return err
}

// forgeFor returns the job's forge, and the credential that an action uses there.
func (s *Set) forgeFor(ctx context.Context, action policy.Action) (providers.Forge, *credential, error) {
	scope := s.scopeOf(action)
	c, err := s.obtain(ctx, "use "+scope.Repo.Name, func(ctx context.Context) (*credential, error) {
		return s.newForgeToken(ctx, s.limitedAs(action), scope)
	})
	if err != nil {
		return nil, nil, err
	}
	forge, err := s.service.current().forge(s.grant.Forge)
	return forge, c, err
}

func (s *Set) newForgeToken(ctx context.Context, limited *policy.Grant, scope providers.Scope) (*credential, error) {
	service := s.service
	forge, err := service.current().forge(s.grant.Forge)
	if err != nil {
		return nil, err
	}
	if !forge.Mints() {
		standing, err := forge.Mint(ctx, scope)
		if err == nil && !standing.Token.IsZero() {
			err = service.opts.Store.Share(ctx, tokenRecord(s.job, s.grant.Forge, ""))
		}
		return &credential{Credential: standing, got: service.now()}, err
	}
	// Another replica, or this broker before a restart, may have minted one.
	stored, err := service.opts.Store.Secrets(ctx, s.job)
	if err != nil {
		return nil, err
	}
	for _, c := range slices.Backward(stored) {
		fits := c.Kind == store.ForgeToken && c.Scope == describeScope(scope)
		if fits && service.now().Before(renewalTime(c.Minted, c.Expires)) {
			kept := providers.Credential{
				Token: c.Token, Minted: c.Minted, Expires: c.Expires, Permissions: c.Permissions,
			}
			return &credential{Credential: kept, id: c.ID, got: c.Minted}, nil
		}
	}
	c, err := service.mintToken(ctx, s.job, limited, forge, scope)
	if scope.Access == providers.Contents && errors.Is(err, providers.ErrNotFound) {
		// An App has no token for a stranger's repository, and a public one needs none.
		none := providers.Credential{Expires: s.expires}
		return &credential{Credential: none, anonymous: true, got: service.now()}, nil
	}
	return c, err
}

// notPublic explains why the forge turned away a request that had no credential.
func (s *Set) notPublic(action policy.Action) error {
	const format = "jobpass: %s does not exist, or is private and the broker was not given it"
	return &policy.UpstreamError{Status: http.StatusNotFound, Text: fmt.Sprintf(format, s.RepoOf(action))}
}

// mintOutage is how long a failing mint is tried again. Whoever needs the token can wait for longer.
const mintOutage = time.Second

// mayPass reports whether a credential could not be had only because its source failed, or could not be reached.
func mayPass(err error) bool {
	isAway := providers.IsOutage(err) || errors.As(err, new(*net.OpError))
	return isAway && !errors.Is(err, ErrNotRecorded)
}

// mintToken makes a forge token for a job, or with no job for the broker itself.
func (s *Service) mintToken(
	ctx context.Context, job string, g *policy.Grant, forge providers.Forge, scope providers.Scope,
) (*credential, error) {
	if err := s.pauses.check(g, mintLimit, s.now()); err != nil {
		return nil, err
	}
	create := func(ctx context.Context) (providers.Credential, error) { return forge.Mint(ctx, scope) }
	// Each attempt has its own record. Nobody has a token whose answer was lost, so it is safe to ask for another.
	var c *credential
	err := (&retry.Waiter{Limit: mintOutage}).Do(ctx, func() (err error) {
		if c, err = s.mint(ctx, tokenRecord(job, g.Forge, describeScope(scope)), create); mayPass(err) {
			return retry.Passing(err, 0)
		}
		return err
	})
	return c, s.pauses.heed(err, keyOf(g, mintLimit), s.now())
}

// A Question asks the forge something for the broker itself. It must not keep the credential.
type Question func(providers.Forge, providers.Credential) error

// Ask puts a question to the forge with the credential that an action would use.
// What completes "the forge did not say" in the error, which is for the job.
func (s *Set) Ask(ctx context.Context, action policy.Action, what string, ask Question) error {
	service := s.service
	if err := service.pauses.check(s.limitedAs(action), apiLimit, service.now()); err != nil {
		return err
	}
	forge, c, err := s.forgeFor(ctx, action)
	if err != nil {
		return err
	}
	err = service.pauses.heed(ask(forge, c.Credential), keyOf(s.limitedAs(action), apiLimit), service.now())
	if _, paused := errors.AsType[*policy.RetryError](err); paused || err == nil {
		return err
	}
	return policy.Unavailable(fmt.Errorf("jobpass: the forge did not say %s, so this is not done: %w", what, err))
}

// RepoOf returns the name of the repository that an action uses, as its credential has it.
func (s *Set) RepoOf(action policy.Action) string { return s.scopeOf(action).Repo.Name }

// Ask puts a question about a grant's repository to the forge, before there is a job.
// A token that is minted for it is on record like any other, and is revoked as soon
// as the answer is in. It must run as detached work.
func (s *Service) Ask(ctx context.Context, g *policy.Grant, access providers.Access, ask Question) error {
	forge, err := s.current().forge(g.Forge)
	if err != nil {
		return err
	}
	return s.askOf(ctx, forge, g, access, ask)
}

func (s *Service) askOf(
	ctx context.Context, forge providers.Forge, g *policy.Grant, access providers.Access, ask Question,
) error {
	scope := providers.Scope{Repo: g.Repo, Access: access}
	if g.Forge.HasAPI() {
		if err := s.pauses.check(g, apiLimit, s.now()); err != nil {
			return err
		}
	}
	if !forge.Mints() {
		standing, err := forge.Mint(ctx, scope)
		if err != nil {
			return err
		}
		s.opts.Masked.Add("a forge's token", standing.Token)
		return s.pauses.heed(ask(forge, standing), keyOf(g, apiLimit), s.now())
	}
	c, err := s.mintToken(ctx, "", g, forge, scope)
	if err != nil {
		return err
	}
	record := tokenRecord("", g.Forge, describeScope(scope))
	record.ID, record.Expires = c.id, c.Expires
	defer s.revoke(store.Secret{Credential: record, Token: c.Token})
	return s.pauses.heed(ask(forge, c.Credential), keyOf(g, apiLimit), s.now())
}
