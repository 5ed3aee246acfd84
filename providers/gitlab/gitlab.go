// Package gitlab is the provider for GitLab. It holds a standing token, best that of a
// service account, and the gateway alone narrows what a job does with it. A token for
// each job would make a bot user each time, and could renew itself.
package gitlab

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"jobpass/policy"
	"jobpass/providers"
	"jobpass/providers/internal/forgehttp"
)

// developer is the least access level that can push.
const developer = 30

// New returns the provider.
func New(forge policy.Forge, network http.RoundTripper, token providers.TokenSource) providers.Forge {
	return &gitlab{forgehttp.Standing{Forge: forge, Network: network, Token: token}}
}

type gitlab struct{ forgehttp.Standing }

// send makes a request for a path below /projects. The body is JSON, or empty.
func (g *gitlab) send(
	ctx context.Context, cred providers.Credential, method, path string, body []byte,
) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, g.Forge.APIURL+"/projects/"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	return forgehttp.Client(g.Transport(cred)).Do(req)
}

func get[T any](ctx context.Context, g *gitlab, cred providers.Credential, what, path string) (reply T, err error) {
	resp, err := g.send(ctx, cred, http.MethodGet, path, nil)
	if err != nil {
		return reply, fmt.Errorf("%s: %w", what, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return reply, g.failure(resp, what)
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, forgehttp.MaxReply)).Decode(&reply); err != nil {
		return reply, fmt.Errorf("%w: %w", g.notGitLab(), err)
	}
	return reply, nil
}

func (g *gitlab) failure(resp *http.Response, what string) error {
	said := ""
	if resp.StatusCode == http.StatusForbidden {
		said = "Forbidden; the token needs the scope api and the role Developer"
	}
	return forgehttp.Failure(resp, g.Forge, what, said)
}

func (g *gitlab) notGitLab() error {
	return fmt.Errorf("%s does not answer as GitLab does; check the forge's api_url", g.Forge.APIURL)
}

type project struct {
	ID            int64  `json:"id"`
	Name          string `json:"path_with_namespace"`
	DefaultBranch string `json:"default_branch"`
	// Visibility is public, internal (anyone with an account) or private.
	Visibility string `json:"visibility"`
	// Each of these is enabled, private (members alone) or disabled.
	Code          string `json:"repository_access_level"`
	MergeRequests string `json:"merge_requests_access_level"`
	// Parent is set on a fork, if the token can see it.
	Parent      *project `json:"forked_from_project"`
	Permissions struct {
		Project membership `json:"project_access"`
		Group   membership `json:"group_access"`
	} `json:"permissions"`
}

type membership struct {
	Level int `json:"access_level"`
}

func (p *project) id() string { return strconv.FormatInt(p.ID, 10) }

func (p *project) describe() policy.Repository {
	listed := p.Visibility == "public" || p.Visibility == "internal"
	public := listed && p.Code != "private"
	described := policy.Repository{
		Name: p.Name, ID: p.id(), DefaultBranch: p.DefaultBranch,
		Public: public, SignInOnly: public && p.Visibility == "internal",
		Writable: max(p.Permissions.Project.Level, p.Permissions.Group.Level) >= developer,
	}
	if p.Parent != nil {
		described.Fork, described.Parent = true, p.Parent.Name
	}
	return described
}

// project takes a name or an id.
func (g *gitlab) project(ctx context.Context, cred providers.Credential, key string) (*project, error) {
	found, err := get[project](ctx, g, cred, "repository "+key, url.PathEscape(key))
	if err != nil {
		return nil, err
	}
	if found.ID == 0 || g.Forge.CheckRepo(found.Name) != nil {
		return nil, g.notGitLab()
	}
	return &found, nil
}

func (g *gitlab) Repository(ctx context.Context, cred providers.Credential, name string) (policy.Repository, error) {
	if err := g.Forge.CheckRepo(name); err != nil {
		return policy.Repository{}, err
	}
	// GitLab would take a lone number for the id of any project.
	if !strings.Contains(name, "/") {
		return policy.Repository{}, fmt.Errorf("repository %s: %w; write it as group/name", name, providers.ErrNotFound)
	}
	return g.RepositoryByID(ctx, cred, name)
}

func (g *gitlab) RepositoryByID(ctx context.Context, cred providers.Credential, id string) (policy.Repository, error) {
	found, err := g.project(ctx, cred, id)
	if err != nil {
		return policy.Repository{}, err
	}
	return found.describe(), nil
}

func (g *gitlab) Branch(
	ctx context.Context, cred providers.Credential, repo policy.Repository, branch string,
) (providers.Branch, error) {
	what := fmt.Sprintf("branch %s of %s", branch, repo.Name)
	reply, err := get[struct {
		Commit struct {
			ID string `json:"id"`
		} `json:"commit"`
	}](ctx, g, cred, what, repo.ID+"/repository/branches/"+url.PathEscape(branch))
	if err != nil {
		return providers.Branch{}, err
	}
	found := providers.Branch{Tip: reply.Commit.ID}
	open, err := g.Proposed(ctx, cred, providers.ForkBranch{Fork: repo, Upstream: repo, Branch: branch})
	found.PullRequest = open.PullRequest
	return found, err
}
