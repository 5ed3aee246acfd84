// Package gitea is the provider for Gitea and Forgejo. Their tokens cannot be tied
// to one repository or to a time, so it holds a standing token, and the gateway
// alone narrows what a job does with it.
package gitea

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"jobpass/policy"
	"jobpass/providers"
	"jobpass/providers/internal/forgehttp"
)

// A list of pull requests, reviews or events is read this far.
const (
	pageSize = 50
	maxPages = 200
)

// New returns the provider.
func New(forge policy.Forge, network http.RoundTripper, token providers.TokenSource) providers.Forge {
	return &gitea{forgehttp.Standing{Forge: forge, Network: network, Token: token}}
}

type gitea struct{ forgehttp.Standing }

func get[T any](ctx context.Context, g *gitea, cred providers.Credential, what, path string) (reply T, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, g.Forge.APIURL+"/"+path, nil)
	if err != nil {
		return reply, err
	}
	resp, err := forgehttp.Client(g.Transport(cred)).Do(req)
	if err != nil {
		return reply, fmt.Errorf("%s: %w", what, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return reply, forgehttp.Failure(resp, g.Forge, what, "")
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, forgehttp.MaxReply)).Decode(&reply); err != nil {
		return reply, fmt.Errorf("%w: %w", g.notGitea(), err)
	}
	return reply, nil
}

func (g *gitea) notGitea() error {
	return fmt.Errorf("%s does not answer as Gitea does; check the forge's api_url", g.Forge.APIURL)
}

type repository struct {
	ID            int64  `json:"id"`
	Name          string `json:"full_name"`
	DefaultBranch string `json:"default_branch"`
	Private       bool   `json:"private"`
	// Internal is set when only the owner is private.
	Internal bool `json:"internal"`
	Owner    struct {
		Visibility string `json:"visibility"`
	} `json:"owner"`
	HasPullRequests *bool `json:"has_pull_requests"`
	// A mirror takes no pull requests, and answers 404 for them, whatever its settings say.
	Mirror bool `json:"mirror"`
	// Parent is set on a fork.
	Parent      *repository `json:"parent"`
	Fork        bool        `json:"fork"`
	Permissions struct {
		Pull bool `json:"pull"`
		Push bool `json:"push"`
	} `json:"permissions"`
}

func (r *repository) takesNoPullRequests() bool {
	return r.Mirror || (r.HasPullRequests != nil && !*r.HasPullRequests)
}

func (r *repository) describe() policy.Repository {
	public := !r.Private && !r.Internal
	described := policy.Repository{
		Name: r.Name, ID: strconv.FormatInt(r.ID, 10), DefaultBranch: r.DefaultBranch,
		Public: public, SignInOnly: public && r.Owner.Visibility == "limited",
		Fork: r.Fork, Writable: r.Permissions.Push, PushDenied: r.Permissions.Pull && !r.Permissions.Push,
	}
	if r.Parent != nil {
		described.Parent = r.Parent.Name
	}
	return described
}

func (g *gitea) repository(ctx context.Context, cred providers.Credential, what, path string) (*repository, error) {
	repo, err := get[repository](ctx, g, cred, what, path)
	if err != nil {
		return nil, err
	}
	if repo.ID == 0 || g.Forge.CheckRepo(repo.Name) != nil {
		return nil, g.notGitea()
	}
	return &repo, nil
}

func (g *gitea) byID(ctx context.Context, cred providers.Credential, id string) (*repository, error) {
	return g.repository(ctx, cred, "repository "+id, "repositories/"+url.PathEscape(id))
}

func (g *gitea) Repository(ctx context.Context, cred providers.Credential, name string) (policy.Repository, error) {
	if err := g.Forge.CheckRepo(name); err != nil {
		return policy.Repository{}, err
	}
	repo, err := g.repository(ctx, cred, "repository "+name, "repos/"+name)
	if err != nil {
		return policy.Repository{}, err
	}
	return repo.describe(), nil
}

func (g *gitea) RepositoryByID(ctx context.Context, cred providers.Credential, id string) (policy.Repository, error) {
	repo, err := g.byID(ctx, cred, id)
	if err != nil {
		return policy.Repository{}, err
	}
	return repo.describe(), nil
}

type pullRequest struct {
	Number int    `json:"number"`
	URL    string `json:"html_url"`
	Head   struct {
		Ref    string `json:"ref"`
		RepoID int64  `json:"repo_id"`
	} `json:"head"`
	Base struct {
		Ref string `json:"ref"`
	} `json:"base"`
	Title   string    `json:"title"`
	Created time.Time `json:"created_at"`
}

func (g *gitea) Branch(
	ctx context.Context, cred providers.Credential, repo policy.Repository, branch string,
) (providers.Branch, error) {
	what := fmt.Sprintf("branch %s of %s", branch, repo.Name)
	reply, err := get[struct {
		Commit struct {
			ID string `json:"id"`
		} `json:"commit"`
	}](ctx, g, cred, what, "repos/"+repo.Name+"/branches/"+(&url.URL{Path: branch}).EscapedPath())
	if err != nil {
		return providers.Branch{}, err
	}
	found := providers.Branch{Tip: reply.Commit.ID}
	open, err := g.Proposed(ctx, cred, providers.ForkBranch{Fork: repo, Upstream: repo, Branch: branch})
	found.PullRequest = open.PullRequest
	if repo.Fork && errors.Is(err, providers.ErrNotFound) {
		err = nil // A fork may have its own pull requests turned off.
	}
	return found, err
}

func (g *gitea) Proposed(
	ctx context.Context, cred providers.Credential, from providers.ForkBranch,
) (providers.Proposal, error) {
	pulls, err := g.openPulls(ctx, cred, from.Upstream.Name, from.Fork.ID, from.Branch)
	if len(pulls) == 0 {
		return providers.Proposal{}, err
	}
	newest := pulls[0]
	return providers.Proposal{
		PullRequest: policy.PullRequest{Number: newest.Number, Head: from.Branch, URL: newest.URL},
		Base:        newest.Base.Ref, Title: newest.Title, Created: newest.Created,
	}, err
}

// openPulls returns the open pull requests of the repository base that come from a
// branch of the repository with the id headRepo. Gitea cannot filter by either.
func (g *gitea) openPulls(
	ctx context.Context, cred providers.Credential, base, headRepo, branch string,
) (found []pullRequest, _ error) {
	what := "the pull requests of " + base
	for page := 1; page <= maxPages; page++ {
		path := fmt.Sprintf("repos/%s/pulls?state=open&limit=%d&page=%d", base, pageSize, page)
		pulls, err := get[[]pullRequest](ctx, g, cred, what, path)
		if err != nil || len(pulls) == 0 {
			return found, err
		}
		for _, pull := range pulls {
			if pull.Head.Ref == branch && strconv.FormatInt(pull.Head.RepoID, 10) == headRepo {
				found = append(found, pull)
			}
		}
	}
	return nil, fmt.Errorf("%s: more than %d are open", what, maxPages*pageSize)
}
