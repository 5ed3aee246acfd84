package pullrequest

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"jobpass/internal/retry"
	"jobpass/internal/secret"
	"jobpass/internal/testbed"
	"jobpass/policy"
)

// A fixture is a checkout of agent/fix, and a gateway that notes what is posted to it.
type fixture struct {
	dir     string
	me      policy.Whoami
	replies map[string]string
	posted  []string
	gateway *Gateway
}

func newFixture(t *testing.T) *fixture {
	const opened = `{"number":7,"html_url":"https://forge.test/7"}`
	r := &fixture{dir: testbed.NewRepo(t, nil), replies: map[string]string{"POST /pulls": opened}}
	testbed.Git(t, r.dir, "checkout", "-b", "agent/fix")
	tip := testbed.Commit(t, r.dir, "Fix it\n\nIt was broken.", testbed.Files{"a": "b"})
	r.me.Grant = policy.Grant{Forge: policy.Forge{Name: "hub", Kind: policy.GitHub}, BranchPrefix: "agent/",
		Repo: policy.Repository{Name: "acme/widgets", DefaultBranch: "main"}}
	r.me.Holdings.Branches = []policy.Branch{{Ref: "refs/heads/agent/fix", Tip: tip}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/whoami" && req.Header.Get("Authorization") == "Bearer the-pass" {
			_ = json.NewEncoder(w).Encode(r.me)
			return
		}
		if body, _ := io.ReadAll(req.Body); len(body) > 0 {
			r.posted = append(r.posted, strings.TrimSpace(string(body)))
		}
		reply := r.replies[req.Method+" "+strings.TrimPrefix(req.URL.Path, "/api/hub/repos/acme/widgets")]
		if reply == "" || strings.Contains(reply, "message") {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
		_, _ = io.WriteString(w, reply)
	}))
	t.Cleanup(server.Close)
	r.gateway = &Gateway{
		URL: server.URL, Pass: secret.New("the-pass"), Client: server.Client(), Forge: new(retry.Waiter),
	}
	return r
}

func TestDefaults(t *testing.T) {
	const plain = `{"title":"Fix it","body":"It was broken.","head":"agent/fix","base":"main"}`
	for name, c := range map[string]struct {
		prepare func(*testing.T, *fixture)
		request Request
		want    string
	}{
		"the last commit":         {nil, Request{}, plain},
		"a start that is no base": {nil, Request{Start: "release"}, plain},
		"work that was not pushed": {func(t *testing.T, r *fixture) {
			testbed.Commit(t, r.dir, "Later", testbed.Files{"c": "d"})
		}, Request{}, plain},
		"a branch pushed under another": {func(t *testing.T, r *fixture) {
			testbed.Git(t, r.dir, "checkout", "-b", "local")
		}, Request{}, plain},
		"a start that is a base": {
			func(_ *testing.T, r *fixture) { r.me.Grant.PullRequests.Bases = []string{"main", "rel*"} },
			Request{Title: "T", Start: "release", Draft: true},
			`{"title":"T","body":"","head":"agent/fix","base":"release","draft":true}`},
		"a draft on Gitea": {func(_ *testing.T, r *fixture) { r.me.Grant.Forge.Kind = policy.Gitea },
			Request{Title: "T", Draft: true}, `{"title":"WIP: T","body":"","head":"agent/fix","base":"main"}`},
		"reviewers": {func(_ *testing.T, r *fixture) { r.replies["POST /pulls/7/requested_reviewers"] = "{}" },
			Request{Reviewers: []string{"ada", "acme/core"}},
			plain + `{"reviewers":["ada"],"team_reviewers":["core"]}`},
		"an earlier one that is closed": {func(_ *testing.T, r *fixture) {
			r.me.Holdings.PullRequests = []policy.PullRequest{{Number: 3, Head: "agent/fix"}}
			r.replies["GET /pulls/3"] = `{"number":3,"state":"closed"}`
		}, Request{}, plain},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newFixture(t)
			if c.prepare != nil {
				c.prepare(t, r)
			}
			c.request.Dir = r.dir
			got, err := r.gateway.Open(t.Context(), c.request)
			want := Result{Number: 7, URL: "https://forge.test/7"}
			if err != nil || got != want || strings.Join(r.posted, "") != c.want {
				t.Errorf("got %+v, %v after posting %s", got, err, r.posted)
			}
		})
	}
}

func TestAnOpenPullRequestIsReused(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.me.Holdings.PullRequests = []policy.PullRequest{{Number: 3, Head: "agent/fix"}, {Number: 4, Head: "agent/other"}}
	r.replies["GET /pulls/3"] = `{"number":3,"state":"open","html_url":"https://forge.test/3"}`
	got, err := r.gateway.Open(t.Context(), Request{Dir: r.dir})
	if err != nil || got != (Result{3, "https://forge.test/3", true}) || r.posted != nil {
		t.Errorf("got %+v, %v after posting %s", got, err, r.posted)
	}
}

func TestFailuresNameTheCause(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.replies["POST /issues/7/labels"] = `{"message":"jobpass: no such label"}`
	got, err := r.gateway.Open(t.Context(), Request{Dir: r.dir, Labels: []string{"x"}})
	if got.Number != 7 || err == nil || err.Error() != "the pull request is open, but has no labels: no such label" {
		t.Errorf("got %+v, %v", got, err)
	}

	r.replies["POST /pulls"] = `{"message":"Validation Failed",` +
		`"errors":[{"message":"No commits\u001b[2J"},{"field":"base","code":"invalid"}]}`
	if _, err = r.gateway.Open(t.Context(), Request{Dir: r.dir}); err == nil ||
		err.Error() != `the forge answered HTTP 422: Validation Failed: No commits\x1b[2J: base invalid` {
		t.Errorf("got %v", err)
	}
	_, err = r.gateway.Open(t.Context(), Request{Dir: t.TempDir()})
	if err == nil || !strings.Contains(err.Error(), "--head") {
		t.Errorf("outside a checkout, got %v", err)
	}

	r.me.Grant.Forge.Kind = policy.PlainGit
	_, err = r.gateway.Open(t.Context(), Request{Dir: r.dir})
	if none, ok := errors.AsType[*NoPullRequestsError](err); !ok || none.Branch != "agent/fix" {
		t.Errorf("on plain git, got %v", err)
	}
}
