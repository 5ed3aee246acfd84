package open

import (
	"context"
	"os"
	"path/filepath"
	"syscall"

	"jobpass/store/backend"
)

// Each run has a bell, a named pipe beside its file of owners. Whoever ends or widens the run's job
// rings it, so a run sleeps through the work of all others. A ring says only that there is something
// to read, and the store also looks by itself, so one that is lost costs time and nothing else.

const bellPrefix = "bell-"

func (o owners) bell(owner string) string {
	return filepath.Join(string(o), bellPrefix+filepath.Base(owner))
}

// ring never waits. A run that is dead has no reader, and one whose pipe is full has been told.
func (o owners) ring(owner string) {
	if fd, err := syscall.Open(o.bell(owner), syscall.O_WRONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0); err == nil {
		_, _ = syscall.Write(fd, []byte{0})
		syscall.Close(fd)
	}
}

// withBell is a shared file as one run has it.
type withBell struct {
	backend.Backend
	owners owners
	owner  string
}

// Watch implements backend.Backend.
func (db withBell) Watch(ctx context.Context, wake func()) {
	path := db.owners.bell(db.owner)
	if syscall.Mkfifo(path, 0o600) != nil {
		return
	}
	defer os.Remove(path)
	// A pipe that is also open for writing opens at once, and never reads as ended.
	bell, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return
	}
	defer bell.Close()
	// On macOS, closing a named pipe does not end a read of it.
	defer context.AfterFunc(ctx, func() { _, _ = bell.Write([]byte{0}) })()
	for rings := make([]byte, 64); ; wake() {
		if _, err := bell.Read(rings); err != nil || ctx.Err() != nil {
			return
		}
	}
}
