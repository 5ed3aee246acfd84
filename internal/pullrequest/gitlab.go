package pullrequest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"jobpass/policy"
)

type labOpener struct {
	*Gateway
	grant   *policy.Grant
	request Request
	api     string
}

func onGitLab(g *Gateway, grant *policy.Grant, r Request) opener {
	if r.Draft {
		r.Title = grant.Forge.Spec().PullRequests.Drafts.Mark(r.Title)
	}
	return &labOpener{g, grant, r, "/api/" + url.PathEscape(grant.Forge.Name)}
}

func (o *labOpener) listOf(repo policy.Repository) string {
	return o.api + "/projects/" + repo.ID + "/merge_requests"
}

func (o *labOpener) address(number int) string {
	return fmt.Sprintf("%s/%d", o.listOf(o.grant.BaseRepo()), number)
}

type mergeRequest struct {
	Number  int         `json:"iid"`
	URL     string      `json:"web_url"`
	State   string      `json:"state"`
	Branch  string      `json:"source_branch"`
	Project json.Number `json:"source_project_id"`
}

func (mr mergeRequest) result() Result { return Result{Number: mr.Number, URL: mr.URL} }

func (o *labOpener) ifOpen(ctx context.Context, number int) (Result, error) {
	var mr mergeRequest
	if err := o.call(ctx, http.MethodGet, o.address(number), nil, &mr); err != nil || mr.State != "opened" {
		return Result{}, err
	}
	return mr.result(), nil
}

func (o *labOpener) find(ctx context.Context) (Result, error) {
	var listed []mergeRequest
	filter := url.Values{"state": {"opened"}, "source_branch": {o.request.Head}}
	if err := o.call(ctx, http.MethodGet, o.listOf(o.grant.BaseRepo())+"?"+filter.Encode(), nil, &listed); err != nil {
		return Result{}, err
	}
	for _, mr := range listed {
		if mr.Branch == o.request.Head && mr.Project.String() == o.grant.Repo.ID {
			return mr.result(), nil
		}
	}
	return Result{}, nil
}

func (o *labOpener) create(ctx context.Context) (Result, error) {
	r := o.request
	// The text is often a commit's message, in which a line such as "/tmp was full" is no command.
	body := struct {
		Title       string      `json:"title"`
		Description string      `json:"description"`
		Source      string      `json:"source_branch"`
		Target      string      `json:"target_branch"`
		Project     json.Number `json:"target_project_id"`
	}{r.Title, policy.EscapeQuickActions(r.Body), r.Head, r.Base, json.Number(o.grant.BaseRepo().ID)}
	var mr mergeRequest
	err := o.call(ctx, http.MethodPost, o.listOf(o.grant.Repo), body, &mr)
	return mr.result(), err
}

// decorate is a step of its own, so that a wrong name does not cost the merge request.
func (o *labOpener) decorate(ctx context.Context, number int) error {
	r, address := o.request, o.address(number)
	var failures []error
	note := func(what string, err error) {
		if err != nil {
			failures = append(failures, fmt.Errorf("the pull request is open, but has no %s: %w", what, err))
		}
	}
	if len(r.Labels) > 0 {
		labels := map[string]string{"add_labels": strings.Join(r.Labels, ",")}
		note("labels", o.insist(ctx, http.MethodPut, address, labels, new(json.RawMessage)))
	}
	var ids []int64
	for _, name := range r.Reviewers {
		var users []struct{ ID int64 }
		err := o.insist(ctx, http.MethodGet, o.api+"/users?username="+url.QueryEscape(name), nil, &users)
		if err == nil && len(users) != 1 {
			err = errors.New("GitLab has no such user, and takes no group as a reviewer")
		}
		if note(fmt.Sprintf("reviewer %q", name), err); err == nil {
			ids = append(ids, users[0].ID)
		}
	}
	if len(ids) > 0 {
		reviewers := map[string][]int64{"reviewer_ids": ids}
		note("reviewers", o.insist(ctx, http.MethodPut, address, reviewers, new(json.RawMessage)))
	}
	return errors.Join(failures...)
}
