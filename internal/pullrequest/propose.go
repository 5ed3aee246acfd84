// Package pullrequest commits and pushes a job's work, and opens its pull request, from
// inside its sandbox. It is an ordinary client of the gateway, which judges
// whatever it asks.
package pullrequest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"

	"jobpass/internal/retry"
	"jobpass/internal/safetext"
	"jobpass/internal/secret"
	"jobpass/policy"
)

const maxReply = 16 << 20

// A NoPullRequestsError says that the repository is on plain git.
type NoPullRequestsError struct{ Repo, Branch string }

func (e *NoPullRequestsError) Error() string {
	return fmt.Sprintf("%s is on plain git, which has no pull requests; push %s, and a person merges it with git",
		e.Repo, e.Branch)
}

// A Gateway is where a job's requests go.
type Gateway struct {
	// URL is the root of /whoami and /api.
	URL    string
	Pass   secret.Value
	Client *http.Client
	// Forge waits out the hiccups of the gateway and of the forge behind it.
	Forge *retry.Waiter
}

// FromEnvironment returns the gateway of the job that the process runs in.
func FromEnvironment() (*Gateway, error) {
	pass := os.Getenv("JOBPASS_PASS")
	if pass == "" {
		return nil, errors.New("JOBPASS_PASS is not set: this command works inside a job; start one with jobpass run")
	}
	address := cmp.Or(os.Getenv("JOBPASS_GATEWAY"), "http://"+policy.GatewayHost)
	return &Gateway{
		URL: strings.TrimSuffix(address, "/"), Pass: secret.New(pass), Client: http.DefaultClient,
		Forge: retry.ForForge(os.Stderr),
	}, nil
}

// A Request describes a pull request. Every field may be left out.
type Request struct {
	// Dir is the checkout from which the defaults come.
	Dir string
	// Title and Body default, together, to the message of the last commit.
	Title, Body string
	// Head defaults to the current branch.
	Head string
	// Base defaults to Start if the policy allows that, else to the default branch.
	Base string
	// Start is the branch from which the job's own began.
	Start  string
	Draft  bool
	Labels []string
	// Reviewers are logins, and ORG/SLUG for teams.
	Reviewers []string
}

// A Result is a pull request that is open.
type Result struct {
	Number int    `json:"number"`
	URL    string `json:"url"`
	// Existing is set when the branch had it already, and nothing was changed.
	Existing bool `json:"existing"`
}

// Open returns the head branch's open pull request, which it opens if need be.
// When only the labels or reviewers fail, the result comes with the error.
func (g *Gateway) Open(ctx context.Context, r Request) (Result, error) {
	var me policy.Whoami
	if err := g.insist(ctx, http.MethodGet, "/whoami", nil, &me); err != nil {
		return Result{}, err
	}
	grant := &me.Grant
	newOpener, hasPullRequests := openers[grant.Forge.Kind]
	if !hasPullRequests {
		branch, _ := (repo{dir: r.Dir}).ask(ctx, "symbolic-ref", "--short", "HEAD")
		return Result{}, &NoPullRequestsError{grant.Repo.Name, cmp.Or(r.Head, branch, "your branch")}
	}
	if err := r.fill(ctx, &me); err != nil {
		return Result{}, err
	}
	o := opening{gateway: g, forge: newOpener(g, grant, r), head: r.Head, held: me.Holdings}
	var result Result
	err := g.Forge.Do(ctx, func() (err error) {
		result, err = o.attempt(ctx)
		return err
	})
	switch {
	case err != nil:
		return Result{}, err
	case result.Existing:
		return result, nil
	}
	return result, o.forge.decorate(ctx, result.Number)
}

// CheckPushed fails unless the branch has reached the commit on the job's forge. The
// command may have pointed origin somewhere else.
func (g *Gateway) CheckPushed(ctx context.Context, branch, commit string) error {
	var me policy.Whoami
	if err := g.insist(ctx, http.MethodGet, "/whoami", nil, &me); err != nil {
		return err
	}
	ref := "refs/heads/" + branch
	held, isHeld := me.Holdings.Branch(ref)
	if held.Tip == commit {
		return nil
	}
	// The gateway does not know what became of a push during which it was restarted.
	if isHeld {
		list := func() *exec.Cmd { return repo{}.command(ctx, "ls-remote", os.Getenv("JOBPASS_GIT_URL"), ref) }
		if listed, _ := g.Forge.RunGit(ctx, io.Discard, list); strings.Contains(listed, commit+"\t"+ref+"\n") {
			return nil
		}
	}
	return fmt.Errorf("the push did not reach %s, since origin leads elsewhere; resume the job with --pr and "+
		`the command: sh -c 'git remote remove origin; git remote add -f origin "$JOBPASS_GIT_URL"'`,
		me.Grant.Repo.Name)
}

// fill puts in the defaults.
func (r *Request) fill(ctx context.Context, me *policy.Whoami) error {
	if r.Head == "" {
		var err error
		if r.Head, err = currentBranch(ctx, r.Dir, me.Holdings); err != nil {
			return err
		}
	}
	if r.Base == "" {
		// A base that is listed comes before a default branch that is not.
		r.Base = me.Grant.BaseRepo().DefaultBranch
		choices := slices.Concat([]string{r.Start, r.Base}, me.Grant.PullRequests.Bases)
		if i := slices.IndexFunc(choices, me.Grant.AllowsBase); i >= 0 {
			r.Base = choices[i]
		}
	}
	if r.Title == "" {
		branch, _ := me.Holdings.Branch("refs/heads/" + r.Head)
		message, err := (repo{dir: r.Dir}).ask(ctx, "log", "-1", "--format=%s%n%b", cmp.Or(branch.Tip, "HEAD"), "--")
		if err != nil {
			return errors.New("there is no commit here to take a title from; give one with --title")
		}
		subject, rest, _ := strings.Cut(strings.TrimSpace(message), "\n")
		r.Title, r.Body = subject, cmp.Or(r.Body, rest)
	}
	return nil
}

// currentBranch returns the name under which the checked-out work was pushed.
func currentBranch(ctx context.Context, dir string, held policy.Holdings) (string, error) {
	ref, _ := (repo{dir: dir}).ask(ctx, "symbolic-ref", "--quiet", "HEAD")
	if _, own := held.Branch(ref); !own {
		commit, _ := (repo{dir: dir}).ask(ctx, "rev-parse", "--verify", "--quiet", "HEAD")
		atCommit := func(b policy.Branch) bool { return commit != "" && b.Tip == commit }
		if i := slices.IndexFunc(held.Branches, atCommit); i >= 0 {
			ref = held.Branches[i].Ref
		}
	}
	if ref == "" {
		return "", errors.New("no branch is checked out here; name one with --head")
	}
	return strings.TrimPrefix(ref, "refs/heads/"), nil
}

// insist is call for a request that is safe to repeat: a read, or a write that only adds to a set.
func (g *Gateway) insist(ctx context.Context, method, path string, body, into any) error {
	return g.Forge.Do(ctx, func() error { return g.call(ctx, method, path, body, into) })
}

// call makes one request, and marks a failure that may pass.
func (g *Gateway) call(ctx context.Context, method, path string, body, into any) error {
	var content bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&content).Encode(body); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, g.URL+path, &content)
	if err != nil {
		return fmt.Errorf("JOBPASS_GATEWAY is not an address: %w", err)
	}
	req.Header.Set("Authorization", "Bearer "+g.Pass.Reveal())
	req.Header.Set("Content-Type", "application/json")
	resp, err := g.Client.Do(req)
	if err != nil {
		return retry.IfCut(fmt.Errorf("the gateway was not reached: %w", err))
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return retry.IfCut(fmt.Errorf("the gateway's reply was cut short: %w", err))
	}
	if resp.StatusCode/100 != 2 {
		failure := &statusError{resp.StatusCode, safetext.Line(explain(resp.StatusCode, reply))}
		return retry.Reply(failure, resp, string(reply))
	}
	if err := json.Unmarshal(reply, into); err != nil {
		return fmt.Errorf("the gateway's reply is not JSON: %w", err)
	}
	return nil
}

// explain words a failure. The gateway signs its refusals; the rest are the forge's.
func explain(status int, reply []byte) string {
	var failure struct {
		Message string
		Errors  []struct{ Message, Field, Code string }
	}
	// Gitea's errors are strings, which leave the message decoded and the list empty.
	_ = json.Unmarshal(reply, &failure)
	message := cmp.Or(failure.Message, safetext.Clip(strings.TrimSpace(string(reply)), 300))
	if refusal, ok := strings.CutPrefix(message, "jobpass: "); ok {
		return refusal
	}
	for _, e := range failure.Errors {
		if detail := cmp.Or(e.Message, strings.TrimSpace(e.Field+" "+e.Code)); detail != "" {
			message += ": " + detail
		}
	}
	return fmt.Sprintf("the forge answered HTTP %d: %s", status, message)
}
