//go:build compat

package compat

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakelab"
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

// spendReads makes reads at full speed until there are none left, and then has a commit pushed.
const spendReads = `set -e; curl -sSf --noproxy '' "%s/issues?page=[1-200]" >/dev/null
	echo fixed >fix.txt; git add .; git commit -qm Fix; git push -q
	`

// With only forge_requests set, a read past it waits 18 s, so each of these takes two or three minutes, asleep.
func TestAJobThatHasReadAllThatItsPolicySetsStillProposes(t *testing.T) {
	t.Parallel()
	const budget = "budget: {forge_requests: 200}"
	for name, propose := range map[string]string{"gh": "gh pr create --fill", "--pr": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{Policy: budget})
			job := r.StartJob(fmt.Sprintf(spendReads, r.Hub.APIURL+"/repos/"+rig.RepoName)+propose, "--pr", "Fix")
			job.Patience = 10 * testbed.Patience
			r.Wait(job).OK("acme/widgets/pull/1").Lacks("refused")
		})
	}
	t.Run("glab", func(t *testing.T) {
		t.Parallel()
		lab, r := fakelab.New(t, fakelab.Options{}), rig.New(t, rig.Options{})
		project, glab := lab.NewProject(rig.RepoName), testbed.Conda(t, "glab")
		r.WriteConfig(fmt.Sprintf(`forges: [{name: lab, kind: gitlab, url: %q, token: %q}]
policies: [{name: agents, identity: local, repos: ["acme/*"], %s}]`,
			lab.URL, r.Secret("gitlab.token", fakelab.Token), budget))
		script := fmt.Sprintf(spendReads, lab.URL+"/api/v4/projects/acme%2Fwidgets") + glab + " mr create --fill --yes"
		job := r.Start("run", "--repo", project.URL(), "--mount", filepath.Dir(glab), "--", "sh", "-c", script)
		job.Patience = 10 * testbed.Patience
		r.Wait(job).OK("/-/merge_requests/1").Lacks("refused")
	})
}
