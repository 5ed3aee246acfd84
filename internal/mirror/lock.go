package mirror

import (
	"context"
	"os"
	"syscall"

	"jobpass/internal/filelock"
)

// waitForLock returns the file of that path once it is locked, for [filelock.Release].
func waitForLock(ctx context.Context, path string, how int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := filelock.Wait(ctx, file, how); err != nil {
		return nil, err
	}
	return file, nil
}

// hold keeps the mirror from being removed until release.
func (m *Mirror) hold(ctx context.Context) (err error) {
	m.lock, err = waitForLock(ctx, m.dir+".lock", syscall.LOCK_SH)
	return err
}

func (m *Mirror) release() {
	if m.lock != nil {
		filelock.Release(m.lock)
		m.lock = nil
	}
}

// create makes the mirror anew once its last user is done, unless another has made it by then.
func (m *Mirror) create(ctx context.Context, source Source) error {
	// Creators take turns, or the second would wait for all who use what the first has made.
	turn, err := waitForLock(ctx, m.dir+".create", syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer filelock.Release(turn)
	if m.sound() {
		return nil
	}
	alone, err := waitForLock(ctx, m.dir+".lock", syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer filelock.Release(alone)
	return initialize(m.dir, source)
}
