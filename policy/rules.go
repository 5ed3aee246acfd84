package policy

// This file is the table of all rules. Each row gives a rule's name, the HTTP status of
// its refusals, what it stops, and how to allow that. A name appears in records, metrics
// and reports, so it never changes. A test holds docs/rules.md to these rows.

// never stands where no setting allows what a rule stops.
const never = ""

// The rules for starting a job.
var (
	RulePolicy          = rule("policy", 403, "a request matching no policy, or several", "`--policy`, or a new policy")
	RuleLock            = rule("lock", 403, "any job that an admin has locked", "`jobpass unlock`")
	RuleRepos           = rule("repos", 403, "a repository outside the policy or job", "`repos`")
	RuleTTL             = rule("ttl", 403, "too long a lifetime", "`ttl`")
	RuleMayAllow        = rule("may_allow", 403, "adding an unlisted rule to a live job", "`may_allow`")
	RuleIsolation       = rule("isolation", 403, "too weak a sandbox", "a stronger `--backend`")
	RuleIssueComments   = rule("issue_comments", 403, "asking to comment on an issue", "`issue_comments`")
	RuleFollowUp        = rule("follow_up", 403, "continuing or rewriting an existing branch", "`follow_up`")
	RuleResume          = rule("resume", 403, "resuming a live or foreign job", never)
	RuleJobsPerToken    = rule("jobs_per_token", 403, "reusing an identity token", "`jobs_per_token`")
	RuleForge           = rule("forge", 403, "an unknown forge, or a missing API", never)
	RuleLockFiles       = rule("lock_files", 403, "a missing, damaged or huge lock file", "`locked: false`")
	RulePrivateToPublic = rule("private_to_public", 403, "private data reaching a public repository",
		"`private_to_public`")
)

// The rules for git and Git LFS.
var (
	RuleReadRepos         = rule("read_repos", 403, "fetching another repository", "`read_repos`")
	RuleReadOnly          = rule("read_only", 403, "any write to the forge", "`read_only: false`")
	RuleRefName           = rule("ref_name", 403, "an invalid or misleading branch name", never)
	RuleBranchPrefix      = rule("branch_prefix", 403, "tags, and branches outside the prefix", "`branch_prefix`")
	RuleBaseBranch        = rule("base_branch", 403, "pushing to a base branch", never)
	RuleOwnership         = rule("ownership", 403, "changing another's branch or pull request", "`--branch`")
	RuleStale             = rule("stale", 403, "pushing over a branch that moved", "fetch first")
	RuleAutoMerge         = rule("auto_merge", 403, "adding commits that would merge unreviewed", "cancel auto-merge")
	RulePushSize          = rule("push.size", 403, "too large a push", "`push.size`")
	RulePushFileSize      = rule("push.file_size", 403, "too large a file", "`push.file_size`")
	RulePushObjects       = rule("push.objects", 403, "too many objects", "`push.objects`")
	RulePushWork          = rule("push.work", 403, "a push too costly to inspect", "push fewer commits")
	RuleContentProtected  = rule("content.protected", 403, "changing a protected path", "`unprotect`")
	RuleContentCredential = rule("content.credential", 403, "pushing a credential", "`secret_fixtures`")
	RuleContentUnknown    = rule("content.unknown", 403, "a push with objects missing", "push again")
	RuleSigning           = rule("signing", 403, "signing anything but the job's own commit", never)
	RuleGitRoute          = rule("git.route", 403, "an unknown git or LFS route", never)
	RuleLFSLocks          = rule("lfs.locks", 403, "taking or breaking a lock", never)
)

// The rules for the forge's API.
var (
	RulePullRequestsMax      = rule("pull_requests.max", 403, "too many pull requests", "`pull_requests.max`")
	RulePullRequestsBases    = rule("pull_requests.bases", 403, "an unlisted base", "`pull_requests.bases`")
	RulePullRequestsDraft    = rule("pull_requests.draft", 403, "leaving draft", "`pull_requests.draft: false`")
	RulePullRequestsUpstream = rule("pull_requests.upstream", 403, "proposing to an unlisted or unrelated repository",
		"`pull_requests.upstream`")
	RulePullRequestsLabels = rule("pull_requests.labels", 403, "an unlisted label", "`pull_requests.labels`")

	RuleAPIRoute      = rule("api.route", 403, "an unlisted REST route", never)
	RuleAPIMutation   = rule("api.mutation", 403, "an unlisted GraphQL mutation", never)
	RuleAPIField      = rule("api.field", 403, "an unlisted field", never)
	RuleAPIParameter  = rule("api.parameter", 403, "an unlisted query parameter", never)
	RuleAPIRepository = rule("api.repository", 403, "another repository's API", never)
	RuleAPINode       = rule("api.node", 403, "another repository's node id", never)
	RuleAPIFork       = rule("api.fork", 403, "a fork's branch", never)
	RuleAPIRedirect   = rule("api.redirect", 403, "a redirect out of the repository", never)
	RuleAPISudo       = rule("api.sudo", 403, "acting as another user", never)
	RuleAPIMerge      = rule("api.merge", 403, "merging", never)
	RuleAPIReview     = rule("api.review", 403, "approving or rejecting", never)
	RuleAPIContent    = rule("api.content", 403, "changing files or refs", "use `git push`")
	RuleAPIRelease    = rule("api.release", 403, "releases", never)
	RuleAPIWorkflow   = rule("api.workflow", 403, "starting or changing workflow runs", never)
	RuleAPIGist       = rule("api.gist", 403, "gists", never)
	RuleAPIPeople     = rule("api.people", 403, "calling bots, removing reviewers", never)
	RuleAPICommand    = rule("api.command", 403, "text that bots obey", "reword it")
	RuleSecret        = rule("secret", 403, "posting a credential", never)
	RuleSize          = rule("size", 413, "too large an API request", never)
)

// The rules for every other host.
var (
	RuleEgress          = rule("egress", 403, "an unlisted address", "`--allow`, or `egress`")
	RuleEgressMethods   = rule("egress.methods", 403, "an unlisted method", "`methods`")
	RuleEgressPaths     = rule("egress.paths", 403, "an unlisted path", "`paths`")
	RuleEgressHeaders   = rule("egress.headers", 403, "an unlisted header, but not its request", "`headers`")
	RuleEgressWebSocket = rule("egress.websocket", 403, "a WebSocket", "`websocket`")
	RuleEgressAddresses = rule("egress.addresses", 403, "a host at a private address", "`addresses`")
	RuleEgressRegistry  = rule("egress.registry", 403, "anything but installing packages", "`downloads`, for files")
	RuleEgressLocked    = rule("egress.locked", 403, "a package outside the lock files", "`locked: false`")
	RuleEgressHash      = rule("egress.hash", 403, "a file without its locked hash", never)
	RuleEgressModel     = rule("egress.model", 403, "anything but inference", "a `url` rule")
	RuleEgressFeatures  = rule("egress.features", 403, "the model vendor's tools and storage", "`features`")
	RuleEgressKey       = rule("egress.key", 403, "a job's own key; at AWS also none", never)
	RuleEgressForge     = rule("egress.forge", 403, "reaching the forge unfiltered", never)
	RuleEgressNames     = rule("egress.names", 421, "conflicting host names", never)
	RuleEgressSize      = rule("egress.size", 413, "too large a request", never)
	RuleEgressWrites    = rule("egress.writes", 403, "too many tunnels and writes", "a new job")
)

// The rules for clouds, and for the choice of a model.
var (
	RuleEgressModels      = rule("egress.models", 403, "an unlisted model", "`models`")
	RuleEgressAWSAction   = rule("egress.aws.action", 403, "an unlisted action of S3 or STS", "`actions`")
	RuleEgressAWSResource = rule("egress.aws.resource", 403, "an unlisted bucket or key", "`resources`")
)

// The rules for MCP servers.
var (
	RuleMCPTools     = rule("mcp.tools", 403, "an unlisted tool", "`tools`, or `--allow mcp:`")
	RuleMCPArguments = rule("mcp.arguments", 403, "a pinned argument's other values", "`arguments`")
	RuleMCPListed    = rule("mcp.listed", 403, "an unlisted resource, prompt or request of the server",
		"`resources`, `prompts`, `server_requests`")
	RuleMCPMethod = rule("mcp.method", 403, "any other message or address", never)
)

// The rules for what a job consumes.
var (
	RuleBudgetBranches      = rule("budget.branches", 403, "too many branches", "`budget.branches`")
	RuleBudgetForgeRequests = rule("budget.forge_requests", 403, "too many forge requests", "`budget.forge_requests`")
	RuleBudgetSent          = rule("budget.sent", 403, "too many bytes sent", "`budget.sent`")
	RuleBudgetModelSent     = rule("budget.model_sent", 403, "too many bytes sent to models", "`budget.model_sent`")
	RuleBudgetLargeFiles    = rule("budget.large_files", 403, "too many LFS bytes", "`budget.large_files`")
	RuleBudgetModelTokens   = rule("budget.model_tokens", 403, "too many model tokens", "`budget.model_tokens`")
	RuleBudgetSignatures    = rule("budget.signatures", 403, "too many signed commits", "a new job")
	RuleBudgetWrites        = rule("budget.writes", 403, "overfilling the job's record", "a new job")
	RuleConnections         = rule("connections", 429, "too many connections at once", "let some finish")
)

// The rules for any request.
var (
	RuleMalformed = rule("malformed", 400, "an unreadable or ambiguous request", never)
	RuleRoute     = rule("route", 403, "an unknown gateway route", never)
	RulePermit    = rule("permit", 403, "a request that its permit does not name", never)
)
