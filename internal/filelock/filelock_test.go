package filelock

import (
	"context"
	"errors"
	"os"
	"syscall"
	"testing"
)

func TestAWaiterThatGivesUpKeepsNobodyOut(t *testing.T) {
	dir := t.TempDir()
	open := func() *os.File {
		file, err := os.Open(dir)
		if err != nil {
			t.Fatal(err)
		}
		return file
	}
	over, cancel := context.WithCancel(t.Context())
	cancel()
	holder := open()
	if err := Wait(over, holder, syscall.LOCK_EX); err != nil {
		t.Fatalf("a free lock: %v", err)
	}
	waiter, gone := open(), make(chan struct{})
	err := WaitOr(over, waiter, syscall.LOCK_SH, func() { Release(waiter); close(gone) })
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("a lock that is held: %v", err)
	}
	holder.Close() // as when its process is killed
	<-gone
	next := open()
	if err := Wait(over, next, syscall.LOCK_EX); err != nil {
		t.Fatalf("afterwards: %v", err)
	}
	Release(next)
}
