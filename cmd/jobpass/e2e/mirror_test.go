package e2e

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/rig"
)

// packsFetched counts the requests for objects, among those that also list refs.
func packsFetched(hub *fakehub.Hub) (count int) {
	for _, request := range hub.Matching(fakehub.Fetch) {
		if strings.Contains(request.Body, "want ") {
			count++
		}
	}
	return count
}

func TestAPushWithoutAServerIsJudgedBesideTheCachedClone(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	pushed := r.Job(`echo private >notes; git add notes; git commit -qm Notes; git push -q
		git push -q origin :$(git branch --show-current)
		git reset -q --hard origin/main; echo blob $(echo private | git hash-object --stdin)`).OK("blob ")
	if fetched := packsFetched(r.Hub); fetched != 1 || len(r.Hub.Matching(fakehub.Push)) != 2 {
		t.Errorf("the repository was fetched %d times: %v", fetched, r.Hub.Requests())
	}
	if left, _ := os.ReadDir(filepath.Join(r.StateDir, "mirrors")); len(left) > 0 {
		t.Errorf("the job has left %v", left)
	}
	// What the guard took in, and the forge has since dropped, reaches no later job.
	_, blob, _ := strings.Cut(strings.TrimSpace(pushed.Stdout), "blob ")
	r.Job("git cat-file -e HEAD && ! git cat-file -e " + blob).OK()
}

func TestAPushToAForkIsJudgedBesideTheUpstreamsClone(t *testing.T) {
	t.Parallel()
	r := newForkRig(t)
	r.Repo.Commit("embargo", "Not for the fork", testbed.Files{"fix": rand.Text()})
	r.checkout("origin=me upstream=acme")
	r.run("true").OK()
	r.Hub.ClearRequests()
	r.run("echo mended >code; git commit -qam Mend; git push -q").OK()
	if fetched := packsFetched(r.Hub); fetched > 0 || len(r.Hub.Matching(fakehub.Push)) != 1 {
		t.Errorf("the repositories were fetched %d times: %v", fetched, r.Hub.Requests())
	}
	for _, push := range r.Hub.Matching(fakehub.Push) {
		// The job's commit brings three objects, and the base's that the fork lacks brings six.
		_, pack, _ := strings.Cut(push.Body, "PACK\x00\x00\x00\x02")
		if !strings.HasPrefix(pack, "\x00\x00\x00\x09") {
			t.Errorf("the fork was sent other objects than the 9 that it needs: %.4q", pack)
		}
	}
}
