package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"jobpass/broker/permit"
	"jobpass/policy"
)

// gitlabLabels come as a list, or as one text with commas. GitLab splits at commas in either.
type gitlabLabels []string

func (l *gitlabLabels) UnmarshalJSON(data []byte) error {
	texts := make([]string, 1)
	if json.Unmarshal(data, &texts[0]) != nil {
		if err := json.Unmarshal(data, &texts); err != nil {
			return err
		}
	}
	for name := range strings.SplitSeq(strings.Join(texts, ","), ",") {
		if name = strings.TrimSpace(name); name != "" {
			*l = append(*l, name)
		}
	}
	return nil
}

func (l gitlabLabels) MarshalJSON() ([]byte, error) { return json.Marshal(strings.Join(l, ",")) }

func gitlabOpen(c *clientRequest) error {
	var in struct {
		Title         string       `json:"title"`
		Description   string       `json:"description,omitzero"`
		Source        string       `json:"source_branch"`
		Target        string       `json:"target_branch"`
		Project       json.Number  `json:"target_project_id"`
		Labels        gitlabLabels `json:"labels,omitzero"`
		Assignees     []int64      `json:"assignee_ids,omitzero"`
		Reviewers     []int64      `json:"reviewer_ids,omitzero"`
		RemoveSource  *bool        `json:"remove_source_branch,omitzero"`
		Squash        *bool        `json:"squash,omitzero"`
		Collaboration *bool        `json:"allow_collaboration,omitzero"`
	}
	if err := c.decode(&in); err != nil {
		return err
	}
	if base := c.grant.BaseRepo(); cmp.Or(in.Project.String(), c.repo().ID) != base.ID {
		reason := "this job's merge requests go to " + base.Name
		return refuse(policy.RuleAPIRepository, reason, "give target_project_id as "+base.ID)
	}
	asked := policy.OpenPullRequest{
		Head: in.Source, Base: in.Target, Title: in.Title, Draft: c.drafts().IsDraft(in.Title), Labels: in.Labels,
	}
	open, err := c.proposal(asked, in.Description)
	if err != nil {
		return err
	}
	if err := cmp.Or(c.checkListed(in.Labels), c.checkNoBots(slices.Concat(in.Assignees, in.Reviewers))); err != nil {
		return err
	}
	if open.Draft {
		open.Title = c.drafts().Mark(open.Title)
	}
	head := c.grant.HeadOf(open.Head)
	in.Title, in.Source, in.Project = open.Title, head.Ref, json.Number(head.BaseRepoID)
	in.Collaboration = maintainerCanModify(head, in.Collaboration)
	// The request goes to the project that has the branch.
	c.ofFork = head.InFork
	return c.write(open, in)
}

func gitlabEdit(c *clientRequest) error {
	var in struct {
		Title        string       `json:"title,omitzero"`
		Description  *string      `json:"description,omitzero"`
		Target       string       `json:"target_branch,omitzero"`
		Event        string       `json:"state_event,omitzero"`
		AddLabels    gitlabLabels `json:"add_labels,omitzero"`
		RemoveLabels gitlabLabels `json:"remove_labels,omitzero"`
		Assignees    []int64      `json:"assignee_ids,omitzero"`
		Reviewers    []int64      `json:"reviewer_ids,omitzero"`
		RemoveSource *bool        `json:"remove_source_branch,omitzero"`
		Squash       *bool        `json:"squash,omitzero"`
	}
	if err := c.decode(&in); err != nil {
		return err
	}
	state, known := map[string]string{"": "", "close": "closed", "reopen": "open"}[in.Event]
	if !known {
		return malformed("a merge request's state_event is close or reopen")
	}
	action, err := pullEdit{Title: in.Title, Body: in.Description, Base: in.Target, State: state}.action(c, c.number)
	if err != nil {
		return err
	}
	action.Labels = slices.Concat(in.AddLabels, in.RemoveLabels)
	action.Ready = in.Title != "" && !c.drafts().IsDraft(in.Title)
	if err := c.checkListed(action.Labels); err != nil {
		return err
	}
	if in.Assignees != nil || in.Reviewers != nil {
		if err := c.checkNewPeople(in.Assignees, in.Reviewers); err != nil {
			return err
		}
	}
	return c.write(action, in)
}

// checkNewPeople judges the lists that replace a merge request's assignees and reviewers. A nil list changes nothing.
func (c *clientRequest) checkNewPeople(assignees, reviewers []int64) error {
	var present struct{ Assignees, Reviewers []struct{ ID int64 } }
	if _, err := c.lookUp(c.path, &present); err != nil {
		return err
	}
	for _, reviewer := range present.Reviewers {
		if reviewers != nil && !slices.Contains(reviewers, reviewer.ID) {
			return errNoRemoval
		}
	}
	added := func(ids []int64, had []struct{ ID int64 }) []int64 {
		stays := func(id int64) bool { return slices.Contains(had, struct{ ID int64 }{id}) }
		return slices.DeleteFunc(slices.Clone(ids), stays)
	}
	return c.checkNoBots(slices.Concat(added(assignees, present.Assignees), added(reviewers, present.Reviewers)))
}

// checkNoBots asks GitLab whether each id is a person's. Zero stands for nobody.
func (c *clientRequest) checkNoBots(ids []int64) error {
	if err := checkCount(len(ids)); err != nil {
		return err
	}
	for _, id := range ids {
		if id == 0 {
			continue
		}
		var user struct {
			Bot *bool `json:"bot"`
		}
		err := c.reading("lookup", func(p *permit.Permit) error {
			address := fmt.Sprint(c.grant.Forge.APIURL, "/users/", uint64(id))
			answer, err := c.readWhole(c.do(p, http.MethodGet, address, plainJSON(), nil))
			if err == nil {
				_, err = answer.object(&user)
			}
			return err
		})
		if err != nil {
			return err
		}
		if user.Bot == nil || *user.Bot {
			reason := fmt.Sprintf("the user %d is no person that the broker can see", id)
			return refuse(policy.RuleAPIPeople, reason, neverCallsBots)
		}
	}
	return nil
}

func gitlabNote(on policy.Subject) func(*clientRequest) error {
	return func(c *clientRequest) error { return c.addComment(on) }
}
