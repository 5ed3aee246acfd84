package api

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"jobpass/broker/permit"
	"jobpass/gateway/internal/api/rawjson"
	"jobpass/policy"
)

// This file holds what the REST writes of all forges share, and those that GitHub and Gitea spell alike.

// write sends body to the route's own path, if the action is allowed.
func (c *clientRequest) write(action policy.Action, body any) error {
	send := func(permit *permit.Permit) (*reply, error) {
		return c.readWhole(c.doInRepo(permit, c.r.Method, c.path, c.forwardedHeader(description), body))
	}
	answer, err := c.writing(action, send, func(answer *reply) policy.Outcome {
		spec, pull := c.grant.Forge.Spec().PullRequests, rawjson.Split(answer.body)
		number, _ := strconv.Atoi(string(pull.Get(spec.NumberField))) // a reply without a number is judged below
		return succeeded(action, number, pull.Text(spec.URLField))
	})
	if err != nil {
		return err
	}
	return c.relay(answer.Response, description)
}

// succeeded is the outcome of a write that the forge accepted. number and url are
// of the pull request that it opened, if it was meant to.
func succeeded(action policy.Action, number int, url string) policy.Outcome {
	open, opens := action.(policy.OpenPullRequest)
	switch {
	case !opens:
		return policy.Outcome{Result: policy.Succeeded}
	case number <= 0:
		return policy.Outcome{Result: policy.Unknown}
	}
	opened := policy.PullRequest{Number: number, Head: open.Head, URL: url}
	return policy.Outcome{Result: policy.Succeeded, PullRequest: opened}
}

// proposal checks the parts of a new pull request, and returns it with a head
// that has no owner, and so can only be a branch of the repository that the job pushes to.
func (c *clientRequest) proposal(open policy.OpenPullRequest, body string) (policy.OpenPullRequest, error) {
	if open.Head == "" || open.Base == "" || strings.TrimSpace(open.Title) == "" {
		return open, malformed("a pull request needs a title, a head and a base")
	}
	if err := cmp.Or(c.checkRecorded(open.Title, open.Head, open.Base), c.checkProse(body)); err != nil {
		return open, err
	}
	if owner, branch, ok := strings.Cut(open.Head, ":"); ok {
		if !c.isOwner(owner) {
			reason := fmt.Sprintf("the head %q is in another repository", open.Head)
			return open, refuse(policy.RuleAPIFork, reason, "name a branch that this job pushed")
		}
		open.Head = branch
	}
	open.Draft = open.Draft || c.grant.PullRequests.Draft
	return open, nil
}

func (c *clientRequest) drafts() policy.DraftTitles { return c.grant.Forge.Spec().PullRequests.Drafts }

func (c *clientRequest) isOwner(owner string) bool {
	for _, repo := range []string{c.grant.Repo.Name, c.job.LastRepoName(readOfFork)} {
		if _, name, _ := strings.Cut(repo, "/"); c.isNameOf(readOfFork, owner+"/"+name) {
			return true
		}
	}
	return false
}

// A pullEdit is a change to a pull request. Body can be set to nothing.
type pullEdit struct {
	Title string  `json:"title,omitzero"`
	Body  *string `json:"body,omitzero"`
	Base  string  `json:"base,omitzero"`
	State string  `json:"state,omitzero"`
}

func (e pullEdit) action(c *clientRequest, number int) (policy.EditPullRequest, error) {
	action := policy.EditPullRequest{Number: number, Base: e.Base, Close: e.State == "closed"}
	if e.State != "" && e.State != "open" && e.State != "closed" {
		return action, malformed("a pull request's state is open or closed")
	}
	if err := c.checkRecorded(e.Title, e.Base); err != nil || e.Body == nil {
		return action, err
	}
	return action, c.checkProse(*e.Body)
}

type commentBody struct {
	Body string `json:"body"`
}

// commentByNumber serves the one route that takes an issue's number or a pull
// request's. A job has at most one issue, so any other number must be a pull request.
func commentByNumber(c *clientRequest) error {
	if c.number == c.grant.Issue {
		return c.addComment(policy.OnIssue)
	}
	return c.addComment(policy.OnPullRequest)
}

func (c *clientRequest) addComment(on policy.Subject) error {
	var in commentBody
	if err := c.decode(&in); err != nil {
		return err
	}
	return c.comment(on, in, in.Body)
}

func (c *clientRequest) comment(on policy.Subject, body any, texts ...string) error {
	if err := c.checkProse(texts...); err != nil {
		return err
	}
	return c.write(policy.Comment{On: on, Number: c.number}, body)
}

// checkReviewEvent allows a review that only comments. One with no event would be
// left pending, for whoever shares the credential to submit.
func checkReviewEvent(event string) error {
	if event != "COMMENT" {
		return errNoApproval
	}
	return nil
}

func (c *clientRequest) relabel(names []string, body any) error {
	if err := c.checkListed(names); err != nil {
		return err
	}
	return c.write(policy.EditPullRequest{Number: c.number, Labels: names}, body)
}
