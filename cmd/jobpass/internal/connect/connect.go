// Package connect turns the flags that every command takes into the things that they
// name: the configuration, the state folder, a broker and its record.
//
// With --server these are the server's. Without it a broker starts in this process,
// behind the same API, so that a command need not know which of the two it has.
package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"jobpass/broker"
	"jobpass/broker/server"
	"jobpass/client"
	"jobpass/cmd/jobpass/internal/usage"
	"jobpass/internal/config"
	"jobpass/internal/secret"
	"jobpass/providers/assemble"
	"jobpass/runner"
)

// AudienceVariable overrides the audience of an Actions token, which is otherwise
// the server's address.
const AudienceVariable = "JOBPASS_AUDIENCE"

// A Target holds the flags that every command takes. Each is empty if it was not given.
type Target struct {
	ConfigFile string
	StateDir   string
	Server     string
	// Identity is a secret reference, never the secret.
	Identity string
	// Warn shows a failure that does not stop the command.
	Warn func(error)
}

// Config finds and loads the configuration.
func (t *Target) Config() (*config.Config, error) {
	path, err := config.Find(t.ConfigFile)
	if err != nil {
		return nil, err
	}
	return config.Load(path)
}

// StateFolder returns the state folder in use: StateDir, or else the default one.
func (t *Target) StateFolder() (string, error) { return config.StateDir(t.StateDir) }

// Broker returns a client of the server or, without one, of a broker in this process,
// for which alone cfg is needed. Calling done ends what Broker started.
func (t *Target) Broker(ctx context.Context, cfg *config.Config) (c *client.Client, done func() error, err error) {
	if t.Server != "" {
		c, err := t.ServerClient()
		if err != nil {
			return nil, nil, err
		}
		return c, func() error { c.Close(); return nil }, nil
	}
	if t.Identity != "" {
		return nil, nil, usage.Errorf("--identity is for a server; give --server too, or leave it out")
	}
	opts, err := t.BrokerOptions(cfg)
	if err != nil {
		return nil, nil, err
	}
	opts.Clones = runner.Clones{StateDir: opts.StateDir}
	embedded, err := server.Embed(ctx, opts)
	if err != nil {
		return nil, nil, err
	}
	if c, err = client.New(embedded.URL, client.Options{Identity: client.Key(embedded.Key)}); err != nil {
		return nil, nil, errors.Join(err, embedded.Close())
	}
	return c, func() error {
		c.Close()
		// Only a signal from now on stops the wait for the forge, not one that ended the job.
		waiting, stop := signal.NotifyContext(context.WithoutCancel(ctx), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		return embedded.Shutdown(waiting)
	}, nil
}

// BrokerOptions are those of a broker inside a command, which shows only warnings.
func (t *Target) BrokerOptions(cfg *config.Config) (broker.Options, error) {
	dir, err := t.StateFolder()
	return broker.Options{Config: cfg, StateDir: dir, Log: slog.New(warnings{warn: t.Warn})}, err
}

// ServerClient returns a client of --server that proves itself with --identity, or
// in GitHub Actions with the job's OIDC token, or else with the user's login.
func (t *Target) ServerClient() (*client.Client, error) {
	identity := client.Actions(cmp.Or(os.Getenv(AudienceVariable), strings.TrimRight(t.Server, "/")))
	if t.Identity != "" {
		ref := secret.Ref(t.Identity)
		if err := ref.Check(); err != nil {
			return nil, usage.Errorf("--identity: %w", err)
		}
		// Read each time: Kubernetes replaces the file, and a command mints a new token.
		identity = func(ctx context.Context) (client.Token, error) { return t.readIdentity(ctx, ref) }
	}
	if identity == nil {
		var err error
		if identity, err = t.loginIdentity(); err != nil {
			return nil, err
		}
	}
	if identity == nil {
		return nil, usage.Errorf(`the server needs to know who you are; run "jobpass login --server %s", or give `+
			`--identity file:PATH or env:NAME, or in GitHub Actions the permission "id-token: write"`, t.Server)
	}
	return client.New(t.Server, client.Options{Identity: identity})
}

// readIdentity reads the configuration only for a reference that needs Vault.
func (t *Target) readIdentity(ctx context.Context, ref secret.Ref) (_ client.Token, err error) {
	cfg := new(config.Config)
	if scheme, _ := ref.Split(); scheme == secret.Vault {
		if cfg, err = t.Config(); err != nil {
			return "", err
		}
	}
	set, err := assemble.New(ctx, cfg)
	if err != nil {
		return "", err
	}
	defer set.Close()
	value, err := set.Secrets.Resolve(ctx, ref)
	if err != nil {
		return "", fmt.Errorf("--identity: %w", err)
	}
	return client.Token(value.Reveal()), nil
}
