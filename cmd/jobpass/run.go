package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"jobpass/cmd/jobpass/internal/connect"
	"jobpass/cmd/jobpass/internal/launch"
	"jobpass/cmd/jobpass/internal/usage"
	"jobpass/internal/tool"
	"jobpass/policy"
	"jobpass/runner"
)

// runHeartbeat is how long a server waits for a runner that has gone silent.
const runHeartbeat = policy.Duration(30 * time.Second)

// nonEmptyRunFlags are refused when given as empty, so that an unset variable in a script
// does not turn into the default.
var nonEmptyRunFlags = []string{
	"repo", "ref", "branch", "pr", "resume", "policy", "ttl", "backend", "image", "agent",
	"upstream", "name", "receipt",
}

// runFlags are the flags of "run" that are not runner.Options as they stand.
type runFlags struct {
	ttl, heartbeat string
	labels         []string
	containers     bool
	widen          launch.Widening
	save, forget   bool
	sign           bool
}

func newRun(g *connect.Target) *cobra.Command {
	var opts runner.Options
	var extra runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command in a sandbox, on a fresh clone, with a pass",
		Long: `Run a command in a sandbox, on a fresh clone, with a pass in place of every
credential. The command can push its own branches and open a pull request.
Everything is revoked when it ends.

The exit status is the command's; 124 if the job expired or was revoked, 125 if
jobpass failed, and 126 or 127 if the command could not be run.`,
		Example: `  jobpass run --allow npm -- claude
  jobpass run --repo acme/widgets --pr "Format the code" -- gofmt -w .
  jobpass run --branch agent/fix-login -- codex`,
		Args:        cobra.ArbitraryArgs,
		Annotations: map[string]string{failureStatus: strconv.Itoa(runner.StatusFailed)},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&opts.Request.Repo, "repo", "",
		"work on `REPO`: owner/name, a clone URL or a path (default: where this checkout pushes)")
	flags.StringVar(&opts.Request.Upstream, "upstream", "",
		"open a fork's pull request on `REPO`, or with none on the fork itself (default: what it is a fork of)")
	flags.StringVar(&opts.Ref, "ref", "", "start the job's branch at `REF` (default: the default branch)")
	flags.StringVar(&opts.Request.Branch, "branch", "", "continue the existing `BRANCH` and its pull request")
	flags.StringVar(&opts.Request.Name, "name", "", "call the job and its new branch `NAME`")
	flags.BoolVar(&extra.save, "save", false,
		"keep the given --allow, --env, --mount and --publish for every job on this repository")
	flags.IntVar(&opts.Request.Issue, "issue", 0, "let the job comment on the issue `NUMBER`, if the policy does")
	flags.StringVar(&opts.Request.Policy, "policy", "", "use the policy `NAME`, where several match")
	flags.StringVar(&extra.ttl, "ttl", "", "end the job after `TIME`, such as 30m (default: the policy's)")
	flags.StringArrayVar(&extra.labels, "label", nil, "record `KEY=VALUE` with the job")
	flags.StringVar(&opts.PullRequest, "pr", "",
		"if the command succeeds, commit, push and open a pull request called `TITLE`")
	flags.StringVar(&opts.Body, "body", "", "describe that pull request with `TEXT`")
	flags.BoolVar(&opts.Draft, "draft", false, "open that pull request as a draft")
	flags.BoolVar(&extra.sign, "sign", false,
		"sign the job's commits with your own SSH or GPG key, which stays outside")
	flags.StringVar(&opts.Receipt, "receipt", "", "save the job's signed receipt as `FILE`")
	flags.StringVar(&opts.Backend, "backend", "",
		"use the sandbox `NAME`: bwrap, container, gvisor or microvm (default: the lightest that the policy allows)")
	flags.StringVar(&opts.Image, "image", "", "use the container `IMAGE` in place of this machine's system folders")
	flags.BoolVar(&extra.containers, "containers", false, "let the job start containers, in a microVM")
	flags.StringArrayVar(&opts.Env, "env", nil, "pass in the variable `NAME[=VALUE]`")
	flags.StringArrayVar(&opts.Mounts, "mount", nil, "show `PATH` inside, read-only")
	flags.StringArrayVarP(&opts.Publish, "publish", "p", nil,
		"open the job's `[HOSTPORT:]PORT` on this machine's loopback, for you alone")
	flags.StringArrayVar(&extra.widen.Allow, "allow", nil,
		"widen the built-in policy by `WHAT`: npm, go, pypi, KIND:locked, KIND=URL, a URL, repo:OWNER/NAME, "+
			"mcp:NAME=TOOLS, tcp:HOST:PORT, model:VARIABLE=URL, feature:NAME or private-to-public")
	flags.StringArrayVar(&extra.widen.Unprotect, "unprotect", nil,
		"let the built-in policy push a change to the protected `PATH`")
	agents := strings.Join(tool.AgentNames(), " or ")
	flags.StringVar(&opts.Agent, "agent", "",
		"set up for the agent `NAME`, "+agents+", which the command starts (default: by the command's name)")
	flags.IntVar(&opts.Depth, "depth", 0, "clone only the last `N` commits")
	flags.StringVar(&opts.Filter, "filter", "", "make a partial clone with git's filter `SPEC`, such as blob:none")
	flags.BoolVar(&opts.InPlace, "in-place", false, "let the job edit this checkout's own files, though not its .git")
	flags.BoolVar(&opts.Request.Fresh, "fresh", false,
		"neither use nor add to the conversations and caches that jobs on this repository share")
	flags.StringVar(&opts.Request.Resume, "resume", "",
		"open the workspace that `JOB` left, with its branches and flags")
	flags.BoolVar(&extra.forget, "forget-flags", false,
		"use none of the flags that are saved for the repository, or that --resume remembers")
	flags.StringVar(&extra.heartbeat, "heartbeat", "",
		"have the server end the job after `TIME` without word from this runner (default "+runHeartbeat.String()+")")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if opts.Command = args; len(args) == 0 {
			return usage.Errorf("there is no command; give one after --, as in: jobpass run -- bash")
		}
		for _, name := range nonEmptyRunFlags {
			if flag := flags.Lookup(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
				return usage.Errorf("--%s is empty", name)
			}
		}
		given := givenFlags(flags)
		if opts.Request.Resume != "" {
			if err := resume(g, flags, &opts, extra.forget); err != nil {
				return err
			}
		}
		opts.Flags, extra.widen.NoProject = withoutSecrets(givenFlags(flags)), extra.forget
		// A remembered port may be busy by now, which must not stop the job.
		remembered := len(opts.Publish) - len(given["publish"])
		opts.PublishSaved, opts.Publish = opts.Publish[:remembered], opts.Publish[remembered:]
		if err := extra.apply(g, &opts); err != nil {
			return usage.Error(err)
		}
		cfg, err := launch.Configure(cmd.Context(), g, &opts, extra.widen)
		if err == nil && extra.containers {
			err = launch.AllowContainers(cfg, &opts)
		}
		if err == nil && extra.sign {
			err = launch.SignAsUser(g, cfg, &opts)
		}
		if err == nil && extra.save {
			err = launch.Save(g, cfg, &opts, given)
		}
		if err != nil {
			return err
		}
		opts.Stdin, opts.Stdout, opts.Stderr, opts.Log = os.Stdin, os.Stdout, os.Stderr, os.Stderr
		result, err := launch.Run(cmd.Context(), g, cfg, opts)
		return exit(result.Status, err)
	}
	return cmd
}

func (f runFlags) apply(g *connect.Target, opts *runner.Options) (err error) {
	if opts.Request.Issue < 0 {
		return errors.New("--issue is an issue's number")
	}
	if f.ttl != "" {
		if opts.Request.TTL, err = policy.ParseDuration(f.ttl); err != nil {
			return fmt.Errorf("--ttl: %w", err)
		}
	}
	// An embedded broker dies with its runner, and needs no heartbeat to notice.
	if g.Server != "" {
		opts.Request.Heartbeat = runHeartbeat
	}
	if f.heartbeat != "" {
		if opts.Request.Heartbeat, err = policy.ParseDuration(f.heartbeat); err != nil {
			return fmt.Errorf("--heartbeat: %w", err)
		}
	}
	opts.Request.Labels, err = parseLabels(f.labels)
	return err
}
