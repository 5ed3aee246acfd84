package bolt_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "jobpass/internal/testbed/storetest"
	"jobpass/store"
)

// keepLocked takes a turn as another process would. Closing the file is what that one's death does.
func keepLocked(t *testing.T, w *World) *os.File {
	folder := Must(os.Open(filepath.Dir(w.Name())))(t)
	t.Cleanup(func() { folder.Close() })
	w.OK(syscall.Flock(int(folder.Fd()), syscall.LOCK_EX))
	return folder
}

func TestAWaitForATurnEndsWithItsCallerAndLeavesNothing(t *testing.T) {
	t.Parallel()
	w := InFile(t)
	holder := keepLocked(t, w)

	interrupted, interrupt := context.WithCancel(t.Context())
	time.AfterFunc(20*time.Millisecond, interrupt)
	if _, err := w.Create(interrupted, NewJob()); !errors.Is(err, context.Canceled) {
		t.Errorf("an interrupted write: %v", err)
	}
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := w.Status(brief); !strings.Contains(fmt.Sprint(err), "resume or end it") {
		t.Errorf("a read that ran out of time: %v", err)
	}

	holder.Close()
	w.Grant()
	Equal(t, len(w.AllEvents()), 1)
	keepLocked(t, w).Close() // so the process has kept no turn
}

func TestAStoreClosesWhileAnotherKeepsTheFile(t *testing.T) {
	t.Parallel()
	w := InFile(t)
	holder := keepLocked(t, w)
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := w.Create(brief, NewJob()); err == nil {
		t.Fatal("a write was made out of turn")
	}
	w.OK(w.Close())
	holder.Close()
	Equal(t, len(w.Replica(store.Options{}).AllEvents()), 0)
}
