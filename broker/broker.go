// Package broker runs a job's life: it exchanges an identity for a pass, takes the
// runner's heartbeats, and ends the job when it is finished, revoked, expired or
// abandoned.
//
// What a live job may do is the matter of package permit, and its real credentials that
// of package credential. Package server puts a Broker on the network.
//
// The store is the truth. What a broker holds in memory is a cache, which it stops
// trusting after five seconds without word from the store, so any number of
// replicas can serve any job.
package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"jobpass/broker/credential"
	"jobpass/broker/internal/concurrency"
	"jobpass/broker/internal/detached"
	"jobpass/broker/internal/telemetry"
	"jobpass/broker/permit"
	"jobpass/gateway"
	"jobpass/internal/bodymem"
	"jobpass/internal/config"
	"jobpass/internal/mirror"
	"jobpass/internal/scan"
	"jobpass/store"
	"jobpass/store/open"
)

// Options configure a broker.
type Options struct {
	Config   *config.Config
	StateDir string
	// Clones are those of a runner in the same process, from which the guard's mirrors start. A server has none.
	Clones mirror.Clones
	// Log defaults to discarding everything.
	Log *slog.Logger
	// Now defaults to time.Now.
	Now func() time.Time
}

// A Broker issues and ends jobs.
type Broker struct {
	log      telemetry.Log
	counters *telemetry.Counters
	clock    func() time.Time
	// embedded is set in the process of one command, which shares its store with others.
	embedded bool
	stateDir string
	clones   mirror.Clones
	// secrets are the values that are masked in the record and the log.
	secrets *scan.Secrets

	settings    atomic.Pointer[settings]
	old         oldSettings
	store       *store.Store
	credentials *credential.Service
	permits     *permit.Options
	// gateway is nil in a broker that serves no job.
	gateway *gateway.Gateway

	// changing is held while settings go on record, and recorded are the proofs of the last that did.
	changing sync.Mutex
	recorded *proofs

	jobs    jobTable
	repos   repoCache
	rates   *rates
	refused *refusedGrants
	// lookups and handleLookups limit the searches for passes and for handles, which may be made up.
	lookups, handleLookups concurrency.Limit
	// attesting limits the posts of evidence for which no runner waits.
	attesting *semaphore.Weighted
	// creating limits the new jobs that are at the store.
	creating *semaphore.Weighted
	overload overload
	hearing  hearing
	// reapFailing is set while the attempts to end the jobs that are over fail.
	reapFailing atomic.Bool
	// minFreeSpace is the constant of that name, which tests raise.
	minFreeSpace atomic.Uint64

	// ctx ends when the broker closes, and stopping when it starts to stop.
	ctx, stopping     context.Context
	cancel, beginStop context.CancelFunc
	loops             sync.WaitGroup
	work              detached.Group
	closing           sync.Once
}

// Open starts the broker of a server. It takes up the jobs and the revocations that
// the store holds. The caller must Close it.
func Open(ctx context.Context, opts Options) (*Broker, error) { return start(ctx, opts, false) }

func start(ctx context.Context, opts Options, embedded bool) (_ *Broker, err error) {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.Now == nil {
		opts.Now = time.Now
	}
	secrets := new(scan.Secrets)
	opts.Log = secrets.MaskLog(opts.Log)
	b := &Broker{
		log: telemetry.NewLog(opts.Log), counters: telemetry.NewCounters(),
		clock: opts.Now, embedded: embedded, secrets: secrets, stateDir: opts.StateDir, rates: newRates(),
		lookups:       concurrency.NewLimit(maxLookups, "look-ups of unknown tokens"),
		handleLookups: concurrency.NewLimit(maxHandleLookups, "look-ups of unknown handles"),
		attesting:     semaphore.NewWeighted(maxAttesting),
		clones:        opts.Clones,
		creating:      semaphore.NewWeighted(maxCreating),
	}
	b.minFreeSpace.Store(minFreeSpace)
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.stopping, b.beginStop = context.WithCancel(b.ctx)
	defer func() {
		if err != nil {
			err = errors.Join(err, b.release())
		}
	}()

	s, err := b.load(ctx, opts.Config)
	if err != nil {
		return nil, err
	}
	b.settings.Store(s)
	openStore := open.Server
	if embedded {
		openStore = open.Embedded
	}
	if b.store, err = openStore(ctx, b.storeOptions(s)); err != nil {
		return nil, err
	}
	b.refused = newRefusedGrants(b.store, b.Now)
	b.credentials = credential.New(credential.Options{
		Store: b.store, Providers: b.allProviders, Masked: secrets, Embedded: embedded,
		Work: &b.work, Log: b.log, Counters: b.counters, Now: b.Now,
	})
	b.permits = &permit.Options{
		Store: b.store, Embedded: embedded, Observer: observer{b}, Work: &b.work, Log: b.log, Now: b.Now,
		Mirrors: mirror.NewCache(b.mirrorDir(), int64(s.MirrorSize), b.log.Logger),
		Memory:  bodymem.NewPool(b.log.Failures),
	}
	if err := b.recordSettings(ctx, s); err != nil {
		return nil, err
	}
	watcher := store.Watcher{Held: b.jobs.ids, Ended: b.ended, Widened: b.jobs.update}
	// An embedded broker hears of the jobs of other runs too, whose configuration it lacks.
	if !embedded {
		watcher.EndedAfterPush = b.attestLater
	}
	if err := b.store.Watch(b.ctx, watcher); err != nil {
		return nil, err
	}
	if _, err := b.store.Reap(ctx, b.Now()); err != nil {
		return nil, err
	}
	resume := b.store.RetryNow
	if b.alone() {
		resume = b.store.TakeOver
	}
	if err := resume(ctx); err != nil {
		return nil, err
	}
	b.hearing.noteDeaf(b.Now())
	b.loops.Go(b.sweepLoop)
	b.loops.Go(func() { b.every(refusedGrantsInterval, b.flushRefusedGrants) })
	b.loops.Go(func() { b.every(reapInterval, b.reap) })
	b.loops.Go(func() { b.credentials.Run(b.ctx) })
	if !embedded {
		b.loops.Go(b.adoptLoop)
		b.loops.Go(func() { b.every(filesInterval, func() { b.freshProofs(b.settings.Load()) }) })
		b.loops.Go(func() { b.every(filesInterval, b.recordChangedFiles) })
	}
	return b, nil
}

// StartGateway starts the broker's one gateway, which closes with it. The gateway finds
// jobs through the argument, which must get them from Lookup.
func (b *Broker) StartGateway(jobs gateway.Jobs) (_ *gateway.Gateway, err error) {
	b.gateway, err = gateway.New(gateway.Options{
		Jobs: jobs, Log: b.log.Logger, Clones: b.clones,
		MirrorDir: b.mirrorDir(), MirrorSize: int64(b.settings.Load().MirrorSize),
	})
	return b.gateway, err
}

// alone reports whether no other process uses the store. A server holds its file alone.
func (b *Broker) alone() bool { return !b.embedded && b.settings.Load().Store == "" }

func (b *Broker) mirrorDir() string { return filepath.Join(b.stateDir, "mirrors") }

// Store returns the store, for reading the record.
func (b *Broker) Store() *store.Store { return b.store }

// Telemetry returns the log, which masks secrets, and the counters.
func (b *Broker) Telemetry() (telemetry.Log, *telemetry.Counters) { return b.log, b.counters }

// Embedded reports whether the broker came from OpenEmbedded.
func (b *Broker) Embedded() bool { return b.embedded }

// LiveJobs returns how many live jobs this process holds.
func (b *Broker) LiveJobs() int { return b.jobs.size() }

// Certificate returns the one that the settings in force give, or nil for plain HTTP.
func (b *Broker) Certificate() *tls.Certificate {
	return b.settings.Load().proofs.latest.Load().certificate
}

// BeginStop tells the broker that no new request can reach it. From then on a missing
// heartbeat ends no job.
func (b *Broker) BeginStop() { b.beginStop() }

// CheckReady returns why the broker cannot take requests now, if it cannot.
func (b *Broker) CheckReady() error {
	switch {
	case b.stopping.Err() != nil:
		return detached.ErrStopping
	case !b.store.Fresh():
		return permit.ErrNoStore
	}
	return nil
}

// Now reads the broker's clock. The time has no monotonic reading, so a deadline passes
// while the machine sleeps.
func (b *Broker) Now() time.Time { return b.clock().Round(0) }

// Close cuts the connections that are left, makes the revocations that are due, and
// closes the store. A server's live jobs stay live, for its next start or a replica.
func (b *Broker) Close() error {
	b.stop()
	return b.release()
}

// stop is Close, but leaves the store open.
func (b *Broker) stop() {
	b.closing.Do(func() {
		b.cancel()
		b.loops.Wait()
		b.jobs.dropAll()
		if b.gateway != nil {
			if err := b.gateway.Close(); err != nil {
				b.log.Info("the gateway did not close cleanly", "error", err)
			}
		}
		b.work.Wait()
		b.permits.Mirrors.Close()
		b.storeEndings()
		b.credentials.Drain()
		b.flushRefusedGrants()
	})
}

// release closes the store and the providers, if start got as far as making them.
func (b *Broker) release() (err error) {
	b.cancel()
	if b.store != nil {
		b.credentials.GiveUp()
		err = b.store.Close()
	}
	b.old.close(time.Time{})
	if s := b.settings.Load(); s != nil {
		s.providers.Close()
	}
	return err
}

// every calls f at intervals until the broker closes.
func (b *Broker) every(interval time.Duration, f func()) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for {
		select {
		case <-b.ctx.Done():
			return
		case <-tick.C:
			f()
		}
	}
}
