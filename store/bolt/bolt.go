// Package bolt keeps a store in one bbolt file.
package bolt

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"jobpass/migrations"
	"jobpass/store/backend"
)

// heldTimeout tells a server's lock from one that a forked child still shares.
const heldTimeout = 500 * time.Millisecond

// ErrHeld is wrapped by the error for a file that a server has open.
var ErrHeld = errors.New(`"jobpass serve" is running and holds this file`)

// A File is a backend.Backend.
type File struct {
	path  string
	turns *turns
	// held is nil in a shared file.
	held *bbolt.DB
}

// Hold opens the file, creating it if need be, and keeps everyone else out until Close.
func Hold(ctx context.Context, path string) (*File, error) {
	f, err := Share(ctx, path)
	if err != nil {
		return nil, err
	}
	unlock, err := f.turns.take(ctx)
	if err == nil {
		defer unlock()
		f.held, err = openFile(path, false)
	}
	if err != nil {
		return nil, backend.Explain(path, err)
	}
	return f, nil
}

// Share prepares the file, creating it if need be, to be opened for each transaction
// and closed again, so that any number of processes can take turns.
func Share(ctx context.Context, path string) (*File, error) {
	f := &File{path: path, turns: newTurns(filepath.Dir(path))}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := f.create(ctx); err != nil {
			return nil, backend.Explain(path, err)
		}
	}
	var format int
	err := f.transact(ctx, false, func(tx *bbolt.Tx) (err error) { format, err = readFormat(tx); return err })
	if err == nil && format < len(migrations.Bolt()) {
		err = f.transact(ctx, true, func(tx *bbolt.Tx) error {
			format, err := readFormat(tx)
			if err != nil {
				return err
			}
			return migrate(tx, format)
		})
	}
	if err != nil {
		return nil, backend.Explain(path, err)
	}
	return f, nil
}

// create builds the file under another name. So a crash leaves no half-made store,
// and a file that is empty or unfinished is known to be damaged.
func (f *File) create(ctx context.Context) error {
	path := f.path
	unlock, err := f.turns.take(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Lstat(path); err == nil {
		return nil // another process came first
	}
	draft := path + ".new"
	if err := os.Remove(draft); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	db, err := bbolt.Open(draft, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error { return migrate(tx, 0) })
	if err := errors.Join(err, db.Sync(), db.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

var (
	metaBucket = []byte("jobpass")
	formatKey  = []byte("format")
	headKey    = []byte("head")
)

func readFormat(tx *bbolt.Tx) (int, error) {
	meta := tx.Bucket(metaBucket)
	if meta == nil || len(meta.Get(formatKey)) != 4 {
		return 0, fmt.Errorf("%w: it is a bbolt file, but not one of jobpass", backend.ErrDamaged)
	}
	format := int(binary.BigEndian.Uint32(meta.Get(formatKey)))
	if known := len(migrations.Bolt()); format > known {
		return 0, backend.NewerFormat(int64(format), int64(known))
	}
	return format, nil
}

func migrate(tx *bbolt.Tx, from int) error {
	steps := migrations.Bolt()
	for i, step := range steps[from:] {
		if err := step(tx); err != nil {
			return fmt.Errorf("upgrading to format %d: %w", from+i+1, err)
		}
	}
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	return meta.Put(formatKey, binary.BigEndian.AppendUint32(nil, uint32(len(steps))))
}

// catchDamage turns into an error what bbolt does on meeting a damaged page: it panics,
// or reads outside its memory map.
func catchDamage(run func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: a page makes no sense (%v)", backend.ErrDamaged, cause)
		}
	}()
	return run()
}

func openFile(path string, readOnly bool) (db *bbolt.DB, err error) {
	var file *os.File
	var size int64
	options := &bbolt.Options{
		ReadOnly: readOnly, Timeout: heldTimeout, FreelistType: bbolt.FreelistMapType, NoStatistics: true,
	}
	options.OpenFile = func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		if file, err = os.OpenFile(name, flag&^os.O_CREATE, mode); err != nil {
			return nil, err
		}
		info, err := file.Stat()
		if err == nil && info.Size() == 0 {
			err = fmt.Errorf("%w: the file is empty", backend.ErrDamaged) // bbolt would start afresh in it
		}
		if err != nil {
			return nil, err
		}
		size = info.Size()
		return file, nil
	}
	err = catchDamage(func() (err error) {
		if db, err = bbolt.Open(path, 0o600, options); err != nil {
			return err
		}
		return db.View(func(tx *bbolt.Tx) error {
			if tx.Size() > size {
				return fmt.Errorf("%w: the file is cut off at %d of its %d bytes", backend.ErrDamaged, size, tx.Size())
			}
			return nil
		})
	})
	if err == nil {
		return db, nil
	}
	if db != nil {
		db.Close()
	} else if file != nil {
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
		file.Close()
	}
	_, system := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, ErrHeld
	case system || errors.Is(err, backend.ErrDamaged):
		return nil, err
	}
	return nil, fmt.Errorf("%w: it is not a whole bbolt file (%w)", backend.ErrDamaged, err)
}

func (f *File) transact(ctx context.Context, write bool, run func(*bbolt.Tx) error) (err error) {
	db := f.held
	if db == nil {
		unlock, lockErr := f.turns.take(ctx)
		if lockErr != nil {
			return lockErr
		}
		defer unlock()
		if db, err = openFile(f.path, !write); err != nil {
			return err
		}
		defer db.Close()
	}
	return catchDamage(func() error {
		tx, err := db.Begin(write)
		if err != nil {
			return err
		}
		// Not db.Update: after a panic that reads the freelist again, and a second
		// panic there would leave the file locked.
		defer func() { _ = tx.Rollback() }()
		if err := run(tx); err != nil || !write {
			return err
		}
		return tx.Commit()
	})
}

func (f *File) withRows(ctx context.Context, write bool, run func(*rows) error) error {
	return f.transact(ctx, write, func(tx *bbolt.Tx) error {
		// A newer release may have upgraded a shared file since the last turn.
		if _, err := readFormat(tx); err != nil {
			return err
		}
		return run(&rows{tx: tx})
	})
}

// Name implements backend.Backend.
func (f *File) Name() string { return f.path }

// View implements backend.Backend.
func (f *File) View(ctx context.Context, read func(backend.Rows) error) error {
	return f.withRows(ctx, false, func(r *rows) error { return read(r) })
}

// Update implements backend.Backend.
func (f *File) Update(ctx context.Context, write func(backend.Tx) error) error {
	return f.withRows(ctx, true, func(r *rows) error { return write(r) })
}

// Watch implements backend.Backend. A file cannot tell of a change, so those who share one tell each other.
func (f *File) Watch(context.Context, func()) {}

// Close implements backend.Backend.
func (f *File) Close() error {
	if f.held == nil {
		return nil
	}
	return f.held.Close()
}
