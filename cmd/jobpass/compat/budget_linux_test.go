//go:build compat

package compat

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

// The pace is the default one, so this takes a minute or two, nearly all of it asleep.
func TestAJobThatHasReadAllItMayStillWatchesBlamesPushesAndProposes(t *testing.T) {
	t.Parallel()
	for name, gh := range testbed.GHs(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{})
			for i := range 5 {
				r.Repo.Commit("history", "Add a line", testbed.Files{"old.txt": strings.Repeat("a\n", i+1)})
			}
			run := r.Repo.AddRun("main", "unit-tests", "", "")
			flags := []string{"--pr", "Fix"}
			if !strings.HasPrefix(gh, "/usr/") {
				flags = append(flags, "--mount", filepath.Dir(gh))
			}
			job := r.StartJob(fmt.Sprintf(`set -e; gh() { %q "$@"; }
				curl -sSf --noproxy '' "%s/repos/%s/issues?page=[1-1000]" >/dev/null
				gh run watch %d --exit-status >/dev/null & watch=$!
				git clone -q --filter=blob:none --branch history "$(git remote get-url origin)" /tmp/partial
				echo "blamed $(git -C /tmp/partial blame old.txt | wc -l) lines"
				echo fixed >fix.txt; git add .; git commit -qm Fix; git push -q
				gh pr create --title Fix --body Why
				wait $watch; echo watched`, gh, r.Hub.APIURL, rig.RepoName, run.ID), flags...)
			job.Patience = 10 * testbed.Patience
			for turn := range 12 {
				job.Await(t, "the next paced read", func() bool {
					return len(r.Hub.Matching("/actions/"))+len(r.Hub.Matching("/graphql")) > turn
				})
			}
			r.Repo.FinishRun(run.ID, "success")
			r.Wait(job).OK("blamed 5 lines", "acme/widgets/pull/1", "watched").Lacks("refused")
		})
	}
}
