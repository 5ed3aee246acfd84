package e2e

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

func TestARunSleepsUntilItsTurnAtTheStoreOrCtrlC(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Job("true").OK()
	holder, err := os.Open(r.StateDir)
	if err != nil {
		t.Fatal(err)
	}
	defer holder.Close()
	if err := syscall.Flock(int(holder.Fd()), syscall.LOCK_EX); err != nil {
		t.Fatal(err)
	}
	startWaiting := func() *testbed.Process {
		run := r.StartJob("echo it ran")
		inLine := regexp.MustCompile(fmt.Sprintf(`-> FLOCK +ADVISORY +WRITE +%d `, run.Cmd.Process.Pid))
		run.Await(t, "the run to sleep in the kernel", func() bool {
			locks, _ := os.ReadFile("/proc/locks")
			return inLine.Match(locks)
		})
		return run
	}
	interrupted := startWaiting()
	interrupted.Signal(t, syscall.SIGINT)
	r.Wait(interrupted).Want(130).Lacks("it ran", "keeps it locked")

	patient := startWaiting()
	holder.Close()
	r.Wait(patient).OK("it ran")
}
