package git

import (
	"net/http"
	"testing"

	"jobpass/internal/testbed"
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

func TestAPushSucceedsIfItsEarlierAttemptArrivesJustBeforeIt(t *testing.T) {
	a := newForge(t).working()
	ours := a.commit(files{"a": "1"})
	overtake := func(branch string) (undo func()) {
		return a.hub.Intercept(fakehub.Push, func(http.ResponseWriter, *http.Request) bool {
			if out, err := testbed.TryGit(t, a.repo.Dir, "fetch", "-q", a.dir, "HEAD:"+branch); err != nil {
				t.Error(out)
			}
			return false
		})
	}
	// With no earlier attempt, someone else has made the branch.
	undo := overtake("agent/theirs")
	a.says(a.fails("push", "origin", "HEAD:agent/theirs"), "remote rejected")
	undo()

	a.hub.Fail(fakehub.Push, 1, http.StatusBadGateway)
	a.says(a.fails("push", "origin", "HEAD"), "did not say what became of the push")
	undo = overtake("agent/work")
	a.pushes()
	undo()

	a.commit(files{"a": "2"})
	a.pushes()
	a.untouched(func() { a.fails("push", "origin", "HEAD:agent/theirs") })
	if tip := a.repo.Tip("agent/theirs"); tip != ours {
		t.Errorf("the other's branch has moved to %s", tip)
	}
}
