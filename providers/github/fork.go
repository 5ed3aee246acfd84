package github

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	gh "github.com/google/go-github/v93/github"

	"jobpass/internal/safetext"
	"jobpass/policy"
	"jobpass/providers"
)

func (a *api) Proposed(
	ctx context.Context, cred providers.Credential, from providers.ForkBranch,
) (providers.Proposal, error) {
	owner, short, _ := strings.Cut(from.Upstream.Name, "/")
	filter := &gh.PullRequestListOptions{State: "open", Head: from.Fork.Owner() + ":" + from.Branch}
	var pulls []*gh.PullRequest
	what := "the pull requests of " + from.Upstream.Name
	_, err := a.call(ctx, cred, what, func(c *gh.Client) (resp *gh.Response, err error) {
		pulls, resp, err = c.PullRequests.List(ctx, owner, short, filter)
		return resp, err
	})
	return firstFrom(pulls, from.Fork, from.Branch), err
}

// upstreamAutoMergeQuery goes by the branch's name alone, since the upstream's token may not see a private fork.
// Another fork's branch of that name then stops a push too, which is the safe mistake.
const upstreamAutoMergeQuery = `query UpstreamAutoMerge($repo: ID!, $branch: String!) {
  node(id: $repo) { ... on Repository { id
    pullRequests(headRefName: $branch, states: [OPEN], first: 100) {
      pageInfo { hasNextPage }
      nodes { number isInMergeQueue autoMergeRequest { mergeMethod } }
    }
  } }
}`

type upstreamAutoMergeReply struct {
	Errors []struct{ Message string }
	Data   struct {
		Node struct {
			ID           string
			PullRequests struct {
				PageInfo struct{ HasNextPage bool }
				Nodes    []struct {
					Number           int
					IsInMergeQueue   bool
					AutoMergeRequest *struct{}
				}
			}
		}
	}
}

func (a *api) UpstreamAutoMerge(
	ctx context.Context, cred providers.Credential, from providers.ForkBranch, _ []int,
) (policy.AutoMerge, error) {
	what := fmt.Sprintf("the pull requests of %s in %s", from.Branch, from.Upstream.Name)
	variables := map[string]string{"repo": from.Upstream.NodeID, "branch": from.Branch}
	var reply upstreamAutoMergeReply
	_, err := a.call(ctx, cred, what, func(c *gh.Client) (*gh.Response, error) {
		query := graphQLRequest{upstreamAutoMergeQuery, variables}
		req, err := c.NewRequest(ctx, http.MethodPost, a.Forge.GraphQLURL(), query)
		if err != nil {
			return nil, err
		}
		return c.Do(req, &reply)
	})
	pulls := reply.Data.Node.PullRequests
	switch {
	case err != nil:
		return policy.AutoMerge{}, err
	case len(reply.Errors) > 0:
		return policy.AutoMerge{}, fmt.Errorf("%s: GitHub says %q", what, safetext.Clip(reply.Errors[0].Message, 300))
	case reply.Data.Node.ID == "" || pulls.PageInfo.HasNextPage:
		return policy.AutoMerge{}, fmt.Errorf("%s: GitHub's answer does not list them all", what)
	}
	for _, pull := range pulls.Nodes {
		if pull.IsInMergeQueue || pull.AutoMergeRequest != nil {
			return policy.AutoMerge{Repo: from.Upstream.Name, Number: pull.Number, Queued: pull.IsInMergeQueue}, nil
		}
	}
	return policy.AutoMerge{}, nil
}
