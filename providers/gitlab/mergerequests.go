package gitlab

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"jobpass/policy"
	"jobpass/providers"
)

// The merge requests from branches of one name are read this far.
const (
	pageSize = 100
	maxPages = 100
)

type mergeRequest struct {
	Number int    `json:"iid"`
	URL    string `json:"web_url"`
	// State is opened, closed, merged, or locked while it is being merged.
	State         string    `json:"state"`
	Branch        string    `json:"source_branch"`
	SourceProject int64     `json:"source_project_id"`
	Target        string    `json:"target_branch"`
	Title         string    `json:"title"`
	Created       time.Time `json:"created_at"`
	// AutoMerge is set for each way to merge later: once checks pass, at a time, or in a merge train.
	AutoMerge *bool `json:"merge_when_pipeline_succeeds"`
}

// mergeRequests returns those of the project base, in any state, that come from a branch of the project source.
func (g *gitlab) mergeRequests(
	ctx context.Context, cred providers.Credential, base *project, source, branch string,
) (found []mergeRequest, _ error) {
	if base.MergeRequests == "disabled" {
		return nil, nil
	}
	what := "the merge requests of " + base.Name
	for page := 1; page <= maxPages; page++ {
		const format = "%d/merge_requests?state=all&source_branch=%s&per_page=%d&page=%d"
		path := fmt.Sprintf(format, base.ID, url.QueryEscape(branch), pageSize, page)
		listed, err := get[[]mergeRequest](ctx, g, cred, what, path)
		if err != nil {
			return nil, err
		}
		for _, mr := range listed {
			if mr.Branch == branch && strconv.FormatInt(mr.SourceProject, 10) == source {
				found = append(found, mr)
			}
		}
		if len(listed) < pageSize {
			return found, nil
		}
	}
	return nil, fmt.Errorf("%s: more than %d come from a branch named %s", what, maxPages*pageSize, branch)
}

func (g *gitlab) Proposed(
	ctx context.Context, cred providers.Credential, from providers.ForkBranch,
) (providers.Proposal, error) {
	base, err := g.project(ctx, cred, from.Upstream.ID)
	if err != nil {
		return providers.Proposal{}, err
	}
	listed, err := g.mergeRequests(ctx, cred, base, from.Fork.ID, from.Branch)
	for _, mr := range listed {
		if mr.State == "opened" {
			pull := policy.PullRequest{Number: mr.Number, Head: from.Branch, URL: mr.URL}
			return providers.Proposal{PullRequest: pull, Base: mr.Target, Title: mr.Title, Created: mr.Created}, nil
		}
	}
	return providers.Proposal{}, err
}

// AutoMerge also looks in a fork's parent, where a person may have proposed the branch.
func (g *gitlab) AutoMerge(
	ctx context.Context, cred providers.Credential, repo policy.Repository, branch string, own []int,
) (policy.AutoMerge, error) {
	now, err := g.project(ctx, cred, repo.ID)
	if err != nil {
		return policy.AutoMerge{}, err
	}
	found, err := g.findAutoMerge(ctx, cred, now, repo.ID, branch, own)
	if err != nil || found.Number != 0 || now.Parent == nil {
		return found, err
	}
	from := providers.ForkBranch{Fork: repo, Upstream: policy.Repository{ID: now.Parent.id()}, Branch: branch}
	return g.UpstreamAutoMerge(ctx, cred, from, nil)
}

func (g *gitlab) UpstreamAutoMerge(
	ctx context.Context, cred providers.Credential, from providers.ForkBranch, own []int,
) (policy.AutoMerge, error) {
	base, err := g.project(ctx, cred, from.Upstream.ID)
	if err != nil {
		return policy.AutoMerge{}, err
	}
	return g.findAutoMerge(ctx, cred, base, from.Fork.ID, from.Branch, own)
}

// findAutoMerge counts the job's own merge requests even when they are closed, since it can reopen them.
func (g *gitlab) findAutoMerge(
	ctx context.Context, cred providers.Credential, base *project, source, branch string, own []int,
) (policy.AutoMerge, error) {
	listed, err := g.mergeRequests(ctx, cred, base, source, branch)
	for _, mr := range listed {
		staysClosed := mr.State == "closed" && !slices.Contains(own, mr.Number)
		switch {
		case mr.State == "merged" || staysClosed:
		case mr.AutoMerge == nil:
			return policy.AutoMerge{}, fmt.Errorf("GitLab does not say it of %s!%d", base.Name, mr.Number)
		case *mr.AutoMerge:
			return policy.AutoMerge{Repo: base.Name, Number: mr.Number}, nil
		}
	}
	return policy.AutoMerge{}, err
}
