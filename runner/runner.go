// Package runner is one job from the runner's side: ask the broker for it, make its
// workspace, start its sandbox, keep it alive, and end it.
//
// The runner is trusted and holds the job's handle, but no real credential: it
// clones through the gateway, with the pass, as the job itself would. After a
// sandbox has written to a folder, the runner neither runs git there nor follows a
// link in it. Whatever needs git is a step of job.sh, which runs inside. The user's
// own tree, after a job in place, is the one exception; package checkout says how.
//
// [Run] shows a job's steps in order, and each has a file:
//
//	locate.go    find the repository and the user's checkout, before the broker starts
//	widen.go     add --allow and the agent's model to the built-in policy
//	secrets.go   refuse an --env, a --mount or a tree that would show a secret
//	name.go      keep the job's name from other runs
//	issue.go     get the job from the broker, whose outages this and later steps wait out (outage.go)
//	live.go      keep it alive, and carry its connections to the gateway (expiry.go)
//	home.go      open the conversations and caches that jobs share (caches.go, stranger.go)
//	prepare.go   make or reopen the workspace (base.go, clone.go, cache.go)
//	spec.go      describe the sandbox (environment.go, trust.go, carry.go, briefing.go, venv.go, signing.go)
//	inplace.go   lock, contain and save the user's tree (contain.go, save.go)
//	control.go   answer the owner's other commands, which find the job by resolve.go
//	launch.go    run the command, and look for work that only the workspace has (leftover.go)
//	control.go   let the owner in meanwhile (inside.go, exec.go, publish.go, suspend.go)
//	propose.go   commit, push and open the pull request
//	end.go       end the job, and keep or remove the workspace (summary.go, receipt.go)
//
// What is done later with the things that a job left is in kept.go and undo.go.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"

	"jobpass/client"
	"jobpass/internal/retry"
	"jobpass/internal/tool"
	"jobpass/runner/internal/cache"
	"jobpass/runner/internal/checkout"
	"jobpass/runner/internal/publish"
	"jobpass/runner/internal/workspace"
	"jobpass/sandbox"
	"jobpass/sandbox/container"
)

// The statuses that are not the command's own.
const (
	// statusEnded means that the job expired or was revoked.
	statusEnded = 124
	// StatusFailed means that jobpass failed.
	StatusFailed = 125
)

// A Result says how a run ended.
type Result struct {
	// Status is what the process should exit with. It is set even with an error.
	Status int
	// Job is the broker's record, and nil if there was no job or no last answer.
	Job *client.Job
}

// A job is the state of one run.
type job struct {
	Options
	secrets  *secretSet
	extraEnv map[string]string
	agent    *tool.Agent
	backend  sandbox.Backend
	issued   *client.Issued
	space    *workspace.Workspace
	baseRefs *baseRefs
	loan     cache.Loan
	home     keptHome
	entrance *entrance
	ports    *publish.Ports
	receipt  *receiptFile
	// portLines say where the ports of the flags are.
	portLines []string
	// stranger says that the job's first files may be a stranger's.
	stranger bool
	// start is the commit at which the job begins, where the host knows it.
	start string
	// keep says why only a person may remove the workspace, and is empty if it holds no work.
	keep string
	// started is true once the command has, and written if the workspace may hold anything of its own.
	started, written bool
	// signalled is the last signal that was passed to the last sandbox, or nil.
	signalled error
	// interrupted is set once a signal has stopped the runner's own work, after which it waits out no outage.
	interrupted bool
	// broker waits out the broker's outages.
	broker retry.Waiter
	life   life
	// toldOfUpgrade keeps each of the sandbox's connections from repeating that none can work.
	toldOfUpgrade sync.Once
}

// Run carries out a job. However it returns, no process of the sandbox is left
// and the broker has been told to end the job.
func Run(ctx context.Context, opts Options) (Result, error) {
	j, err := newJob(opts)
	if err != nil {
		return Result{Status: StatusFailed}, err
	}
	if j.Receipt != "" {
		if j.receipt, err = openReceiptFile(j.Receipt); err != nil {
			return Result{Status: StatusFailed}, err
		}
		defer j.receipt.dir.Close()
	}
	j.entrance = newEntrance()
	j.ports = publish.New(j.entrance.dial)
	defer j.ports.Close()
	if j.portLines, err = j.openPorts(); err != nil {
		return Result{Status: StatusFailed}, err
	}
	releaseName, err := j.takeName()
	if err != nil {
		return Result{Status: StatusFailed}, err
	}
	defer releaseName()
	localWork, stopLooking := j.lookForLocalWork(ctx)
	defer stopLooking()

	j.stranger = j.StartsFromStranger(ctx)
	j.Request.Fresh = j.Request.Fresh || j.stranger
	if err := j.issue(ctx); err != nil {
		return Result{Status: statusOf(err)}, err
	}
	var trimming sync.WaitGroup
	trimming.Go(j.trimBin)
	defer trimming.Wait()

	j.openHome(ctx)
	defer j.closeHome()

	live, stop := j.keepAlive(ctx)
	status, err := j.work(live, localWork)
	cutShort := errors.Is(context.Cause(live), errEnded)
	stop()
	_, j.interrupted = errors.AsType[interruption](err)

	record, finished := j.end(ctx, cutShort)
	unsaved := j.saveReceipt(ctx)
	switch err = errors.Join(err, unsaved); {
	case !finished:
		// Whatever else went wrong followed from that.
		return Result{statusEnded, record}, unsaved
	case err != nil:
		return Result{statusOf(err), record}, err
	}
	return Result{status, record}, nil
}

// newJob refuses what can be refused before the broker is asked.
func newJob(opts Options) (_ *job, err error) {
	opts.checkout = cmp.Or(opts.checkout, &checkout.Checkout{Missing: errors.New("none was looked for")})
	if err := opts.checkFlags(); err != nil {
		return nil, err
	}
	// The container backend would refuse too, but only after the tree has been locked and saved.
	if opts.tree != "" && runtime.GOOS != "linux" {
		return nil, errors.New("--in-place needs Linux, where a container can be kept from your .git; leave it out")
	}
	opts.Image = container.ImageFor(opts.Backend, opts.Image)
	j := &job{Options: opts, secrets: newSecretSet(&opts)}
	j.broker.For, j.broker.Say = "the broker", j.sayOverJob
	if j.tree != "" {
		if err := j.secrets.checkTree(j.tree); err != nil {
			return nil, fmt.Errorf("no job can work in place in %s: %w", j.tree, err)
		}
	}
	if j.agent, err = j.findAgent(); err != nil {
		return nil, err
	}
	if j.extraEnv, err = j.secrets.environment(j.Env); err != nil {
		return nil, err
	}
	j.Mounts, err = j.secrets.mounts(j.Mounts, j.checkout)
	return j, err
}

// work is all that happens while the job is live. It returns the command's status.
func (j *job) work(ctx context.Context, localWork <-chan checkout.LocalWork) (int, error) {
	spec, err := j.prepare(ctx)
	if err != nil {
		return 0, err
	}
	j.announce(ctx, <-localWork)
	for _, line := range j.portLines {
		j.sayf("%s", line)
	}
	status, err := j.runCommand(ctx, spec)
	if !errors.Is(err, errSuspectLoan) {
		return status, err
	}
	if spec, err = j.prepareAgain(ctx); err != nil {
		return 0, err
	}
	return j.runCommand(ctx, spec)
}

// runCommand runs the command in a workspace that is ready, and proposes its work if that was asked for.
func (j *job) runCommand(ctx context.Context, spec *sandbox.Spec) (status int, err error) {
	if err := j.coverMounts(spec); err != nil {
		return 0, err
	}
	if j.space.Tree != "" {
		j.noteUsersWork(spec)
		leave, failed := j.enterTree(ctx, spec)
		if failed != nil {
			return 0, failed
		}
		defer func() { err = errors.Join(err, leave()) }()
	}

	defer j.openControl(ctx)()
	spec.Gateway = func(conn net.Conn) { j.relay(ctx, conn) }
	startScrub, stopScrub := j.scrubCache(ctx)
	defer stopScrub()
	spec.Running = func(inside sandbox.Inside) {
		j.entrance.open(inside)
		startScrub()
	}
	spec.Suspend = j.suspend
	status, err = j.launch(ctx, spec)
	if errors.Is(err, errSuspectLoan) {
		return status, err
	}
	j.ports.Close()
	j.keepApprovals(spec)
	if failed := status != 0 && j.signalled == nil && ctx.Err() == nil; failed {
		j.suspectCaches()
	}
	succeeded := err == nil && status == 0 && ctx.Err() == nil
	if succeeded && j.PullRequest != "" {
		return j.propose(ctx, spec)
	}
	return status, err
}

func statusOf(err error) int {
	if signal, ok := errors.AsType[interruption](err); ok {
		return 128 + int(signal.Signal)
	}
	return StatusFailed
}
