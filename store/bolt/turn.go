package bolt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"jobpass/internal/filelock"
	"jobpass/internal/suspend"
)

const (
	// lockTimeout is how long a process waits for others to have their turn.
	lockTimeout = 15 * time.Second
	// maxInTurn is how many transactions a process makes before it lets the next process in.
	maxInTurn = 8
)

var errKeptLocked = errors.New("another jobpass keeps it locked; if that one is suspended, resume or end it")

// turns lets the processes that share a file have it one after another, by a lock on its
// folder. bbolt has a lock of its own, but polls it, and cannot tell a turn from a server that
// never lets go.
type turns struct {
	folder string
	// inLine is full while this process has the lock or waits for it, so only one thread ever waits.
	inLine chan struct{}
	// handOn passes a turn to a transaction of this process that waits, which saves it a place at the line's end.
	handOn chan turn
	// waitingSince is when the thread began to wait, and nil while none does.
	waitingSince atomic.Pointer[time.Time]
}

type turn struct {
	lock *os.File
	used int
}

func newTurns(folder string) *turns {
	return &turns{folder: folder, inLine: make(chan struct{}, 1), handOn: make(chan turn)}
}

// take waits for the file. The caller calls done when it has finished.
func (t *turns) take(ctx context.Context) (done func(), err error) {
	// A run that was suspended in its turn would keep every other out.
	mayStop := suspend.Postpone()
	ctx, cancel := context.WithDeadline(ctx, t.deadline())
	defer cancel()
	mine, err := t.await(ctx)
	if err != nil {
		mayStop()
		if errors.Is(err, context.DeadlineExceeded) {
			return nil, errKeptLocked
		}
		return nil, err
	}
	return func() { t.finish(mine); mayStop() }, nil
}

// deadline is the same for all who wait for one turn. So behind a holder that is stuck, a run
// waits once, and not again for each step of its end.
func (t *turns) deadline() time.Time {
	if since := t.waitingSince.Load(); since != nil {
		return since.Add(lockTimeout)
	}
	return time.Now().Add(lockTimeout)
}

func (t *turns) await(ctx context.Context) (turn, error) {
	// A file that is free is taken whatever the time, which may have run out while the process was suspended.
	select {
	case t.inLine <- struct{}{}:
		return t.lock(ctx)
	default:
	}
	select {
	case t.inLine <- struct{}{}:
		return t.lock(ctx)
	case handed := <-t.handOn:
		return handed, nil
	case <-ctx.Done():
		return turn{}, ctx.Err()
	}
}

// lock is called with the place in line, which it sees to if it fails.
func (t *turns) lock(ctx context.Context) (turn, error) {
	folder, err := os.Open(t.folder)
	if err != nil {
		<-t.inLine
		return turn{}, err
	}
	mine := turn{lock: folder}
	t.waitingSince.Store(new(time.Now()))
	err = filelock.WaitOr(ctx, folder, syscall.LOCK_EX, func() {
		t.waitingSince.Store(nil)
		t.leave(mine)
	})
	if err == nil {
		t.waitingSince.Store(nil)
	} else if ctx.Err() == nil {
		err = fmt.Errorf("its folder cannot be locked: %w; use a state folder on a local disk", err)
	}
	return mine, err
}

func (t *turns) finish(mine turn) {
	if mine.used++; mine.used < maxInTurn {
		select {
		case t.handOn <- mine:
			return
		default:
		}
	}
	t.leave(mine)
}

func (t *turns) leave(mine turn) {
	filelock.Release(mine.lock)
	<-t.inLine
}
