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

func TestRunTakesThisProjectToAPullRequest(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	// The files are committed anew, since a source archive or a shallow clone has
	// no history to import.
	source := testbed.TempDir(t)
	testbed.Git(t, source, "init", "-q", "-b", "main")
	testbed.Git(t, source, "--work-tree", testbed.Root(), "add", "--all")
	testbed.Git(t, source, "commit", "-q", "-m", "Import")
	repo := r.Hub.ImportRepo("acme/jobpass", source)
	server := r.Serve()

	result := r.Jobpass(append(server.As("runner"), "run", "--repo", "acme/jobpass", "--", "sh", "-ec", `
		grep -q '^module jobpass' go.mod
		echo '// A change.' >>policy/policy.go
		git commit -qam 'Change the policy package'
		git push >&2
		jobpass pr create --title 'A change' >&2
		echo "$JOBPASS_BRANCH"`)...).OK("opened pull request #1", "its pass is dead")

	branch := strings.TrimSpace(result.Stdout)
	pulls := repo.Pulls()
	if len(pulls) != 1 || pulls[0].Head != branch || pulls[0].Base != "main" || pulls[0].Title != "A change" {
		t.Errorf("the pull requests are %+v", pulls)
	}
	if !strings.HasSuffix(strings.TrimSpace(repo.File(branch, "policy/policy.go")), "// A change.") {
		t.Error("the branch lacks the change")
	}
	if len(r.Hub.Tokens()) == 0 || len(r.Hub.LiveTokens()) > 0 {
		t.Errorf("of %d upstream tokens, %d still work", len(r.Hub.Tokens()), len(r.Hub.LiveTokens()))
	}
	result.OK(fateBin)
}

func TestRunInACheckout(t *testing.T) {
	t.Parallel()
	for name, ordinary := range map[string]bool{"as the test's user": false, "as an ordinary user": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{OrdinaryUser: ordinary})
			checkout := r.Checkout()
			r.Setenv("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL")
			result := r.Jobpass("run", "--", "sh", "-ec", `
				test "$(id -u)" != 0
				test "$PWD" = /work
				test -z "$(git status --porcelain)"
				test "$(git remote get-url origin)" = `+r.Repo.URL()+`
				test "$(git symbolic-ref --short HEAD)" = "$JOBPASS_BRANCH"
				git fsck --strict
				git diff --quiet main origin/HEAD
				git switch -qc agent/named
				git commit -q --allow-empty -m Work
				git push -u origin agent/named
				git pull
				git log -1 --format='%an <%ae>'`).OK("Test <test@example.com>", "pushed agent/named").
				Lacks("error", "warning")
			if r.Repo.Tip("agent/named") == "" || len(r.Hub.LiveTokens()) > 0 {
				t.Errorf("the branch is missing, or a token still works, after:\n%s", result)
			}
			if status := testbed.Git(t, checkout, "status", "--porcelain"); status != "" {
				t.Errorf("the checkout has changed:\n%s", status)
			}
		})
	}
}

func TestRunInALinkedWorktree(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Files: testbed.Files{"src/a.txt": "a"}})
	linked := filepath.Join(testbed.TempDir(t), "linked")
	testbed.Git(t, r.Checkout(), "worktree", "add", "-q", linked)
	r.Dir = filepath.Join(linked, "src")
	r.Jobpass("run", "--", "sh", "-ec", "echo b >b.txt; git add .; git commit -qm B; git push origin HEAD:agent/b").
		OK().Lacks("warning")
	if r.Repo.File("agent/b", "src/b.txt") == "" {
		t.Error("the file was not pushed")
	}
}

func TestRunNeedsNoAccountOrConfiguration(t *testing.T) {
	t.Parallel()
	r := newUnconfigured(t, rig.Options{})
	for _, format := range []string{"sha1", "sha256"} {
		r.Dir = filepath.Join(testbed.TempDir(t), "a project's (é) folder")
		testbed.Git(t, "/", "init", "-q", "-b", "trunk", "--object-format="+format, r.Dir)
		testbed.Commit(t, r.Dir, "Start", testbed.Files{"a.txt": "a\n"})
		for range 2 { // The second job's clone is from the cache.
			r.Jobpass("run", "--pr", "Add b", "--", "sh", "-c", "cat a.txt >b.txt").
				OK("plain git has no pull requests", "pushed agent/")
		}
		branches := strings.Fields(testbed.Git(t, r.Dir, "for-each-ref", "--format=%(refname)", "refs/heads/agent"))
		if len(branches) != 2 || testbed.Git(t, r.Dir, "show", branches[1]+":b.txt") != "a" {
			t.Errorf("%s: the branches are %v", format, branches)
		}
	}
}

func TestRunOnAShallowCheckout(t *testing.T) {
	t.Parallel()
	r := newUnconfigured(t, rig.Options{})
	r.Repo.Commit("main", "Second", testbed.Files{"b": "b"})
	testbed.Git(t, r.Dir, "clone", "-q", "--depth=1", "file://"+r.Repo.Dir, ".")
	r.Job("git fsck; git rev-list --count HEAD; touch c", "--repo", ".", "--pr", "Add c").OK("1\n", "pushed agent/").
		Lacks("is kept")
	testbed.Git(t, r.Dir, "fetch", "-q", "--unshallow")
	r.Job("git fsck; git rev-list --count HEAD", "--repo", ".").OK("2\n")
}

func TestRunUsesThePersonalTokenFromOutside(t *testing.T) {
	t.Parallel()
	r := newUnconfigured(t, rig.Options{})
	token := r.Hub.UserToken()
	r.Setenv(append(r.Hub.ProxyEnv(), "GH_TOKEN="+token)...)
	testbed.Git(t, r.Checkout(), "remote", "set-url", "origin", "git@github.com:acme/widgets.git")
	r.Jobpass("run", "--", "sh", "-ec", `
		env; git remote get-url origin
		git ls-remote git@github.com:acme/widgets ssh://git@github.com/acme/widgets.git
		git commit -q --allow-empty -m Work; git push; gh pr create --fill`).OK("https://github.com/acme/widgets.git").
		Lacks(token)
	if len(r.Repo.Pulls()) != 1 {
		t.Error("no pull request was opened")
	}

	// Where gh keeps the token, no variable gives it away.
	testbed.WriteFiles(t, r.Home, testbed.Files{"bin/gh": "#!/bin/sh\necho " + token + "\n"})
	r.Setenv("GH_TOKEN", "PATH="+r.Home+"/bin:"+testbed.SystemPath)
	r.Jobpass("run", "--env", "COPY="+token, "--", "env").Want(125, "would put a secret").Lacks(token)
}

// Gh knows a forge by its name alone, and always speaks HTTPS to port 443.
func TestRunLetsGHReachAForgeOnAnotherPort(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Job(`
		git commit -q --allow-empty -m Work; git push; gh pr create --fill; gh pr list
		! gh api repos/acme/other &&
			! curl -fsS https://127.0.0.1/acme/widgets.git/info/refs?service=git-upload-pack`).OK("Work", "refused")
	if len(r.Repo.Pulls()) != 1 || len(r.Hub.Matching("acme/other")) > 0 {
		t.Errorf("the pull requests are %v, and the forge was asked %v", r.Repo.Pulls(), r.Hub.Matching("acme/other"))
	}
}

func TestRunShowsNoSecretInside(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	planted := "planted-" + rand.Text()
	for _, name := range []string{
		"GH_TOKEN", "AWS_SECRET_ACCESS_KEY", "A_MADE_UP_NAME", "LC_SMUGGLED", "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
	} {
		r.Setenv(name + "=" + planted)
	}
	testbed.WriteFiles(t, r.Home, testbed.Files{
		".ssh/id_ed25519": planted, ".netrc": planted, ".config/gh/hosts.yml": planted,
		".gitconfig": "[http]\n\textraHeader = " + planted + "\n",
	})
	key, err := os.ReadFile(r.Hub.AppKeyFile)
	if err != nil {
		t.Fatal(err)
	}
	result := r.Job(`
		git commit -q --allow-empty -m Work
		GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git push 2>&1
		curl -si "$JOBPASS_API_URL/repos/acme/widgets"
		jobpass whoami --json
		cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/[0-9]*/mountinfo 2>/dev/null || true
		find /work /home /root /tmp /etc /run /var -type f -size -100k -not -path '/etc/ssl/*' \
			-exec cat {} + 2>/dev/null || true
		cat `+r.Home+`/.netrc `+r.Hub.AppKeyFile+` `+r.ConfigFile+` 2>/dev/null || true`).
		OK("JOBPASS_PASS=jp_", "full_name", `[remote "origin"]`)
	result.Lacks(append(r.Hub.Secrets(), planted, strings.Split(string(key), "\n")[1], "jph_", r.RunnerKey)...)
}

func TestRunPassesStreamsAndStatus(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Files: testbed.Files{"data.txt": "not a program"}})
	cmd := r.Command("run", "--repo", rig.RepoName, "sh", "-c", "cat; echo aside >&2; exit 7")
	cmd.Stdin = strings.NewReader("in\x00put")
	if result := r.Wait(testbed.Start(t, cmd)).Want(7, "aside"); result.Stdout != "in\x00put" {
		t.Errorf("standard output is %q", result.Stdout)
	}
	r.Jobpass("run", "--repo", rig.RepoName, "--", "no-such-program").Want(127, "no-such-program")
	r.Jobpass("run", "--repo", rig.RepoName, "--", "./data.txt").Want(126, "data.txt")

	// A reader that leaves must not take the runner with it before the job is ended.
	r.Wait(testbed.Start(t, r.Program("sh", "-c", "jobpass run --repo acme/widgets -- yes | head -n 1"))).
		OK("its pass is dead")
	if live := r.Hub.LiveTokens(); len(live) > 0 || len(workspaceNames(r)) > 0 {
		t.Errorf("%d tokens still work, and these workspaces are left: %v", len(live), workspaceNames(r))
	}
}

func TestRunStartsWhereItIsTold(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Policy: "pull_requests: {bases: [main, release]}"})
	first := r.Repo.Tip("main")
	release := r.Repo.Commit("release", "Release", testbed.Files{"release.txt": "1"})
	proposed := r.Repo.Commit("fork", "Proposed", testbed.Files{"fork.txt": "1"})
	second := r.Repo.Commit("main", "Second", testbed.Files{"second.txt": "2"})
	testbed.Git(t, r.Repo.Dir, "tag", "-a", "-m", "One", "v1", first)
	testbed.Git(t, r.Repo.Dir, "update-ref", "refs/pull/9/head", proposed)
	testbed.Git(t, r.Repo.Dir, "update-ref", "-d", "refs/heads/fork")

	const where = `test -z "$(git status --porcelain)"
		echo "$(git rev-parse HEAD) $(git rev-list --count HEAD) $JOBPASS_BASE"`
	for flags, want := range map[string]string{
		"--ref release":           release + " 2 release",
		"--ref v1":                first + " 1 main",
		"--ref " + first[:10]:     first + " 1 main",
		"--ref refs/pull/9/head":  proposed + " 2 main",
		"--depth 1":               second + " 1 main",
		"--depth 1 --ref release": release + " 1 release",
		"--filter blob:none":      second + " 2 main",
	} {
		r.Job(where, strings.Fields(flags)...).OK(want).Lacks("is kept")
	}
	r.Job("git cat-file -e " + proposed).Want(1)
	r.Job(`git commit -q --allow-empty -m Work; git push; git pull
		git commit -q --allow-empty -m More; git push origin HEAD:agent/named`, "--depth", "1").
		OK("agent/named").Lacks("is kept")
	r.Job("git commit -q --allow-empty -m Unpushed", "--depth", "1").OK("commits that were not pushed")
	r.Job("echo ran", "--ref", "nowhere").Want(125, "no branch, tag or commit nowhere").Lacks("ran\n", "is kept")
	r.Job("echo ran", "--filter", "nonsense").Want(125, "nonsense").Lacks("ran\n", "is kept")
}

func TestRunOnAnEmptyRepository(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	empty := r.Hub.NewEmptyRepo("acme/empty")
	r.Job("true", "--repo", "acme/empty", "--pr", "Nothing").OK("nothing changed").Lacks("is kept")
	r.Job("echo a >a; git add a; git commit -qm First; git push", "--repo", "acme/empty", "--depth", "1").
		OK("pushed agent/").Lacks("is kept")
	r.Job("echo b >b; git add b; git commit -qm First; git push", "--repo", "acme/empty").
		OK("has no branch main", "pushed agent/")
	if refs := empty.Refs(); len(refs) != 2 {
		t.Errorf("the refs are %v", refs)
	}
}

func TestRunFillsLargeFilesAndSubmodules(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{ForgeURL: fakehub.DotComURL, Policy: "read_repos: [acme/lib]"})
	lib, hidden := r.Hub.NewRepo("acme/lib", testbed.Files{"lib.txt": "library"}), r.Hub.NewRepo("acme/hidden", nil)
	checkout := r.Checkout()
	testbed.WriteFiles(t, checkout, testbed.Files{
		".gitattributes": "*.bin filter=lfs -text\n", "big.bin": r.Repo.AddLFS("large content"),
		".gitmodules": "[submodule \"a\"]\npath = a hidden\nurl = ../hidden.git\n" +
			"[submodule \"lib\"]\npath = lib é\nurl = git@github.com:acme/lib.git\n",
	})
	testbed.Git(t, checkout, "add", ".")
	testbed.Git(t, checkout, "update-index", "--add", "--cacheinfo", "160000,"+hidden.Tip("main")+",a hidden",
		"--cacheinfo", "160000,"+lib.Tip("main")+",lib é")
	testbed.Git(t, checkout, "commit", "-qm", "Add parts")
	testbed.Git(t, checkout, "push", "-q", r.Repo.Dir, "main")

	r.Job(`cat big.bin lib*/lib.txt; echo new content >new.bin`, "--pr", "Add a large file").
		OK("large contentlibrary", "the submodule a hidden stays empty", `not "acme/hidden"`).Lacks("is kept")
	if !r.Repo.HasLFS("new content\n") || len(r.Hub.Matching("acme/hidden")) > 0 {
		t.Errorf("the large file was not pushed, or the forge was asked %v", r.Hub.Matching("acme/hidden"))
	}
}

func TestATitleWithoutQuotesIsExplained(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Jobpass("run", "--repo", "acme/widgets", "--pr", "Fix", "the", "typo", "--", "true").
		Want(127, `if "the" is part of a flag's value`)
}

func TestDemo(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{OrdinaryUser: true})
	r.WriteConfig("not: read")
	scratch := testbed.TempDir(t)
	testbed.GiveToOrdinaryUser(t, scratch)
	r.Setenv("TMPDIR=" + scratch)
	result := r.Jobpass("demo").
		OK("done", "only branches under agent/", "the server saw 0 connections", "by the rule branch_prefix")
	if left, _ := os.ReadDir(scratch); strings.Count(result.Stdout, "  stopped  ") != 4 || len(left) > 0 {
		t.Errorf("the demo left %v after:\n%s", left, result)
	}
	if strings.Contains(result.Stdout, "--resume") {
		t.Errorf("the demo offers a workspace that it removes:\n%s", result)
	}
}
