package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A statement waits to be sent. If it returns rows, read gets them, and may be called twice.
type statement struct {
	sql  string
	args []any
	read func(pgx.Rows) error
}

// rows implements backend.Tx. It sends nothing until it needs an answer: the transaction's
// start travels with its first read, and its writes with the next read or the commit. So one
// whose reads were all expected takes two round trips, and holds the writers' lock for one.
type rows struct {
	ctx    context.Context
	pool   *pgxpool.Pool
	schema int64
	// conn is nil until the first round trip.
	conn   *pgxpool.Conn
	queued []statement
	tables
	// lastRead is set when the next round trip is to end the transaction, and over once it has.
	lastRead, over bool
	wrote          bool
	announced      bool
	// failed is the first error, after which the transaction is of no more use.
	failed error
}

func (r *rows) transact(run func(*rows) error) error {
	defer r.release()
	if err := run(r); err != nil {
		return err
	}
	if r.over {
		return r.failed
	}
	if r.announced {
		r.queue("NOTIFY " + channel)
	}
	r.queue("COMMIT")
	return r.send()
}

func (r *rows) release() {
	if r.conn == nil {
		return
	}
	const idle = 'I'
	if r.conn.Conn().PgConn().TxStatus() != idle {
		_, _ = r.conn.Exec(r.ctx, "ROLLBACK") // If it fails, the pool closes the connection.
	}
	r.conn.Release()
	r.conn = nil
}

// queue adds a statement, behind the changes that were applied before it.
func (r *rows) queue(sql string, args ...any) {
	r.queueChanges()
	r.exec(sql, args...)
}

func (r *rows) exec(sql string, args ...any) {
	r.queued = append(r.queued, statement{sql: sql, args: args})
}

// flush sends what is queued, and fetches the rows that are expected.
func (r *rows) flush() error {
	r.queueChanges()
	r.queueExpected()
	if r.lastRead {
		r.exec("COMMIT")
	}
	err := r.send()
	r.over = r.lastRead
	return err
}

// send makes one round trip.
func (r *rows) send() error {
	defer func() { r.queued = nil }()
	if r.over && r.failed == nil {
		r.failed = errors.New("a view has read more than it said that it would")
	}
	if r.failed != nil {
		return r.failed
	}
	safeToRepeat := r.conn == nil && !r.wrote
	r.failed = r.sendOnce()
	lost := r.failed != nil && r.conn != nil && r.conn.Conn().IsClosed()
	if lost && safeToRepeat && r.ctx.Err() == nil {
		// After a restart of the server every pooled connection is dead.
		r.release()
		r.pool.Reset()
		r.failed = r.sendOnce()
	}
	return r.failed
}

func (r *rows) sendOnce() (err error) {
	if r.conn == nil {
		if r.conn, err = r.pool.Acquire(r.ctx); err != nil {
			return err
		}
	}
	var batch pgx.Batch
	for _, s := range r.queued {
		if queued := batch.Queue(s.sql, s.args...); s.read != nil {
			queued.Query(s.read)
		}
	}
	return r.conn.SendBatch(r.ctx, &batch).Close()
}

// ask runs a query at once.
func (r *rows) ask(read func(pgx.Rows) error, sql string, args ...any) error {
	r.queueChanges()
	r.queued = append(r.queued, statement{sql, args, read})
	return r.flush()
}

func query[T any](r *rows, scan pgx.RowToFunc[T], sql string, args ...any) (found []T, err error) {
	collect := func(result pgx.Rows) (err error) {
		found, err = pgx.CollectRows(result, scan)
		return err
	}
	err = r.ask(collect, sql, args...)
	return found, err
}

func queryOne[T any](r *rows, scan pgx.RowToFunc[T], sql string, args ...any) (one T, err error) {
	found, err := query(r, scan, sql, args...)
	if len(found) > 0 {
		one = found[0]
	}
	return one, err
}
