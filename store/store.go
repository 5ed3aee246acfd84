// Package store keeps jobs, the credentials that must be revoked, and the audit log.
//
// Every method of [Store] that changes something is one transaction, which checks
// its own conditions and appends its own events, so no change is ever stored
// without its record. The rules are here; store/bolt and store/postgres only keep
// rows, and store/open picks between them.
//
// Events are numbered, and each holds the hash of the one before. The newest hash
// and each job's row are authenticated with the state key, so whoever can write the
// database but has no key can neither rewrite the log unnoticed nor make up a job.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"jobpass/internal/scan"
	"jobpass/internal/secret"
	"jobpass/store/backend"
)

// The errors that callers tell apart. A verdict against a job is a *policy.Refusal.
var (
	ErrNotFound = errors.New("no such job")
	// ErrEnded also covers a job that has expired and is not yet reaped.
	ErrEnded = errors.New("the job has ended")
	// ErrLive is for what only an ended job has, such as a receipt.
	ErrLive        = errors.New("the job has not ended yet")
	ErrTooManyJobs = errors.New("the identity has as many live jobs as its max_jobs allows")
	ErrTokenUsed   = errors.New("the identity token has started as many jobs as jobs_per_token allows")
	ErrWrongKey    = errors.New("the state key is not the one that this store uses")
	ErrDamaged     = backend.ErrDamaged
	// ErrInvalid is wrapped by the error for a filter, cursor or span that makes no sense.
	ErrInvalid = errors.New("invalid request")
)

// A Hash is a SHA-256 sum. Its text is hexadecimal.
type Hash = backend.Hash

// Options configure a Store.
type Options struct {
	// Key is the state key. It seals tokens, and the signing key is derived from it.
	Key secret.Value
	// NextKey, if set, is the one that a rotation moves to. It also opens a store that has moved.
	NextKey secret.Value
	// ReadKeys, if set, is asked when the store has, or is to get, a key that is neither of those.
	ReadKeys KeyReader
	// NoKey says why Key is missing, for a caller that can do with reading. Whatever
	// needs the key then fails with it.
	NoKey error
	// Owner tags the jobs of this process, and Dead reports whether the process
	// behind another tag is gone. Both are unset in a server, whose jobs outlive it.
	Owner string
	Dead  func(owner string) bool
	// Wake, if set, tells the process behind another tag that one of its jobs has ended or been widened.
	Wake func(owner string)
	// Now defaults to time.Now.
	Now func() time.Time
	// Secrets masks all that is stored: its own values, and credentials of any format that
	// package scan knows. Without it the store makes an empty one, and it adds its key.
	Secrets *scan.Secrets
	// Log hears of failures in the background. It defaults to discarding them.
	Log *slog.Logger
}

// A Store is safe for concurrent use, and concurrent changes share a commit.
type Store struct {
	db   backend.Backend
	opts Options
	log  string // the id of the audit log
	// keys are the latest that this process has seen in force, and nil without the state key.
	keys  atomic.Pointer[keyring]
	given atomic.Pointer[givenKeys]
	// locks is the set that was last read or written, and enforced the last that Reap has applied.
	locks, enforced atomic.Pointer[lockSet]
	// commitFailed is set from a commit that failed until one stores something.
	commitFailed atomic.Bool
	// sawAllOwners is set once Reap has asked after the owner of every live job.
	sawAllOwners atomic.Bool
	// counter is this process's name in state.Counters.
	counter string

	writes   chan *write
	stop     context.CancelFunc
	stopped  <-chan struct{}
	running  sync.WaitGroup
	closing  sync.Once
	closeErr error

	heartbeats gatherer[map[string]bool]
	jobReads   gatherer[jobRows]

	counts    counts
	announced signal
	queued    signal
	heard     atomic.Pointer[time.Time]
}

// Open starts a store on db, which it owns from then on, even when it fails.
func Open(ctx context.Context, db backend.Backend, opts Options) (*Store, error) {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.Secrets == nil {
		opts.Secrets = new(scan.Secrets)
	}
	s := &Store{db: db, opts: opts, counter: rand.Text()[:counterLength], writes: make(chan *write, maxBatch)}
	s.locks.Store(noLocks)
	s.enforced.Store(noLocks)
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(s.describe(err), db.Close())
	}
	background, stop := context.WithCancel(context.Background())
	s.stop, s.stopped = stop, background.Done()
	s.running.Go(func() { s.commitLoop(background) })
	s.running.Go(func() { s.flushLoop(background) })
	return s, nil
}

// start checks the key against the store's, and gives a new store its first head.
func (s *Store) start(ctx context.Context) error {
	keys := []secret.Value{s.opts.Key}
	if s.opts.NextKey.Reveal() != "" {
		keys = append(keys, s.opts.NextKey)
	}
	if s.opts.NoKey != nil {
		s.opts.Secrets.Add("the state key", s.opts.Key)
		keys = nil
	}
	given, err := s.derive(keys, s.opts.ReadKeys)
	if err != nil {
		return err
	}
	s.given.Store(given)
	var h head
	err = s.db.View(ctx, func(rows backend.Rows) (err error) { h, err = readHead(rows); return err })
	if errors.Is(err, errNoHead) && keys != nil {
		// A store that is made in the middle of a rotation would be left behind with the old key.
		newest := given.rings[len(given.rings)-1]
		err = s.db.Update(ctx, func(tx backend.Tx) (err error) { h, err = firstHead(tx, newest); return err })
	}
	if err != nil {
		return err
	}
	s.log = h.Log
	s.heard.Store(new(time.Now()))
	if keys == nil {
		return nil
	}
	ring, err := s.findKey(ctx, h.Key)
	if err != nil {
		return fmt.Errorf("%w; point state_key at that one, or start a new store elsewhere", err)
	}
	ring, err = ring.forHead(h)
	s.keys.Store(ring)
	return err
}

// Name says where the store is.
func (s *Store) Name() string { return s.db.Name() }

// Close stores what has been counted and closes the database.
func (s *Store) Close() error {
	s.closing.Do(func() {
		s.counts.finishAll()
		err := s.Flush(context.Background())
		s.stop()
		s.running.Wait()
		s.closeErr = errors.Join(err, s.db.Close())
	})
	return s.closeErr
}

// now is as precise as every backend can store.
func (s *Store) now() time.Time { return s.opts.Now().UTC().Truncate(time.Microsecond) }

func (s *Store) view(ctx context.Context, read func(backend.Rows) error) error {
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	return s.describe(s.db.View(ctx, read))
}

// A snapshot is one consistent state of the database, with the keys that were in force in it.
type snapshot struct {
	backend.Rows
	head head
	// keys is nil without the state key.
	keys *keyring
}

// viewWithKeys is view for whatever checks or unseals a row. The keys may be rotated at any
// moment, so a row is good only with those of its own snapshot.
func (s *Store) viewWithKeys(ctx context.Context, read func(snapshot) error) error {
	return s.viewReading(ctx, backend.Reads{}, read)
}

// viewReading is viewWithKeys for a view that knows which rows it will read.
func (s *Store) viewReading(ctx context.Context, reads backend.Reads, read func(snapshot) error) error {
	known := s.keys.Load()
	return s.view(ctx, func(rows backend.Rows) error {
		rows.Expect(reads)
		v, err := s.snapshotOf(ctx, rows, known)
		if err != nil {
			return err
		}
		return read(v)
	})
}

func (s *Store) snapshotOf(ctx context.Context, rows backend.Rows, known *keyring) (v snapshot, err error) {
	if v.head, err = readHead(rows); err == nil {
		v.Rows = rows
		v.keys, err = s.keysAt(ctx, known, v.head)
	}
	return v, err
}

// viewOne is view for a function that returns one value.
func viewOne[T any](ctx context.Context, s *Store, get func(backend.Rows) (T, error)) (value T, err error) {
	err = s.view(ctx, func(rows backend.Rows) (err error) {
		value, err = get(rows)
		return err
	})
	return value, err
}

// describe names the store in an error that is its own fault.
func (s *Store) describe(err error) error {
	if err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrInvalid) {
		return err
	}
	return backend.Explain(s.Name(), err)
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}
