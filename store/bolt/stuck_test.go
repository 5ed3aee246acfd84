package bolt

import (
	"context"
	"errors"
	"testing"
	"time"

	"jobpass/internal/testbed"
)

func TestAProcessWaitsOnlyOnceForAHolderThatIsStuck(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	resume, err := newTurns(folder).take(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	waiter := newTurns(folder)
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := waiter.take(impatient); !errors.Is(err, context.Canceled) {
		t.Fatalf("the first wait: %v", err)
	}

	waiter.waitingSince.Store(new(waiter.waitingSince.Load().Add(-lockTimeout)))
	// This ends a wait that begins anew, and with another error.
	shorter, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(lockTimeout/2, cancel).Stop()
	if _, err := waiter.take(shorter); !errors.Is(err, errKeptLocked) {
		t.Fatalf("a wait after the time is up: %v", err)
	}

	resume()
	testbed.Eventually(t, "the next wait to have its whole time", func() bool {
		return waiter.deadline().After(time.Now())
	})
	done, err := waiter.take(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	done()
}
