package open

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	ownersFolder = "owners"
	ownerPrefix  = "jobpass-"
)

// owners is a folder with a file for each run, which the run keeps locked. The
// kernel drops the lock when the process dies, however it dies, and unlike a
// process id a lock is never reused and means the same in every namespace.
type owners string

func (o owners) join() (name string, leave func(), err error) {
	if err := os.MkdirAll(string(o), 0o700); err != nil {
		return "", nil, err
	}
	o.sweep()
	name = ownerPrefix + rand.Text()
	lock := flock.New(filepath.Join(string(o), name))
	if err := lock.Lock(); err != nil {
		return "", nil, fmt.Errorf("%w; use a state folder on a local disk", err)
	}
	return name, func() { os.Remove(lock.Path()); lock.Close() }, nil
}

// dead is false where it cannot tell: the job then ends by its heartbeats or expiry.
func (o owners) dead(name string) bool {
	lock := flock.New(filepath.Join(string(o), filepath.Base(name)), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return free || errors.Is(err, fs.ErrNotExist)
}

// sweep removes the files of dead runs, but not a new one that is about to be locked,
// nor one that someone else put there.
func (o owners) sweep() {
	files, _ := os.ReadDir(string(o))
	for _, file := range files {
		if !strings.HasPrefix(file.Name(), ownerPrefix) {
			continue
		}
		info, err := file.Info()
		ours := err == nil && info.Size() == 0
		if ours && time.Since(info.ModTime()) > time.Hour && o.dead(file.Name()) {
			os.Remove(o.bell(file.Name()))
			os.Remove(filepath.Join(string(o), file.Name()))
		}
	}
}
