// Package permittest builds a live job for the tests of filters. Nothing in it stands
// in for the product: the job is on a bbolt store, its permits are the real ones, and
// they send through the real providers, to loopback only.
package permittest

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"jobpass/broker/credential"
	"jobpass/broker/internal/detached"
	"jobpass/broker/internal/telemetry"
	"jobpass/broker/permit"
	"jobpass/internal/bodymem"
	"jobpass/internal/mirror"
	"jobpass/internal/scan"
	"jobpass/internal/secret"
	"jobpass/policy"
	"jobpass/store"
	"jobpass/store/backend"
	"jobpass/store/bolt"
)

// Token is the forge's credential, unless a test sets another.
const Token = "permittest-upstream-credential"

// Grant returns a grant for acme/widgets on a forge at url. It has every default, but
// enough requests to the forge for a sweep of all routes.
func Grant(kind policy.ForgeKind, url string) *policy.Grant {
	forge := policy.Forge{Name: "forge", Kind: kind, URL: url, APIURL: kind.Spec().DefaultAPIURL(url)}
	return &policy.Grant{
		Policy:       "agents",
		Forge:        forge,
		Repo:         policy.Repository{Name: "acme/widgets", ID: "1", NodeID: "R_1", DefaultBranch: "main"},
		BranchPrefix: policy.DefaultBranchPrefix,
		TTL:          policy.DefaultTTL,
		PullRequests: policy.PullRequests{Max: new(policy.DefaultPullRequests)},
		Push: policy.PushLimits{
			Size: policy.DefaultPushSize, FileSize: policy.DefaultFileSize, Objects: policy.DefaultPushObjects,
		},
		Budget: policy.Budget{
			ForgeRequests: 1_000_000, Sent: policy.DefaultSentBytes,
			LargeFiles: policy.DefaultLargeFileUpload, Branches: policy.DefaultBranches,
		},
		Isolation: policy.IsolationProcess,
	}
}

// A Job is a live job with a store of its own. Set its fields before its first request.
// A test may change what Grant returns, in which an egress rule's Key is the key itself.
type Job struct {
	*permit.Job
	// User and Token are the forge's standing credential.
	User, Token string
	// Forge, if set, takes the place of the network behind the forge's provider. It sees
	// each request with the credential on it.
	Forge http.RoundTripper
	// CAFile holds the certificate of the hosts that speak TLS.
	CAFile string

	t           testing.TB
	disk        *disk
	store       *store.Store
	credentials *credential.Service
	options     *permit.Options
	network     network
	history     *history
	cancel      context.CancelFunc
	// clock is the time as the permits see it, or nil while that is the true time.
	clock atomic.Pointer[time.Time]
}

// New returns a job with a copy of the grant. It ends with the test.
func New(t testing.TB, grant *policy.Grant) *Job {
	t.Helper()
	j := &Job{Token: Token, t: t}
	j.network.job = j
	file, err := bolt.Hold(t.Context(), filepath.Join(t.TempDir(), "store.db"))
	j.must(err)
	j.disk = &disk{Backend: file}
	masked, work := new(scan.Secrets), new(detached.Group)
	key := secret.New(rand.Text() + rand.Text())
	j.store, err = store.Open(t.Context(), j.disk, store.Options{Key: key, Secrets: masked})
	j.must(err)
	t.Cleanup(func() {
		j.cancel()
		work.Wait()
		j.network.close()
		j.disk.full.Store(false)
		j.must(j.store.Close())
	})
	j.must(j.store.Watch(t.Context(), store.Watcher{
		Held: func() []string { return nil }, Ended: func(string, store.Ending) {}, Widened: func(*store.Job) {},
	}))

	log := telemetry.NewLog(slog.New(slog.DiscardHandler))
	j.credentials = credential.New(credential.Options{
		Store: j.store, Providers: j.providers, Masked: masked,
		Work: work, Log: log, Counters: telemetry.NewCounters(), Now: time.Now,
	})
	mirrors := mirror.NewCache(t.TempDir(), 0, log.Logger)
	t.Cleanup(mirrors.Close)
	j.options = &permit.Options{Store: j.store, Work: work, Log: log, Now: j.now, Mirrors: mirrors}
	j.options.Memory = bodymem.NewPool(log.Logger)
	j.start(grant)
	return j
}

// Pool returns the memory that the job would share with others.
func (j *Job) Pool() *bodymem.Pool { return j.options.Memory }

// FillMemory has other jobs take all of that, until free is called. A request then waits for it only briefly.
func (j *Job) FillMemory() (free func()) {
	j.Pool().SetWait(10 * time.Millisecond)
	var holds []*bodymem.Hold
	for {
		hold := j.Pool().For(rand.Text()).Hold(j.t.Context(), 32<<20)
		if hold.Take() != nil {
			break
		}
		holds = append(holds, hold)
	}
	return func() {
		for _, hold := range holds {
			hold.Release()
		}
	}
}

func (j *Job) must(err error) {
	j.t.Helper()
	if err != nil {
		j.t.Fatal(err)
	}
}

func (j *Job) start(grant *policy.Grant) {
	j.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	j.cancel, j.history = cancel, new(history)
	terms := store.NewJob{Terms: store.Terms{Identity: "runner", Grant: *grant}}
	terms.PullRequest = policy.PullRequest{Number: grant.Continues.PullRequest, Head: grant.Continues.Branch}
	rand.Read(terms.PassHash[:])
	stored, err := j.store.Create(ctx, terms)
	j.must(err)
	stored.Grant = *grant
	options := *j.options
	options.Observer = j.history
	j.Job = permit.NewJob(ctx, &options, stored, j.credentials.For(ctx, stored))
}

// Advance stops the permits' clock, if it still runs, and moves it forward.
func (j *Job) Advance(by time.Duration) { j.clock.Store(new(j.now().Add(by))) }

func (j *Job) now() time.Time {
	if stopped := j.clock.Load(); stopped != nil {
		return *stopped
	}
	return time.Now()
}

// End ends the job, as a revocation would.
func (j *Job) End() {
	j.t.Helper()
	_, err := j.store.End(context.Background(), j.ID(), store.Ending{Reason: policy.Revoked})
	j.must(err)
	j.cancel()
}

// Replace ends the job, and puts in its place a new one with the same grant, which
// holds nothing and has done nothing.
func (j *Job) Replace() {
	j.t.Helper()
	j.End()
	j.start(j.Grant())
}

// HoldBranch records that the job has pushed a new branch, without asking the forge.
func (j *Job) HoldBranch(name, tip string) {
	j.t.Helper()
	j.plant(policy.Push{Updates: []policy.RefUpdate{{Ref: "refs/heads/" + name, New: tip}}}, policy.PullRequest{})
}

// HoldPullRequest records that the job has opened a pull request from a branch that it holds.
func (j *Job) HoldPullRequest(number int, head string) {
	j.t.Helper()
	open := policy.OpenPullRequest{Head: head, Base: j.Grant().Repo.DefaultBranch, Draft: true}
	j.plant(open, policy.PullRequest{Number: number})
}

func (j *Job) plant(action policy.Action, opened policy.PullRequest) {
	j.t.Helper()
	write, err := j.store.Begin(j.Context(), j.ID(), j.Grant(), action)
	j.must(err)
	j.must(j.store.Finish(j.Context(), write, policy.Outcome{Result: policy.Succeeded, PullRequest: opened}))
	j.history.planted++
}

// FillDisk makes every change of the store fail, until free is called. Reads go on.
func (j *Job) FillDisk() (free func()) {
	j.disk.full.Store(true)
	return func() { j.disk.full.Store(false) }
}

type disk struct {
	backend.Backend
	full atomic.Bool
}

func (d *disk) Update(ctx context.Context, write func(backend.Tx) error) error {
	if d.full.Load() {
		return errors.New("no space left on device")
	}
	return d.Backend.Update(ctx, write)
}

// Jobs finds live jobs by their passes, for a gateway.
type Jobs map[string]*Job

// Lookup returns the job that a pass belongs to.
func (jobs Jobs) Lookup(_ context.Context, pass string) (*permit.Job, error) {
	j := jobs[pass]
	if j == nil {
		return nil, policy.ErrUnknownPass
	}
	if err := j.CheckLive(); err != nil {
		return nil, err
	}
	return j.Job, nil
}
