package client

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"jobpass/policy"
)

// A Token is a pass, a handle, an identity's proof or a lease's value. It prints
// and logs as [redacted], and is itself only in JSON and through Reveal.
type Token string

// Reveal returns the token itself.
func (t Token) Reveal() string { return string(t) }

// Format implements fmt.Formatter for every verb.
func (Token) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[redacted]") }

// LogValue implements slog.LogValuer.
func (Token) LogValue() slog.Value { return slog.StringValue("[redacted]") }

// A Request asks for a job. It can only narrow a policy.
type Request struct {
	// Repo is owner/name, a clone URL, or for an embedded broker an absolute path.
	// With Resume it may be left out.
	Repo string          `json:"repo,omitzero"`
	TTL  policy.Duration `json:"ttl,omitzero"`
	// Name is for a person to tell the job by. It also names a fresh branch, which must not exist.
	Name string `json:"name,omitzero"`
	// Upstream is where the pull requests of a fork go, spelt as Repo is, or "none" to keep them
	// in the fork. Left out, the policy decides.
	Upstream string `json:"upstream,omitzero"`
	// Policy is needed where several match.
	Policy string `json:"policy,omitzero"`
	// Branch is an existing branch under the prefix, which the job continues.
	Branch string            `json:"branch,omitzero"`
	Labels map[string]string `json:"labels,omitzero"`
	// Heartbeat ends the job once it has gone this long without one. Zero asks
	// for no heartbeats.
	Heartbeat policy.Duration `json:"heartbeat,omitzero"`
	// Isolation is the kind of sandbox that the runner puts around the job.
	Isolation policy.Isolation `json:"isolation,omitzero"`
	// Issue is the one issue on which the job may comment.
	Issue int `json:"issue,omitzero"`
	// Resume names an ended job of the same caller, whose repository, branches and
	// pull requests the new one inherits.
	Resume string `json:"resume,omitzero"`
	// Ref is the branch, tag or full commit id at which the job starts, and whose lock files count.
	// It is by default Branch, or else the default branch.
	Ref string `json:"ref,omitzero"`
	// Fresh declines the kept home that the policy would give.
	Fresh bool `json:"fresh,omitzero"`
}

// Issued is a new job. The broker keeps only hashes of its pass and its handle,
// and cannot show them again.
type Issued struct {
	ID string `json:"id"`
	// Pass works wherever the gateway can be reached. It goes into a sandbox that
	// connects to the gateway itself.
	Pass Token `json:"pass"`
	// SandboxPass goes into a sandbox whose connections the runner carries, by Tunnel
	// and with Pass. It stands for Pass there, and opens nothing anywhere else.
	SandboxPass Token `json:"sandbox_pass,omitzero"`
	// Handle never goes into a sandbox.
	Handle    Token     `json:"handle"`
	ExpiresAt time.Time `json:"expires_at"`

	GitURL   string `json:"git_url"`
	APIURL   string `json:"api_url"`
	ProxyURL string `json:"proxy_url"`
	// CAPEM is the certificate that the job's clients trust behind the proxy.
	CAPEM string       `json:"ca_pem"`
	Grant policy.Grant `json:"grant"`

	// Branch is the branch to work on: the one that the job continues, or a fresh
	// name under the prefix.
	Branch string `json:"branch"`
	// LockedCommit is the commit whose lock files hold the job, if it has a locked rule.
	LockedCommit string `json:"locked_commit,omitzero"`
	// Holdings are what a follow-up or resumed job starts with.
	Holdings policy.Holdings `json:"holdings,omitzero"`
	// Heartbeat is the silence after which the job ends; send three in that time.
	Heartbeat policy.Duration `json:"heartbeat,omitzero"`
	// Env holds the variables of the grant's leases.
	Env map[string]Token `json:"env,omitzero"`
}

// LogValue implements slog.LogValuer. Without it, a JSON log would hold the tokens.
func (i Issued) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("id", i.ID), slog.String("repo", i.Grant.Repo.Name), slog.Time("expires_at", i.ExpiresAt))
}

// An EndReason says why a job ended.
type EndReason = policy.EndReason

// The reasons.
const (
	// Finished means that the runner ended the job, with its handle or its pass.
	Finished = policy.Finished
	Expired  = policy.Expired
	// Abandoned means that heartbeats stopped, or the embedded run died.
	Abandoned = policy.Abandoned
	// Revoked means that an administrator ended the job.
	Revoked = policy.Revoked
	// Aborted means that the job could not be set up, and nobody got its pass.
	Aborted = policy.Aborted
)

// A Job is the record of a job. Text that a job or its runner chose is in it as
// it was sent: escape it for wherever it is shown.
type Job struct {
	ID   string `json:"id"`
	Name string `json:"name,omitzero"`
	// Resumes is the job whose work this one inherited.
	Resumes  string `json:"resumes,omitzero"`
	Identity string `json:"identity"`
	// Subject names the person, where the identity says which claim does.
	Subject   string            `json:"subject,omitzero"`
	Claims    policy.Claims     `json:"claims,omitzero"`
	Labels    map[string]string `json:"labels,omitzero"`
	Isolation policy.Isolation  `json:"isolation,omitzero"`
	// Grant and ExpiresAt include the Additions.
	Grant     policy.Grant `json:"grant"`
	Additions []Added      `json:"additions,omitzero"`
	Activity  Activity     `json:"activity,omitzero"`

	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
	// EndedAt and EndReason are zero while the job lives.
	EndedAt   time.Time `json:"ended_at,omitzero"`
	EndReason EndReason `json:"end_reason,omitzero"`
	// EndedBy is the identity that revoked the job, or "handle" or "pass".
	EndedBy   string `json:"ended_by,omitzero"`
	EndDetail string `json:"end_detail,omitzero"`

	// Branches are those that the job pushed and did not delete, and PullRequests
	// those that it opened.
	Branches     []policy.Branch      `json:"branches,omitzero"`
	PullRequests []policy.PullRequest `json:"pull_requests,omitzero"`
	// Pushes counts those that succeeded.
	Pushes int `json:"pushes,omitzero"`
	// CIFiles are the first files that the pushes changed and CI runs.
	CIFiles []string `json:"ci_files,omitzero"`
	// Signatures counts the commits that the broker signed.
	Signatures int `json:"signatures,omitzero"`
	// Evidence lists the attempts to put a check or status on the commits that the job left.
	Evidence []policy.PostedEvidence `json:"evidence,omitzero"`
	// NewPackages are those that the job downloaded and LockFiles lack, each as "KIND NAME@VERSION".
	// UnnamedPackages counts the downloads of more, for which the record had no room.
	LockFiles       policy.LockFiles `json:"lock_files,omitzero"`
	NewPackages     []string         `json:"new_packages,omitzero"`
	UnnamedPackages int64            `json:"unnamed_packages,omitzero"`
	// Refusals are the first few different ones by each rule, and for each rule one more
	// entry that counts the rest. Their counts add up to all of the job's refusals.
	Refusals    []Refusal    `json:"refusals,omitzero"`
	Usage       Usage        `json:"usage,omitzero"`
	Credentials []Credential `json:"credentials,omitzero"`
}

// Live reports whether the job has not ended.
func (j *Job) Live() bool { return j.EndedAt.IsZero() }

// Added is one widening of a live job.
type Added struct {
	At time.Time `json:"at"`
	policy.Addition
	// By is an identity's name, or "handle".
	By string `json:"by"`
}

// An Activity is the latest thing that the broker saw a job do, in a few words for a person.
type Activity struct {
	At   time.Time `json:"at"`
	What string    `json:"what"`
}

// A Refusal is something that a job was refused, and how often.
type Refusal struct {
	policy.Refusal
	Count int64 `json:"count"`
}

// Usage is what a job consumed.
type Usage struct {
	ForgeRequests int64 `json:"forge_requests,omitzero"`
	// Sent and Received count bytes through egress rules.
	Sent         int64 `json:"sent,omitzero"`
	Received     int64 `json:"received,omitzero"`
	LargeFiles   int64 `json:"large_files,omitzero"`
	InputTokens  int64 `json:"input_tokens,omitzero"`
	OutputTokens int64 `json:"output_tokens,omitzero"`
	// MayBeShort is set if a broker that served the job stopped before it had stored its
	// last counts. It covers the counts of refusals too.
	MayBeShort bool `json:"may_be_short,omitzero"`
}

// A Fate is what has become of a real credential.
type Fate = policy.Fate

// The fates.
const (
	// FateLive is that of a credential which a live job is using.
	FateLive = policy.FateLive
	// FatePending means that revoking it has not succeeded yet, and is being retried.
	FatePending = policy.FatePending
	FateRevoked = policy.FateRevoked
	// FateExpired means that it lapsed before it could be revoked.
	FateExpired = policy.FateExpired
	// FateShared is that of a standing token, which outlives the job.
	FateShared = policy.FateShared
	// FateLapses is that of a session which nothing can revoke, and which works until its expiry.
	FateLapses = policy.FateLapses
	// FateUnknown means that it was asked for and no answer was stored.
	FateUnknown = policy.FateUnknown
)

// A Credential is a real credential that the broker used for a job.
type Credential struct {
	// Kind is "forge", "lease", "egress" or "session".
	Kind string `json:"kind"`
	// Scope says what it was for, such as "write acme/widgets".
	Scope     string    `json:"scope"`
	Fate      Fate      `json:"fate"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`
	// Error is why the last attempt to revoke it failed.
	Error string `json:"error,omitzero"`
}

// A Query selects jobs. Zero fields select everything.
type Query struct {
	Identity, Subject, Repo, Policy string
	// Live leaves out the jobs that have ended.
	Live bool
	// Since and Until bound the time of creation.
	Since, Until time.Time
	// Cursor is the Next of the page before.
	Cursor string
	Limit  int
}

// A JobPage is one page of jobs, newest first.
type JobPage struct {
	Jobs []Job `json:"jobs"`
	// Next is empty on the last page.
	Next string `json:"next,omitzero"`
}

// An AuditPage is a run of events, each as it was hashed into the chain.
type AuditPage struct {
	Events []json.RawMessage `json:"events"`
	// Next is the number of the last event so far, from which to go on.
	Next uint64 `json:"next"`
}

// A Selection names the live jobs to revoke. Set Job, or All, or any of the rest.
type Selection struct {
	Job      string `json:"job,omitzero"`
	Subject  string `json:"subject,omitzero"`
	Identity string `json:"identity,omitzero"`
	Repo     string `json:"repo,omitzero"`
	Policy   string `json:"policy,omitzero"`
	All      bool   `json:"all,omitzero"`
}

// Revocation lists the jobs that a Selection ended.
type Revocation struct {
	Jobs []string `json:"jobs"`
}

// A Problem is an error of the control API, as RFC 9457 describes.
type Problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	// Detail gives the cause and the fix.
	Detail string `json:"detail"`
	// Refusal is set when a policy said no.
	Refusal *policy.Refusal `json:"refusal,omitzero"`
	// RetryAfter is the pause that the server asked for.
	RetryAfter time.Duration `json:"-"`
	// FromProxy is set for a reply that is not of the control API, such as a load balancer's.
	FromProxy bool `json:"-"`
}

func (p *Problem) Error() string { return p.Detail }

// Temporary reports whether the same request may succeed later, at an address that is known to be a broker's.
func (p *Problem) Temporary() bool {
	// Some load balancers answer 404 while they have no server.
	hasNoServer := p.FromProxy && p.Status == http.StatusNotFound
	return hasNoServer || p.Status == http.StatusTooManyRequests || p.Status >= http.StatusInternalServerError
}

// An UnreachableError says that no whole reply came.
type UnreachableError struct {
	Server string
	// Connected is false if the request certainly did not reach the broker.
	Connected bool
	Err       error
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("cannot reach the broker at %s: %v", e.Server, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }
