// Jobpass lets a coding agent work on a repository without holding a real
// credential.
//
// This package holds only flags and what people read. The list in commands.go
// names every command, and the packages under internal do their work.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"jobpass/cmd/jobpass/internal/usage"
	"jobpass/internal/safetext"
	"jobpass/sandbox"
)

// Exit statuses, besides that of a job's command.
const (
	statusFailed = 1
	statusUsage  = 2
)

// failureStatus names the annotation by which a command whose status is that of
// another program, as with "run", chooses the status of its own failures.
const failureStatus = "failure-status"

func main() {
	args := os.Args[1:]
	// Git looks for a helper called "jobpass" under this name.
	if filepath.Base(os.Args[0]) == "git-credential-jobpass" {
		args = append([]string{"credential"}, args...)
	}
	// Git waits for this at each commit, so it does without the commands.
	if filepath.Base(os.Args[0]) == sandbox.SignProgram {
		os.Exit(signForGit(args))
	}
	cmd, err := newRoot(args).ExecuteContextC(context.Background())
	os.Exit(conclude(cmd, err, os.Stderr))
}

// An exitError ends the program with a chosen status.
type exitError struct {
	status int
	err    error
}

// exit returns an error that ends the program with status. A nil err prints nothing.
func exit(status int, err error) error { return &exitError{status, err} }

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// conclude prints err and returns the exit status.
func conclude(cmd *cobra.Command, err error, stderr io.Writer) int {
	if err == nil {
		return 0
	}
	if chosen, ok := errors.AsType[*exitError](err); ok {
		if chosen.err != nil {
			printError(stderr, chosen.err)
		}
		return chosen.status
	}
	printError(stderr, err)
	status := statusFailed
	if usage.Is(err) {
		fmt.Fprintf(stderr, "See \"%s --help\".\n", cmd.CommandPath())
		status = statusUsage
	}
	if chosen, ok := cmd.Annotations[failureStatus]; ok {
		_, _ = fmt.Sscan(chosen, &status)
	}
	return status
}

// printError makes the text safe first: errors quote forges, servers and agents.
func printError(stderr io.Writer, err error) {
	fmt.Fprintln(stderr, "jobpass:", strings.TrimPrefix(safetext.Text(err.Error()), "jobpass: "))
	// The cause may have come from git or through the broker's API, so only its text is left.
	text := strings.ToLower(err.Error())
	if strings.Contains(text, syscall.ENOSPC.Error()) || strings.Contains(text, "disk is full") {
		fmt.Fprintln(stderr, `jobpass: a disk is full; free space ("jobpass jobs prune" shows what jobs have left), `+
			"or name another with --state-dir")
	}
}
