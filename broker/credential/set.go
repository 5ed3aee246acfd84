package credential

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"jobpass/broker/internal/detached"
	"jobpass/internal/scan"
	"jobpass/internal/secret"
	"jobpass/policy"
	"jobpass/providers"
	"jobpass/store"
)

const (
	// A token is replaced renewAhead before it lapses, or a short-lived one after
	// three quarters of its life. The old one is left to lapse, since a transfer
	// or another replica may still be using it.
	renewAhead = 5 * time.Minute
	// reread is how long a standing secret is used before it is read again.
	reread = time.Minute
	// minRenewal is the least time between two renewals, whatever the clocks say.
	minRenewal = 500 * time.Millisecond
	// renewalRetry is how long a token goes on being used after a failure to replace it.
	renewalRetry = 15 * time.Second
	// maxCredentials is how many repositories and keys a job may use.
	maxCredentials = 256
	// maskedAfterEnd is how long a value is masked after its job's end, for the late lines of the log.
	maskedAfterEnd = time.Hour
)

// A Set is the credentials of one live job.
type Set struct {
	service *Service
	// ctx ends when the job does.
	ctx context.Context
	job string
	// grant may lack the job's additions, none of which has a key. expires is the latest to
	// which the job can be extended.
	grant   *policy.Grant
	expires time.Time
	// inherits is set on a job that may have been handed a pull request.
	inherits bool

	// leased holds the secrets of the job's leases, once they have been read.
	leased atomic.Pointer[scan.Secrets]
	// renewal is when the leases next need attention, in Unix nanoseconds. Zero means never.
	renewal atomic.Int64

	mu sync.Mutex
	// inUse is keyed by what each credential is for.
	inUse map[string]*credential
}

// For returns the Set of a job whose end also ends ctx.
func (s *Service) For(ctx context.Context, job *store.Job) *Set {
	grant := job.Grant // A pointer into the job would keep all of it in memory.
	grant.Job = job.ID
	set := &Set{
		service: s, ctx: ctx, job: job.ID, grant: &grant,
		expires:  job.Expires.Add((job.Grant.LongestTTL() - job.Grant.TTL).Std()),
		inherits: job.Resumes != "" || job.Grant.Continues.PullRequest != 0,
	}
	if len(job.Grant.Leases) > 0 {
		set.renewAfter(minRenewal)
	}
	return set
}

// Grant returns the job's grant as it was when the Set was made. It must not be changed.
func (s *Set) Grant() *policy.Grant { return s.grant }

func renewalTime(got, expires time.Time) time.Time {
	if expires.IsZero() {
		return got.Add(reread)
	}
	life := expires.Sub(got)
	return got.Add(max(life-min(life/4, renewAhead), minRenewal))
}

// obtain returns the job's credential for a purpose, calling get on first use and
// when it is time for a new one. Its errors are for the job.
func (s *Set) obtain(
	ctx context.Context, purpose string, get func(context.Context) (*credential, error),
) (*credential, error) {
	switch c, fresh, full := s.lookUp(purpose); {
	case fresh:
		return c, nil
	case full:
		return nil, fmt.Errorf("jobpass: a job may use at most %d repositories and keys", maxCredentials)
	}
	return detached.Do(ctx, s.service.opts.Work, s.job+" "+purpose, func(ctx context.Context) (*credential, error) {
		if c, fresh, _ := s.lookUp(purpose); fresh {
			return c, nil
		}
		c, err := get(ctx)
		if err != nil {
			return s.fallBack(purpose, s.explain(purpose, err))
		}
		s.mask(c.Token)
		c.purpose, c.renewAt = purpose, renewalTime(c.got, c.Expires)
		return s.keep(c), nil
	})
}

// lookUp returns the credential in use for a purpose, whether it needs no renewal
// yet, and whether the job lacks it and has no room for another.
func (s *Set) lookUp(purpose string) (c *credential, fresh, full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c = s.inUse[purpose]; c == nil {
		return nil, false, len(s.inUse) >= maxCredentials
	}
	return c, s.service.now().Before(c.renewAt), false
}

// fallBack goes on with a token that could not be replaced, for as long as it works.
func (s *Set) fallBack(purpose string, failure error) (*credential, error) {
	old, _, _ := s.lookUp(purpose)
	now := s.service.now()
	if old == nil || !now.Before(old.Expires) || errors.Is(failure, policy.ErrUnknownPass) {
		return nil, failure
	}
	kept := *old
	kept.renewAt = now.Add(min(renewalRetry, old.Expires.Sub(now)/2))
	return s.keep(&kept), nil
}

func (s *Set) keep(c *credential) *credential {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inUse == nil {
		s.inUse = map[string]*credential{}
	}
	s.inUse[c.purpose] = c
	return c
}

// mask keeps a value that lives no longer than the job out of the record and the log.
func (s *Set) mask(value secret.Value) {
	s.service.opts.Masked.AddUntil("a job's credential", value, s.expires.Add(maskedAfterEnd))
}

// explain logs why there is no credential and returns what the job may know. The
// cause can name files, commands and the paths of secrets.
func (s *Set) explain(purpose string, err error) error {
	if retry, ok := errors.AsType[*policy.RetryError](err); ok {
		return retry
	}
	if errors.Is(err, store.ErrEnded) {
		return policy.ErrUnknownPass
	}
	s.service.opts.Log.Failures.Warn("cannot get a credential", "job", s.job, "for", purpose, "error", err)
	if errors.Is(err, providers.ErrNotFound) {
		const why = "the repository does not exist, or the broker was not given it"
		return fmt.Errorf("jobpass: the broker has no credential to %s: %s", purpose, why)
	}
	failure := fmt.Errorf("jobpass: the broker could not get a credential to %s; its log has the cause", purpose)
	if mayPass(err) {
		return fmt.Errorf("%w; try again in %s", failure, mintOutage)
	}
	return failure
}

// discard gives up a credential that upstream no longer accepts.
func (s *Set) discard(ctx context.Context, c *credential) {
	if !c.standing() {
		if err := s.service.opts.Store.Release(ctx, c.id); err != nil {
			log := s.service.opts.Log.Failures
			log.Warn("a rejected token stays on record until its job ends", "job", s.job, "error", err)
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if held := s.inUse[c.purpose]; held != nil && held.id == c.id && held.got.Equal(c.got) {
		delete(s.inUse, c.purpose)
	}
}
