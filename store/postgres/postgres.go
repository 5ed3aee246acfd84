// Package postgres keeps a store in PostgreSQL, where any number of replicas share it.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"jobpass/internal/secret"
	"jobpass/migrations"
	"jobpass/store/backend"
)

const (
	versionTable   = "jobpass_migrations"
	selectSchema   = "SELECT coalesce(max(version_id), 0) FROM " + versionTable
	channel        = "jobpass_ended"
	connectTimeout = 5 * time.Second
	// listenCheck is how long the listening connection may be silent before it is pinged.
	listenCheck = 10 * time.Second
	// maxPageBytes is the size past which a page of events ends.
	maxPageBytes = 4 << 20
	// defaultReaders is how many connections a process reads through, unless it has more processors.
	defaultReaders = 8
	// writers is one each for a commit that is ending, one that has its turn, and one that waits for it.
	writers = 3

	// Every query here is written for an index, and the tables grow too fast for the planner to know better:
	// a plan that it made for an empty table would be used for a full one.
	planByIndex = `SET enable_seqscan = off; SET enable_bitmapscan = off;
		SET jit = off; SET plan_cache_mode = force_generic_plan`

	// The server's timeout for idle transactions does not run in the middle of a round trip. A writer whose machine
	// vanished there would keep the lock until TCP gave up, which by default takes two hours.
	noticeLostPeer = `SET tcp_keepalives_idle = '5s'; SET tcp_keepalives_interval = '1s';
		SET tcp_keepalives_count = 5; SET tcp_user_timeout = '10s'`
)

var (
	beginRead = []string{`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`}

	// A writer holds the lock that all others need. If its process freezes or its
	// network goes, the server ends the transaction. And whatever the server's
	// default, a commit is on disk when it returns.
	beginWrite = []string{
		`BEGIN ISOLATION LEVEL READ COMMITTED`,
		`SET LOCAL idle_in_transaction_session_timeout = '10s'`,
		`SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`,
		`SELECT FROM jobpass_head FOR UPDATE`,
	}
)

// A Database is a backend.Backend.
type Database struct {
	// Commits have connections of their own, so that none waits behind a crowd of readers.
	pool, writers *pgxpool.Pool
	name          string
	// schema is the newest that this release knows.
	schema int64
}

// Open connects to the database at a URL, and creates or upgrades the tables. If
// they are current it changes nothing, so a role that can only read will do for reading.
func Open(ctx context.Context, url secret.Value) (*Database, error) { return open(ctx, url, true) }

// OpenExisting is Open for a database that has the tables already. Any other is an
// error, since the wrong database would read as a record with nothing to find.
func OpenExisting(ctx context.Context, url secret.Value) (*Database, error) {
	return open(ctx, url, false)
}

func open(ctx context.Context, url secret.Value, create bool) (*Database, error) {
	cfg, err := pgxpool.ParseConfig(url.Reveal())
	if err != nil {
		// pgx's own error quotes the URL, and hides the password only if it can parse it.
		return nil, errors.New("store: this is not a valid PostgreSQL URL, or a file that it names is missing; " +
			"write postgres://USER:PASSWORD@HOST/DATABASE, with special characters percent-encoded")
	}
	conn := cfg.ConnConfig
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "jobpass"
	}
	address := net.JoinHostPort(conn.Host, strconv.Itoa(int(conn.Port)))
	d := &Database{name: "postgres://" + address + "/" + conn.Database}
	if !strings.Contains(url.Reveal(), "pool_max_conns") {
		cfg.MaxConns = max(cfg.MaxConns, defaultReaders)
	}
	if err := d.makePools(ctx, cfg); err != nil {
		return nil, fmt.Errorf("%s: %w", d.name, err)
	}
	if err := d.migrate(ctx, create); err != nil {
		d.Close()
		return nil, fmt.Errorf("%s: %w", d.name, err)
	}
	return d, nil
}

func (d *Database) makePools(ctx context.Context, cfg *pgxpool.Config) (err error) {
	// A transaction that finds its connection dead starts again, so a ping would only add a round trip.
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	cfg.AfterConnect = execOnConnect(planByIndex)
	forWriters := cfg.Copy()
	forWriters.AfterConnect = execOnConnect(planByIndex + ";" + noticeLostPeer)
	forWriters.MaxConns, forWriters.MinConns, forWriters.MinIdleConns = writers, 0, 0
	if d.pool, err = pgxpool.NewWithConfig(ctx, cfg); err != nil {
		return err
	}
	if d.writers, err = pgxpool.NewWithConfig(ctx, forWriters); err != nil {
		d.pool.Close()
	}
	return err
}

func execOnConnect(sql string) func(context.Context, *pgx.Conn) error {
	return func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql)
		return err
	}
}

func (d *Database) migrate(ctx context.Context, create bool) error {
	steps, err := migrations.Postgres()
	if err != nil {
		return err
	}
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 300))
	if err != nil {
		return err
	}
	db := stdlib.OpenDBFromPool(d.pool)
	defer db.Close()
	provider, err := goose.NewProvider(goose.DialectPostgres, db, steps,
		goose.WithTableName(versionTable), goose.WithSessionLocker(locker), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	sources := provider.ListSources()
	d.schema = sources[len(sources)-1].Version

	const undefinedTable = "42P01"
	var version int64
	err = d.pool.QueryRow(ctx, selectSchema).Scan(&version)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); err != nil && (!ok || pgErr.Code != undefinedTable) {
		return fmt.Errorf("%w; check store: in the configuration, and that the database is up", err)
	}
	switch {
	case version > d.schema:
		return backend.NewerFormat(version, d.schema)
	case version == d.schema:
		return nil
	case version == 0 && !create:
		return errors.New(`it holds no store; check store: in the configuration, ` +
			`or make one with "jobpass serve" or "jobpass store copy"`)
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("creating or upgrading the tables: %w; the role needs the right to create tables", err)
	}
	return nil
}

// Name implements backend.Backend.
func (d *Database) Name() string { return d.name }

// View implements backend.Backend.
func (d *Database) View(ctx context.Context, read func(backend.Rows) error) error {
	return d.begin(ctx, d.pool, beginRead).transact(func(r *rows) error { return read(r) })
}

// Update implements backend.Backend.
func (d *Database) Update(ctx context.Context, write func(backend.Tx) error) error {
	return d.begin(ctx, d.writers, beginWrite).transact(func(r *rows) error { return write(r) })
}

func (d *Database) begin(ctx context.Context, pool *pgxpool.Pool, statements []string) *rows {
	r := &rows{ctx: ctx, pool: pool, schema: d.schema}
	for _, sql := range statements {
		r.exec(sql)
	}
	return r
}

// Watch implements backend.Backend. A notification says only that there is something
// to read, so one that is lost costs time and nothing else.
func (d *Database) Watch(ctx context.Context, wake func()) {
	for ctx.Err() == nil {
		d.listen(ctx, wake)
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

func (d *Database) listen(ctx context.Context, wake func()) {
	conn, err := pgx.ConnectConfig(ctx, d.pool.Config().ConnConfig)
	if err != nil {
		return
	}
	defer conn.Close(ctx)
	for _, err = conn.Exec(ctx, "LISTEN "+channel); err == nil; {
		wake()
		wait, cancel := context.WithTimeout(ctx, listenCheck)
		_, err = conn.WaitForNotification(wait)
		cancel()
		if pgconn.Timeout(err) && ctx.Err() == nil {
			wait, cancel := context.WithTimeout(ctx, connectTimeout)
			err = conn.Ping(wait)
			cancel()
		}
	}
}

// Close implements backend.Backend.
func (d *Database) Close() error {
	d.pool.Close()
	d.writers.Close()
	return nil
}
