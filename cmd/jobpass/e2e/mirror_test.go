package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"jobpass/client"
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

func TestAServerThatIsKilledGoesOnWithItsMirrorsFetch(t *testing.T) {
	t.Parallel()
	const size, cutAt = 2 << 20, 3 << 19
	files := testbed.Files{}
	for i := range 16 {
		data := make([]byte, size/16)
		rand.Read(data)
		files[fmt.Sprint(i)] = string(data)
	}
	r := rig.New(t, rig.Options{Files: files})
	s := r.Serve()
	c, err := client.New(s.URL, client.Options{Identity: client.Key(client.Token(r.RunnerKey))})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	job, err := c.Create(t.Context(), client.Request{Repo: rig.RepoName})
	if err != nil {
		t.Fatal(err)
	}
	work := testbed.TempDir(t)
	testbed.Git(t, work, "clone", "-q", r.Repo.Dir, ".")
	testbed.Commit(t, work, "Line", testbed.Files{"line": "1"})
	push := []string{"-c", "http.extraHeader=Authorization: Bearer " + job.Pass.Reveal(),
		"push", "-q", job.GitURL, "HEAD:refs/heads/agent/line"}

	meter := r.Hub.Meter(fakehub.Fetch)
	meter.CutNext(cutAt, func(req *http.Request) { <-req.Context().Done() })
	first := testbed.Start(t, testbed.GitCommand(t, work, push...))
	first.Await(t, "a part to arrive", func() bool {
		parts, _ := filepath.Glob(filepath.Join(s.StateDir, "mirrors/*/part/incoming"))
		info, err := os.Stat(strings.Join(parts, ""))
		return err == nil && info.Size() > cutAt-size/16
	})
	s.Restart()
	first.Wait(t)
	testbed.Git(t, work, push...)
	if sent := meter.Take(); sent > size*5/4 {
		t.Errorf("the forge sent %d bytes for a repository of %d", sent, size)
	}
}
