package credential

import (
	"context"
	"crypto/rand"

	"jobpass/broker/internal/detached"
	"jobpass/policy"
	"jobpass/providers"
	"jobpass/store"
)

// An Advance is the token of a job that is about to be granted. The forge's reply to its mint describes the
// repository, so that no other token has to ask. Nothing is sent with it until it is a job's.
//
// The zero value holds no token. Whoever calls MintAhead with one must call Revoke in the end.
type Advance struct {
	scope providers.Scope
	held  *store.Secret
}

// MintAhead mints into the advance the token that a new job with the grant would use first, where the grant's
// repository is one that an earlier command remembered. It returns what the forge now says of the two.
func (s *Service) MintAhead(
	ctx context.Context, into *Advance, g *policy.Grant, installation string,
) (providers.Coverage, error) {
	forge, err := s.current().forge(g.Forge)
	if err != nil || !forge.Mints() {
		return providers.Coverage{}, err
	}
	scope := (&Set{grant: g}).firstScope()
	asked := scope
	asked.Remembered, asked.Installation = true, installation
	// No two jobs share a token, so neither do they share this work.
	c, err := detached.Do(ctx, s.opts.Work, "advance "+rand.Text(), func(ctx context.Context) (*credential, error) {
		return s.mintToken(ctx, "", g, forge, asked)
	})
	if err != nil {
		return providers.Coverage{}, err
	}
	record := tokenRecord("", g.Forge, describeScope(scope))
	record.ID, record.Expires = c.id, c.Expires
	*into = Advance{scope, &store.Secret{Credential: record, Token: c.Token}}
	return c.Covers, nil
}

// firstScope is that of the token for the job's own repository.
func (s *Set) firstScope() providers.Scope { return s.scopeOf(policy.Fetch{Repo: s.grant.Repo.Name}) }

// Adopt makes the advance's token the job's, if it is just the one that the job would mint. Otherwise, or
// if the store refuses, the token stays in the advance and the job mints its own.
func (s *Set) Adopt(ctx context.Context, a *Advance) {
	if a.held != nil && a.scope == s.firstScope() && s.service.opts.Store.Assign(ctx, *a.held, s.job) == nil {
		a.held = nil
	}
}

// Revoke revokes the advance's token, unless a job has adopted it.
func (s *Service) Revoke(a *Advance) {
	if a.held != nil {
		s.revoke(*a.held)
		a.held = nil
	}
}
