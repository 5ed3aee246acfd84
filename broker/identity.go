package broker

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"jobpass/broker/internal/problem"
	"jobpass/internal/config"
	"jobpass/internal/safetext"
	"jobpass/policy"
	"jobpass/providers/oidc"
	"jobpass/store"
)

// maxReason bounds the reason for refusing a token, which quotes it.
const maxReason = 500

// A Caller is an identity that has proved itself.
type Caller struct {
	policy.Identity
	Role config.Role
	// Accepted, if set, is called when a policy has accepted the caller's request. Until
	// then a runner may be anyone who has an account at a public issuer.
	Accepted func()

	// The limits are zero for the local user, who has none.
	maxJobs, jobsPerMinute int
	token                  store.TokenUse
	// all has a person in each of their roles.
	all []*Caller
}

func newCaller(id config.Identity, claims policy.Claims) *Caller {
	return &Caller{
		Identity: id.Caller(claims), Role: id.Role,
		maxJobs: id.MaxJobs, jobsPerMinute: id.JobsPerMinute,
	}
}

// Actor is what the record says of a caller who ends, widens or locks something.
func (who *Caller) Actor() string {
	if who.Subject == "" {
		return who.Name
	}
	return who.Subject + " (" + who.Name + ")"
}

// Identify finds who a key or an OIDC token stands for.
func (b *Broker) Identify(ctx context.Context, proof string) (*Caller, error) {
	s := b.settings.Load()
	if id, ok := s.proofs.latest.Load().keys[hash(proof)]; ok {
		return newCaller(id, nil), nil
	}
	switch {
	case proof == "":
		return nil, problem.Unauthorized("the request has no credential; " +
			"send a key or an OIDC token as Authorization: Bearer")
	case passKind.is(proof):
		return nil, problem.Unauthorized("a pass is good only at the gateway; " +
			"the control API needs an identity or the job's handle")
	case handleKind.is(proof):
		return nil, problem.Unauthorized("a handle is good only for its own job's heartbeats, end and receipt")
	case b.embedded || strings.Count(proof, ".") != 2:
		// It may have been added to its file a moment ago.
		if id, ok := b.freshProofs(s).keys[hash(proof)]; ok {
			return newCaller(id, nil), nil
		}
		return nil, problem.Unauthorized("this is not the key of any configured identity")
	}
	token, err := s.providers.Verifier.Verify(ctx, proof)
	if errors.Is(err, oidc.ErrUnavailable) {
		// The cause can name files and addresses, and the caller may be anyone.
		told := problem.New(http.StatusServiceUnavailable, "%v; the broker's log has the cause", oidc.ErrUnavailable)
		return nil, errors.Join(told, err)
	}
	if err != nil {
		return nil, problem.Unauthorized("%s", safetext.Clip(err.Error(), maxReason))
	}
	return s.callerOf(token), nil
}
