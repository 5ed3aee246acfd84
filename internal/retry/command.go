package retry

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
)

// ForForge returns a Waiter for a program in a sandbox, whose lines go to log.
func ForForge(log io.Writer) *Waiter {
	say := func(format string, args ...any) { fmt.Fprintf(log, "jobpass: "+format+"\n", args...) }
	return &Waiter{For: "the forge", Say: say}
}

// RunGit runs a git command that is safe to repeat, made anew for each attempt, and returns what the last one
// said. The log gets the first attempt's messages as they come, and then only the last's.
func (w *Waiter) RunGit(ctx context.Context, log io.Writer, command func() *exec.Cmd) (string, error) {
	var said strings.Builder
	attempts := 0
	err := w.Do(ctx, func() error {
		said.Reset()
		cmd := command()
		cmd.Stderr = &said
		if attempts++; attempts == 1 {
			cmd.Stderr = io.MultiWriter(log, &said)
		}
		if cmd.Stdout == nil {
			cmd.Stdout = cmd.Stderr
		}
		if err := cmd.Run(); err != nil {
			return Git(fmt.Errorf("git %s failed: %w", cmd.Args[1], err), said.String())
		}
		return nil
	})
	if attempts > 1 {
		fmt.Fprint(log, said.String())
	}
	return said.String(), err
}
