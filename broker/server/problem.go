package server

import (
	"errors"
	"net/http"
	"strings"

	"jobpass/broker"
	"jobpass/broker/internal/problem"
	"jobpass/broker/permit"
	"jobpass/client"
	"jobpass/policy"
	"jobpass/store"
	"jobpass/store/remote"
)

// problemOf turns an error into a reply of the control API. It adds the answers about
// the state of a job, which no other route has, to the mapping of policy.Status.
func (s *Server) problemOf(err error) *client.Problem {
	if p, ok := errors.AsType[*client.Problem](err); ok {
		return p
	}
	// The broker has already made a problem of each failure of a forge, so what is left is its own.
	status := policy.Status(policy.Unavailable(err), nil)
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		p := problemWith(status, refusal)
		p.Refusal = refusal
		return p
	}
	if retry, ok := errors.AsType[*policy.RetryError](err); ok {
		p := problemWith(status, retry)
		p.RetryAfter = retry.After
		return p
	}
	if errors.Is(err, policy.ErrUnknownPass) {
		err = store.ErrEnded
	}
	if p := remote.Problem(err); p != nil {
		return p
	}
	switch {
	case s.broker.Embedded(), errors.Is(err, permit.ErrNoStore):
		// The caller of an embedded broker owns the state folder, and has no log to turn to.
		return problemWith(status, err)
	case errors.Is(err, broker.ErrEndNotStored):
		return problemWith(status, broker.ErrEndNotStored)
	}
	return problem.New(status, "the broker cannot do this now, most likely for its store; its log has the cause")
}

func problemWith(status int, err error) *client.Problem {
	return problem.New(status, "%s", strings.TrimPrefix(err.Error(), "jobpass: "))
}

// setRetry tells the caller how or when to try again.
func setRetry(h http.Header, p *client.Problem) {
	switch p.Status {
	case http.StatusUnauthorized:
		h.Set("WWW-Authenticate", `Bearer realm="jobpass"`)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		policy.Status(&policy.RetryError{After: p.RetryAfter}, h)
	case http.StatusBadGateway:
		// Only an upstream's outage has a time. Its other failures do not pass.
		if p.RetryAfter > 0 {
			policy.Status(&policy.RetryError{After: p.RetryAfter}, h)
		}
	}
}
