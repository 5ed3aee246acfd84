package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"jobpass/policy"
)

const platform = `forges:
  - {name: github, kind: github, token: "env:FORGE"}
  - {name: admin, kind: github, token: "env:ADMIN"}
identities:
  - {name: actions, kind: oidc, issuer: "https://issuer.example.com", audience: a}
  - {name: nightly, kind: oidc, issuer: "https://other.example.com", audience: a}
vault: {address: "https://vault.example.com", token: "env:VAULT"}
include: teams/*.yaml
defaults:
  identity: actions
  forge: github
  when: {repository_owner_id: 1234}
  ttl: 2h
  protect: ["deploy/**"]
  isolation: container
  limits: {memory: 4GiB}
  pull_requests: {draft: true}
  egress: [{model: anthropic, key: "file:model.key"}]
ceiling:
  repos: ["acme/*", "${repository}"]
  read_repos: [acme/lib.*]
  ttl: 8h
  may_allow: ["https://docs.example.com/", "repo:acme/*"]
  egress+:
    - {model: anthropic, key: "env:SECOND", features: [web_search]}
    - {url: "https://*.example.com/guide/"}
    - {url: "https://api.example.com/v1/", key: "env:API", methods: [GET, POST], addresses: [10.1.0.0/16]}
    - {registry: npm, url: "https://npm.example.com", locked: true}
    - {tunnel: "db.example.com:5432"}
  leases: [{vault: database/creds/readonly, env: {PGPASSWORD: password}}]
`

// loadTree writes pairs of a name and a text, and loads config.yaml. A text that starts with -> is a link's target.
func loadTree(t *testing.T, files ...string) (*Config, error) {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if target, isLink := strings.CutPrefix(files[i+1], "->"); isLink && err == nil {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(files[i+1]), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	c, err := Load(filepath.Join(dir, "config.yaml"))
	if err != nil {
		err = fmt.Errorf("%s", strings.ReplaceAll(err.Error(), dir+"/", ""))
	}
	return c, err
}

// team returns a file with one policy, whose setting is on line 3.
func team(name, setting string) string {
	text := "policies:\n  - name: " + name + "\n    " + setting + "\n"
	if !strings.HasPrefix(setting, "repos") {
		text += "    repos: [acme/widgets]\n"
	}
	return text
}

func TestAnIncludedPolicyMayGoUpToTheCeiling(t *testing.T) {
	for _, setting := range []string{
		`repos: ["acme/pay-*", "acme/{a,b}", "${repository}", acme/x.git]`, "read_repos: acme/lib.js", "ttl: 8h",
		"when: {repository_owner_id: 1234, ref: main}", "branch_prefix: agent/pay/", "read_only: true",
		"follow_up: never", "isolation: kernel", "limits: {memory: 1GiB, pids: 10}", "protect+: [Makefile]",
		"pull_requests: {max: 0, bases: HEAD}", "budget: {model_tokens: 5, branches: 2}", "egress: []",
		`may_allow: ["https://docs.example.com/a/", "repo:acme/a-*"]`,
		`egress: {model: anthropic, key: "env:SECOND", features: web_search}`,
		`egress+: [{url: "https://docs.example.com/guide/go/", methods: get}, {tunnel: "db.example.com:5432"}]`,
		`egress+: {url: "https://api.example.com/v1/a", key: "env:API", methods: POST, addresses: 10.1.2.3}`,
		`egress+: {registry: npm, url: "https://npm.example.com/", locked: true}`,
		"leases: {vault: database/creds/readonly, env: {PGPASSWORD: password}}",
	} {
		if _, err := loadTree(t, "config.yaml", platform, "teams/a.yaml", team("a", setting)); err != nil {
			t.Errorf("%s: %v", setting, err)
		}
	}
}

func TestAnIncludedPolicyCannotPassTheCeiling(t *testing.T) {
	const api = `egress: {url: "https://api.example.com/v1/", key: "env:API", methods: GET, `
	for _, c := range [][2]string{
		{"identity", "identity: nightly"}, {"forge", "forge: admin"},
		{"when.repository_owner_id[1]", "when: {repository_owner_id: [1234, 666]}"},
		{"repos[1]", "repos: [acme/a, other/a]"}, {"repos[0]", `repos: "**"`}, {"repos[0]", `repos: "${actor}/x"`},
		{"repos[0]", `repos: "{acme,other}/x"`}, {"read_repos[0]", "read_repos: acme/lib.git"},
		{"private_to_public", "private_to_public: true"}, {"keep_home", "keep_home: true"},
		{"issue_comments", "issue_comments: true"}, {"follow_up", "follow_up: rewrite"},
		{"branch_prefix", "branch_prefix: release/"}, {"ttl", "ttl: 9h"}, {"isolation", "isolation: process"},
		{"may_allow[0]", `may_allow: "https://evil.example.org/"`}, {"may_allow[0]", `may_allow: "repo:**"`},
		{"may_allow[0]", `may_allow: "npm=https://docs.example.com/"`},
		{"pull_requests.draft", "pull_requests: {draft: false}"}, {"pull_requests.max", "pull_requests: {max: 4}"},
		{"pull_requests.bases[0]", "pull_requests: {bases: release}"},
		{"pull_requests.labels[0]", "pull_requests: {labels: automerge}"},
		{"pull_requests.upstream", "pull_requests: {upstream: parent}"},
		{"protect", "protect: [Makefile]"}, {"unprotect[0]", "unprotect: .github/workflows"},
		{"secret_fixtures[0]", `secret_fixtures: "**"`}, {"limits.memory", "limits: {memory: 5GiB}"},
		{"push.size", "push: {size: 3GiB}"}, {"push.file_size", "push: {file_size: 1GiB}"},
		{"push.objects", "push: {objects: 200001}"}, {"budget.sent", "budget: {sent: 2GiB}"},
		{"budget.branches", "budget: {branches: 101}"}, {"budget.large_files", "budget: {large_files: 11GiB}"},
		{"budget.forge_requests", "budget: {forge_requests: 1001}"}, {"budget.fetches", "budget: {fetches: 20001}"},
		{"budget.paced_requests", "budget: {paced_requests: 901}"},
		{"budget.model_sent", "budget: {model_sent: 101GiB}"},
		{"leases[0]", "leases: {vault: database/creds/admin, env: {PGPASSWORD: password}}"},
		{"leases[0]", `leases: {vault: database/creds/readonly, env: {PGPASSWORD: password}, tcp: "a.example:1"}`},

		// A secret goes only where the ceiling sends it, and no other can be named.
		{"egress[0].key", `egress: {url: "https://docs.example.com/guide/", key: "env:FORGE"}`},
		{"egress[0].key", `egress: {url: "https://docs.example.com/guide/", key: "env:API"}`},
		{"egress[0].key", `egress: {model: anthropic, key: "exec:cat /etc/jobpass/state.key"}`},
		{"egress[0]", `egress: {model: anthropic, key: "file:model.key", url: "https://evil.example.org"}`},
		{"egress[0]", `egress: {url: "https://api.anthropic.com/", key: "file:model.key"}`},
		{"egress[0]", `egress: {url: "https://api.example.com/v1admin", key: "env:API"}`},
		{"egress[0].features[0]", `egress: {model: anthropic, key: "file:model.key", features: web_search}`},
		{"egress[0].header", api + "header: X-Echo}"}, {"egress[0].websocket", api + "websocket: true}"},
		{"egress[0].addresses[0]", api + "addresses: 10.0.0.0/8}"},
		{"egress[0].methods[0]", `egress: {url: "https://docs.example.com/guide/", methods: POST}`},
		{"egress[0].locked", `egress: {registry: npm, url: "https://npm.example.com"}`},
		{"egress[0].downloads[0]",
			`egress: {registry: npm, url: "https://npm.example.com", locked: true, downloads: "https://x.example/"}`},
		{"egress[0]", `egress: {tunnel: "docs.example.com:443"}`},
	} {
		_, err := loadTree(t, "config.yaml", platform, "teams/a.yaml", team("a", c[1]))
		got := fmt.Sprint(err)
		namesSetting := strings.Contains(got, "teams/a.yaml:3: policies[0]."+c[0]+": ")
		if !namesSetting || !strings.Contains(got, "config.yaml:20") {
			t.Errorf("%s: got %v", c[1], err)
		}
	}
}

func TestDefaultsAreInheritedReplacedAndExtended(t *testing.T) {
	const own = "policies: [{name: own, repos: other/x, ttl: 1d, protect: [], pull_requests: {draft: no}}]"
	c, err := loadTree(t, "config.yaml", platform+own,
		"teams/a.yaml", "include: a/*.yml\ndefaults: {ttl: 3h, protect+: [a]}\n"+team("a", "when: {ref: main}"),
		"teams/a/more.yml", team("more", `protect+: [b]`),
		"teams/..data/b.yaml", "\ufeff"+strings.ReplaceAll(team("b", "limits: {cpus: 2}"), "\n", "\r\n"),
		"teams/b.yaml", "->..data/b.yaml", "teams/.#b.yaml", "->nowhere")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, p := range c.Policies {
		got = append(got, fmt.Sprint(p.Name, " ", p.TTL, p.Protect, p.When, p.Limits, p.PullRequests.Draft))
		if want := "file:" + filepath.Join(filepath.Dir(c.Path), "model.key"); p.Egress[0].Key != want {
			t.Errorf("%s has the key %s", p.Name, p.Egress[0].Key)
		}
	}
	if diff := cmp.Diff([]string{
		"own 24h [] map[repository_owner_id:[1234]] {4 GiB 0 0} false",
		"a 3h [a deploy/**] map[ref:[main] repository_owner_id:[1234]] {4 GiB 0 0} true",
		"more 3h [b a deploy/**] map[repository_owner_id:[1234]] {4 GiB 0 0} true",
		"b 2h [deploy/**] map[repository_owner_id:[1234]] {4 GiB 2 0} true",
	}, got); diff != "" || len(c.Included) != 3 {
		t.Error(diff, c.Included)
	}
}

func TestEachTeamCanHaveItsOwnCeiling(t *testing.T) {
	head, _, _ := strings.Cut(platform, "ceiling:")
	config := head + `ceiling:
  - {files: teams/pay.yaml, repos: "acme/pay-*", ttl: 8h}
  - {files: ./teams/pay.yaml, repos: acme/widgets}
  - {files: teams/web.yaml, repos: "acme/web-*"}
`
	c, err := loadTree(t, "config.yaml", config, "teams/pay.yaml", team("pay", "repos: acme/pay-api\n    ttl: 8h"))
	if err != nil || c.Policies[0].TTL != policy.Duration(8*time.Hour) {
		t.Fatal(err)
	}
	for want, files := range map[string][]string{
		"teams/web.yaml:3: policies[0].repos[0]": {"teams/web.yaml", team("web", "repos: acme/pay-api")},
		"teams/pay.yaml:4: policies[0].repos[0]": {"teams/pay.yaml", team("both", "ttl: 8h")},
		"teams/web/pay.yaml:3: policies[0].repos[0]": {
			"teams/web.yaml", "include: web/pay.yaml", "teams/web/pay.yaml", team("web", "repos: acme/pay-api"),
		},
		"no ceiling in config.yaml is for teams/new.yaml": {"teams/new.yaml", team("new", "ttl: 1h")},
	} {
		if _, err := loadTree(t, append(files, "config.yaml", config)...); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestATeamCannotGiveItsDefaultsToAnothersFile(t *testing.T) {
	const imposed = "\ndefaults: {ttl: 8h}"
	for want, files := range map[string][]string{
		"teams/a.yaml:1: include[0]: teams/b.yaml is also included by config.yaml": {
			"teams/a.yaml", "include: b.yaml" + imposed, "teams/b.yaml", team("b", "read_only: true"),
		},
		"teams/b.yaml:1: include[0]: teams/b/more.yaml is also included by teams/a.yaml": {
			"teams/a.yaml", "include: b/more.yaml" + imposed, "teams/b.yaml", "include: b/*.yaml",
			"teams/b/more.yaml", team("b", "read_only: true"),
		},
	} {
		if _, err := loadTree(t, append(files, "config.yaml", platform)...); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	c, err := loadTree(t, "config.yaml", platform,
		"teams/a.yaml", "include: [a/more.yaml, a/*.yaml]", "teams/a/more.yaml", team("a", "ttl: 1h"))
	if err != nil || len(c.Policies) != 1 {
		t.Errorf("a file that one names twice: %v", err)
	}
}

func TestMistakesInIncludesNameTheirFileAndLine(t *testing.T) {
	const a = "teams/a.yaml"
	noCeiling, _, _ := strings.Cut(platform, "ceiling:")
	valid := team("a", "ttl: 1h")
	deep := []string{a, "include: d/1.yaml"}
	for i := 1; i <= maxIncludeDepth; i++ {
		deep = append(deep, fmt.Sprintf("teams/d/%d.yaml", i), fmt.Sprintf("include: %d.yaml", i+1))
	}
	manyRules := "egress: [" + strings.Repeat(`{url: "https://a.example/"},`, maxIncludedRules+1) + "]"
	for want, files := range map[string][]string{
		`teams/a.yaml:3: policies[0]: unknown key "tll"`:   {a, team("a", "tll: 1h")},
		"teams/a.yaml:3: policies[0].follow_up: is never":  {a, team("a", "follow_up: always")},
		`teams/b.yaml:2: policies[0].name: "a" is taken`:   {a, valid, "teams/b.yaml", valid},
		"teams/a.yaml:3: policies[0].ttl: is not a list":   {a, team("a", "ttl+: 1h")},
		`has the key "protect" twice`:                      {a, team("a", "protect: a\n    protect+: b")},
		"policies[0].egress[0].methods: inherits nothing":  {a, team("a", "egress: {methods+: PUT}")},
		"policies[0].egress: has more than 500 rules":      {a, team("a", manyRules)},
		"teams/a.yaml:1: defaults.follow_up: is never":     {a, "defaults: {follow_up: always}"},
		"teams/a.yaml:1: ceiling: belongs in config.yaml":  {a, `ceiling: {repos: "**"}`},
		"teams/a.yaml:1: forges: belongs in config.yaml":   {a, "forges: []"},
		"teams/a.yaml: is empty":                           {a, "\n"},
		"config.yaml:8: include[0]: no file in teams":      {"teams/a.yml", team("a", "ttl: 1h")},
		"config.yaml:8: include: needs a ceiling":          {"config.yaml", noCeiling},
		"config.yaml:1: defaults: has no effect":           {"config.yaml", "defaults: {ttl: 1h}"},
		"nests more than 8 files":                          append(deep, "teams/d/9.yaml", "policies: []"),
		"teams/a.yaml:1: include[0]: an included file":     {a, "include: ../config.yaml"},
		"teams/a.yaml is a link that leads out of":         {"secret.yaml", "dummy-secret: 1", a, "->../secret.yaml"},
		"teams/up/config.yaml is a link that leads out of": {"teams/up", "->..", a, "include: up/config.yaml"},
		"teams/a.key is not a .yaml or .yml file":          {"teams/a.key", "dummy-secret: 1", a, "include: a.key"},

		"teams/a.yaml:3: policies[0].ttl: is 9h, and the ceiling allows 8h (the ceiling is at config.yaml:20); " +
			"it comes from defaults": {a, "defaults: {ttl: 9h}\n" + team("a", "read_only: true")},
		"teams/b.yaml:1: include[0]: closes a cycle: teams/a.yaml includes teams/b.yaml includes teams/a.yaml": {
			a, "include: b.yaml", "teams/b.yaml", "include: a.yaml",
		},
		"closes a cycle: config.yaml includes config.yaml": {
			"config.yaml", strings.Replace(platform, "teams/", "./", 1),
		},
	} {
		_, err := loadTree(t, append([]string{"config.yaml", platform}, files...)...)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "dummy-secret") {
			t.Errorf("got %v\nwant %s", err, want)
		}
	}
}

func TestTeamsWithNoPolicyDoNotBringBackTheBuiltinOne(t *testing.T) {
	c, err := loadTree(t, "config.yaml", platform, "teams/a.yaml", "# nothing yet")
	if err != nil {
		t.Fatal(err)
	}
	if p, err := c.Builtin("acme/widgets", 0); p != nil || err != nil {
		t.Errorf("got %v, %v", p, err)
	}
}

func FuzzIncludedFile(f *testing.F) {
	f.Add(team("a", `egress+: {url: "https://api.example.com/v1/a", key: "env:API"}`))
	f.Add("defaults: {protect+: [a]}\npolicies: [&a {name: a, repos: acme/a}, {<<: *a, name: b}]")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := loadTree(t, "config.yaml", platform, "teams/a.yaml", "\n"+text)
		if err != nil {
			return
		}
		for _, ref := range c.SecretRefs() {
			if _, name := ref.Split(); !strings.Contains(platform, filepath.Base(name)+`"`) {
				t.Errorf("the included file reaches %s", ref)
			}
		}
	})
}

func FuzzParseCases(f *testing.F) {
	f.Add(`cases: [{request: {repo: acme/a}, claims: {a: [b]}, action: {url: "https://a.example"}, expect: allow}]`)
	f.Fuzz(func(t *testing.T, text string) {
		cases, _ := parse(t, full).ParseCases("cases.yaml", []byte(text))
		for _, c := range cases {
			if c.Request.Repo == "" || c.Expect == "" || c.Action.Count() > 1 {
				t.Errorf("accepted %+v", c)
			}
		}
	})
}
