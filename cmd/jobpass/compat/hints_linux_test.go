package compat

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/outside"
	"jobpass/internal/testbed/rig"
	"jobpass/policy"
)

// A hintCase is a job that is refused, and the way in which a user follows the hint.
type hintCase struct {
	rule policy.Rule
	// settings are those of the job's policy, as members of a YAML object, or builtin.
	settings, flags, script string
	// hint must match the refusal. Its groups fill in the settings and the flags of the second
	// job, so that it gets what the hint said and not what the test knows.
	hint, thenSettings, thenFlags string
	// prepare readies the forge, or the first job's surroundings.
	prepare func(*machine)
}

const (
	builtin = "the built-in policy"
	// inOwnPolicy ends a hint for which a user of the built-in policy has no flag.
	inOwnPolicy = ` in a policy of your own`

	curl      = "curl -sS --fail-with-body "
	readPage  = curl + "https://docs.example.com/guide/page"
	postPage  = curl + "-d x https://docs.example.com/guide/page"
	pageRule  = `egress: [{url: "https://docs.example.com/guide/"}]`
	anyRule   = `(\{(?:url|tunnel)[^}]*\})`
	modelRule = `egress: [{model: anthropic, key: "env:KEY"`
	askModel  = curl + "-d '{}' https://api.anthropic.com/v1/messages"
	search    = curl + `-d '{"tools":[{"type":"web_search_20250305"}]}' https://api.anthropic.com/v1/messages`
	socket    = curl + "--http1.1 -H 'Upgrade: websocket' -H 'Connection: Upgrade' https://docs.example.com/guide/page"
	// connect shows a refused CONNECT as clients other than curl and git meet it.
	connect = `python3 -c 'import urllib.request as u; u.urlopen("https://docs.example.com/guide/page")'`
	// greet speaks to a port in a protocol that is not HTTP.
	greet = `python3 -c 'import os, socket; host, port = os.environ["https_proxy"][7:].split(":")
s = socket.create_connection((host, port))
s.send(b"CONNECT docs.example.com:443 HTTP/1.1\r\nHost: docs.example.com:443\r\n\r\n")
reply = s.recv(999); print(reply.decode()); assert b" 200 " in reply'`

	commit       = "git add -A; git commit -qm Work --allow-empty; "
	pushWork     = commit + "git push origin HEAD:agent/work"
	pushWorkflow = "mkdir -p .github/workflows; echo >.github/workflows/ci.yml; " + pushWork
	pushOld      = "git fetch -q origin agent/old; git reset -q --hard FETCH_HEAD; " + commit +
		"git push origin HEAD:agent/old"
	fetchOther = "git ls-remote https://github.com/acme/other.git"
	npmRule    = `egress: [{registry: npm, url: "https://docs.example.com/"`
	readFile   = curl + "https://docs.example.com/files/a/b/c.bin"
)

func withOldBranch(m *machine) { m.Repo.Commit("agent/old", "Old", testbed.Files{"old": ""}) }

func withLockFile(m *machine) {
	m.Repo.Commit("main", "Lock", testbed.Files{"package-lock.json": `{"lockfileVersion": 3, "packages": {}}`})
}

func madePublic(m *machine) { m.Repo.SetPublic(true) }

var hintCases = []hintCase{
	{policy.RuleEgress, builtin, "", readPage, `with (--allow [^\s;]+)`, builtin, "$1", nil},
	{policy.RuleEgress, builtin, "", connect, `with (--allow [^\s,]+),`, builtin, "$1", nil},
	{policy.RuleEgress, builtin, "", greet, `or (--allow tcp:\S+) if`, builtin, "$1", nil},
	{policy.RuleEgress, builtin, "", postPage, anyRule + inOwnPolicy, "egress: [$1]", "", nil},
	{policy.RuleEgress, "", "", readPage, anyRule, "egress: [$1]", "", nil},
	{policy.RuleEgress, "", "", connect, anyRule, "egress: [$1]", "", nil},
	{policy.RuleEgress, "", "", greet, "or " + anyRule + " if", "egress: [$1]", "", nil},
	{policy.RuleEgress, "", "", socket, anyRule, "egress: [$1]", "", nil},
	{policy.RuleEgress, "", "", "git ls-remote https://docs.example.com/a.git",
		anyRule + " and " + anyRule, "egress: [$1, $2]", "", nil},
	{policy.RuleEgressMethods, pageRule, "", postPage, anyRule, "egress: [$1]", "", nil},
	{policy.RuleEgressWebSocket, pageRule, "", socket, anyRule, "egress: [$1]", "", nil},
	{policy.RuleEgressRegistry, npmRule + "}]", "", readFile, `(downloads: \[.*?\])`, npmRule + ", $1}]", "", nil},
	{policy.RuleEgressRegistry, builtin, "--allow npm=https://docs.example.com/", readFile,
		`with (--allow [^\s"]+)`, builtin, "--allow npm=https://docs.example.com/ $1", nil},
	{policy.RuleEgressModel, modelRule + "}]", "", askModel + "/batches",
		`the key in a rule (\{[^}]*)\}`, modelRule + `}, $1, key: "env:KEY"}]`, "", nil},
	{policy.RuleEgressFeatures, modelRule + "}]", "", search, `(features: \[.*?\])`, modelRule + ", $1}]", "", nil},
	{policy.RuleEgressFeatures, builtin, "--agent claude", search,
		`with (--allow [^\s"]+)`, builtin, "--agent claude $1", nil},
	{policy.RuleEgressLocked, builtin, "--allow npm:locked=https://docs.example.com/", readPage,
		`leave :locked out of (--allow)`, builtin, "$1 npm=https://docs.example.com/", withLockFile},
	{policy.RuleLockFiles, npmRule + ", locked: true}]", "", "true", `take locked: true out`, npmRule + "}]", "", nil},

	{policy.RuleReadRepos, builtin, "", fetchOther, `with (--allow [^\s;]+)`, builtin, "$1", nil},
	{policy.RuleReadRepos, "", "", fetchOther, `(read_repos: \[.*?\])`, "$1", "", nil},
	{policy.RulePrivateToPublic, builtin, "--allow repo:acme/other", fetchOther,
		`with (--allow [^\s;]+)`, builtin, "--allow repo:acme/other $1", madePublic},
	{policy.RulePrivateToPublic, "read_repos: [acme/other]", "", fetchOther,
		`set (private_to_public: true)`, "read_repos: [acme/other], $1", "", madePublic},
	{policy.RuleContentProtected, builtin, "", pushWorkflow, `with (--unprotect [^\s)]+)`, builtin, "$1", nil},
	{policy.RuleContentProtected, "", "", pushWorkflow, `policy (unprotect: \[.*?\])`, "$1", "", nil},
	{policy.RuleContentCredential, "", "", "echo ghp_x7Kq2mZp9Lw4Rt8Vb3Nc6Hd1Fj5Gs0Ya2Ue$((4)) >data; " + pushWork,
		`to (\S+); .* under (secret_fixtures)`, "$2: [$1]", "", nil},
	{policy.RuleOwnership, "", "", pushOld, `with (--branch [^\s)]+)`, "", "$1", withOldBranch},
	{policy.RuleFollowUp, "follow_up: never", "--branch agent/old", "true",
		`leave out --branch`, "follow_up: never", "", withOldBranch},
	{policy.RuleBranchPrefix, "", "--branch release", "true",
		`use (--ref) to start a new branch from (\S+)`, "", "$1 $2",
		func(m *machine) { m.Repo.Commit("release", "Release", testbed.Files{"old": ""}) }},

	{policy.RuleTTL, "ttl: 1h", "--ttl 2h", "true", `not (\S+); .*raise its (ttl)`, "$2: $1", "--ttl 2h", nil},
	{policy.RuleIssueComments, "", "--issue 1", "true", `set (issue_comments: true)`, "$1", "--issue 1", nil},
	{policy.RuleIssueComments, "read_only: true", "--issue 1", "true",
		`leave out --issue`, "read_only: true", "", nil},
	{policy.RulePolicy, secondPolicy, "", "true", `name one with (--policy)`, secondPolicy, "$1 second", nil},
	{policy.RuleResume, secondPolicy, "--resume JOB --policy agents", "true",
		`under the policy "(\w+)"; name that one with (--policy)`, secondPolicy, "--resume JOB $2 $1",
		func(m *machine) { m.Job("touch unpushed", "--policy", "second").OK() }},
	{policy.RulePullRequestsUpstream, builtin, "--upstream acme/other", "true",
		`, or (--upstream \w+)`, builtin, "$1", nil},

	{policy.RuleBudgetSent, pageRule + ", budget: {sent: 10}", "", readPage,
		`raise budget\.(\w+)`, pageRule + ", budget: {$1: 1MiB}", "", nil},
	{policy.RuleBudgetModelSent, modelRule + "}], budget: {model_sent: 10}", "", askModel,
		`raise budget\.(\w+)`, modelRule + "}], budget: {$1: 1MiB}", "", nil},
	{policy.RuleBudgetModelTokens, modelRule + "}], budget: {model_tokens: 1}", "", askModel + "; " + askModel,
		`raise budget\.(\w+)`, modelRule + "}], budget: {$1: 1000}", "", nil},
	{policy.RuleBudgetLargeFiles, "budget: {large_files: 10}", "",
		"git lfs install; git lfs track big; seq 99 >big; " + pushWork,
		`raise budget\.(\w+)`, "budget: {$1: 1MiB}", "", nil},
}

// secondPolicy ends the first policy's object, and starts another that matches the same jobs.
const secondPolicy = "ttl: 1h}, {name: second, identity: local, forge: github, repos: [acme/*]"

// builtinOnlyFlags are refused under a configured policy, and under --server.
var builtinOnlyFlags = []string{"--allow", "--unprotect"}

func TestEveryHintWorksWhenItIsFollowed(t *testing.T) {
	t.Parallel()
	for _, c := range hintCases {
		t.Run(c.rule.Name(), func(t *testing.T) {
			t.Parallel()
			m := hintMachine(t)
			config, err := os.ReadFile(m.ConfigFile)
			if err != nil {
				t.Fatal(err)
			}
			configure := func(settings string) {
				const policies = "%spolicies: [{name: agents, identity: local, forge: github, repos: [acme/*], %s}]\n"
				if m.WriteConfig(string(config)); settings != builtin {
					m.WriteConfig(fmt.Sprintf(policies, config, cmp.Or(settings, "ttl: 1h")))
				}
			}
			run := func(flags string) rig.Result {
				if strings.Contains(flags, "JOB") {
					flags = strings.ReplaceAll(flags, "JOB", m.lastJob().ID)
				}
				return m.Job("exec 2>&1; "+c.script, strings.Fields(flags)...)
			}

			if configure(c.settings); c.prepare != nil {
				c.prepare(m)
			}
			refused := run(c.flags)
			// A hint may have been quoted in JSON, as for npm or a model's client.
			text, hint := strings.ReplaceAll(refused.Stdout+refused.Stderr, `\"`, `"`), regexp.MustCompile(c.hint)
			groups := hint.FindStringSubmatchIndex(text)
			if refused.Status == 0 || groups == nil {
				t.Fatalf("want a refusal that matches %s from %s", hint, refused)
			}
			if c.settings != builtin {
				refused.Lacks(builtinOnlyFlags...)
			}
			m.Jobpass("report", "--json").OK(`"` + c.rule.Name() + `"`)
			fill := func(template string) string { return string(hint.ExpandString(nil, template, text, groups)) }
			configure(fill(c.thenSettings))
			run(fill(c.thenFlags)).OK().Lacks("jobpass: refused")
		})
	}
}

func TestTheHintAboutARenamedRepositoryWorks(t *testing.T) {
	t.Parallel()
	testbed.NeedOffline(t)
	r := rig.New(t, rig.Options{})
	listing := func(repos string) []string {
		r.Configure(rig.Options{Policies: "- {name: exact, identity: local, forge: github, repos: [" + repos + "]}"})
		return []string{"--policy", "exact"}
	}
	r.Repo.Rename("acme/gadgets")
	r.Job("true", listing(rig.RepoName)...).Want(125, "does not cover acme/gadgets", "list the new name under repos")
	r.Job("true", listing(rig.RepoName+", acme/gadgets")...).OK()
}

func TestTheHintAboutMayAllowWorks(t *testing.T) {
	t.Parallel()
	testbed.NeedOffline(t)
	const page = "https://docs.example.com/"
	r := rig.New(t, rig.Options{})
	allow := func(settings string) rig.Result {
		r.Configure(rig.Options{Policy: settings})
		job := r.StartJob("echo ready; sleep infinity")
		job.AwaitOutput(t, "ready")
		id := regexp.MustCompile(`job (\w+):`).FindStringSubmatch(job.Stderr())[1]
		defer job.Wait(t)
		defer job.Signal(t, os.Interrupt)
		return r.Jobpass("jobs", "allow", id, page)
	}
	allow("").Want(1, "does not list "+page+" under may_allow", "list it there, and start a new job")
	allow(fmt.Sprintf("may_allow: [%q]", page)).OK()
}

func TestTheHintAboutAPrivateAddressWorks(t *testing.T) {
	t.Parallel()
	testbed.NeedOffline(t)
	files := outside.ServeTLS(t, nil)
	registry := outside.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, files.URL+"/a.tgz", http.StatusFound)
	})
	r := rig.New(t, rig.Options{})
	download := func(more string) rig.Result {
		r.Configure(rig.Options{
			Settings: fmt.Sprintf("upstream: {ca_file: %q}", files.CAFile),
			Policy:   fmt.Sprintf("egress: [{registry: npm, url: %q, %s}]", registry.URL, more),
		})
		return r.Job(curl + registry.URL + "/a/-/a-1.tgz")
	}
	refused := download("").Want(22, "addresses: [")
	files.Untouched(t)
	download(regexp.MustCompile(`addresses: \[.*?\]`).FindString(refused.Stderr)).OK("hello")
}

// hintMachine has another repository, a model, and a host that serves pages and an empty git repository.
func hintMachine(t *testing.T) *machine {
	m := newMachine(t)
	m.Setenv("KEY="+modelKey, "ANTHROPIC_API_KEY="+modelKey)
	m.Hub.NewRepo("acme/other", nil)
	m.Hub.Host("api.anthropic.com", outside.ModelHandler(modelKey, ""))
	m.Hub.Host("docs.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/info/refs"):
			w.Header().Set("Content-Type", "application/x-git-upload-pack-advertisement")
			_, _ = io.WriteString(w, "000eversion 2\n000cls-refs\n0000")
		case strings.HasSuffix(r.URL.Path, "/git-upload-pack"):
			_, _ = io.WriteString(w, "0000")
		default:
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, "{}")
		}
	}))
	return m
}

func TestNoHintOfAServersNamesAFlagThatItRefuses(t *testing.T) {
	t.Parallel()
	testbed.NeedOffline(t)
	r := rig.New(t, rig.Options{ForgeURL: "https://github.com"})
	r.Hub.NewRepo("acme/other", nil)
	script := strings.Join([]string{"set +e; exec 2>&1", readPage, connect, fetchOther, pushWorkflow, "true"}, "\n")
	r.Job(script, r.Serve().As("runner")...).
		OK("add the egress rule {url:", "{tunnel:", "read_repos: [", "unprotect: [").Lacks(builtinOnlyFlags...)

	// Nor is a job told to continue a branch where its policy lets none.
	r.Configure(rig.Options{ForgeURL: "https://github.com", Policy: "follow_up: never"})
	r.Repo.Commit("agent/old", "Old", testbed.Files{"old": ""})
	r.Job(pushOld).Want(1, "is not this job's branch").Lacks("--branch")

	// Hints know the built-in policy by its name.
	r.Configure(rig.Options{Policies: "- {name: " + policy.BuiltinName + ", identity: runner, repos: [acme/*]}"})
	r.Jobpass("policy", "check").Want(1, "is taken")
}
