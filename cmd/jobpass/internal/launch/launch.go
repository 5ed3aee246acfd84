// Package launch joins a runner to a broker for one job.
//
// The runner may import neither a provider nor the store, so what it must know of the
// configuration is worked out here: the built-in policy, and the secrets to keep out.
package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"jobpass/cmd/jobpass/internal/connect"
	"jobpass/internal/config"
	"jobpass/policy"
	"jobpass/policy/egress"
	"jobpass/runner"
)

// terminalTTL is the built-in policy's ttl while a person is at the keyboard.
const terminalTTL = policy.Duration(8 * time.Hour)

// A Widening holds the flags that widen the built-in policy.
type Widening struct {
	Allow, Unprotect []string
	// NoProject leaves out what the configuration's projects would add.
	NoProject bool
}

// Configure loads the configuration, and fills in the options that follow from
// it and from the current folder.
func Configure(
	ctx context.Context, target *connect.Target, opts *runner.Options, widen Widening,
) (*config.Config, error) {
	cfg, err := target.Config()
	if err != nil {
		return nil, err
	}
	if opts.StateDir, err = target.StateFolder(); err != nil {
		return nil, err
	}
	if target.Server == "" {
		opts.Describe = Describer(cfg)
	}
	if err := opts.Locate(ctx); err != nil {
		return nil, err
	}
	opts.KeepFor, opts.Mounts = cfg.KeepWorkspaces.Std(), append(opts.Mounts, cfg.Mounts...)

	addProject(ctx, target, cfg, opts, &widen)

	var builtin *policy.Policy
	if target.Server == "" {
		ttl := policy.DefaultTTL
		if term.IsTerminal(int(os.Stdin.Fd())) {
			ttl = terminalTTL
		}
		// The built-in policy is the user's own, so --ttl may lengthen it too.
		if builtin, err = cfg.Builtin(opts.Request.Repo, max(ttl, opts.Request.TTL)); err != nil {
			return nil, err
		}
	}
	if err := unprotect(target, builtin, widen.Unprotect); err != nil {
		return nil, err
	}
	if builtin == nil && len(widen.Allow) > 0 {
		return nil, errors.New("--allow widens only the built-in policy, and this job's is configured; " +
			"set that policy's egress, read_repos or private_to_public")
	}
	if builtin != nil {
		if err := opts.Widen(ctx, cfg, builtin, widen.Allow); err != nil {
			return nil, err
		}
	}
	opts.NoRegistry = builtin != nil && !slices.ContainsFunc(builtin.Egress, isRegistry)
	ListSecrets(ctx, target, cfg, opts)
	return cfg, nil
}

func isRegistry(rule egress.Rule) bool { return rule.Registry != "" }

// unprotect lifts the paths of --unprotect in the built-in policy, which is nil
// where the job's policy is configured.
func unprotect(target *connect.Target, builtin *policy.Policy, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	for _, path := range paths {
		if err := policy.CheckUnprotect(path); err != nil {
			return fmt.Errorf("--unprotect: %w", err)
		}
	}
	if builtin != nil {
		builtin.Unprotect = paths
		return nil
	}
	where := "is configured; add"
	if target.Server != "" {
		where = "is the server's; have its administrator add"
	}
	return fmt.Errorf("--unprotect widens only the built-in policy, and this job's %s unprotect: [%s] to that policy",
		where, strings.Join(paths, ", "))
}

// Run connects to the broker, embedded or not, and runs one job.
func Run(ctx context.Context, target *connect.Target, cfg *config.Config, opts runner.Options) (runner.Result, error) {
	signals, stop := CatchSignals()
	defer stop()

	// An embedded broker may have to wait for its turn at the store.
	opening, opened := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	broker, disconnect, err := target.Broker(opening, cfg)
	opened()
	if err != nil {
		return failedStart(signals, err)
	}
	if opts.Backends == nil {
		opts.Backends = Backends(cfg, opts.StateDir)
	}
	opts.Client, opts.Signals = broker, signals
	opts.Embedded, opts.Server = target.Server == "", target.Server
	result, err := runner.Run(ctx, opts)
	if closeErr := disconnect(); closeErr != nil {
		target.Warn(fmt.Errorf("warning: %w", closeErr))
	}
	return result, err
}

// failedStart is the result of a run that got no broker, perhaps because a signal ended the wait.
func failedStart(signals <-chan os.Signal, err error) (runner.Result, error) {
	select {
	case caught := <-signals:
		number, _ := caught.(syscall.Signal)
		return runner.Result{Status: 128 + int(number)}, fmt.Errorf("stopped by a signal: %s", caught)
	default:
		return runner.Result{Status: runner.StatusFailed}, err
	}
}
