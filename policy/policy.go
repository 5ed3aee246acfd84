package policy

import (
	"time"

	"jobpass/policy/egress"
)

// LocalIdentity is whoever runs jobpass without a server.
const LocalIdentity = "local"

// What a policy means by leaving a setting out.
const (
	DefaultBranchPrefix = "agent/"
	DefaultTTL          = Duration(time.Hour)
	DefaultPullRequests = 3
	DefaultPushSize     = Size(2 << 30)
	DefaultFileSize     = Size(100 << 20)
	DefaultPushObjects  = 200_000
)

// A Policy says what an identity may ask for.
type Policy struct {
	Name     string `json:"name"`
	Identity string `json:"identity"`
	// When lists the accepted values of claims. Every claim must match one of
	// its values, in which * stands for any text.
	When  map[string]Values `json:"when,omitzero"`
	Forge string            `json:"forge"`
	// Repos and ReadRepos hold names and globs. ${claim} stands for the literal
	// value of a claim.
	Repos     []string `json:"repos"`
	ReadRepos []string `json:"read_repos,omitzero"`
	// PrivateToPublic lets a job that can write to a public repository keep its
	// private read_repos, keys and leases.
	PrivateToPublic bool `json:"private_to_public,omitzero"`

	BranchPrefix string `json:"branch_prefix,omitzero"`
	// ReadOnly withholds every write to the forge.
	ReadOnly     bool         `json:"read_only,omitzero"`
	TTL          Duration     `json:"ttl,omitzero"`
	PullRequests PullRequests `json:"pull_requests,omitzero"`
	// FollowUp says what a job may do with an existing branch that it asks for.
	FollowUp FollowUp `json:"follow_up,omitzero"`
	// IssueComments lets a job comment on the one issue that its request names.
	IssueComments bool `json:"issue_comments,omitzero"`

	// Protect adds to BuiltinProtected; Unprotect lifts entries of it by name.
	Protect   []string `json:"protect,omitzero"`
	Unprotect []string `json:"unprotect,omitzero"`
	// SecretFixtures lists paths in which credentials are test data.
	SecretFixtures []string   `json:"secret_fixtures,omitzero"`
	Push           PushLimits `json:"push,omitzero"`
	Budget         Budget     `json:"budget,omitzero"`

	// KeepHome lets the jobs of one caller on one repository share conversations and caches.
	KeepHome bool `json:"keep_home,omitzero"`

	Isolation Isolation     `json:"isolation,omitzero"`
	Limits    Limits        `json:"limits,omitzero"`
	Egress    []egress.Rule `json:"egress,omitzero"`
	Leases    []Lease       `json:"leases,omitzero"`

	// MayAllow lists what a person may add to a live job, in the words of --allow.
	MayAllow []string `json:"may_allow,omitzero"`
	// MayAllowAny marks the built-in policy, which is its user's own to widen.
	MayAllowAny bool `json:"-"`
}

// PullRequests limits the pull requests that a job opens.
type PullRequests struct {
	// Draft makes every pull request a draft.
	Draft bool `json:"draft"`
	// Max is how many a job may open. It is never nil in a grant.
	Max *int `json:"max,omitzero"`
	// Bases are branch names or globs. Left out, it is the default branch alone.
	Bases []string `json:"bases,omitzero"`
	// Upstream is where a fork's pull requests go: a repository's name, or UpstreamParent.
	Upstream string `json:"upstream,omitzero"`
	// Labels are the labels that a job may put on its own pull requests.
	Labels []string `json:"labels,omitzero"`
}

// FollowUp is what a job may do to a branch that it did not create.
type FollowUp string

// The kinds of follow-up.
const (
	FollowUpNever       FollowUp = "never"
	FollowUpFastForward FollowUp = "fast-forward" // the default
	FollowUpRewrite     FollowUp = "rewrite"
)

// PushLimits bound one push. Zero means the default.
type PushLimits struct {
	// Size bounds the pack, both as sent and inflated.
	Size     Size `json:"size,omitzero"`
	FileSize Size `json:"file_size,omitzero"`
	Objects  int  `json:"objects,omitzero"`
}

// Limits bound a sandbox's resources. Zero means no limit.
type Limits struct {
	Memory Size    `json:"memory,omitzero"`
	CPUs   float64 `json:"cpus,omitzero"`
	PIDs   int     `json:"pids,omitzero"`
}

// Isolation is the strength of a sandbox's separation from its host.
type Isolation string

// The levels of isolation, weakest first.
const (
	// IsolationUndeclared is recorded when a runner brings its own sandbox.
	IsolationUndeclared Isolation = ""
	IsolationProcess    Isolation = "process"
	IsolationContainer  Isolation = "container"
	IsolationKernel     Isolation = "kernel"
)

// AtLeast reports whether i is as strong as least.
func (i Isolation) AtLeast(least Isolation) bool { return i.rank() >= least.rank() }

func (i Isolation) rank() int {
	switch i {
	case IsolationProcess:
		return 1
	case IsolationContainer:
		return 2
	case IsolationKernel:
		return 3
	default:
		return 0
	}
}
