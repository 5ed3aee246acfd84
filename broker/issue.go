package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"jobpass/broker/credential"
	"jobpass/broker/internal/problem"
	"jobpass/broker/internal/telemetry"
	"jobpass/broker/permit"
	"jobpass/client"
	"jobpass/gateway"
	"jobpass/internal/token"
	"jobpass/policy"
	"jobpass/providers"
	"jobpass/store"
)

// maxJobsRetry is the pause that is asked of an identity with too many live jobs.
const maxJobsRetry = 5 * time.Second

// Issue turns a caller's request into a job. The origin is the address at which
// the caller reaches this broker.
func (b *Broker) Issue(ctx context.Context, who *Caller, req client.Request, origin string) (*client.Issued, error) {
	who, issued, err := b.issueInAnyRole(ctx, who, req, origin)
	switch {
	case errors.Is(err, store.ErrTokenUsed):
		b.rates.used(who.token, who.token.Max)
		repo, _ := b.RepoName(req.Repo) // a clone URL may hold a password
		err = policy.RuleJobsPerToken.Refuse(err.Error(), "get a new token for each job").OfGrant(repo)
	case errors.Is(err, ErrOverloaded):
		b.overload.countShed()
	case errors.Is(err, store.ErrTooManyJobs):
		why := fmt.Sprintf("%s may have %d live jobs (max_jobs)", who.capped(), who.maxJobs)
		err = &policy.RetryError{After: maxJobsRetry, Why: why}
	}
	b.counters.Grants.WithLabelValues(telemetry.Result(err)).Inc()
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		b.log.Refusals.Info("job refused",
			"identity", who.Name, "subject", who.logged(),
			"rule", refusal.Rule, "reason", refusal.Reason)
		refused := store.GrantRefused{Identity: who.Name, Subject: who.Subject, Claims: who.Claims, Refusal: *refusal}
		if err := b.refused.record(ctx, refused); err != nil {
			b.log.Failures.Error("a refused request is not on record", "identity", who.Name, "error", err)
		}
	}
	return issued, err
}

func (b *Broker) issue(ctx context.Context, who *Caller, req client.Request, origin string) (*client.Issued, error) {
	s := b.settings.Load()
	if err := CheckRequest(&req); err != nil {
		return nil, err
	}
	if !b.store.Fresh() {
		return nil, permit.ErrNoStore
	}
	if b.overload.seenWithin(shedTime) {
		return nil, ErrOverloaded
	}
	var advance credential.Advance
	defer b.credentials.Revoke(&advance)
	terms, err := b.negotiate(ctx, s, who, req, &advance)
	if err != nil {
		return nil, err
	}
	b.learnKeysFor(ctx, s, &terms.Grant, terms.Labels)
	pass, passHash := passKind.mint()
	handle, handleHash := handleKind.mint()
	terms.PassHash, terms.HandleHash = passHash, handleHash
	var held policy.Holdings
	j, err := b.jobs.add(func() (*job, error) {
		stored, err := b.create(ctx, terms)
		if err != nil {
			return nil, err
		}
		b.rates.used(who.token, 1)
		held = stored.Holdings
		return b.newJob(stored), nil
	})
	if err != nil {
		return nil, err
	}

	j.issuedHere.Store(true)
	j.issuing.Store(true)
	defer func() {
		j.heard.Store(b.Now().UnixNano())
		j.issuing.Store(false)
	}()
	j.credentials.Adopt(ctx, &advance)
	g := j.Grant()
	if !b.embedded {
		origin = cmp.Or(s.PublicURL, origin)
	}
	issued := &client.Issued{
		ID: j.id, Pass: pass, SandboxPass: client.Token(token.SandboxPass(pass.Reveal())), Handle: handle,
		ExpiresAt: j.Expires(), Grant: g.Redacted(),

		GitURL:   origin + (&url.URL{Path: "/git/" + g.Forge.Name + "/" + g.Repo.Name + ".git"}).EscapedPath(),
		APIURL:   origin + "/api/" + url.PathEscape(g.Forge.Name),
		ProxyURL: origin,
		Branch:   cmp.Or(g.Continues.Branch, g.BranchPrefix+cmp.Or(req.Name, j.id)),
		Holdings: held, Heartbeat: req.Heartbeat,
	}
	if issued.CAPEM, err = gateway.AuthorityPEM(j.AuthoritySeed(), j.id, j.Latest()); err == nil {
		issued.LockedCommit, err = j.PinLockFiles(ctx)
	}
	if err == nil {
		issued.Env, err = j.lease(ctx)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		how := store.Ending{Reason: policy.Aborted, Detail: err.Error()}
		if errors.Is(err, credential.ErrNotRecorded) {
			how.Detail = credential.ErrNotRecorded.Error() // A person can read their own job's record.
		}
		return nil, errors.Join(err, b.End(ctx, j.id, how))
	}
	b.log.Info("job granted",
		"job", j.id, "identity", who.Name, "subject", who.logged(),
		"policy", g.Policy, "repo", g.Repo.Name, "expires_at", j.Expires())
	return issued, nil
}

// lease makes the job's leases, and returns their variables.
func (j *job) lease(ctx context.Context) (map[string]client.Token, error) {
	leased, err := j.credentials.Lease(ctx)
	if err != nil || leased == nil {
		return nil, upstreamProblem(err)
	}
	env := map[string]client.Token{}
	for name, value := range leased {
		env[name] = client.Token(value.Reveal())
	}
	return env, nil
}

// negotiate finds the terms on which the caller gets the job. The forge is asked
// nothing until the policy has agreed to all that it can judge alone. The job's token may be left in the advance.
func (b *Broker) negotiate(
	ctx context.Context, s *settings, who *Caller, req client.Request, advance *credential.Advance,
) (terms store.NewJob, err error) {
	ask := policy.Request{
		Policy: req.Policy, TTL: req.TTL, Branch: req.Branch, Issue: req.Issue, Isolation: req.Isolation,
	}
	if req.Repo != "" {
		if ask.Forge, ask.Repo, err = s.ResolveRepo(req.Repo); err != nil {
			return terms, policy.RuleForge.Refuse(err.Error(), "").OfGrant("")
		}
	}
	var resumed *store.Job
	if req.Resume != "" {
		if resumed, err = b.inherit(ctx, who, req.Resume, &ask); err != nil {
			return terms, err
		}
	}
	chosen, err := policy.Select(s.Policies, s.forges, who.Identity, ask)
	if err != nil {
		return terms, err
	}
	forge, _ := s.Forge(chosen.Forge)
	if ask.Upstream, err = s.upstreamName(req.Upstream, forge.Public()); err != nil {
		return terms, err
	}
	if resumed != nil && chosen.PullRequests.Upstream == policy.UpstreamParent {
		ask.Upstream = cmp.Or(ask.Upstream, resumed.Grant.Upstream.Name, policy.UpstreamNone)
	}
	key := repoKey{forge.Public(), ask.Repo}
	// What the job may read can hang on whether the repository is public at this moment.
	if chosen.DependsOnVisibility() || chosen.KeepHome || (resumed != nil && resumed.Grant.MayHoldPrivateData()) {
		b.repos.forget(key)
	}
	repo, known := b.repos.get(key, b.Now())
	if repo.Fork && chosen.PullRequests.Upstream != "" {
		b.repos.forget(key) // So can whether it may work with its upstream.
		repo, known = b.repos.get(key, b.Now())
	}
	narrow := func(repo policy.Repository) (*policy.Grant, error) {
		return chosen.Narrow(who.Identity, ask, forge.Public(), repo)
	}
	g, err := narrow(repo)
	if err != nil {
		return terms, err
	}
	if err := b.store.CheckLocks(ctx, &store.Terms{Identity: who.Name, Subject: who.Subject, Grant: *g}); err != nil {
		return terms, err
	}
	// Anyone on a public issuer has a valid token, so only those whom a policy
	// accepts may use up the identity's rate.
	if err := b.rates.allow(who, b.Now()); err != nil {
		return terms, err
	}
	if who.Accepted != nil {
		who.Accepted()
	}
	if guess, found := b.recall(key); found && !known && isPlain(req, chosen, ask, key.forge, guess.Repo) {
		if draft, err := narrow(guess.Repo); err == nil && b.confirm(ctx, key, guess, draft, advance) {
			g, known = draft, true
		}
	}
	if err := ctx.Err(); err != nil {
		return terms, err // A look-up would go on, and mint a token for nobody.
	}
	if !known {
		if repo, err = b.repository(ctx, g); err != nil {
			return terms, upstreamProblem(err)
		}
		if g, err = narrow(repo); err != nil {
			return terms, err
		}
	}
	if g, err = b.withUpstream(ctx, chosen, who.Identity, ask, g); err != nil {
		return terms, err
	}
	var earlier *policy.Grant
	if resumed != nil {
		earlier = &resumed.Grant
		if refusal := g.Inherit(resumed.ID, earlier); refusal != nil {
			return terms, refusal
		}
	}
	// A caller that declares no isolation has a sandbox of its own, and so no kept home.
	if !req.Fresh && req.Isolation != policy.IsolationUndeclared {
		g.ShareHome(chosen, who.Identity, earlier)
	}
	if err := b.checkNamedBranch(ctx, g, req); err != nil {
		return terms, err
	}
	if g.Continues.Branch != "" {
		branch, err := b.branch(ctx, g)
		if err != nil {
			return terms, upstreamProblem(err)
		}
		g.Continues.Tip, g.Continues.PullRequest = branch.Tip, branch.PullRequest.Number
		terms.PullRequest = branch.PullRequest
	}
	if !g.ReadOnly {
		if g.Signing, err = b.credentials.Signing(ctx, g.Forge); err != nil {
			return terms, problem.New(http.StatusBadGateway, "the signing key cannot sign: %v", err)
		}
	}
	terms.Terms = store.Terms{
		Name: req.Name, Identity: who.Name, Subject: who.Subject, Claims: who.Claims, Labels: req.Labels, Grant: *g,
		Isolation: req.Isolation, Heartbeat: req.Heartbeat, Resumes: req.Resume,
	}
	if terms.Ref, err = b.startRef(ctx, g, req.Ref, resumed); err != nil {
		return terms, err
	}
	terms.MaxLive, terms.Token = who.maxJobs, who.token
	return terms, nil
}

// startRef returns the ref whose lock files count for a job. A resumed job keeps those of the first, or it
// could lock whatever it liked by pushing it.
func (b *Broker) startRef(ctx context.Context, g *policy.Grant, asked string, resumed *store.Job) (string, error) {
	if asked != "" || resumed == nil {
		return asked, nil
	}
	ref := cmp.Or(resumed.Ref, resumed.Grant.Continues.Tip)
	if len(g.LockableRegistries()) == 0 {
		return ref, nil
	}
	record, err := b.store.Record(ctx, resumed.ID)
	if err != nil {
		return "", err
	}
	return cmp.Or(record.LockFiles.Commit, ref), nil
}

// inherit fills in what a request leaves to the job that it resumes.
func (b *Broker) inherit(ctx context.Context, who *Caller, id string, ask *policy.Request) (*store.Job, error) {
	old, err := b.store.Job(ctx, id)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	if err != nil || !who.started(&old.Terms) {
		reason := fmt.Sprintf("this caller has no job %q", id)
		return nil, policy.RuleResume.Refuse(reason, `"jobpass jobs list" shows the ids`).OfGrant(id)
	}
	if ask.Repo == "" {
		ask.Forge, ask.Repo = old.Grant.Forge.Name, old.Grant.Repo.Name
	}
	ask.Policy = cmp.Or(ask.Policy, old.Grant.Policy)
	return old, nil
}

// upstreamProblem explains a failure of a forge or a leaser to a runner that a
// policy has accepted. It leaves the broker's own failures as they are, and the server tells nobody of those.
func upstreamProblem(err error) error {
	_, refused := errors.AsType[*policy.Refusal](err)
	_, retry := errors.AsType[*policy.RetryError](err)
	isOwn := errors.Is(err, context.Canceled) || errors.Is(err, credential.ErrNotRecorded)
	if retry || refused || isOwn || err == nil {
		return err
	}
	if errors.Is(err, providers.ErrNotFound) {
		return problem.New(http.StatusNotFound, "%v", err)
	}
	failure := problem.New(http.StatusBadGateway, "%v", err)
	if providers.IsOutage(err) {
		failure.RetryAfter = time.Second
	}
	return failure
}
