package main

import (
	"errors"
	"os/exec"

	"github.com/spf13/cobra"

	"jobpass/cmd/jobpass/internal/connect"
	"jobpass/internal/retry"
	"jobpass/runner"
	"jobpass/sandbox/doctor"
	"jobpass/sandbox/guest"
	"jobpass/sandbox/microvm"
)

func newGuest(*connect.Target) *cobra.Command {
	cmd := &cobra.Command{
		Use:    "guest",
		Short:  "Be the first process of a sandbox",
		Hidden: true,
		RunE:   func(*cobra.Command, []string) error { return guest.Run() },
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "stdio",
		Short: "Be that process, with the host at the standard input and output",
		RunE:  func(*cobra.Command, []string) error { return guest.RunOverStdio() },
	})
	cmd.AddCommand(&cobra.Command{
		Use:   "lead",
		Short: "Lead a terminal's session in a sandbox, so that Ctrl-Z can stop its command",
		RunE:  func(*cobra.Command, []string) error { return exit(guest.Lead()) },
	})
	cmd.AddCommand(&cobra.Command{
		Use:   "probe",
		Short: `Test a sandbox's isolation from inside, for "jobpass doctor"`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return doctor.Probe(cmd.InOrStdin(), cmd.OutOrStdout())
		},
	})
	cmd.AddCommand(&cobra.Command{
		Use:                "leftover",
		Short:              "Look for work that exists only in this sandbox's workspace",
		Args:               cobra.ArbitraryArgs,
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return runner.FindLeftover(cmd.Context(), args, cmd.OutOrStdout())
		},
	})
	cmd.AddCommand(&cobra.Command{
		Use:                "git COMMAND...",
		Short:              "Run a git command that fetches, and again after a hiccup",
		Args:               cobra.MinimumNArgs(1),
		DisableFlagParsing: true,
		RunE:               runGitPatiently,
	})
	cmd.AddCommand(&cobra.Command{
		Use:   "microvm STAGE",
		Short: "Be one of the processes between the runner and a microVM's guest",
		Args:  cobra.ExactArgs(1),
		RunE:  func(_ *cobra.Command, args []string) error { return microvm.RunStage(args[0]) },
	})
	return cmd
}

// runGitPatiently ends with git's own status, and adds nothing to its last words.
func runGitPatiently(cmd *cobra.Command, args []string) error {
	log := cmd.ErrOrStderr()
	git := func() *exec.Cmd { return exec.CommandContext(cmd.Context(), "git", args...) }
	_, err := retry.ForForge(log).RunGit(cmd.Context(), log, git)
	if failed, ran := errors.AsType[*exec.ExitError](err); ran {
		return exit(failed.ExitCode(), nil)
	}
	return err
}
