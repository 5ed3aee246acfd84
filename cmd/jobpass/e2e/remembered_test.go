package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/fakelab"
	"jobpass/internal/testbed/rig"
)

// requestsOfJob runs a job, and returns what the forge was asked, each request by the last part of its path.
func requestsOfJob(t *testing.T, r *rig.Rig, script string, texts ...string) string {
	t.Helper()
	r.Hub.ClearRequests()
	r.Job(script).OK(texts...)
	if live := r.Hub.LiveTokens(); len(live) > 0 {
		t.Errorf("%d tokens outlive the job", len(live))
	}
	var names []string
	for _, request := range r.Hub.Requests() {
		names = append(names, request.Method+" "+filepath.Base(request.Path))
	}
	return strings.Join(names, ", ")
}

func newestJob(r *rig.Rig) client.Job {
	var jobs []client.Job
	r.Jobpass("jobs", "list", "--json").OK().Decode(&jobs)
	return jobs[0]
}

func TestAWarmJobAsksTheForgeTwiceBeforeItStarts(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	want := func(when, requests string) {
		t.Helper()
		if got := requestsOfJob(t, r, "true"); got != requests {
			t.Errorf("%s, the forge saw %s; want %s", when, got, requests)
		}
	}
	const warm = "POST access_tokens, POST git-upload-pack, DELETE token"
	r.Job("true").OK()
	want("with an App", warm)
	tokens := r.Hub.Tokens()
	first, second := tokens[len(tokens)-2], tokens[len(tokens)-1]
	if !cmp.Equal(first.Permissions, second.Permissions) || !slices.Equal(first.RepoIDs, second.RepoIDs) {
		t.Errorf("the warm job's token has %v on %v, and the first had %v on %v",
			second.Permissions, second.RepoIDs, first.Permissions, first.RepoIDs)
	}
	if job := newestJob(r); len(job.Credentials) != 1 || job.Credentials[0].Fate != "revoked" {
		t.Errorf("the job's record has the credentials %+v, want its one token, revoked", job.Credentials)
	}
	r.Jobpass("audit", "verify").OK()
	key := strings.TrimSpace(r.Jobpass("audit", "key").OK().Stdout)
	export := strings.TrimPrefix(r.Secret("record.jsonl", r.Jobpass("audit", "export").OK().Stdout), "file:")
	for _, source := range [][]string{nil, {"--key", key, "--from", export}} {
		var report struct {
			Summary struct {
				Lookups map[string]int `json:"lookup_credentials"`
				Tokens  map[string]int `json:"credentials"`
			}
		}
		r.Jobpass(append([]string{"report", "--json"}, source...)...).OK().Decode(&report)
		if got := report.Summary; len(got.Lookups) != 1 || got.Lookups["revoked"] != 1 || got.Tokens["revoked"] != 2 {
			t.Errorf("the report %v has %+v, want the first job's look-up token, and one for each job", source, got)
		}
	}

	// An App that lacks a read is looked up, so that it is used as soon as it is given.
	all := fakehub.Permissions{
		"metadata": "read", "contents": "write", "pull_requests": "write",
		"issues": "read", "checks": "read", "statuses": "read", "actions": "read",
	}
	few := fakehub.Permissions{"metadata": "read", "contents": "write", "pull_requests": "write"}
	r.Hub.SetAppPermissions(few)
	r.Job("true").OK()
	r.Hub.SetAppPermissions(all)
	want("with an App that lacked a read", "GET installation, "+warm)
	if tokens = r.Hub.Tokens(); tokens[len(tokens)-1].Permissions["actions"] != "read" {
		t.Errorf("the token has %v, without the read that the App was given", tokens[len(tokens)-1].Permissions)
	}
	want("with an App that has every read again", warm)

	r.Configure(rig.Options{Credential: "token: " + r.Secret("token", r.Hub.UserToken())})
	want("with a standing token", "GET widgets, POST git-upload-pack")
}

func TestAWarmJobAsksGitLabsAPIOnce(t *testing.T) {
	t.Parallel()
	const policy = `policies: [{name: agents, identity: local, repos: ["acme/**"]}]`
	r, lab, project := newGitLab(t, fakelab.Options{}, policy)
	runOn(r, project, "true").OK()
	cold := len(lab.Requests())
	runOn(r, project, "true").OK()
	if warm := lab.Requests()[cold:]; len(warm) != 1 {
		t.Errorf("GitLab's API saw %v, want only the project", warm)
	}
}

func TestARememberedRepositoryIsBelievedOnlyIfTheForgeConfirmsIt(t *testing.T) {
	t.Parallel()
	successor := func(r *rig.Rig) *fakehub.Repo {
		return r.Hub.NewRepo(rig.RepoName, testbed.Files{"README.md": "the successor\n"})
	}
	// Each change returns the repository that the name now means.
	changes := map[string]func(*testing.T, *rig.Rig) *fakehub.Repo{
		"renamed, and its name taken": func(_ *testing.T, r *rig.Rig) *fakehub.Repo {
			r.Repo.Rename("acme/old")
			return successor(r)
		},
		"deleted and made again": func(_ *testing.T, r *rig.Rig) *fakehub.Repo {
			r.Repo.Uninstall()
			return successor(r)
		},
		"made public": func(_ *testing.T, r *rig.Rig) *fakehub.Repo {
			r.Repo.SetPublic(true)
			return r.Repo
		},
		"its installation gone": func(_ *testing.T, r *rig.Rig) *fakehub.Repo {
			r.Hub.Fail(fakehub.Mint, 1, http.StatusNotFound)
			return r.Repo
		},
		"its file damaged": func(t *testing.T, r *rig.Rig) *fakehub.Repo {
			files, _ := filepath.Glob(r.StateDir + "/repositories/*")
			if len(files) != 1 || os.Truncate(files[0], 20) != nil {
				t.Fatalf("cannot damage %v", files)
			}
			return r.Repo
		},
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{})
			r.Job("true").OK()
			repo := change(t, r)
			requests := requestsOfJob(t, r, "cat README.md", strings.TrimSpace(repo.File("main", "README.md")))
			if !strings.Contains(requests, "GET widgets") {
				t.Errorf("the forge saw %s, and was not asked about the name", requests)
			}
			if got := newestJob(r).Grant.Repo; got.ID != strconv.FormatInt(repo.ID, 10) {
				t.Errorf("the grant is for %+v, want the id %d", got, repo.ID)
			}
			if repo != r.Repo {
				wantUnused(t, r, r.Repo)
			}
		})
	}
}

func TestARememberedRepositoryThatLeavesThePolicyIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Job("true").OK()
	r.Repo.Rename("other/widgets")
	r.Hub.ClearRequests()
	r.Job("echo started").Want(125, "other/widgets").Lacks("started")
	if fetches, live := r.Hub.Matching("git-upload-pack"), r.Hub.LiveTokens(); len(fetches)+len(live) > 0 {
		t.Errorf("the forge saw %v, and has %d live tokens", fetches, len(live))
	}
}

func TestARefusedJobGetsNoTokenThatWrites(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Hub.NewRepo("acme/upstream", nil)
	first := announcedID(t, r.Job("echo work >unsaved", "--name", "first").OK().Stderr)
	r.Repo.Commit("agent/taken", "Take the name", testbed.Files{"a": "b"})
	refused := func(says string, flags ...string) {
		t.Helper()
		before := len(r.Hub.Tokens())
		r.Job("true", flags...).Want(125, says)
		for _, token := range r.Hub.Tokens()[before:] {
			if token.Permissions["contents"] == "write" {
				t.Errorf("with %q, a job that was refused (%s) got a token with %v", flags, says, token.Permissions)
			}
		}
	}
	refused("already has the branch", "--name", "taken")
	refused("agent/missing", "--branch", "agent/missing")
	refused("opens no pull request outside", "--upstream", "acme/upstream")

	r.Configure(rig.Options{Policy: "pull_requests: {upstream: acme/upstream}"})
	refused("acme/upstream")
	r.Configure(rig.Options{Policies: "- {name: other, identity: local, forge: github, repos: [acme/*]}"})
	refused("ran under the policy", "--resume", first, "--policy", "other")
	r.Jobpass("lock", "--repo", rig.RepoName, "--reason", "a freeze").OK()
	refused("a freeze", "--policy", "agents")
}

func TestAJobThatIsInterruptedDuringItsMintLeavesNoToken(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Job("true").OK()
	r.Hub.ClearRequests()
	release := r.Hub.Stall(fakehub.Mint)
	defer release()
	p := r.StartJob("exec sleep 600")
	p.Await(t, "the mint", func() bool { return len(r.Hub.Matching(fakehub.Mint)) > 0 })
	p.Signal(t, os.Interrupt)
	release()
	r.Wait(p).Want(130)
	if mints, live := r.Hub.Matching(fakehub.Mint), r.Hub.LiveTokens(); len(mints) > 1 || len(live) > 0 {
		t.Errorf("the run asked for %d tokens, and %d outlive it", len(mints), len(live))
	}
}

func TestTheNextCommandRevokesTheTokenOfARunKilledBeforeItsGrant(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Job("true").OK()
	// The signing key is read after the mint and before the grant. This one never comes.
	asked := testbed.TempDir(t) + "/asked"
	key := "exec:touch " + asked + "; while echo; do sleep 0.1; done"
	r.Configure(rig.Options{Credential: fmt.Sprintf("app: {id: %s, key: %q}\n  signing: {key: %q, name: A, email: %s}",
		fakehub.AppID, "file:"+r.Hub.AppKeyFile, key, "a@example.com")})
	p := r.StartJob("true")
	p.Await(t, "the question for the key", func() bool { _, err := os.Stat(asked); return err == nil })
	p.Kill()
	left := len(r.Hub.LiveTokens())
	r.Jobpass("jobs", "list").OK()
	if live := r.Hub.LiveTokens(); left != 1 || len(live) > 0 {
		t.Errorf("the run left %d live tokens and the next command %d; want 1 and 0", left, len(live))
	}
}

// wantUnused checks that no token for the repository was sent but to revoke it.
func wantUnused(t *testing.T, r *rig.Rig, repo *fakehub.Repo) {
	t.Helper()
	for _, token := range r.Hub.Tokens() {
		for _, request := range r.Hub.Requests() {
			revokes := request.Method == http.MethodDelete
			if request.Token == token.Value && slices.Contains(token.RepoIDs, repo.ID) && !revokes {
				t.Errorf("%s had a token for the repository that the name once meant", request)
			}
		}
	}
}
