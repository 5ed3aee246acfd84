// Package open opens the stores that a configuration and a state folder call for.
//
// A state folder has up to two. A server holds ServerFile, unless it is configured
// for PostgreSQL. Runs without a server take turns at RunsFile.
package open

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"jobpass/internal/config"
	"jobpass/internal/scan"
	"jobpass/internal/secret"
	"jobpass/store"
	"jobpass/store/backend"
	"jobpass/store/bolt"
	"jobpass/store/postgres"
)

// The files of a state folder.
const (
	ServerFile = "server.db"
	RunsFile   = "runs.db"
	KeyFile    = "state.key"

	nextKeyFile  = "state.key.next"
	rotationLock = "rotation.lock"
)

// Options say where the stores are.
type Options struct {
	Config   *config.Config
	StateDir string
	// Resolve reads the references in the configuration's store and state_key.
	Resolve func(context.Context, secret.Ref) (secret.Value, error)
	// Now, Log and Secrets are passed on to the store.
	Secrets *scan.Secrets
	Now     func() time.Time
	Log     *slog.Logger
}

func (o Options) path(name string) string { return filepath.Join(o.StateDir, name) }

func (o Options) has(name string) bool {
	_, err := os.Lstat(o.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (o Options) makeFolder() error {
	if err := os.MkdirAll(o.StateDir, 0o700); err != nil {
		return fmt.Errorf("the state folder cannot be made: %w; choose another with --state-dir", err)
	}
	return nil
}

// A closer is a backend that has something to do before it closes.
type closer struct {
	backend.Backend
	before func()
}

func (c *closer) Close() error {
	if c.before != nil {
		c.before()
	}
	return c.Backend.Close()
}

// Server opens the store of "jobpass serve". While it holds a file, it answers the
// state folder's other commands through a socket beside it.
func Server(ctx context.Context, o Options) (*store.Store, error) {
	if err := o.makeFolder(); err != nil {
		return nil, err
	}
	options, err := o.storeOptions(ctx, o.Config.Store != "", true)
	if err != nil {
		return nil, err
	}
	if o.Config.Store != "" {
		db, err := connect(ctx, o, o.Config.Store, postgres.Open)
		if err != nil {
			return nil, err
		}
		return store.Open(ctx, db, options)
	}
	file, err := bolt.Hold(ctx, o.path(ServerFile))
	if errors.Is(err, bolt.ErrHeld) {
		return nil, fmt.Errorf("%w; stop that one, choose another --state-dir, or run replicas on PostgreSQL", err)
	}
	if err != nil {
		return nil, err
	}
	db := &closer{Backend: file}
	s, err := store.Open(ctx, db, options)
	if err != nil {
		return nil, err
	}
	if db.before, err = serveSocket(o.StateDir, s); err != nil && o.Log != nil {
		o.Log.Warn("other commands will need --server to read the store", "error", err)
	}
	return s, nil
}

// Embedded opens the store of a run without a server. Its jobs are tagged with this
// process, and its Reap ends those of runs that have died.
func Embedded(ctx context.Context, o Options) (*store.Store, error) {
	if err := o.makeFolder(); err != nil {
		return nil, err
	}
	options, err := o.storeOptions(ctx, false, true)
	if err != nil {
		return nil, err
	}
	file, err := bolt.Share(ctx, o.path(RunsFile))
	if err != nil {
		return nil, err
	}
	all := owners(o.path(ownersFolder))
	owner, leave, err := all.join()
	if err != nil {
		return nil, err
	}
	options.Owner, options.Dead, options.Wake = owner, all.dead, all.ring
	return store.Open(ctx, &closer{withBell{file, all, owner}, leave}, options)
}

// All opens every store that exists, the server's first, and creates none. They can
// be read without the state key; what needs it fails with the reason.
func All(ctx context.Context, o Options) (all []store.Admin, err error) {
	add := func(s store.Admin, failure error) {
		if err = failure; err == nil {
			all = append(all, s)
		}
	}
	if o.Config.Store != "" {
		add(o.existing(ctx, true, func() (backend.Backend, error) {
			return connect(ctx, o, o.Config.Store, postgres.OpenExisting)
		}))
	} else if o.has(ServerFile) {
		add(o.serverFile(ctx))
	}
	if err == nil && o.has(RunsFile) {
		add(o.existing(ctx, false, func() (backend.Backend, error) { return bolt.Share(ctx, o.path(RunsFile)) }))
	}
	if err == nil && len(all) == 2 {
		err = distinct(ctx, all[0], all[1])
	}
	if err != nil {
		for _, s := range all {
			s.Close()
		}
		return nil, err
	}
	return all, nil
}

// distinct refuses a copy beside its source, which would count every job twice.
func distinct(ctx context.Context, server, runs store.Log) error {
	a, errA := server.Status(ctx)
	b, errB := runs.Status(ctx)
	if err := cmp.Or(errA, errB); err != nil || a.Log != b.Log {
		return err
	}
	return fmt.Errorf("%s holds a copy of the log in %s; move that file out of the state folder",
		server.Name(), runs.Name())
}

func (o Options) serverFile(ctx context.Context) (store.Admin, error) {
	if admin := dialSocket(ctx, o.StateDir); admin != nil {
		return admin, nil
	}
	s, err := o.existing(ctx, false, func() (backend.Backend, error) { return bolt.Share(ctx, o.path(ServerFile)) })
	if errors.Is(err, bolt.ErrHeld) {
		return nil, fmt.Errorf("%w, and its socket does not answer; ask it with --server URL --identity REF", err)
	}
	return s, err
}

// existing opens a store that must not be created. With a wrong or missing key it opens for reading only.
func (o Options) existing(ctx context.Context, inPostgres bool, openDB openBackend) (store.Admin, error) {
	options, _ := o.storeOptions(ctx, inPostgres, false)
	options.Wake = owners(o.path(ownersFolder)).ring
	for {
		db, err := openDB()
		if err != nil {
			return nil, err
		}
		s, err := store.Open(ctx, db, options)
		if err == nil {
			return s, nil
		}
		if !errors.Is(err, store.ErrWrongKey) {
			return nil, err
		}
		options.NoKey = err
	}
}

type (
	openBackend  func() (backend.Backend, error)
	openPostgres func(ctx context.Context, url secret.Value) (*postgres.Database, error)
)

// connect connects to a PostgreSQL URL, or to the one behind a secret reference.
func connect(ctx context.Context, o Options, where string, open openPostgres) (backend.Backend, error) {
	url := secret.New(where)
	if !strings.HasPrefix(where, "postgres://") && !strings.HasPrefix(where, "postgresql://") {
		if secret.Ref(where).Check() != nil {
			return nil, errors.New("a store is a postgres:// URL, or a reference to one such as env:DATABASE_URL")
		}
		var err error
		if url, err = o.Resolve(ctx, secret.Ref(where)); err != nil {
			return nil, fmt.Errorf("store: %w", err)
		}
	}
	db, err := open(ctx, url)
	if err != nil {
		return nil, err
	}
	return db, nil
}
