package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/rig"
)

const workflowFile = ".github/workflows/ci.yml"

// A forkRig is an ordinary user with a token, the built-in policy, and a fork that lags behind acme/widgets.
type forkRig struct {
	*rig.Rig
	t    *testing.T
	fork *fakehub.Repo
}

func newForkRig(t *testing.T) *forkRig {
	t.Helper()
	r := rig.New(t, rig.Options{
		ForgeURL: fakehub.DotComURL, OrdinaryUser: true, Files: testbed.Files{workflowFile: "old", "code": "old\n"},
	})
	r.Repo.SetPublic(true)
	r.Repo.DenyPush()
	fork := r.Repo.Fork("me/widgets")
	r.Repo.Commit("main", "Move on", testbed.Files{workflowFile: "new", "code": "upstream's\n"})
	r.WriteConfig(fmt.Sprintf("upstream: {proxy: %q, ca_file: %q}\n", r.Hub.ProxyURL, r.Hub.CAFile))
	r.Setenv("GH_TOKEN=" + r.Hub.UserToken())
	return &forkRig{r, t, fork}
}

// checkout gives the user a checkout of the upstream's main, with remotes that are written NAME=OWNER, and settings
// that are written KEY=VALUE.
func (r *forkRig) checkout(remotes string, settings ...string) {
	r.t.Helper()
	r.Dir = testbed.TempDir(r.t)
	git := func(args ...string) { testbed.Git(r.t, r.Dir, args...) }
	git("init", "-q", "-b", "main")
	git("pull", "-q", r.Repo.Dir, "main")
	for remote := range strings.FieldsSeq(remotes) {
		name, owner, _ := strings.Cut(remote, "=")
		git("remote", "add", name, "git@github.com:"+owner+"/widgets.git")
		if repo := map[string]*fakehub.Repo{"acme": r.Repo, "me": r.fork}[owner]; repo != nil {
			git("fetch", "-q", repo.Dir, "refs/heads/*:refs/remotes/"+name+"/*")
		}
	}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		git("config", key, value)
	}
	testbed.GiveToOrdinaryUser(r.t, r.Dir)
}

func (r *forkRig) run(script string, flags ...string) rig.Result {
	r.t.Helper()
	return r.Jobpass(append(append([]string{"run"}, flags...), "--", "sh", "-ec", script)...)
}

// lastPull returns the upstream's newest pull request, which must be from the fork.
func (r *forkRig) lastPull() fakehub.Issue {
	r.t.Helper()
	pulls := r.Repo.Pulls()
	if len(pulls) == 0 || pulls[len(pulls)-1].HeadRepo != r.fork || len(r.fork.Pulls()) > 0 {
		r.t.Fatalf("the upstream has %+v, and the fork %+v", pulls, r.fork.Pulls())
	}
	return pulls[len(pulls)-1]
}

func TestGHProposesFromAForkToItsUpstream(t *testing.T) {
	t.Parallel()
	for name, gh := range testbed.GHs(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newForkRig(t)
			r.Repo.AddIssue("It is broken", "Mend it")
			r.fork.AddIssue("A note to self", "")
			r.checkout("origin=me upstream=acme")
			r.run(`gh=`+gh+`; cat code
				$gh issue view 1; $gh issue comment 1 --body Looking; $gh issue list -R me/widgets
				echo mended >code; git commit -qam Mend; git push -q
				$gh pr create --fill
				$gh pr comment --body Done; $gh pr edit --title Better; $gh pr diff; $gh pr status; $gh run list
				$gh api repos/me/widgets/branches --jq '.[].name'`, "--mount", gh, "--issue", "1").
				OK("upstream's", "It is broken", "A note to self", "github.com/acme/widgets/pull/2", "+mended").
				Lacks("refused", "warning", "is kept")
			pull := r.lastPull()
			if pull.Title != "Better" || len(pull.Comments) != 1 || pull.MaintainerCanModify {
				t.Errorf("the pull request is %+v", pull)
			}
			if len(r.Repo.Issue(1).Comments) != 1 || r.fork.File(pull.Head, workflowFile) != "new" {
				t.Errorf("the issue is %+v, and the fork has %v", r.Repo.Issue(1), r.fork.Refs())
			}
		})
	}
}

func TestAJobInAForkWritesNowhereElse(t *testing.T) {
	t.Parallel()
	r := newForkRig(t)
	r.Repo.Fork("other/widgets").Commit("agent/x", "Theirs", testbed.Files{"code": "theirs"})
	r.Repo.AddIssue("Another's", "")
	r.fork.Commit("main", "Only here", testbed.Files{workflowFile: "the fork's own"})
	r.checkout("origin=me")
	r.run(defineRefused+`
		api() { gh api "$@" -f title=x -f base=main; }
		git commit -qm work --allow-empty; git push -q origin HEAD:agent/x
		refused git push upstream HEAD:agent/x
		refused git push origin HEAD:main --force
		refused git push origin origin/main:refs/heads/agent/y
		refused api repos/acme/widgets/pulls -f head=other:agent/x
		refused api repos/acme/widgets/pulls -f head=acme:agent/x
		refused api repos/acme/widgets/pulls -f head=agent/x -f head_repo=other/widgets
		refused api repos/me/widgets/pulls -f head=agent/x
		refused gh pr create -R me/widgets --head agent/x --base main --title x --body x
		refused gh issue comment 1 --body x
		refused gh api repos/other/widgets`).
		OK("push to its fork me/widgets", "protects .github/workflows", "go to acme/widgets, not to its fork")
	if writes := r.Hub.Writes(); len(writes) != 1 || writes[0].Path != "/me/widgets.git/git-receive-pack" {
		t.Errorf("the forge got %v", writes)
	}
}

func TestAForkIsFoundWhateverTheRemotesAreCalled(t *testing.T) {
	t.Parallel()
	r := newForkRig(t)
	r.Repo.Fork("colleague/widgets").DenyPush()
	r.Repo.Fork("team/widgets")
	r.fork.Fork("second/widgets")
	const toUpstream, report = "me/widgets>acme/widgets.", `echo "$JOBPASS_REPO>${JOBPASS_UPSTREAM-}."`
	for _, c := range []struct {
		remotes, setting, flags string
		status                  int
		want                    string
	}{
		{remotes: "github=me", want: toUpstream},
		{remotes: "origin=me canonical=acme", want: toUpstream},
		{remotes: "origin=acme mine=me pat=colleague", want: toUpstream},
		{remotes: "a=acme b=me", want: toUpstream},
		{remotes: "origin=acme", setting: "remote.origin.pushurl=https://github.com/me/widgets", want: toUpstream},
		{
			remotes: "origin=acme", setting: "url.git@github.com:me/.pushInsteadOf=git@github.com:acme/",
			want: toUpstream,
		},
		{remotes: "origin=me upstream=acme", setting: "remote.pushDefault=upstream", want: "acme/widgets>."},
		{remotes: "origin=team upstream=me", setting: "branch.main.pushRemote=upstream", want: toUpstream},
		{remotes: "origin=acme pat=colleague", want: "only read acme/widgets, so the job cannot push"},
		{remotes: "origin=acme", flags: "--repo me/widgets", want: toUpstream},
		{remotes: "origin=acme a=team b=me", flags: "--repo b --upstream origin", want: toUpstream},
		{remotes: "origin=acme a=team b=me", status: 125, want: "any of your remotes a, b"},
		{remotes: "origin=acme a=team b=me", setting: "remote.pushDefault=b", want: toUpstream},
		{remotes: "origin=acme a=team b=me", setting: "branch.main.remote=b", want: toUpstream},
		{remotes: "origin=me", setting: "remote.origin.gh-resolved=base", want: "me/widgets>."},
		{remotes: "origin=me", flags: "--upstream none", want: "me/widgets>."},
		{remotes: "origin=second root=acme", status: 125, want: "say with --upstream"},
		{remotes: "origin=second root=acme", flags: "--upstream acme/widgets", want: "second/widgets>acme/widgets."},
		{remotes: "origin=acme", flags: "--upstream me/widgets", status: 125, want: "it is no fork of that"},
	} {
		r.checkout(c.remotes, strings.Fields(c.setting)...)
		r.run(report, strings.Fields(c.flags)...).Want(c.status, c.want)
	}
}

func TestARemoteThatTheForgeDoesNotDescribeIsNotPassedOverInSilence(t *testing.T) {
	t.Parallel()
	r := newForkRig(t)
	r.Hub.NewRepo("team/widgets", testbed.Files{"code": ""})
	r.checkout("origin=team lost=nobody")
	r.run("true").OK("of your remotes origin, lost, the job pushes to origin")
}

func TestEveryWayToStartWorksInAFork(t *testing.T) {
	t.Parallel()
	r := newForkRig(t)
	r.Repo.Commit("release", "Release", testbed.Files{"code": "released\n"})
	r.fork.Commit("topic", "Begin", testbed.Files{"topic": "begun\n"})
	r.checkout("origin=acme mine=me")
	const change = "cat code; echo $JOBPASS_JOB >>changed"
	for _, c := range []struct{ flags, sees, base string }{
		{"--depth 1", "upstream's", "main"},
		{"--ref origin/release", "released", "release"},
		{"--ref release --depth 1", "released", "release"},
		{"--ref HEAD", "upstream's", "main"},
		{"--in-place", "upstream's", "main"},
	} {
		r.run(change, append(strings.Fields(c.flags), "--pr="+c.flags)...).OK(c.sees).Lacks("unpushed", "is kept")
		if pull := r.lastPull(); pull.Title != c.flags || pull.Base != c.base {
			t.Errorf("%s opened %+v", c.flags, pull)
		}
	}
	r.run("cat topic; git rebase -q upstream/main", "--ref", "mine/topic", "--pr", "Go on").OK("begun")

	pull := r.lastPull()
	address := fmt.Sprint("acme/widgets/pull/", pull.Number)
	id := announcedID(t, r.run(change, "--branch", pull.Head, "--pr", "Again").OK(address).Stderr)
	r.run(change, "--resume", id, "--upstream", "none").Want(125, "proposed to acme/widgets")
	id = announcedID(t, r.run(change, "--resume", id, "--pr", "Again").OK(address).Stderr)

	r.Repo.EnableAutoMerge(pull.Number)
	before := r.fork.Tip(pull.Head)
	r.run(change, "--resume", id, "--pr", "Again").Want(125, "has auto-merge on")
	r.run("echo started", "--branch", pull.Head).Want(125, "has auto-merge on").Lacks("started")
	if r.fork.Tip(pull.Head) != before {
		t.Error("a commit joined a pull request that merges by itself")
	}
}

func TestAPolicyNamesTheUpstreamThatAnAppProposesTo(t *testing.T) {
	t.Parallel()
	r := newForkRig(t)
	r.fork = r.Repo.Fork("acme/widgets-for-agents")
	configure := func(policy string) { r.Configure(rig.Options{ForgeURL: fakehub.DotComURL, Policy: policy}) }
	propose := []string{"--repo", "acme/widgets-for-agents", "--pr", "Change"}
	r.checkout("origin=acme")

	configure("")
	r.run("echo started", propose...).Want(125, "set its pull_requests.upstream to acme/widgets").Lacks("started")
	r.run("true", append(propose, "--upstream", "acme/widgets")...).Want(125, "opens no pull request outside")

	configure("pull_requests: {upstream: acme/widgets}")
	r.run("true", append(propose, "--upstream", "none")...).Want(125, "proposes to acme/widgets")
	r.run("echo x >code", propose...).OK("acme/widgets/pull/1")
	r.lastPull()
	r.run(commitPush+"gh pr create --fill --head $JOBPASS_BRANCH", propose[:2]...).OK("acme/widgets/pull/2")
	r.lastPull()
	for _, token := range r.Hub.Tokens() {
		isMinted, forUpstream := !token.Expires.IsZero(), fmt.Sprint(token.RepoIDs) == fmt.Sprint([]int64{r.Repo.ID})
		if isMinted && (token.Live() || (forUpstream && token.Permissions["contents"] == "write")) {
			t.Errorf("the token %+v is live, or can push upstream", token)
		}
	}
}

func TestAnUpstreamThatTheAppLacksStopsTheJobWithAHintThatWorks(t *testing.T) {
	t.Parallel()
	r := newForkRig(t)
	r.Repo.Uninstall()
	const settings = "upstream: {proxy: %q, ca_file: %q}\n" +
		"forges: [{name: github, kind: github, app: {id: %s, key: %q}}]"
	r.WriteConfig(fmt.Sprintf(settings, r.Hub.ProxyURL, r.Hub.CAFile, fakehub.AppID, "file:"+r.Hub.AppKeyFile))
	r.checkout("origin=me mine=other")
	r.run("echo started").Want(125, "the App is installed on it", "--upstream none").Lacks("started")
	r.run("echo x >code", "--upstream", "none", "--pr", "Here").OK("me/widgets/pull/1", "the job pushes to origin")
}

func TestLargeFilesComeFromTheUpstreamAndGoToTheFork(t *testing.T) {
	t.Parallel()
	r := newForkRig(t)
	r.Repo.Commit("main", "Add a picture", testbed.Files{
		".gitattributes": "*.bin filter=lfs -text\n", "theirs.bin": r.Repo.AddLFS("the upstream's picture\n"),
	})
	r.checkout("origin=me")
	r.run("cat theirs.bin; echo mine >mine.bin", "--pr", "Add mine").OK("the upstream's picture").Lacks("refused")
	if r.lastPull(); !r.fork.HasLFS("mine\n") || r.Repo.HasLFS("mine\n") {
		t.Error("the new large file is not in the fork alone")
	}
}

func TestPrivateDataDoesNotCrossBetweenAForkAndItsUpstream(t *testing.T) {
	t.Parallel()
	r := newForkRig(t)
	r.checkout("origin=me")
	for _, public := range []*fakehub.Repo{r.Repo, r.fork} {
		r.Repo.SetPublic(public == r.Repo)
		r.fork.SetPublic(public == r.fork)
		r.run("echo started").Want(125, "write to "+public.Name()+", which is public").Lacks("started")
	}
	r.run("echo started", "--allow", "private-to-public").OK("started")

	r.fork.SetPublic(false)
	r.Hub.Intercept("/git-receive-pack", func(http.ResponseWriter, *http.Request) bool {
		r.Repo.SetPublic(true)
		return false
	})
	const writeAgain = "refused jobpass pr create; git commit -qm more --allow-empty; refused git push"
	r.run(defineRefused + commitPush + writeAgain).OK("acme/widgets, which has become public")
	if writes := r.Hub.Writes(); len(writes) != 1 {
		t.Errorf("the forge got %v", writes)
	}
}
