package github_test

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"jobpass/internal/secret"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/policy"
	"jobpass/providers"
	"jobpass/providers/github"
)

type fixture struct {
	hub   *fakehub.Hub
	repo  *fakehub.Repo
	app   providers.Forge
	scope providers.Scope
}

func setUp(t *testing.T) fixture {
	t.Parallel()
	hub := fakehub.New(t)
	repo := hub.NewRepo("acme/widgets", nil)
	hub.NewEmptyRepo("acme/secrets")
	der, err := x509.MarshalPKCS8PrivateKey(hub.AppKey)
	if err != nil {
		t.Fatal(err)
	}
	saved := strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), "\n", "\r\n")
	sign := github.KeySigner(func(context.Context) (secret.Value, error) { return secret.New(saved), nil })
	forge := policy.Forge{Name: "github", Kind: policy.GitHub, URL: hub.URL, APIURL: hub.APIURL}
	return fixture{hub, repo, github.WithApp(forge, testbed.Client.Transport, fakehub.AppID, sign), providers.Scope{
		Repo: policy.Repository{Name: "acme/widgets", ID: strconv.FormatInt(repo.ID, 10)}, Access: providers.Write,
	}}
}

func (f fixture) mint(t *testing.T) providers.Credential {
	t.Helper()
	cred, err := f.app.Mint(t.Context(), f.scope)
	if err != nil {
		t.Fatal(err)
	}
	return cred
}

func TestATokenIsForOneRepositoryWithTheLeastPermissions(t *testing.T) {
	f := setUp(t)
	for access, want := range map[providers.Access]string{
		providers.Metadata: "map[metadata:read]",
		providers.Contents: "map[contents:read metadata:read]",
		providers.Read: "map[actions:read checks:read contents:read issues:read metadata:read " +
			"pull_requests:read statuses:read]",
		providers.Write: "map[actions:read checks:read contents:write issues:read metadata:read pull_requests:write " +
			"statuses:read]",
	} {
		f.scope.Access = access
		cred := f.mint(t)
		live := f.hub.LiveTokens()
		if len(live) != 1 || fmt.Sprint(live[0].Permissions) != want ||
			!slices.Equal(live[0].RepoIDs, []int64{f.repo.ID}) {
			t.Errorf("%s: got %+v", access, live)
		}
		if _, err := f.app.Repository(t.Context(), cred, "acme/secrets"); !errors.Is(err, providers.ErrNotFound) {
			t.Errorf("%s: another repository gave %v", access, err)
		}
		for range 2 {
			if err := f.app.Revoke(t.Context(), cred.Token); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestAnAppWithFewPermissions(t *testing.T) {
	f := setUp(t)
	few := fakehub.Permissions{"contents": "write", "pull_requests": "write", "metadata": "read"}
	f.hub.SetAppPermissions(few)
	if cred := f.mint(t); !maps.Equal(cred.Permissions, map[string]string(few)) {
		t.Errorf("got %v", cred.Permissions)
	}
	f.scope.IssueComments = true
	_, err := f.app.Mint(t.Context(), f.scope)
	if err == nil || !strings.Contains(err.Error(), "lacks the permission issues: write") {
		t.Errorf("got %v", err)
	}
	f.scope.IssueComments, f.scope.Workflows = false, true
	_, err = f.app.Mint(t.Context(), f.scope)
	if err == nil || !strings.Contains(err.Error(), "lacks the permission workflows: write") {
		t.Errorf("got %v", err)
	}
	few["workflows"] = "write"
	f.hub.SetAppPermissions(few)
	if cred := f.mint(t); cred.Permissions["workflows"] != "write" {
		t.Errorf("got %v", cred.Permissions)
	}
}

func TestABroaderTokenIsHandedBackOnlyToBeRevoked(t *testing.T) {
	f := setUp(t)
	f.hub.WidenMints(true)
	cred, err := f.app.Mint(t.Context(), f.scope)
	if err == nil || !strings.Contains(err.Error(), "not used") {
		t.Fatalf("got %v", err)
	}
	if err := f.app.Revoke(t.Context(), cred.Token); err != nil || len(f.hub.LiveTokens()) > 0 {
		t.Errorf("%v, with %d alive", err, len(f.hub.LiveTokens()))
	}
}

// answer makes the hub give a reply of the test's own to the matching requests.
func (f fixture) answer(pattern string, status int, body string) (undo func()) {
	return f.hub.Intercept(pattern, func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
		return true
	})
}

func TestEveryPartOfAMintsReplyIsChecked(t *testing.T) {
	f := setUp(t)
	ours := `{"id":` + f.scope.Repo.ID + `}`
	sound := `{"token":"dummy","expires_at":"2100-01-01T00:00:00Z","permissions":{"contents":"write",` +
		`"issues":"read"},` +
		`"repository_selection":"selected","repositories":[` + ours + `]}`
	for _, c := range []struct{ part, replacement string }{
		{"", ""},
		{`"issues":"read"`, `"issues":"write"`},
		{`"issues":"read"`, `"issues":"novel"`},
		{`"issues":"read"`, `"not_yet_invented":"read"`},
		{`"contents":"write","issues":"read"`, ""},
		{`"selected"`, `"all"`},
		{ours, ""},
		{ours, `{"id":1,"name":"widgets"}`},
		{ours, ours + `,{"id":1}`},
		{`"2100-01-01T00:00:00Z"`, "null"},
		{`"2100-01-01T00:00:00Z"`, `"soon"`},
	} {
		undo := f.answer(fakehub.Mint, http.StatusCreated, strings.Replace(sound, c.part, c.replacement, 1))
		cred, err := f.app.Mint(t.Context(), f.scope)
		if undo(); (err == nil) != (c.part == "") || cred.Token.Reveal() != "dummy" {
			t.Errorf("with %s for %s: got %v, and a token to revoke: %v", c.replacement, c.part, err,
				!cred.Token.IsZero())
		}
	}
	if mints := f.hub.Matching(fakehub.Mint); len(mints) != 11 {
		t.Errorf("%d mints: a token was dropped for another try", len(mints))
	}
	f.scope.Repo.ID = ""
	f.answer(fakehub.Mint, http.StatusCreated, strings.Replace(sound, ours, `{"name":"secrets"}`, 1))
	if _, err := f.app.Mint(t.Context(), f.scope); err == nil {
		t.Error("a token for a repository of another name is used")
	}
}

func TestANameThatIsNoRepositorysIsNeverSent(t *testing.T) {
	f := setUp(t)
	f.scope.Repo = policy.Repository{Name: "acme/widgets/issues"}
	_, mint := f.app.Mint(t.Context(), f.scope)
	_, lookup := f.app.Repository(t.Context(), providers.Credential{}, f.scope.Repo.Name)
	if mint == nil || lookup == nil || len(f.hub.Requests()) > 0 {
		t.Errorf("%v and %v, after %v", mint, lookup, f.hub.Requests())
	}
}

func TestAnOddReplyIsExplained(t *testing.T) {
	f := setUp(t)
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{http.StatusOK, `{"full_name":"acme/widgets"}`, "check the forge's api_url"},
		{http.StatusOK, `{"id":1,"full_name":"acme/../widgets"}`, "check the forge's api_url"},
		{http.StatusForbidden, `{"message":"Suspended\u001b[2J"}`, `403 Suspended\x1b[2J`},
	} {
		undo := f.answer("GET /repos/acme/widgets", c.status, c.body)
		_, err := f.app.Repository(t.Context(), providers.Credential{}, "acme/widgets")
		if undo(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gave %v", c.body, err)
		}
	}
}

func TestMintingOutlastsFaultsAndAWrongClock(t *testing.T) {
	f := setUp(t)
	f.hub.SetClockSkew(-20 * time.Minute)
	f.hub.Fail(fakehub.Mint, 1, http.StatusBadGateway)
	if _, err := f.app.Mint(t.Context(), f.scope); !providers.IsOutage(err) || len(f.hub.Matching(fakehub.Mint)) != 1 {
		t.Errorf("a mint with no clear answer must not be repeated: %v", err)
	}
	cred := f.mint(t)
	f.hub.Fail("GET /repos/acme/widgets", 1, http.StatusUnauthorized)
	if _, err := f.app.Repository(t.Context(), cred, "acme/widgets"); err != nil {
		t.Errorf("a token that is still replicating: %v", err)
	}
	f.hub.RateLimit(fakehub.Mint, 1, 7*time.Second)
	_, err := f.app.Mint(t.Context(), f.scope)
	if limit, ok := errors.AsType[*providers.RateLimitError](err); !ok || limit.After != 7*time.Second {
		t.Errorf("got %v", err)
	}
	f.answer(fakehub.Mint, http.StatusForbidden,
		`{"documentation_url":"https://docs.github.com/rest#about-secondary-rate-limits"}`)
	_, err = f.app.Mint(t.Context(), f.scope)
	if limit, ok := errors.AsType[*providers.RateLimitError](err); !ok || limit.After != time.Minute {
		t.Errorf("a secondary limit that names no time gave %v", err)
	}
}

func TestAFailedRevocationIsNotTakenForDone(t *testing.T) {
	f := setUp(t)
	for _, status := range []int{http.StatusUnauthorized, http.StatusInternalServerError} {
		cred := f.mint(t)
		f.hub.Fail(fakehub.Revoke, 1, status)
		if err := f.app.Revoke(t.Context(), cred.Token); err == nil {
			t.Errorf("%d for a new token counts as revoked", status)
		}
	}
	// A proxy before the forge sends whoever it does not know to its own page.
	f.hub.Intercept(fakehub.Revoke, func(w http.ResponseWriter, r *http.Request) bool {
		http.Redirect(w, r, "/login", http.StatusFound)
		return true
	})
	for _, status := range []int{http.StatusOK, http.StatusUnauthorized} {
		undo := f.answer("GET /login", status, "Sign in")
		if err := f.app.Revoke(t.Context(), secret.New("an older token")); err == nil {
			t.Errorf("a login page with %d counts as revoked", status)
		}
		undo()
	}
}

func TestARenamedRepositoryKeepsItsID(t *testing.T) {
	f := setUp(t)
	tip := f.repo.Commit("agent/fix#1", "work", testbed.Files{"a": "b"})
	pull := f.repo.AddPull("agent/fix#1", "Fix")
	f.repo.Rename("acme/gadgets")
	id := f.scope.Repo.ID
	f.scope.Repo.ID = ""
	cred := f.mint(t)
	repo, err := f.app.Repository(t.Context(), cred, "ACME/Widgets")
	if err != nil || repo.Name != "acme/gadgets" || repo.ID != id || repo.DefaultBranch != "main" {
		t.Fatalf("got %+v, %v", repo, err)
	}
	branch, err := f.app.Branch(t.Context(), cred, repo, "agent/fix#1")
	if branch.Tip != tip || branch.PullRequest.Number != pull.Number {
		t.Errorf("got %+v, %v", branch, err)
	}
	if _, err := f.app.Branch(t.Context(), cred, repo, "agent/fix"); !errors.Is(err, providers.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestAJobsTokenFollowsTheIDAndNotTheName(t *testing.T) {
	f := setUp(t)
	f.repo.Rename("acme/gadgets")
	f.hub.NewEmptyRepo("acme/widgets").Uninstall()
	f.mint(t)
	if live := f.hub.LiveTokens(); len(live) != 1 || !slices.Equal(live[0].RepoIDs, []int64{f.repo.ID}) {
		t.Errorf("got %+v", live)
	}
}

func TestAForksPullRequestIsNotTheBranchs(t *testing.T) {
	f := setUp(t)
	f.repo.Commit("agent/fix", "work", testbed.Files{"a": "b"})
	f.answer("GET /pulls", http.StatusOK, `[{"number":1,"head":{"ref":"agent/fix","repo":{"id":1}}},`+
		`{"number":2,"head":{"ref":"feature","repo":{"id":`+f.scope.Repo.ID+`}}}]`)
	branch, err := f.app.Branch(t.Context(), f.mint(t), f.scope.Repo, "agent/fix")
	if err != nil || branch.PullRequest.Number != 0 {
		t.Errorf("got %+v, %v", branch, err)
	}
}

func TestAutoMergeIsSeenOnTheBranchThatHasIt(t *testing.T) {
	f := setUp(t)
	for _, branch := range []string{"agent/fix", "agent/other"} {
		f.repo.Commit(branch, "work", testbed.Files{"a": branch})
		f.repo.AddPull(branch, "Fix")
	}
	f.repo.EnableAutoMerge(1)
	repo, cred := f.scope.Repo, f.mint(t)
	repo.NodeID = f.repo.NodeID()
	for branch, want := range map[string]int{"agent/fix": 1, "agent/other": 0, "agent/none": 0} {
		if pull, err := f.app.AutoMerge(t.Context(), cred, repo, branch, nil); err != nil || pull.Number != want {
			t.Errorf("%s: got %+v, %v", branch, pull, err)
		}
	}
	for _, unclear := range []string{`{}`, `{"data":{"node":{"id":"R"}},"errors":[{"message":"forbidden"}]}`} {
		undo := f.hub.Intercept("POST /graphql", func(w http.ResponseWriter, _ *http.Request) bool {
			_, err := w.Write([]byte(unclear))
			return err == nil
		})
		if _, err := f.app.AutoMerge(t.Context(), cred, repo, "agent/other", nil); err == nil {
			t.Errorf("%s was taken for an answer", unclear)
		}
		undo()
	}
}

func TestNoCredentialFollowsARedirectElsewhere(t *testing.T) {
	f := setUp(t)
	var reached atomic.Int32
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	defer elsewhere.Close()
	cred := f.mint(t)
	f.hub.Redirect(fakehub.Any, fakehub.Always, http.StatusTemporaryRedirect, elsewhere.URL)
	_, lookup := f.app.Repository(t.Context(), cred, "acme/widgets")
	if revoke := f.app.Revoke(t.Context(), cred.Token); lookup == nil || revoke == nil || reached.Load() > 0 {
		t.Errorf("%v and %v, and the other origin saw %d requests", lookup, revoke, reached.Load())
	}
}
