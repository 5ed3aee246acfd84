package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"jobpass/client"
	"jobpass/internal/secret"
	"jobpass/policy"
	"jobpass/runner/internal/checkout"
	"jobpass/runner/internal/hostpath"
	"jobpass/sandbox"
)

// Options describe one run.
type Options struct {
	Client *client.Client
	// Embedded is set if the broker is in this process, and so ends with the run.
	Embedded bool
	// Flags are kept for a job that resumes this one.
	Flags Flags
	// Granted, if set, is called once there is a job. Its error ends the job.
	Granted func() error
	// NoRegistry is set if the job is known to get no registry, and so needs no lock files.
	NoRegistry bool
	// Server is the address of any other broker.
	Server string
	// Request is sent as it is, but for Isolation, which the backend decides, and Fresh, which
	// a start from a stranger's commits sets.
	Request client.Request
	Command []string

	// Backends come lightest first. Backend names one, or is empty.
	Backends       []sandbox.Backend
	Backend, Image string

	// StateDir is absolute, and holds the workspaces and the cache of clones.
	StateDir string
	// KeepFor is the age at which workspaces leave the bin. Zero means never.
	KeepFor time.Duration
	// Throwaway says that the caller removes StateDir, so that there will be no workspace to resume.
	Throwaway bool

	// InPlace gives the job the files of the checkout that Locate found.
	InPlace bool
	// Ref is where the job's branch starts.
	Ref string
	// Describe, if set, helps Locate to tell a fork from its upstream among the checkout's remotes.
	Describe func(ctx context.Context, address string) (repo policy.Repository, known bool)
	// Depth and Filter are those of git clone.
	Depth  int
	Filter string
	// PullRequest, if set, is the title under which the work is committed, pushed
	// and proposed once the command has succeeded.
	PullRequest string
	// Body is that pull request's description, and Draft makes it a draft.
	Body  string
	Draft bool
	// Receipt, if set, is the file in which the job's receipt is saved.
	Receipt string

	// Env holds NAME or NAME=value, and Mounts host paths to show read-only.
	Env, Mounts []string
	// Publish holds [HOSTPORT:]PORT. PublishSaved does too, but each gets a free port if its own is
	// busy, since the jobs of one project share their saved settings.
	Publish, PublishSaved []string
	// Secrets and SecretValues are what those must not expose.
	Secrets      []secret.Ref
	SecretValues []secret.Value
	// Agent names the coding agent that the command starts, where the command's own
	// name does not.
	Agent string

	// The streams are the command's. Log takes the runner's own lines.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Log            io.Writer
	// Signals are passed to the command. One that comes earlier ends the run, and
	// after any there is no pull request.
	Signals <-chan os.Signal

	// Locate sets these: where the user is, their PATH as it was, and the tree that
	// the job works in if it is in place, or resumes one that was.
	checkout *checkout.Checkout
	userPath []string
	tree     string
	// resumesStranger says that the workspace to resume began with a stranger's commits.
	resumesStranger bool
	// dir is the current folder, without links.
	dir string
	// remotes is what the checkout's other remotes say of a job in a fork.
	remotes remoteHints
	// base is the branch that the work builds on, if the forge has one of that name.
	base string
	// ownCommit says that Ref was resolved in the user's checkout.
	ownCommit bool

	// Widen sets these: that the policy is the built-in one, and the variables of --allow model:.
	builtin      bool
	keyVariables []string
	// ownBranch is the user's branch if Ref is on it, and unpushed is what only they have of Ref.
	ownBranch string
	unpushed  checkout.Unpushed
}

// checkFlags refuses the options that make no sense together.
func (o *Options) checkFlags() error {
	narrowed, resumed, continues := o.Depth != 0 || o.Filter != "", o.Request.Resume != "", o.Request.Branch != ""
	choosesFiles := narrowed || o.Ref != ""
	switch {
	case len(o.Command) == 0:
		return errors.New("there is no command; give one after --")
	case o.PullRequest == "" && (o.Draft || o.Body != ""):
		return errors.New("--draft and --body describe the pull request of --pr; give that too")
	case o.Depth < 0:
		return errors.New("--depth is a number of commits, 1 or more")
	case !isRevision(o.Ref):
		return fmt.Errorf("--ref %q is not a branch, a tag or a commit", o.Ref)
	case o.Ref != "" && continues:
		return errors.New("--branch continues a branch where it stands, so it takes no --ref")
	case resumed && (choosesFiles || o.InPlace || continues):
		return errors.New("--resume opens a workspace as it was left, " +
			"so it takes no --ref, --branch, --depth, --filter or --in-place")
	case o.InPlace && choosesFiles:
		return errors.New("--in-place starts from your own files, so it takes no --ref, --depth or --filter")
	case o.InPlace && o.checkout.Missing != nil:
		return fmt.Errorf("--in-place needs a checkout, and there is none here (%w)", o.checkout.Missing)
	case isJobs(hostpath.OfRepo(o.Request.Repo), o.StateDir):
		return errors.New("that repository is a job's workspace, and the host runs no git there; open it with --resume")
	}
	return nil
}

// isRevision reports whether git would take ref for a name, and not for an option or a refspec.
func isRevision(ref string) bool {
	special := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) || r == ':' || r == '*' }
	return !strings.HasPrefix(ref, "-") && !strings.HasPrefix(ref, "+") && !strings.ContainsFunc(ref, special)
}
