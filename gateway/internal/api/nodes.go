package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"jobpass/broker/permit"
	"jobpass/policy"
)

// A node is what the forge says of a node id.
type node struct {
	Type string `json:"__typename"`
	identity
	Number     int
	Name       string
	Repository identity
	// PullRequest is a review thread's.
	PullRequest struct{ Number int }
	Labels      struct {
		TotalCount int
		Nodes      []struct{ Name string }
	}
	ReviewRequests struct{ TotalCount int }
}

type identity struct {
	ID         string
	DatabaseID json.Number
}

// nodeFields says what to ask about each type of node that a job may name.
var nodeFields = map[string]string{
	"Repository": "id databaseId",
	"Issue":      "number repository{id databaseId}",
	"PullRequest": "number repository{id databaseId} " +
		"labels(first:100){totalCount nodes{name}} reviewRequests{totalCount}",
	"PullRequestReviewThread": "pullRequest{number} repository{id databaseId}",
	"Label":                   "name repository{id databaseId}",
}

// nodes asks the forge what ids stand for, and refuses unless each is of one of
// the types and belongs to the repository. It asks every time, so that no replica
// depends on what another has seen. The refusal is the same whether or not a
// foreign node exists.
func (c *clientRequest) nodes(ids []string, types ...string) ([]node, error) {
	selection := ""
	for _, t := range types {
		selection += " ...on " + t + "{" + nodeFields[t] + "}"
	}
	nodes, err := c.describe(byID, ids, selection)
	for i, n := range nodes {
		// Only the types that were asked for come with a repository.
		if repo := cmp.Or(n.Repository, n.identity); !c.ownRepo().Is(repo.ID, repo.DatabaseID.String()) {
			wanted := strings.Join(types, " or ")
			reason := fmt.Sprintf("the node id %q is no %s of %s", ids[i], wanted, c.repoName())
			return nil, refuse(policy.RuleAPINode, reason, "")
		}
	}
	return nodes, err
}

func (c *clientRequest) node(id string, types ...string) (node, error) {
	nodes, err := c.nodes([]string{id}, types...)
	if err != nil {
		return node{}, err
	}
	return nodes[0], nil
}

// A finder is a field of GraphQL's root that finds an object by one argument.
type finder struct{ field, argument, argumentType string }

var (
	byID    = finder{"node", "id", "ID!"}
	byLogin = finder{"user", "login", "String!"}
)

// describe asks for the type, and for more fields, of what each key stands for.
func (c *clientRequest) describe(by finder, keys []string, selection string) ([]node, error) {
	if err := c.checkListed(keys); err != nil || len(keys) == 0 {
		return nil, err
	}
	var declarations, fields strings.Builder
	variables := map[string]string{}
	for i, key := range keys {
		variables[fmt.Sprint("n", i)] = key
		fmt.Fprintf(&declarations, "$n%d:%s,", i, by.argumentType)
		fmt.Fprintf(&fields, "n%d:%s(%s:$n%d){__typename%s}", i, by.field, by.argument, i, selection)
	}
	var data map[string]node
	err := c.reading("lookup", func(permit *permit.Permit) error {
		return c.ask(permit, "query JobpassNodes("+declarations.String()+"){"+fields.String()+"}", variables, &data)
	})
	if err != nil {
		return nil, err
	}
	nodes := make([]node, len(keys))
	for i := range keys {
		nodes[i] = data[fmt.Sprint("n", i)]
	}
	return nodes, nil
}

// ask runs a query of the gateway's own. What the forge cannot find stays zero.
func (c *clientRequest) ask(permit *permit.Permit, query string, variables map[string]string, data any) error {
	request := map[string]any{"query": query}
	if variables != nil {
		request["variables"] = variables
	}
	answer, err := c.readWhole(c.do(permit, http.MethodPost, c.grant.Forge.GraphQLURL(), plainJSON(), request))
	if err != nil {
		return err
	}
	result := struct {
		Data   any
		Errors []struct {
			Type, Message string
			Path          []json.RawMessage
		}
	}{Data: data}
	if _, err := answer.object(&result); err != nil {
		return err
	}
	for _, e := range result.Errors {
		// Deeper down, a field that is missing would pass for an empty one.
		unseen := e.Type == "NOT_FOUND" || e.Type == "FORBIDDEN"
		if !unseen || len(e.Path) != 1 {
			return errors.New("the forge failed a look-up: " + c.quote(e.Message))
		}
	}
	return nil
}
