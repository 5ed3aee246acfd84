package pullrequest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"jobpass/policy"
)

// openers has a row for each kind of forge that has pull requests.
var openers = map[policy.ForgeKind]func(*Gateway, *policy.Grant, Request) opener{
	policy.GitHub: onGitHub,
	policy.Gitea:  onGitea,
	policy.GitLab: onGitLab,
}

// A hubOpener uses GitHub's routes, which Gitea has too.
type hubOpener struct {
	*Gateway
	grant   *policy.Grant
	request Request
	// repo is the path of the repository that gets the pull request.
	repo string
	// filter narrows its list of pull requests, so that the first page has a new one of the head branch.
	filter url.Values
}

func newHubOpener(g *Gateway, grant *policy.Grant, r Request, filter url.Values) opener {
	repo := "/api/" + url.PathEscape(grant.Forge.Name) + "/repos/" + grant.BaseRepo().Name
	return &hubOpener{g, grant, r, repo, filter}
}

func onGitHub(g *Gateway, grant *policy.Grant, r Request) opener {
	return newHubOpener(g, grant, r, url.Values{"state": {"open"}, "head": {grant.Repo.Owner() + ":" + r.Head}})
}

// onGitea marks a draft by its title. Gitea cannot list by head, and lists the newest first.
func onGitea(g *Gateway, grant *policy.Grant, r Request) opener {
	if r.Draft {
		r.Title, r.Draft = grant.Forge.Spec().PullRequests.Drafts.Mark(r.Title), false
	}
	return newHubOpener(g, grant, r, url.Values{"state": {"open"}, "limit": {"50"}})
}

type hubPull struct {
	Number int    `json:"number"`
	URL    string `json:"html_url"`
	State  string `json:"state"`
	Head   struct {
		Ref  string
		Repo struct{ ID int64 }
	} `json:"head"`
}

func (p hubPull) result() Result { return Result{Number: p.Number, URL: p.URL} }

func (o *hubOpener) ifOpen(ctx context.Context, number int) (Result, error) {
	var pull hubPull
	err := o.call(ctx, http.MethodGet, fmt.Sprintf("%s/pulls/%d", o.repo, number), nil, &pull)
	if err != nil || pull.State != "open" {
		return Result{}, err
	}
	return pull.result(), nil
}

func (o *hubOpener) find(ctx context.Context) (Result, error) {
	var pulls []hubPull
	if err := o.call(ctx, http.MethodGet, o.repo+"/pulls?"+o.filter.Encode(), nil, &pulls); err != nil {
		return Result{}, err
	}
	for _, pull := range pulls {
		if pull.Head.Ref == o.request.Head && strconv.FormatInt(pull.Head.Repo.ID, 10) == o.grant.Repo.ID {
			return pull.result(), nil
		}
	}
	return Result{}, nil
}

func (o *hubOpener) create(ctx context.Context) (Result, error) {
	r := o.request
	body := struct {
		Title string `json:"title"`
		Body  string `json:"body"`
		Head  string `json:"head"`
		Base  string `json:"base"`
		Draft bool   `json:"draft,omitzero"`
	}{r.Title, r.Body, r.Head, r.Base, r.Draft}
	var pull hubPull
	err := o.call(ctx, http.MethodPost, o.repo+"/pulls", body, &pull)
	return pull.result(), err
}

// decorate is a step of its own, since GitHub takes neither labels nor reviewers with a new pull request.
func (o *hubOpener) decorate(ctx context.Context, number int) error {
	r := o.request
	post := func(what, path string, lists map[string][]string) error {
		route := o.repo + fmt.Sprintf(path, number)
		if err := o.insist(ctx, http.MethodPost, route, lists, new(json.RawMessage)); err != nil {
			return fmt.Errorf("the pull request is open, but has no %s: %w", what, err)
		}
		return nil
	}
	var noLabels, noReviewers error
	if len(r.Labels) > 0 {
		noLabels = post("labels", "/issues/%d/labels", map[string][]string{"labels": r.Labels})
	}
	asked := map[string][]string{}
	for _, name := range r.Reviewers {
		if _, slug, isTeam := strings.Cut(name, "/"); isTeam {
			asked["team_reviewers"] = append(asked["team_reviewers"], slug)
		} else {
			asked["reviewers"] = append(asked["reviewers"], name)
		}
	}
	if len(asked) > 0 {
		noReviewers = post("reviewers", "/pulls/%d/requested_reviewers", asked)
	}
	return errors.Join(noLabels, noReviewers)
}
