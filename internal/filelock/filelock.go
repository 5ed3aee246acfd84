// Package filelock waits for flock(2) asleep in the kernel, and not by trying again and again, which
// costs a crowd more processor time than its work. The kernel frees the lock of a process that is killed.
package filelock

import (
	"context"
	"errors"
	"os"
	"syscall"
)

// Wait locks the file with syscall.LOCK_EX or syscall.LOCK_SH, unless ctx ends first. A lock that is
// free is taken whatever ctx says. After an error the caller must leave the file alone, which Wait closes.
func Wait(ctx context.Context, file *os.File, how int) error {
	return WaitOr(ctx, file, how, func() { Release(file) })
}

// WaitOr is Wait, and calls giveUp in place of closing the file. The system call cannot be withdrawn, so when
// ctx ends that is later: a thread stays in line, and giveUp is called once it has the lock.
func WaitOr(ctx context.Context, file *os.File, how int, giveUp func()) error {
	err := flock(file, how|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		locked := make(chan error, 1)
		go func() { locked <- flock(file, how) }()
		select {
		case err = <-locked:
		case <-ctx.Done():
			go func() { <-locked; giveUp() }()
			return context.Cause(ctx)
		}
	}
	if err != nil {
		giveUp()
		return &os.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
	return nil
}

// Release unlocks and closes the file. Closing alone leaves the lock to a child that is just being started.
func Release(file *os.File) {
	_ = flock(file, syscall.LOCK_UN)
	file.Close()
}

func flock(file *os.File, how int) error {
	for {
		if err := syscall.Flock(int(file.Fd()), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
