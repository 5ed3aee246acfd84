package api

import (
	"encoding/json"
	"errors"
	"net/http"

	"jobpass/broker/permit"
	"jobpass/gateway/internal/api/graphql"
	"jobpass/policy"
)

func serveGraphQL(c *clientRequest) error {
	c.graphQL = true
	var request graphql.Request
	if err := c.decode(&request); err != nil {
		return err
	}
	query, err := graphql.Filter(request, c.isRepo)
	// A query is about one repository. The first name that it gives says whether that is the fork.
	if other, ok := errors.AsType[*policy.Refusal](err); ok && c.namesFork(other) {
		c.ofFork = true
		query, err = graphql.Filter(request, c.isRepo)
	}
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		return c.refuseQuery(refusal)
	}
	if err != nil {
		return err
	}
	// A dear query counts as many requests, or a few could drain the rate limit
	// that the job shares with all others.
	for range query.Points - 1 {
		if err := c.reading("graphql", func(*permit.Permit) error { return nil }); err != nil {
			return err
		}
	}
	if _, err := c.nodes(query.NodeIDs, "Issue", "PullRequest"); err != nil {
		return err
	}
	if query.Mutation != "" {
		return c.mutate(query)
	}
	return c.reading("graphql", func(permit *permit.Permit) error {
		err := c.runQuery(permit, query)
		if !errors.Is(err, graphql.ErrOtherRepo) {
			return err
		}
		// The repository's name has passed to another since it was last seen.
		if _, err := c.findName(permit); err != nil {
			return err
		}
		return c.runQuery(permit, query)
	})
}

func (c *clientRequest) runQuery(permit *permit.Permit, query *graphql.Query) error {
	answer, err := c.sendQuery(permit, query, nil)
	if err != nil {
		return err
	}
	return c.relayQuery(query, answer)
}

func (c *clientRequest) refuseQuery(refusal *policy.Refusal) error {
	if refusal.Target != "" {
		c.asked = "graphql " + refusal.Target
	}
	switch {
	case policy.RuleAPIRepository.Refused(refusal):
		return c.otherRepo(refusal.Target)
	case policy.RuleAPIMutation.Refused(refusal):
		return unlistedMutation(refusal)
	}
	return unrecorded{refusal}
}

func (c *clientRequest) sendQuery(permit *permit.Permit, query *graphql.Query, input json.RawMessage) (*reply, error) {
	name, err := c.currentName(permit)
	if err != nil {
		return nil, err
	}
	header, body := c.forwardedHeader(description), query.Request(name, input)
	return c.readWhole(c.do(permit, http.MethodPost, c.grant.Forge.GraphQLURL(), header, body))
}

func (c *clientRequest) ownRepo() graphql.OwnRepo {
	return graphql.OwnRepo{NodeID: c.repo().NodeID, ID: c.repo().ID}
}

// relayQuery needs no scrubber: the allowlist has chosen every field of the reply.
func (c *clientRequest) relayQuery(query *graphql.Query, answer *reply) error {
	if answer.StatusCode != http.StatusOK {
		return c.relay(answer.Response, description)
	}
	cleaned, err := query.Clean(answer.body, c.ownRepo())
	if err != nil {
		return err
	}
	c.sawName(cleaned.RepoName)
	c.returnHeaders(answer.Header)
	_, _ = c.w.Write(cleaned.Body) // fails only when the client has gone
	return nil
}
