package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Hash identifies the policy's content, whatever its layout in a file.
func (p *Policy) Hash() string {
	canonical, err := json.Marshal(p)
	if err != nil {
		// Only a CPU limit that is not a number fails, and Check refuses that.
		panic(err)
	}
	sum := sha256.Sum256(canonical)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// DefaultBase stands for the repository's default branch in a policy's bases. Git lets no
// branch have that name.
const DefaultBase = "HEAD"

// Narrow returns the grant for a request that Select matched to p. The repository
// is what the forge says of the name asked for; after a rename, the policy must
// allow the new name too. The caller fills in the tip and the pull request of
// Grant.Continues. The error is a *Refusal.
func (p *Policy) Narrow(who Identity, req Request, forge Forge, repo Repository) (*Grant, error) {
	return p.NarrowFork(who, req, forge, repo, Repository{})
}

// NarrowFork is Narrow for a job with an upstream, which is what the forge says of the name that UpstreamOf gave.
func (p *Policy) NarrowFork(who Identity, req Request, forge Forge, repo, upstream Repository) (*Grant, error) {
	repo.Writable, upstream.Writable = false, false
	prefix, refusal := prefixFor(cmp.Or(p.BranchPrefix, DefaultBranchPrefix), who.Claims)
	if refusal != nil {
		return nil, refusal.OfGrant(req.Repo)
	}
	g := &Grant{
		Policy: p.Name, PolicyHash: p.Hash(), Forge: forge, Repo: repo, Upstream: upstream,
		ReadRepos:    expand(p.ReadRepos, who.Claims),
		BranchPrefix: prefix,
		ReadOnly:     p.ReadOnly,
		TTL:          cmp.Or(p.TTL, DefaultTTL),
		PullRequests: p.PullRequests,
		NoFollowUp:   p.FollowUp == FollowUpNever,
		Issue:        req.Issue,
		Protect:      p.Protect, Unprotect: p.Unprotect, SecretFixtures: p.SecretFixtures,
		Push: PushLimits{
			Size:     cmp.Or(p.Push.Size, DefaultPushSize),
			FileSize: cmp.Or(p.Push.FileSize, DefaultFileSize),
			Objects:  cmp.Or(p.Push.Objects, DefaultPushObjects),
		},
		Budget:    p.Budget.WithDefaults(),
		Isolation: cmp.Or(p.Isolation, IsolationProcess),
		Limits:    p.Limits, Egress: p.Egress, Leases: p.Leases,

		MayAllow: p.MayAllow, MayAllowAny: p.MayAllowAny,
		PrivateToPublic: p.PrivateToPublic,
	}
	if i := slices.Index(p.PullRequests.Bases, DefaultBase); i >= 0 {
		bases := slices.Clone(p.PullRequests.Bases)
		bases[i] = Literal(g.BaseRepo().DefaultBranch)
		g.PullRequests.Bases = slices.Compact(bases)
	}
	if g.PullRequests.Max == nil {
		g.PullRequests.Max = new(DefaultPullRequests)
	}
	refusal = firstRefusal(
		p.decideRequest(g, who, req), g.decideUpstream(), p.decideFollowUp(g, req.Branch), g.keepPrivateDataOut())
	if refusal != nil {
		return nil, refusal.OfGrant(req.Repo)
	}
	longest := g.TTL
	if p.MayAllowAny {
		longest = maxBuiltinTTL
	}
	if g.TTL = cmp.Or(req.TTL, g.TTL); g.TTL < longest {
		g.MaxTTL = longest
	}
	if req.Branch != "" {
		g.Continues = Continuation{Branch: req.Branch, Rewrite: p.FollowUp == FollowUpRewrite}
	}
	return g, nil
}

// decideRequest refuses a request that asks for more than the policy gives.
func (p *Policy) decideRequest(g *Grant, who Identity, req Request) *Refusal {
	mayComment := p.IssueComments && !g.ReadOnly
	// A runner with its own sandbox declares nothing, which does for the lowest level only.
	isolation := cmp.Or(req.Isolation, IsolationProcess)
	switch {
	case !g.Forge.matchRepo(expand(p.Repos, who.Claims), g.Repo.Name):
		reason := fmt.Sprintf("does not cover %s, which is now the name of %s", g.Repo.Name, req.Repo)
		return g.Refuse(RuleRepos, reason, "list the new name under repos")
	case req.TTL < 0 || req.TTL > g.TTL:
		reason := fmt.Sprintf("allows a job at most %s, not %s", g.TTL, req.TTL)
		return g.Refuse(RuleTTL, reason, "ask for less, or raise its ttl")
	case req.Issue > 0 && g.ReadOnly:
		return g.Refuse(RuleIssueComments, "is read-only, so no job comments on an issue", "leave out --issue")
	case req.Issue < 0, req.Issue > 0 && !mayComment:
		return g.Refuse(RuleIssueComments, "does not let a job comment on an issue", "set issue_comments: true")
	case !isolation.AtLeast(g.Isolation):
		declared := cmp.Or(req.Isolation, "none")
		reason := fmt.Sprintf("needs %s isolation, and the runner declares %s", g.Isolation, declared)
		return g.Refuse(RuleIsolation, reason, `use "jobpass run" with a stronger --backend`)
	}
	return nil
}

// decideFollowUp judges a request to continue the branch, if it names one.
func (p *Policy) decideFollowUp(g *Grant, branch string) *Refusal {
	switch {
	case branch == "":
		return nil
	case p.FollowUp == FollowUpNever || g.ReadOnly:
		return g.Refuse(RuleFollowUp, "does not let a job continue a branch", "leave out --branch")
	case !strings.HasPrefix(branch, g.BranchPrefix):
		reason := "lets a job continue only branches under " + g.BranchPrefix
		return g.Refuse(RuleBranchPrefix, reason, "use --ref to start a new branch from "+branch)
	}
	// A job may be handed only a branch that it could have created.
	return RefUpdate{Ref: heads + branch, New: "any"}.decide(g, Holdings{})
}
