// Package providers defines what the broker needs from the systems that hold real
// credentials. Each system has a package below this one. Providers keep no records:
// the broker stores its intent before it calls Mint, and the token after.
package providers

import (
	"context"
	"errors"
	"net/http"
	"time"

	"jobpass/internal/retry"
	"jobpass/internal/secret"
	"jobpass/policy"
)

// ErrNotFound is wrapped by the error for a repository or branch that does not
// exist, or that the credential cannot see.
var ErrNotFound = errors.New("not found")

// ErrOutage is matched by the error for an answer in the 500s.
var ErrOutage = errors.New("the forge has an outage")

// IsOutage reports whether a forge is there and has failed, so that the same call may succeed later.
func IsOutage(err error) bool { return errors.Is(err, ErrOutage) || retry.IsCut(err) }

// A Forge looks up repositories, and mints and revokes credentials for them.
type Forge interface {
	// Mints reports whether Mint makes a new credential. If not, it returns a
	// standing one, which outlives the job and is neither stored nor revoked.
	Mints() bool
	// Mint returns the narrowest credential that covers the scope. When the
	// forge's reply is broader than that, the error comes with the credential,
	// which the caller must revoke and never use. It never repeats a request that may have made one.
	Mint(ctx context.Context, scope Scope) (Credential, error)
	// Revoke kills a minted token. One that is already dead is no error.
	Revoke(ctx context.Context, token secret.Value) error

	// Repository describes the repository that name means today.
	Repository(ctx context.Context, cred Credential, name string) (policy.Repository, error)
	// RepositoryByID describes a repository whatever it is called by now.
	RepositoryByID(ctx context.Context, cred Credential, id string) (policy.Repository, error)
	// AutoMerge returns a pull request from the branch that is set to merge by itself,
	// or the zero value if there is none. Own are the job's pull requests from the
	// branch, open or not.
	AutoMerge(
		ctx context.Context, cred Credential, repo policy.Repository, branch string, own []int,
	) (policy.AutoMerge, error)
	// Branch returns the tip of a branch and its open pull request, if any.
	Branch(ctx context.Context, cred Credential, repo policy.Repository, branch string) (Branch, error)
	// Proposed returns a branch's newest open pull request, or the zero value. The credential is the upstream's.
	Proposed(ctx context.Context, cred Credential, from ForkBranch) (Proposal, error)
	// UpstreamAutoMerge is AutoMerge for the pull requests that a fork's branch has in its upstream.
	UpstreamAutoMerge(ctx context.Context, cred Credential, from ForkBranch, own []int) (policy.AutoMerge, error)

	// Transport sends requests to the forge with the credential. It fails for a
	// URL that is not under the forge's git or API address.
	Transport(cred Credential) http.RoundTripper
}

// A ForkBranch is a branch of a fork, and the repository to which it is proposed.
type ForkBranch struct {
	Fork, Upstream policy.Repository
	Branch         string
}

// A Proposal is an open pull request, with what tells which request made it.
type Proposal struct {
	policy.PullRequest
	Base, Title string
	Created     time.Time
}

// Access is how much a credential allows.
type Access string

// The levels of access.
const (
	// Metadata is enough for Forge.Repository.
	Metadata Access = "metadata"
	// Contents allows fetching, for a repository under read_repos.
	Contents Access = "contents"
	// Read adds issues, pull requests, checks and workflow runs.
	Read Access = "read"
	// Propose adds opening pull requests, for a fork's upstream.
	Propose Access = "propose"
	// Write adds pushing.
	Write Access = "write"
)

// A Scope is what a credential is wanted for.
type Scope struct {
	// Repo is picked by its ID where that is known, else by its Name.
	Repo   policy.Repository
	Access Access
	// Workflows and IssueComments widen Write, and the latter Propose too.
	Workflows, IssueComments bool
	// PushOnly narrows it, for a job that can have no pull request.
	PushOnly bool
	// Remembered says that Repo's id and name may no longer belong together. Installation is then
	// that of an earlier Coverage, and may be gone or empty.
	Remembered   bool
	Installation string
}

// A Coverage is what a forge that mints says of a token's repository.
type Coverage struct {
	// Repo has neither a fork's parents nor the token's rights. It is zero if the forge did not say.
	Repo policy.Repository `json:"repo"`
	// Installation, if set, lets a later process mint for the repository without asking first.
	Installation string `json:"installation,omitzero"`
}

// A Credential is a real token.
type Credential struct {
	// Token is empty for a forge that needs none, such as a local folder.
	Token secret.Value
	// User goes with the token in git's Basic authentication. At AWS it is the id of the key.
	User string
	// Session is the token that goes with a temporary key of AWS.
	Session secret.Value
	// Minted and Expires are zero for a standing token.
	Minted, Expires time.Time
	// Permissions are what the forge said that the token can do.
	Permissions map[string]string
	Covers      Coverage
}

// A Branch is an existing branch that a job may be handed.
type Branch struct {
	Tip string
	// PullRequest has the number zero if the branch has none open.
	PullRequest policy.PullRequest
}

// A RateLimitError is the forge asking for a pause.
type RateLimitError struct{ After time.Duration }

func (e *RateLimitError) Error() string {
	return "the forge's rate limit is reached; try again in " + e.After.Round(time.Second).String()
}

// A TokenSource returns a standing credential.
type TokenSource func(ctx context.Context) (Credential, error)

// A Signer makes the RS256 signature of a message.
type Signer func(ctx context.Context, message []byte) ([]byte, error)
