// Package github is the provider for GitHub and GitHub Enterprise, with either an
// App, which mints a token for each job, or a user's own token.
package github

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	gh "github.com/google/go-github/v93/github"

	"jobpass/internal/safetext"
	"jobpass/internal/secret"
	"jobpass/policy"
	"jobpass/providers"
	"jobpass/providers/internal/forgehttp"
)

const (
	// replication is how long a new token may still be unknown to parts of GitHub.
	replication  = 5 * time.Second
	readAttempts = 4
	firstPause   = 200 * time.Millisecond
)

// WithToken returns the provider for a personal token.
func WithToken(forge policy.Forge, network http.RoundTripper, token providers.TokenSource) providers.Forge {
	return &api{forgehttp.Standing{Forge: forge, Network: network, Token: token}}
}

// api makes the calls that any token can.
type api struct{ forgehttp.Standing }

func (a *api) client(cred providers.Credential) (*gh.Client, error) {
	return gh.NewClient(gh.WithHTTPClient(forgehttp.Client(a.Transport(cred))), gh.WithUserAgent("jobpass"),
		gh.WithURLs(new(a.Forge.APIURL+"/"), nil), gh.WithDisableRateLimitCheck())
}

// call makes one API call, again after a failure that may pass. It returns the last status.
func (a *api) call(
	ctx context.Context, cred providers.Credential, what string, do func(*gh.Client) (*gh.Response, error),
) (int, error) {
	return a.callUpTo(ctx, readAttempts, cred, what, do)
}

func (a *api) callUpTo(
	ctx context.Context, attempts int, cred providers.Credential, what string,
	do func(*gh.Client) (*gh.Response, error),
) (int, error) {
	client, err := a.client(cred)
	if err != nil {
		return 0, err
	}
	for attempt := 1; ; attempt++ {
		resp, err := do(client)
		if err == nil {
			return resp.StatusCode, nil
		}
		status := 0
		if resp != nil && resp.Response != nil {
			status = resp.StatusCode
		}
		young := status == http.StatusUnauthorized && time.Since(cred.Minted) < replication
		answered := status != 0 && status < http.StatusInternalServerError
		if final := answered || attempt >= attempts; final && !young {
			return status, a.explain(what, resp, err)
		}
		select {
		case <-time.After(firstPause << min(attempt-1, 3)):
		case <-ctx.Done():
			return status, a.explain(what, resp, err)
		}
	}
}

func (a *api) explain(what string, resp *gh.Response, err error) error {
	if resp == nil || resp.Response == nil || resp.StatusCode < http.StatusMultipleChoices {
		return fmt.Errorf("%s: %w", what, err)
	}
	said := ""
	if reply, ok := errors.AsType[*gh.ErrorResponse](err); ok {
		said = safetext.Clip(safetext.Line(reply.Message), 300)
	}
	// A secondary rate limit may come as a 403 that only its body tells from others.
	if limit, ok := errors.AsType[*gh.AbuseRateLimitError](err); ok && limit.RetryAfter == nil {
		return &providers.RateLimitError{After: forgehttp.DefaultPause}
	}
	return forgehttp.Failure(resp.Response, a.Forge, what, said)
}

func (a *api) Repository(ctx context.Context, cred providers.Credential, name string) (policy.Repository, error) {
	if err := a.Forge.CheckRepo(name); err != nil {
		return policy.Repository{}, err
	}
	owner, short, _ := strings.Cut(name, "/")
	var repo *gh.Repository
	_, err := a.call(ctx, cred, "repository "+name, func(c *gh.Client) (resp *gh.Response, err error) {
		repo, resp, err = c.Repositories.Get(ctx, owner, short)
		return resp, err
	})
	if err != nil {
		return policy.Repository{}, err
	}
	return a.describe(repo)
}

func (a *api) RepositoryByID(ctx context.Context, cred providers.Credential, id string) (policy.Repository, error) {
	number, err := strconv.ParseInt(id, 10, 64)
	if err != nil {
		return policy.Repository{}, fmt.Errorf("a repository's id: %w", err)
	}
	var repo *gh.Repository
	_, err = a.call(ctx, cred, "repository "+id, func(c *gh.Client) (resp *gh.Response, err error) {
		repo, resp, err = c.Repositories.GetByID(ctx, number)
		return resp, err
	})
	if err != nil {
		return policy.Repository{}, err
	}
	return a.describe(repo)
}

func (a *api) describe(repo *gh.Repository) (policy.Repository, error) {
	if repo.GetID() == 0 || a.Forge.CheckRepo(repo.GetFullName()) != nil {
		err := fmt.Errorf("%s does not answer as GitHub does; check the forge's api_url", a.Forge.APIURL)
		return policy.Repository{}, err
	}
	return policy.Repository{
		Name: repo.GetFullName(), ID: strconv.FormatInt(repo.GetID(), 10), NodeID: repo.GetNodeID(),
		DefaultBranch: repo.GetDefaultBranch(), Public: !repo.GetPrivate(), Writable: repo.GetPermissions().GetPush(),
		Fork: repo.GetFork(), Parent: repo.GetParent().GetFullName(), Source: repo.GetSource().GetFullName(),
		PushDenied: repo.GetPermissions().GetPull() && !repo.GetPermissions().GetPush(),
	}, nil
}

func (a *api) Branch(
	ctx context.Context, cred providers.Credential, repo policy.Repository, branch string,
) (providers.Branch, error) {
	owner, short, _ := strings.Cut(repo.Name, "/")
	var ref *gh.Reference
	var pulls []*gh.PullRequest
	what := fmt.Sprintf("branch %s of %s", branch, repo.Name)
	openFromBranch := &gh.PullRequestListOptions{State: "open", Head: owner + ":" + branch}
	_, err := a.call(ctx, cred, what, func(c *gh.Client) (resp *gh.Response, err error) {
		if ref, resp, err = c.Git.GetRef(ctx, owner, short, "heads/"+branch); err == nil {
			pulls, resp, err = c.PullRequests.List(ctx, owner, short, openFromBranch)
		}
		return resp, err
	})
	if err != nil {
		return providers.Branch{}, err
	}
	open := firstFrom(pulls, repo, branch)
	return providers.Branch{Tip: ref.GetObject().GetSHA(), PullRequest: open.PullRequest}, nil
}

// firstFrom does not rely on the list's filter: another fork may have a branch of the same name.
func firstFrom(pulls []*gh.PullRequest, repo policy.Repository, branch string) providers.Proposal {
	for _, pull := range pulls {
		if head := pull.GetHead(); head.GetRef() == branch && strconv.FormatInt(head.GetRepo().GetID(), 10) == repo.ID {
			return providers.Proposal{
				PullRequest: policy.PullRequest{Number: pull.GetNumber(), Head: branch, URL: pull.GetHTMLURL()},
				Base:        pull.GetBase().GetRef(), Title: pull.GetTitle(), Created: pull.GetCreatedAt().Time,
			}
		}
	}
	return providers.Proposal{}
}

// Revoke needs no App key, so it works whatever the forge is configured with now.
func (a *api) Revoke(ctx context.Context, token secret.Value) error {
	_, err := a.revoke(ctx, token)
	return err
}

// revoke tries once: the broker's queue does the retrying. GitHub answers 401 for
// a token that has expired or is already revoked.
func (a *api) revoke(ctx context.Context, token secret.Value) (unknown bool, err error) {
	client, err := a.client(providers.Credential{Token: token})
	if err != nil {
		return false, err
	}
	resp, err := client.Apps.RevokeInstallationToken(ctx)
	switch {
	case err == nil && resp.StatusCode == http.StatusNoContent:
		return false, nil
	case err == nil: // such as the page of a proxy that wants a login
		return false, fmt.Errorf("revoking a token: %s answered %d, and GitHub answers 204",
			a.Forge.APIURL, resp.StatusCode)
	case resp == nil || resp.Response == nil:
		return false, a.explain("revoking a token", resp, err)
	case resp.StatusCode == http.StatusUnauthorized && resp.Request.Method == http.MethodDelete:
		return true, nil
	default:
		return false, a.explain("revoking a token", resp, err)
	}
}
