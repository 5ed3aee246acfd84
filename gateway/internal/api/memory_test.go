package api

import (
	"net/http"
	"strings"
	"testing"
)

func TestALargeReplyWaitsForMemoryUnlessItIsToAWrite(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	text := strings.Repeat("long ", 30_000)
	r.repo.AddIssue("An issue", text)
	pull := r.ownPull()
	r.do("PATCH "+repoPath+"/pulls/2", `{"body":"`+text+`"}`).OK(t)
	const query = `{"query":"{repository(owner:\"acme\",name:\"widgets\"){issues(first:1){nodes{body}}}}"}`

	free := r.job.FillMemory()
	if reply := r.do("POST /graphql", query); reply.Status != http.StatusServiceUnavailable {
		t.Errorf("got %d %.200s", reply.Status, reply.Body)
	}
	if reply := r.do("PATCH "+repoPath+"/pulls/2", `{"title":"New"}`).OK(t); !strings.Contains(reply.Body, text) {
		t.Errorf("the edit of %+v got %.200s", pull.Number, reply.Body)
	}
	free()
	if reply := r.do("POST /graphql", query).OK(t); !strings.Contains(reply.Body, text) {
		t.Errorf("got %.200s", reply.Body)
	}
}

func TestAListThatIsHeldBackWaitsForMemory(t *testing.T) {
	t.Parallel()
	r := newHubRig(t)
	for range 100 {
		r.repo.AddRun("main", "unit-tests", "success", "")
	}
	const list = "GET " + repoPath + "/actions/runs?per_page=100"
	free := r.job.FillMemory()
	if reply := r.do(list, ""); reply.Status != http.StatusServiceUnavailable || reply.Header.Get("Retry-After") == "" {
		t.Errorf("got %d %.200s", reply.Status, reply.Body)
	}
	free()
	r.do(list, "").OK(t)
}
