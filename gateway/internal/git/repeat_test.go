package git

import (
	"net/http"
	"testing"

	"jobpass/internal/testbed/fakehub"
	"jobpass/policy"
)

func TestAPushThatHasArrivedSucceedsAndIsNotSentAgain(t *testing.T) {
	a := newForge(t).working()
	ours := a.commit(files{"a": "1"})
	a.hub.FailLate(fakehub.Push, 1, http.StatusBadGateway)
	a.pushes()
	if _, outcome := a.lastPush(); outcome.Result != policy.Succeeded {
		t.Errorf("ended as %+v", outcome)
	}
	pack := a.pack(ours, "^main")
	a.untouched(func() { a.says(a.rawPush(zero, ours, "refs/heads/agent/work", pack), "ok refs/heads/agent/work") })

	// A branch does not become the job's by being where the job wants it.
	theirs := a.repo.Commit("agent/theirs", "A person's work", files{"b": "1"})
	const ref = "refs/heads/agent/theirs"
	a.untouched(func() { a.says(a.rawPush(zero, theirs, ref, pack), "ng "+ref) })
}
