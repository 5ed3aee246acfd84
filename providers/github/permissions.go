package github

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	gh "github.com/google/go-github/v93/github"

	"jobpass/providers"
)

const (
	read  = "read"
	write = "write"
)

var (
	// optionalReads are those that only some gh commands use.
	optionalReads = []string{"pull_requests", "issues", "checks", "statuses", "actions"}
	// everyPermission is the most that a job's token needs of an installation.
	everyPermission = map[string]string{
		"contents": write, "pull_requests": write, "issues": write, "workflows": write,
		"checks": read, "statuses": read, "actions": read,
	}
)

func hasOptionalReads(installed map[string]string) bool {
	return !slices.ContainsFunc(optionalReads, func(name string) bool { return installed[name] == "" })
}

func level(permission string) int {
	return slices.Index([]string{"", read, write, "admin"}, permission)
}

// leastPermissions returns what a scope needs. The optional reads
// are asked for where the installation has them: asking for more fails the mint.
func leastPermissions(scope providers.Scope, installed map[string]string) (map[string]string, error) {
	needed := map[string]string{}
	var optional []string
	switch scope.Access {
	case providers.Metadata:
	case providers.Attest:
		name, err := attestPermission(installed)
		if err != nil {
			return nil, err
		}
		needed[name] = write
	case providers.Contents:
		needed["contents"] = read
	case providers.Read:
		needed["contents"] = read
		optional = optionalReads
	case providers.Propose:
		needed["contents"], needed["pull_requests"] = read, write
		optional = optionalReads
		if scope.IssueComments {
			needed["issues"] = write
		}
	case providers.Write:
		needed["contents"] = write
		optional = optionalReads
		if !scope.PushOnly {
			needed["pull_requests"] = write
		}
		if scope.Workflows {
			needed["workflows"] = write
		}
		if scope.IssueComments {
			needed["issues"] = write
		}
	default:
		return nil, fmt.Errorf("unknown access %q", scope.Access)
	}
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		if level(installed[name]) < level(needed[name]) {
			const fix = "add it in the App's settings, and accept it for the installation"
			return nil, fmt.Errorf("the App lacks the permission %s: %s on %s; %s",
				name, needed[name], scope.Repo.Name, fix)
		}
	}
	for _, name := range optional {
		if needed[name] == "" && installed[name] != "" {
			needed[name] = read
		}
	}
	needed["metadata"] = read
	return needed, nil
}

// within reports how a token is broader than what was asked for.
func (r mintReply) within(asked mintRequest) error {
	if r.Token == "" || r.ExpiresAt.IsZero() || len(r.Permissions) == 0 {
		return errors.New("GitHub's reply does not say what the new token can do, so it is not used")
	}
	for name, granted := range r.Permissions {
		if level(granted) < 0 || level(granted) > level(asked.Permissions[name]) {
			return fmt.Errorf("GitHub made a token with %q: %q, which was not asked for, so it is not used",
				name, granted)
		}
	}
	wasAsked := func(repo *gh.Repository) bool {
		isNamed := func(name string) bool { return strings.EqualFold(name, repo.GetName()) }
		return slices.Contains(asked.IDs, repo.GetID()) || slices.ContainsFunc(asked.Names, isNamed)
	}
	if r.Selection == "all" || len(r.Repositories) != 1 || !wasAsked(r.Repositories[0]) {
		return errors.New("GitHub made a token for other repositories than the one asked for, so it is not used")
	}
	return nil
}
