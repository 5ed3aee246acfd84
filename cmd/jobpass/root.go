package main

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"jobpass/cmd/jobpass/internal/connect"
	"jobpass/cmd/jobpass/internal/usage"

	"github.com/spf13/cobra"
)

// newRoot returns the program, ready to execute the command line args.
func newRoot(args []string) *cobra.Command {
	g := &connect.Target{Warn: func(err error) { printError(os.Stderr, err) }}
	settings := []struct {
		value      *string
		flag, help string
	}{
		{&g.ConfigFile, "config", "read the configuration from `FILE`"},
		{&g.StateDir, "state-dir", "keep records and workspaces in `DIR`"},
		{&g.Server, "server", "use the broker at `URL`, not one in this process"},
		{&g.Identity, "identity", "prove who you are to the server with the secret that `REF` names"},
	}
	root := newGroup("jobpass", "Let a coding agent work on a repository without a real credential", commands(g)...)
	root.Long = `Jobpass lets a coding agent work on a repository without holding a real
credential. A job gets a pass that is good only at the broker, only for one
repository, one branch prefix and a pull request, and only until the job ends.

Start with "jobpass demo", then "jobpass run -- COMMAND" in a checkout.`
	root.SetArgs(args)
	root.Version = version()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetVersionTemplate("jobpass {{.Version}}\n")
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usage.Error(err) })
	for _, s := range settings {
		root.PersistentFlags().StringVar(s.value, s.flag, "", s.help+" ($"+variable(s.flag)+")")
	}
	local := root.PersistentFlags().Bool("local", false, "use a broker in this process, not the server of your login")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := checkFlagValues(cmd.Flags(), args); err != nil {
			return err
		}
		for _, s := range settings {
			// A script's unset variable must not turn a configured policy or a
			// server into the built-in policy with the user's own credential.
			if !root.PersistentFlags().Changed(s.flag) {
				if err := notEmpty(variable(s.flag)); err != nil {
					return err
				}
				*s.value = os.Getenv(variable(s.flag))
			} else if strings.TrimSpace(*s.value) == "" {
				return usage.Errorf("--%s is empty", s.flag)
			}
		}
		if *local && g.Server != "" {
			return usage.Errorf("--local contradicts --server or JOBPASS_SERVER; leave out one")
		}
		if !*local && followsLogin(cmd) {
			if err := g.UseLogin(); err != nil {
				return err
			}
		}
		settle(cmd, g)
		return cmp.Or(notEmpty(connect.AudienceVariable), notEmpty("JOBPASS_ENGINE"))
	}

	// Cobra's own prints its help and succeeds for a shell that it does not know.
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Args, completion.RunE = cobra.ArbitraryArgs, func(*cobra.Command, []string) error {
			return usage.Errorf("name a shell: bash, zsh, fish or powershell")
		}
	}
	return root
}

// variable returns the environment variable that stands for a global flag.
func variable(flag string) string {
	return "JOBPASS_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// notEmpty refuses a variable that is set to nothing, as CI sets one whose secret is missing.
func notEmpty(name string) error {
	if value, set := os.LookupEnv(name); set && strings.TrimSpace(value) == "" {
		return usage.Errorf("%s is empty; give it a value, or unset it to use the default", name)
	}
	return nil
}

// newGroup returns a command that fails for a mistyped subcommand, where cobra
// would print its help and succeed.
func newGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usage.Errorf("there is no command %q; did you mean %q?", args[0], near[0])
			}
			return usage.Errorf("there is no command %q", args[0])
		},
	}
	for _, cmd := range commands {
		group.AddCommand(checkArgs(cmd))
	}
	return group
}

// checkArgs makes a command take no arguments unless it says otherwise, and
// makes a wrong number of them a usage error.
func checkArgs(cmd *cobra.Command) *cobra.Command {
	check := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if check == nil {
			if len(args) > 0 {
				return usage.Errorf("%q takes no arguments, and got %q", cmd.CommandPath(), args[0])
			}
		} else if err := check(cmd, args); err != nil {
			return usage.Errorf("%w; write: %s %s", err, cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
	return cmd
}

// interruptible returns a context that ends at Ctrl-C or SIGTERM, for a command
// that has something to clean up. A second signal ends the program.
func interruptible(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
