package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/rig"
)

func TestARefusedPushIsNotRepeatedWhateverItsFilesAreCalled(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Job("mkdir -p .github/workflows; touch '.github/workflows/HTTP 502; try again in 1s'", "--pr", "Work").
		Want(125, "HTTP 502", "is kept").Lacks(waitingLine)
	if sent := r.Hub.Matching(fakehub.Push); len(sent) > 0 {
		t.Errorf("the forge got %v", sent)
	}
}

func TestAnUploadOfLargeFilesIsRepeatedAfterAHiccup(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Files: testbed.Files{".gitattributes": "*.bin filter=lfs -text\n"}})
	for _, step := range []string{"POST /objects/batch", "PUT /lfs/", "POST /lfs/"} {
		r.Hub.ClearRequests()
		r.Hub.Fail(step, 1, http.StatusBadGateway)
		r.Job("echo '"+step+"' >new.bin", "--pr", "Work").OK("opened pull request").Lacks("is kept")
		if sent := r.Hub.Matching(step); len(sent) < 2 || !r.Repo.HasLFS(step+"\n") {
			t.Errorf("%s was not repeated, or the forge lacks the file: %v", step, r.Hub.Requests())
		}
	}
}

func TestOnlyTheStepsBeforeAnEvidencePostAreRepeated(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	var failed atomic.Bool
	r.Hub.Intercept("GET /repositories/", func(w http.ResponseWriter, _ *http.Request) bool {
		fails := len(r.Hub.Matching(fakehub.Push)) > 0 && !failed.Swap(true)
		if fails {
			w.WriteHeader(http.StatusBadGateway)
		}
		return fails
	})
	r.Job(pushOneCommit).OK()
	if onlyEvidence(t, r); !failed.Load() {
		t.Error("no step before the post failed")
	}

	r.Hub.FailLate("POST /check-runs", 1, http.StatusBadGateway)
	r.Job(pushOneCommit).OK()
	if posts := r.Hub.Evidence(); len(posts) != 1 {
		t.Errorf("the posts are %+v", posts)
	}
}

func TestAKeptWorkspaceHasNoCopiesOfBorrowedObjects(t *testing.T) {
	t.Parallel()
	r := rig.New(t, largeRepo())
	// A new time has git store a file again, as the last second of the checkout does.
	job := announcedID(t, r.Job("git ls-files -z | xargs -0 touch -t 202001010000; echo work >work; git add -A").
		OK("is kept").Stderr)
	after := r.Jobpass("run", "--resume", job, "--", "sh", "-ec", "git count-objects -v; git fsck; git show :work").
		OK("work\n")
	if !strings.HasPrefix(after.Stdout, "count: 1\n") {
		t.Errorf("the workspace has more loose objects than the new file's: %s", after)
	}
}
