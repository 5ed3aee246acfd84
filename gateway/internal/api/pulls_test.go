package api

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/policy"
)

const (
	openLine = "POST " + repoPath + "/pulls"
	openBody = `{"title":"Fix","head":"agent/fix","base":"main"}`
)

func onNumber(method, kind string, number int, rest string) string {
	return fmt.Sprintf("%s %s/%s/%d%s", method, repoPath, kind, number, rest)
}

func TestAPullRequestFromOpeningToClosing(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	r.do(openLine, openBody).OK(t)
	n := r.repo.Pulls()[0].Number
	if opened := r.job.Writes()[0].Outcome; opened.Result != policy.Succeeded || opened.PullRequest.Number != n ||
		opened.PullRequest.Head != "agent/fix" || !strings.HasSuffix(opened.PullRequest.URL, fmt.Sprint("/pull/", n)) {
		t.Errorf("the record says %+v", opened)
	}
	r.do(onNumber("PATCH", "pulls", n, ""), `{"title":"Fix <it> & more","body":"Why"}`).OK(t)
	r.do(onNumber("POST", "issues", n, "/comments"), `{"body":"Done"}`).OK(t)
	r.do(onNumber("POST", "issues", n, "/labels"), `{"labels":["bug"]}`).OK(t)
	r.do(onNumber("POST", "pulls", n, "/requested_reviewers"),
		`{"reviewers":["stranger (A Name)"],"team_reviewers":["core"]}`).OK(t)
	r.do(onNumber("POST", "issues", n, "/assignees"), `{"assignees":["stranger"]}`).OK(t)
	if pull := r.repo.Issue(n); len(pull.Reviewers) != 2 || len(pull.Assignees) != 1 {
		t.Errorf("the forge has %+v", pull)
	}
	pull := r.repo.Issue(n)
	if pull.Title != "Fix <it> & more" || pull.Body != "Why" || len(pull.Comments) != 1 ||
		!slices.Contains(pull.Labels, "bug") {
		t.Errorf("the forge has %+v", pull)
	}
	r.do(onNumber("DELETE", "issues", n, "/labels/bug"), "").OK(t)
	r.do(onNumber("PATCH", "pulls", n, ""), `{"state":"closed","body":""}`).OK(t)
	if pull := r.repo.Issue(n); pull.State != "closed" || pull.Body != "" || len(pull.Labels) != 0 {
		t.Errorf("the forge has %+v", pull)
	}
}

func TestForbiddenWritesNeverReachTheForge(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	own, theirs, issue := r.ownPull("hold").Number, r.strangersPull().Number, r.repo.AddIssue("A bug", "").Number
	theirComment := r.repo.AddComment(theirs, fakehub.Inline, "Why?").ID
	open := func(more string) string { return strings.TrimSuffix(openBody, "}") + "," + more + "}" }
	for _, c := range []struct{ rule, line, body string }{
		{"ownership", openLine, `{"title":"t","head":"feature","base":"main"}`},
		{"ownership", openLine, `{"title":"t","head":"acme:widgets:agent/fix","base":"main"}`},
		{"api.fork", openLine, `{"title":"t","head":"evil:agent/fix","base":"main"}`},
		{"pull_requests.bases", openLine, `{"title":"t","head":"agent/fix","base":"feature"}`},
		{"api.fork", openLine, open(`"head_repo":"vault"`)},
		{"api.field", openLine, open(`"issue":1`)},
		{"api.field", openLine, `{"title":"t","head":"agent/fix","Base":"main"}`},
		{"malformed", openLine, open(`"base":"feature"`)},
		{"malformed", openLine, open(`"BASE":"feature"`)},
		{"malformed", openLine, open(`"b\u0061se":"feature"`)},
		{"malformed", openLine, open(`"draft":"no"`)},
		{"malformed", openLine, openBody + openBody},
		{"malformed", openLine, "title=t&head=agent/fix&base=main"},
		{"malformed", openLine, "null"},
		{"size", openLine, open(`"body":"` + strings.Repeat("a", maxBody) + `"`)},
		{"size", onNumber("PATCH", "pulls", own, ""), `{"title":"` + strings.Repeat("a", maxRecorded+1) + `"}`},
		{
			"size", onNumber("POST", "issues", own, "/labels"),
			`{"labels":["bug"` + strings.Repeat(`,"bug"`, maxListed) + `]}`,
		},
		{"secret", openLine, open(`"body":"see ` + dummyToken + `"`)},
		{"secret", openLine, open(`"body":"\u0067` + dummyToken[1:] + `"`)},
		{"secret", openLine, `{"title":"t","head":"` + dummyToken + `","base":"main"}`},
		{"secret", onNumber("PATCH", "pulls", own, ""), `{"title":"` + dummyToken + `"}`},
		{"secret", onNumber("PATCH", "pulls", own, ""), `{"body":"` + dummyToken + `"}`},
		{"secret", onNumber("POST", "issues", own, "/comments"), `{"body":"` + dummyToken + `"}`},
		{"secret", onNumber("POST", "pulls", own, "/comments"), `{"body":"` + dummyToken + `"}`},
		{"secret", onNumber("POST", "pulls", own, "/reviews"), `{"event":"COMMENT","body":"` + dummyToken + `"}`},
		{"secret", onNumber("POST", "pulls", own, "/requested_reviewers"), `{"team_reviewers":["` + dummyToken + `"]}`},
		{"api.command", openLine, open(`"body":"/merge"`)},
		{"api.command", onNumber("PATCH", "pulls", own, ""), `{"body":"/merge"}`},
		{"api.command", onNumber("POST", "issues", own, "/comments"), `{"body":"/merge"}`},
		{"api.command", onNumber("POST", "pulls", own, "/reviews"), `{"event":"COMMENT","body":"/lgtm"}`},
		{
			"api.people", onNumber("POST", "pulls", own, "/requested_reviewers"),
			`{"reviewers":["stranger","approver[bot]"]}`,
		},
		{"api.people", onNumber("DELETE", "pulls", own, "/requested_reviewers"), `{"reviewers":["stranger"]}`},
		{"api.people", onNumber("POST", "issues", own, "/assignees"), `{"assignees":["coder[bot]"]}`},
		{"ownership", onNumber("POST", "pulls", theirs, "/requested_reviewers"), `{"reviewers":["stranger"]}`},
		{"ownership", onNumber("POST", "issues", issue, "/assignees"), `{"assignees":["stranger"]}`},
		{"ownership", onNumber("PATCH", "pulls", theirs, ""), `{"state":"closed"}`},
		{"pull_requests.bases", onNumber("PATCH", "pulls", own, ""), `{"base":"feature"}`},
		{"malformed", onNumber("PATCH", "pulls", own, ""), `{"state":"merged"}`},
		{"ownership", onNumber("POST", "issues", theirs, "/comments"), `{"body":"x"}`},
		{"ownership", onNumber("POST", "issues", issue, "/comments"), `{"body":"x"}`},
		{"ownership", onNumber("POST", "issues", theirs, "/labels"), `{"labels":["bug"]}`},
		{"pull_requests.labels", onNumber("POST", "issues", own, "/labels"), `{"labels":["bug","automerge"]}`},
		{"pull_requests.labels", onNumber("DELETE", "issues", own, "/labels/hold"), ""},
		{"malformed", onNumber("POST", "issues", own, "/labels"), `{"labels":[]}`},
		{"api.review", onNumber("POST", "pulls", own, "/reviews"), `{"event":"APPROVE"}`},
		{"api.review", onNumber("POST", "pulls", own, "/reviews"), `{"body":"pending"}`},
		{
			"ownership", onNumber("POST", "pulls", theirs, fmt.Sprintf("/comments/%d/replies", theirComment)),
			`{"body":"x"}`,
		},
		{
			"ownership", onNumber("POST", "pulls", own, fmt.Sprintf("/comments/%d/replies", theirComment)),
			`{"body":"x"}`,
		},
		{
			"ownership", onNumber("POST", "pulls", own, "/comments"),
			fmt.Sprintf(`{"body":"x","in_reply_to":%d}`, theirComment),
		},
	} {
		wantNotIn(t, r.refused(c.rule, c.line, c.body).Body, dummyToken)
	}
	r.grant.ReadOnly = true
	r.refused("read_only", openLine, openBody)
	r.wantNoWrites()
	wantNotIn(t, fmt.Sprint(r.job.Refusals()), dummyToken)
}

func TestNoRefMovesThroughTheAPI(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	refs, move := r.repo.Refs(), fmt.Sprintf(`{"sha":%q,"force":true}`, r.repo.Tip("agent/fix"))
	for _, ref := range []string{"heads/main", "heads%2Fmain", "heads/agent/fix"} {
		wantIn(t, r.refused("api.content", "PATCH "+repoPath+"/git/refs/"+ref, move).Body, "use git push")
		r.refused("api.content", "DELETE "+repoPath+"/git/refs/"+ref, "")
	}
	r.wantNoWrites()
	if diff := cmp.Diff(refs, r.repo.Refs()); diff != "" {
		t.Error(diff)
	}
	// The forge itself would have let it through.
	testbed.Call(t, "PATCH", r.hub.APIURL+repoPath+"/git/refs/heads/main", r.hub.UserToken(), move).OK(t)
}

func TestAFollowUpAnswersReviewsAndItsIssue(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	pull, issue := r.ownPull().Number, r.repo.AddIssue("A bug", "").Number
	r.grant.Issue = issue
	question := r.repo.AddComment(pull, fakehub.Inline, "Why?").ID
	wantIn(t, r.do(onNumber("GET", "pulls", pull, "/comments"), "").OK(t).Body, "Why?")
	r.do(onNumber("POST", "pulls", pull, fmt.Sprintf("/comments/%d/replies", question)), `{"body":"Because"}`).OK(t)
	r.do(onNumber("POST", "pulls", pull, "/comments"),
		fmt.Sprintf(`{"body":"And so","in_reply_to":%d}`, question)).OK(t)
	r.do(onNumber("POST", "pulls", pull, "/reviews"), `{"event":"COMMENT","body":"All answered"}`).OK(t)
	r.do(onNumber("POST", "issues", issue, "/comments"), `{"body":"Fixed"}`).OK(t)
	got := r.repo.Issue(pull).Comments
	if len(got) != 4 || got[1].InReplyTo != question || len(r.repo.Issue(issue).Comments) != 1 {
		t.Errorf("the forge has %+v", got)
	}
	r.refused("ownership", onNumber("POST", "issues", issue, "/labels"), `{"labels":["bug"]}`)
}

func TestADraftPolicyMakesADraft(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	r.grant.PullRequests.Draft = true
	r.do(openLine, `{"title":"Fix","head":"agent/fix","base":"main","draft":false}`).OK(t)
	if !r.repo.Pulls()[0].Draft {
		t.Error("the pull request is no draft")
	}
}

func TestAWritesOutcomeIsNeverMoreCertainThanTheForge(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	r.hub.Fail("POST /pulls", 1, http.StatusUnprocessableEntity)
	r.do(openLine, openBody)
	r.hub.Fail("POST /pulls", 1, http.StatusBadGateway)
	r.do(openLine, openBody)
	r.hub.Drop("POST /pulls", 1)
	r.do(openLine, openBody)
	var got []policy.Result
	for _, write := range r.job.Writes() {
		got = append(got, write.Outcome.Result)
	}
	if want := []policy.Result{policy.Failed, policy.Unknown, policy.Unknown}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	// The forge may have made that one, so it counts against any other. Asking for it again does not count twice.
	r.grant.PullRequests.Max, r.grant.PullRequests.Bases = new(1), []string{"main", "release"}
	r.refused("pull_requests.max", openLine, `{"title":"Fix","head":"agent/fix","base":"release"}`)
	r.do(openLine, openBody).OK(t)
	r.refused("pull_requests.max", openLine, openBody)
}

func TestOnlyAnUnansweredRequestGivesTheJobAPullRequestThatItFinds(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	holds := func() bool {
		held, _ := r.job.Holdings(t.Context())
		return held.HasPullRequest(r.repo.Pulls()[0].Number)
	}
	// The forge has a pull request of the branch, and nothing shows that it is the job's.
	r.hub.FailLate("POST /pulls", 1, http.StatusUnprocessableEntity)
	r.do(openLine, openBody)
	r.hub.Fail("POST /pulls", 1, http.StatusOK)
	if r.do(openLine, openBody); holds() {
		t.Error("the job holds a pull request after requests that the forge answered")
	}
	r.hub.Fail("POST /pulls", 1, http.StatusBadGateway)
	if r.do(openLine, openBody); !holds() {
		t.Error("the job does not hold the pull request that the forge has")
	}
}

func TestAnUnansweredRequestGivesTheJobNoPullRequestOfAPersons(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	r.grant.PullRequests.Bases = []string{"main", "release"}
	theirs := r.repo.AddPull("agent/fix", "Theirs").Number
	ask := func(title, base string) {
		t.Helper()
		r.hub.Fail("POST /pulls", 1, http.StatusBadGateway)
		sent := len(r.hub.Matching("POST /pulls"))
		r.do(openLine, `{"title":"`+title+`","head":"agent/fix","base":"`+base+`"}`)
		if held, _ := r.job.Holdings(t.Context()); held.HasPullRequest(theirs) {
			t.Fatalf("a request for %q into %s got the job a person's pull request", title, base)
		}
		if len(r.hub.Matching("POST /pulls")) != sent+1 {
			t.Fatalf("the request for %q into %s was not sent", title, base)
		}
	}
	ask("Fix", "main")
	ask("Theirs", "release")
	r.repo.Backdate(theirs, time.Minute)
	ask("Theirs", "main")
	r.refused("ownership", onNumber("PATCH", "pulls", theirs, ""), `{"state":"closed"}`)
}

func TestAPullRequestIsRecordedThoughTheClientHangsUp(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	ctx, hangUp := context.WithCancel(t.Context())
	r.hub.Intercept("POST /pulls", func(http.ResponseWriter, *http.Request) bool { hangUp(); return false })
	r.session().Serve(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, "POST", "/",
		strings.NewReader(openBody)), repoPath+"/pulls", base)
	if held, _ := r.job.Holdings(ctx); !held.HasPullRequest(r.repo.Pulls()[0].Number) {
		t.Errorf("the job holds %+v", held)
	}
}

func TestABodyIsEncodedAnew(t *testing.T) {
	t.Parallel()
	r, upstream := newSpyRig(t, policy.GitHub)
	r.do(openLine,
		"\n{\"b\\u0061se\" : \"main\", \"head\":\"ACME:agent/fix\", \"draft\":null, \"title\":\"Fix\"}").OK(t)
	if got := upstream.take()[0].body; got != openBody {
		t.Errorf("sent %s", got)
	}
}
