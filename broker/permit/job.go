// Package permit is the one way from the gateway to the outside.
//
// A filter of the gateway parses a request into a policy.Action and calls
// Job.Authorize, which decides, records, and returns a Permit. The Permit is the only
// thing in the gateway that can send a request upstream. It has the credential added
// on the way, so no filter ever holds one.
//
// A Permit sends only what its action names, so a mistake in a filter cannot widen a
// grant. To audit that, read these files in order:
//
//	authorize.go  deciding and recording
//	terms.go      the grant and the expiry, which only a stored addition changes
//	verdicts.go   what needs a guard's verdict: a push, a large file, a request to a model
//	permit.go     what holds for every request: the permit is live, and writes once
//	egress.go     requests and tunnels to other hosts
//	locked.go     requests to a locked registry (lockfiles.go reads the lock files, checked.go checks hashes)
//	forge.go      requests to the forge, held to the rows of policy.ForgeRoutes
//	graphql.go    the same for GraphQL
//	query.go      where a GraphQL query may start
//	opened.go     the number of a new pull request, which the job comes to own
//	links.go      addresses that the forge itself gave, for downloads and large files
//	rename.go     the repository's current name
//	sign.go       signatures of commits, which need no Permit since nothing is sent
//	upstream.go   the bases of a fork's upstream, which the guard trusts
//
// The decisions themselves are pure functions in package policy.
package permit

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"jobpass/broker/credential"
	"jobpass/broker/internal/detached"
	"jobpass/broker/internal/telemetry"
	"jobpass/internal/bodymem"
	"jobpass/internal/mirror"
	"jobpass/internal/scan"
	"jobpass/policy"
	"jobpass/store"
)

// ErrNoStore is all that a job is told of the store's trouble.
var ErrNoStore = policy.Unavailable(
	errors.New("jobpass: the broker cannot reach its store, so it can allow nothing; try again shortly"),
)

// Options are what the jobs of one broker share.
type Options struct {
	Store *store.Store
	// Embedded is set in a broker that serves one command, and so has no replicas.
	Embedded bool
	Observer Observer
	// Mirrors is where lock files are read, and where a locked file waits for its check.
	Mirrors *mirror.Cache
	// Memory bounds the bodies that are held whole.
	Memory *bodymem.Pool
	Work   *detached.Group
	Log    telemetry.Log
	Now    func() time.Time
}

// An Observer hears what happened to a job after the store has, as for metrics. It
// has no say in any verdict.
type Observer interface {
	// Decided follows each Authorize. The error is nil if there is a permit.
	Decided(job *Job, action policy.Action, err error)
	// Refused follows each refusal. Its text may hold a secret, which only the store masks.
	Refused(job *Job, refusal *policy.Refusal)
	// Done follows the end of each permit, unless the outcome could not be stored.
	Done(job *Job, action policy.Action, outcome policy.Outcome)
}

// A Job is the gateway's view of a live job. It has no goroutine of its own.
type Job struct {
	opts         *Options
	ctx          context.Context
	id           string
	terms        atomic.Pointer[terms]
	created      time.Time
	generation   int
	credentials  *credential.Set
	budget       budget
	repoName     atomic.Pointer[cachedName]
	upstreamName atomic.Pointer[cachedName]
	// lock is made at its first use, which most jobs never make.
	lock func() *jobLock
	// signing counts the commits that this process has put to the key.
	signing struct {
		sync.Mutex
		asked int
	}

	mu sync.Mutex
	// baseTips are where this process has shown the job its bases to be.
	baseTips []string
	// listed is nil until the job uses Git LFS.
	listed *lru.Cache[link, struct{}]
}

// NewJob returns the view of a stored job. The caller ends ctx when the job ends.
func NewJob(ctx context.Context, opts *Options, stored *store.Job, credentials *credential.Set) *Job {
	j := &Job{opts: opts, ctx: ctx, id: stored.ID, created: stored.Created, credentials: credentials}
	j.generation = stored.Generation
	j.terms.Store(&terms{credentials.Grant(), stored.Expires})
	ref := stored.Ref
	j.lock = sync.OnceValue(func() *jobLock { return newJobLock(ref) })
	j.budget.catchUp(j.Grant(), &stored.Counts, opts.Now())
	return j
}

// ID returns the job's id.
func (j *Job) ID() string { return j.id }

// Context ends when the job does. Whatever is done for the job stops with it.
func (j *Job) Context() context.Context { return j.ctx }

// Memory returns the job's way to memory for a body that is held whole.
func (j *Job) Memory() bodymem.Share { return j.opts.Memory.For(j.id) }

// AuthoritySeed is the secret from which the job's certificate authority is derived.
// Every replica gets the same one.
func (j *Job) AuthoritySeed() [32]byte { return j.opts.Store.AuthoritySeed(j.id, j.generation) }

// Holdings reads what the job owns now, as stored.
func (j *Job) Holdings(ctx context.Context) (policy.Holdings, error) {
	held, err := j.opts.Store.Holdings(ctx, j.id)
	return held, j.opts.StoreFailure(ctx, err)
}

// Secrets returns the secret values that the job was handed, or nil if there are
// none. Nothing that it writes to the forge may hold one.
func (j *Job) Secrets(ctx context.Context) (*scan.Secrets, error) {
	leased, err := j.credentials.Leased(ctx)
	return leased, j.opts.StoreFailure(ctx, err)
}

// CheckLive returns an error if nothing may be done for the job now: it has ended, or
// the store has been silent for so long that it might have.
func (j *Job) CheckLive() error {
	switch {
	case !j.opts.Store.Fresh():
		return ErrNoStore
	case j.ctx.Err() != nil || !j.opts.Now().Before(j.Expires()):
		return policy.ErrUnknownPass
	}
	return nil
}

// StoreFailure logs an error of the store, and returns one that a job may see. For
// nil it returns nil.
func (o *Options) StoreFailure(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrEnded), errors.Is(err, store.ErrNotFound):
		return policy.ErrUnknownPass
	case ctx.Err() == nil:
		o.Log.Failures.Error("the store failed", "error", err)
	}
	return ErrNoStore
}
