package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"jobpass/policy"
)

const file = "/etc/jobpass/config.yaml"

const full = `listen: 127.0.0.1:8470
store: postgres://jobpass@db/jobpass
state_key: "file:state.key"
vault: {address: "https://vault.example.com", token: "file:/run/vault-token"}
upstream: {proxy: "http://proxy.example.com:3128", ca_file: /etc/ssl/corp.pem}

forges:
  - name: github
    kind: github
    url: https://github.com
    app: {id: 12345, key: "file:/etc/jobpass/app.pem"}

identities:
  - {name: actions, kind: oidc, issuer: "https://issuer.example.com", audience: "https://jobpass.example.com"}
  - {name: security, kind: key, key: "env:AUDIT_KEY", role: auditor}

policies:
  - name: agents
    identity: actions
    when: {repository_owner_id: "0123", event_name: [schedule, workflow_dispatch]}
    forge: github
    repos: ["${repository}"]
    branch_prefix: agent/
    ttl: 24h
    pull_requests: {draft: false, max: 3}
    isolation: process
    read_repos: [acme/shared-lib]
    protect: ["deploy/**"]
    limits: {memory: 4GiB, cpus: 2, pids: 1024}
    egress:
      - {registry: npm, url: "https://npm.example.com"}
      - {model: anthropic, key: "vault:secret/agents#anthropic"}
      - {url: "https://docs.example.com/guide/", methods: [GET]}
    leases:
      - {vault: database/creds/readonly, env: {PGUSER: username, PGPASSWORD: password}, tcp: "db.example.com:5432"}
`

func parse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse(file, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func edit(t *testing.T, old, replacement string) string {
	t.Helper()
	if !strings.Contains(full, old) {
		t.Fatalf("the sample has no %q", old)
	}
	return strings.Replace(full, old, replacement, 1)
}

func TestDefaultsAreFilledIn(t *testing.T) {
	c := parse(t, full)
	forge, id, p := c.Forges[0], c.Identities[0], c.Policies[0]
	for part, asExpected := range map[string]bool{
		"the forge":    forge.APIURL == "https://api.github.com" && forge.App.ID == "12345",
		"the identity": id.Role == Runner && id.JobsPerToken == 1,
		"the policy":   p.TTL.Std() == 24*time.Hour && p.Limits.Memory == 4<<30,
		"the lease":    p.Leases[0].Env["PGUSER"] == "username",
		"the secrets":  c.StateKey == "file:/etc/jobpass/state.key" && len(c.SecretRefs()) == 5,
	} {
		if !asExpected {
			t.Errorf("%s: got %+v", part, c)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := parse(t, full)
	for name, text := range map[string]string{
		"CRLF":                 strings.ReplaceAll(full, "\n", "\r\n"),
		"byte-order mark":      "\ufeff" + full,
		"no final line end":    strings.TrimSpace(full),
		"document markers":     "# ours\n---\n" + full + "...\n",
		"an unquoted number":   edit(t, `"0123"`, "0123"),
		"days":                 edit(t, "24h", "1d"),
		"a short size":         edit(t, "4GiB", "4G"),
		"a quoted number":      edit(t, "max: 3", `max: "3"`),
		"no":                   edit(t, "draft: false", "draft: no"),
		"one value for a list": edit(t, "[acme/shared-lib]", "acme/shared-lib"),
		"a tab after a colon":  edit(t, "ttl: ", "ttl:\t"),
		"a final slash":        edit(t, "url: https://github.com", "url: https://GitHub.com/"),
		"a merge":              edit(t, "    ttl: 24h", "    <<: {ttl: 24h, isolation: kernel}"),
		"a list of merges":     edit(t, "    ttl: 24h", "    <<: [{ttl: 24h}, {ttl: 1h}]"),
		"a merged section that is replaced": edit(t, "    ttl: 24h",
			"    ttl: 24h\n    <<: {pull_requests: {labels: [automerge]}}"),
		"no space after a colon": edit(t, "max: 3", "max:3"),
		"an unquoted reference":  edit(t, `"env:AUDIT_KEY"`, "env:AUDIT_KEY"),
		"an unquoted field":      edit(t, `"vault:secret/agents#anthropic"`, "vault:secret/agents#anthropic"),
		"an unquoted address":    edit(t, `"http://proxy.example.com:3128"`, "http://proxy.example.com:3128"),
		"an unquoted port":       edit(t, `"db.example.com:5432"`, "db.example.com:5432"),
		"an unquoted claim":      edit(t, `["${repository}"]`, "\n      - ${repository}"),
		"old Mac line ends":      strings.ReplaceAll(full, "\n", "\r"),
		"an alias": strings.Replace(edit(t, "name: github", "name: &f github"), "forge: github",
			"forge: *f", 1),
	} {
		got, err := Parse(file, []byte(text))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestLeftOutIsTheDefaultAndEmptyIsNothing(t *testing.T) {
	p := parse(t, edit(t, "max: 3}", "max: 0, bases: []}")).Policies[0]
	if *p.PullRequests.Max != 0 || p.PullRequests.Bases == nil || parse(t, full).Policies[0].PullRequests.Bases != nil {
		t.Errorf("got %+v", p.PullRequests)
	}
	for _, text := range []string{"policies: []\n", "policies:\n#  - name: agents\n"} {
		if builtin, err := parse(t, text).Builtin("acme/widgets", 0); builtin != nil || err != nil {
			t.Errorf("%q gave way to the built-in policy: %v", text, err)
		}
	}
}

func TestNestedClaims(t *testing.T) {
	c := parse(t, edit(t, `repository_owner_id: "0123"`,
		"sub: system:serviceaccount:ci:agent, kubernetes.io: {namespace: ci, serviceaccount: {name: agent}}"))
	if when := c.Policies[0].When; when["sub"][0] != "system:serviceaccount:ci:agent" ||
		when["kubernetes.io.namespace"][0] != "ci" || when["kubernetes.io.serviceaccount.name"][0] != "agent" {
		t.Errorf("got %v", when)
	}
}

func TestMistakesNameTheirLineAndTheFix(t *testing.T) {
	pasted := "ghp_" + strings.Repeat("a1", 18)
	for _, c := range []struct{ old, replacement, want string }{
		{
			"branch_prefix", "brnch_prefix",
			`:23: policies[0]: unknown key "brnch_prefix"; the nearest known key is "branch_prefix"`,
		},
		{"    ttl: 24h", "\tttl: 24h", ":24: is indented with a tab"},
		{"ttl: 24h", "ttl: 3600", ":24: policies[0].ttl: \"3600\" is not a length of time"},
		{"ttl: 24h", "ttl: 24h\n    ttl: 1h", ":25: is not valid YAML"},
		{`"env:AUDIT_KEY"`, pasted, ":15: identities[1].key: a secret is given as a reference"},
		{`"env:AUDIT_KEY"`, `"` + pasted, "is not valid YAML"},
		{"jobpass@db", "jobpass:" + pasted + "@db", ":2: store: holds a password"},
		{`state_key: "file:state.key"`, "", "state_key: is required with PostgreSQL"},
		{"127.0.0.1:8470", "0.0.0.0:8470", ":1: listen: is not on loopback"},
		{"127.0.0.1:8470", `":8470"`, ":1: listen: is not on loopback"},
		{
			"url: https://github.com", "url: http://github.com",
			":10: forges[0].url: would send credentials in the clear",
		},
		{
			"url: https://github.com", "url: http://127.0.0.1\n    api_url: http://127.0.0.1.example.com",
			"forges[0].api_url: would send",
		},
		{"https://issuer", "http://issuer", ":14: identities[0].issuer: would send"},
		{`repository_owner_id: "0123", `, "", ":20: policies[0].when: binds no tenant"},
		{`repository_owner_id: "0123"`, `repository_owner_id: "*"`, "binds no tenant"},
		{`"0123"`, "~", "policies[0].when.repository_owner_id: has no value"},
		{"kind: oidc,", "kind: oidc, role: admin,", "identities[0].when: binds no tenant"},
		{"name: security", "name: local", `"local" is taken`},
		{"identity: actions", "identity: action", `:19: policies[0].identity: "action" is not under identities`},
		{"identity: actions", "identity: local", "uses claims"},
		{"forge: github", "forge: gitlab", `:21: policies[0].forge: "gitlab" is not under forges`},
		{"branch_prefix: agent/", "branch_prefix: ma", "end it with a slash"},
		{"branch_prefix: agent/", `branch_prefix: ""`, "policies[0].branch_prefix: is empty"},
		{"isolation: process", "isolation: vm", "is process, container or kernel"},
		{`["deploy/**"]`, "[*.yml]", "put a glob in quotes"},
		{`["deploy/**"]`, `["deploy/[a"]`, "is not a valid glob"},
		{`["deploy/**"]`, `["./deploy"]`, "would match nothing"},
		{"protect:", "unprotect:", "is not on the built-in list"},
		{"pids: 1024", "pids: 0", "is a whole number from 1 up"},
		{"cpus: 2", "cpus: NaN", "limits.cpus"},
		{"vault: {address", "#", "refers to Vault"},
		{"file:/run/vault-token", "vault:secret/a#b", "is what opens Vault"},
		{"policies:", "---\npolicies:", "a second YAML document"},
		{"listen", "\xff\xfelisten", "is not UTF-8"},
		{"isolation: process", "isolation:", ":26: policies[0].isolation: has no value"},
		{"listen: 127.0.0.1:8470", "mounts: [~]", ":1: mounts[0]: has no value"},
		{`["deploy/**"]`, "[“deploy/**”]", "has a curly quote"},
		{`["deploy/**"]`, "deploy/**, infra/**", "several globs in one"},
		{`["deploy/**"]`, "\n      deploy/**\n      infra/**", "several globs in one"},
		{`["deploy/**"]`, `['deploy\prod']`, "write / between folders"},
		{`["deploy/**"]`, `["/"]`, "would match nothing"},
		{`["deploy/**"]`, `["${team}/**"]`, "only repos, read_repos and branch_prefix take claims"},
		{"[acme/shared-lib]", "[shared-lib]", "read_repos[0]: would match nothing; write owner/name"},
		{"event_name:", "a.b: x, a: {b: y}, event_name:", `has the key "a.b" twice`},
		{"max: 3", "max: 3, max: 30", "max"},
		{"role: auditor", "role: auditor, " + pasted, "unknown key"},
		{"//proxy", "//me:" + pasted + "@proxy", ":5: upstream.proxy: holds a password"},
		{"http://proxy.example.com:3128", "vault:secret/a#b", "upstream.proxy: is what opens Vault"},
		{"db/jobpass", "db/jobpass?sslpassword=" + pasted, "store: holds a password"},
		{"https://vault", "http://vault", "vault.address: would send"},
		{"https://issuer", "https://me:" + pasted + "@issuer", "must hold no user"},
		{`, audience: "https://jobpass.example.com"`, "", "audience: is missing"},
		{"env:AUDIT_KEY", "vault-transit:app", "only signs"},
		{"identity: actions", "identity: security", "is an auditor"},
		{
			`kind: key, key: "env:AUDIT_KEY"`,
			`kind: oidc, issuer: "https://issuer.example.com", audience: "https://jobpass.example.com", ` +
				`when: {sub: me}`, "is never reached",
		},
		{"listen", "#" + strings.Repeat(" ", maxFileSize), "is larger than"},
		{"listen", strings.Repeat("- ", 100), "nests more than"},
		{"listen: ", "listen:\u00a0", ":1: has a no-break space"},
		{"kind: github", "kind: GitHub", `:9: forges[0].kind: is github, gitea`},
		{`"0123"`, "[a: b]", "put it in quotes if it holds a colon"},
		{"[GET]", strings.Repeat("[", 100), "open brackets"},
	} {
		_, err := Parse(file, []byte(edit(t, c.old, c.replacement)))
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.HasPrefix(err.Error(), file) ||
			strings.Contains(err.Error(), pasted) {
			t.Errorf("%.80q: got %v, want %q", c.replacement, err, c.want)
		}
	}
}

func TestAnAliasMeansTheAnchorAboveIt(t *testing.T) {
	c := parse(t, `policies:
  - &first {name: a, identity: local, forge: local, repos: &repos [/a], read_repos: *repos}
  - {name: b, identity: local, forge: local, repos: &repos ["/**"]}
  - {name: c, repos: [/c], <<: *first}
`)
	if got := c.Policies[2].ReadRepos; !slices.Equal(got, []string{"a"}) {
		t.Errorf("got %q", got)
	}
}

func TestExplainTakesATokenForTheFirstIdentityThatItFits(t *testing.T) {
	c := parse(t, edit(t, "identities:\n", `identities:
  - {name: first, kind: oidc, issuer: "https://issuer.example.com", audience: "https://jobpass.example.com",
     when: {event_name: schedule}}
`))
	for event, want := range map[string]string{"schedule": `comes after "first"`, "workflow_dispatch": ""} {
		got := c.Explain("", policy.Claims{
			"repository_owner_id": {"0123"}, "event_name": {event},
		}, policy.Request{})[0].Failure
		if (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", event, got, want)
		}
	}
}

func TestExplainHoldsClaimsToTheIssuerAndAudience(t *testing.T) {
	for claim, want := range map[string]string{"iss": "is for the issuer", "aud": "is for the audience"} {
		claims := policy.Claims{"repository_owner_id": {"0123"}, "event_name": {"schedule"}, claim: {"other"}}
		if got := parse(t, full).Explain("", claims, policy.Request{})[0].Failure; !strings.Contains(got, want) {
			t.Errorf("%s: got %q", claim, got)
		}
	}
}

func TestWithNoFileTheEnvironmentsProxyIsUsed(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://proxy.invalid")
	t.Setenv("NO_PROXY", "a.invalid,b.invalid")
	c, err := Load("")
	if err != nil ||
		!cmp.Equal(c.Upstream, Upstream{Proxy: "http://proxy.invalid", NoProxy: []string{"a.invalid", "b.invalid"}}) {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestOwnerAndNameMeanTheFirstForge(t *testing.T) {
	c := parse(t, `forges: [{name: ours, kind: git, url: "https://example.com"}]`)
	if p, err := c.Builtin("acme/widgets", 0); err != nil || p.Forge != "ours" {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestTheStarterKeepsTheEnvironmentsProxyAndToken(t *testing.T) {
	for name, value := range map[string]string{
		"HTTPS_PROXY": "http://me:dummy@proxy.invalid", "NO_PROXY": "a.invalid, *.b.invalid", "GH_HOST": "",
		"GH_TOKEN": "", "GITHUB_TOKEN": "dummy",
	} {
		t.Setenv(name, value)
	}
	text, err := starter("acme/widgets")
	if err != nil || strings.Contains(string(text), "dummy") {
		t.Fatalf("%v\n%s", err, text)
	}
	c := parse(t, string(text))
	if !cmp.Equal(c.Upstream, Upstream{Proxy: "env:HTTPS_PROXY", NoProxy: []string{"a.invalid", "*.b.invalid"}}) ||
		c.Forges[0].Token != "env:GITHUB_TOKEN" {
		t.Errorf("got %+v and %+v", c.Upstream, c.Forges)
	}
}

func TestAliasesCannotExpandWithoutBound(t *testing.T) {
	text := "policies:\n  - when: {l0: &l0 {a: x}"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf(", l%d: &l%[1]d {a: *l%d, b: *l%[2]d, c: *l%[2]d, d: *l%[2]d}", i, i-1)
	}
	if _, err := Parse(file, []byte(text+"}\n")); err == nil || !strings.Contains(err.Error(), "expands to more than") {
		t.Errorf("got %v", err)
	}
}

func TestTheFileIsNeverSoughtInTheCurrentFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", ".")
	own := filepath.Join(home, ".config/jobpass/config.yaml")
	for _, path := range []string{"jobpass/config.yaml", own} {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.Symlink("gone", path); err != nil {
			t.Fatal(err)
		}
	}
	if found, err := Find(""); found != own || err != nil {
		t.Errorf("found %q, %v", found, err)
	}
	if _, err := Load(own); err == nil {
		t.Error("a file that cannot be read gave way to the defaults")
	}
	for _, text := range []string{"", "\ufeff\r\n"} {
		if err := os.WriteFile("empty", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load("empty"); err == nil {
			t.Errorf("%q gave way to the defaults", text)
		}
	}
}

func TestOwnerAndNameNeverMeanAFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.MkdirAll("acme/widgets", 0o700); err != nil {
		t.Fatal(err)
	}
	for arg, local := range map[string]bool{"acme/widgets": false, "./acme/widgets": true, "acme": true} {
		if got, err := RepoArg(arg); err != nil || filepath.IsAbs(got) != local {
			t.Errorf("%s: got %q, %v", arg, got, err)
		}
	}
}

func TestTheStartersKeysArePrivateAndNeverReplaced(t *testing.T) {
	dir := t.TempDir()
	var keys []string
	for _, name := range []string{"first.yaml", "second.yaml"} {
		if err := WriteStarter(filepath.Join(dir, name), ""); err != nil {
			t.Fatal(err)
		}
		key, err := os.ReadFile(filepath.Join(dir, "admin.key"))
		if info, _ := os.Stat(filepath.Join(dir, "admin.key")); err != nil || info.Mode().Perm() != 0o600 {
			t.Fatalf("the key is %v, %v", info, err)
		}
		keys = append(keys, string(key))
	}
	if keys[0] != keys[1] {
		t.Error("the key was replaced")
	}
}

func TestTheStarterHidesNoFileOfTheOtherSpelling(t *testing.T) {
	dir := t.TempDir()
	if err := WriteStarter(filepath.Join(dir, "config.yml"), "/src/a, b"); err != nil {
		t.Fatal(err)
	}
	err := WriteStarter(filepath.Join(dir, "config.yaml"), "")
	if err == nil || !strings.Contains(err.Error(), "config.yml exists") {
		t.Errorf("got %v", err)
	}
}

func TestEverySpellingOfARepository(t *testing.T) {
	c := parse(t, `forges:
  - {name: github, kind: github, token: "env:A"}
  - {name: gitea, kind: gitea, url: "https://example.com:3000/git", token: "env:B"}
  - {name: disk, kind: git, url: /srv/git/}
`)
	for spec, want := range map[string]string{
		"acme/widgets.git":                           " acme/widgets",
		"https://GitHub.com/acme/widgets/":           "github acme/widgets",
		"https://u:p@github.com:443/acme/widgets":    "github acme/widgets",
		"git@github.com:acme/widgets.git":            "github acme/widgets",
		"ssh://git@ssh.github.com:443/acme/widgets":  "github acme/widgets",
		"https://example.com:3000/git/acme/widgets":  "gitea acme/widgets",
		"ssh://git@example.com:2222/acme/widgets":    "gitea acme/widgets",
		"/srv/git/widgets.git":                       "disk widgets.git",
		"file:///srv/git/team/widgets/.git":          "disk team/widgets",
		"file://github.com/acme/widgets":             "",
		"/srv/git/../secrets":                        "",
		"https://example.org/srv/git/widgets":        "",
		"/srv/gitx/widgets":                          "",
		"https://github.com.example.com/acme/widget": "",
		"https://example.com:3000/acme/widgets":      "",
	} {
		forge, name, err := c.ResolveRepo(spec)
		wrongAnswer := err == nil && forge+" "+name != want
		if (err != nil) != (want == "") || wrongAnswer {
			t.Errorf("%s: got %q %q %v", spec, forge, name, err)
		}
	}
	if got, _ := RepoArg("https://x:password@example.com/a/b"); got != "https://example.com/a/b" {
		t.Errorf("the password stays in %q", got)
	}
}

func TestTheBuiltinPolicyCoversOneRepository(t *testing.T) {
	t.Setenv("GH_HOST", "ghe.test")
	for repo, want := range map[string]string{
		"acme/widgets":                   "github https://ghe.test",
		"git@github.com:acme/widgets":    "github https://github.com",
		"git@example.com:team/sub/x.git": "git https://example.com",
		"http://127.0.0.1:3000/a/b.git":  "git http://127.0.0.1:3000",
		"https://codeberg.org/a/b":       "gitea https://codeberg.org",
		"https://ghe.test/a/b":           "github https://ghe.test",
		"/src/my [new] *app":             "git file://",
	} {
		c := parse(t, "")
		if _, err := c.Builtin(repo, 0); err != nil {
			t.Fatal(err)
		}
		forge, name, _ := c.ResolveRepo(repo)
		var allowed []bool
		for _, name := range []string{name, name + "2", strings.Replace(name, "*", "other", 1) + "/x"} {
			_, err := policy.Select(c.Policies, c.PublicForges(), policy.Identity{Name: policy.LocalIdentity},
				policy.Request{Forge: forge, Repo: name})
			allowed = append(allowed, err == nil)
		}
		got := string(c.Forges[0].Kind) + " " + c.Forges[0].URL
		if got != want || !slices.Equal(allowed, []bool{true, false, false}) {
			t.Errorf("%s: got %s, allowing %v", repo, got, allowed)
		}
	}
	for _, repo := range []string{"http://example.com/a/b", "widgets", ""} {
		if _, err := parse(t, "").Builtin(repo, 0); err == nil {
			t.Errorf("%q is accepted", repo)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(full)
	f.Add("policies: [{<<: &a {name: a, identity: local, forge: local, repos: /src/*}}, *a]")
	f.Add("policies: &a [{<<: *a, when: &b {a: *b}}]")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse(file, []byte(text))
		if err != nil {
			return
		}
		for _, p := range c.Policies {
			if _, known := c.Forge(p.Forge); !known || p.Hash() == "" {
				t.Errorf("accepted %+v", p)
			}
		}
	})
}

func FuzzResolveRepo(f *testing.F) {
	for _, seed := range []string{
		"acme/widgets", "git@github.com:acme/widgets.git", "https://example.com/a/b", "/srv/git/x",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, spec string) {
		c := new(Config)
		if _, err := c.Builtin(spec, 0); err != nil {
			return
		}
		if _, name, err := c.ResolveRepo(spec); err != nil || slices.Contains(strings.Split(name, "/"), "..") {
			t.Errorf("%q is granted as %q, %v", spec, name, err)
		}
	})
}
