package e2e

import (
	"bytes"
	"crypto/rand"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/outside"
	"jobpass/internal/testbed/rig"
)

func TestRunNamesWhatIsWrongWithTheRepository(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Job("echo ran", "--repo", "acme/unknown").Want(125, "acme/unknown").Lacks("ran\n")
	r.Job("echo ran", "--repo", "other/widgets").Want(125, "no policy", "policy explain").Lacks("ran\n")
	r.Job("echo ran", "--ttl", "2h").Want(125, "at most 1h").Lacks("ran\n")
	r.Hub.Fail("/acme/widgets.git/", 100, http.StatusNotFound)
	r.Job("echo ran").Want(125, "cannot clone acme/widgets").Lacks("ran\n")
	if len(r.Hub.LiveTokens()) > 0 || len(workspaceNames(r)) > 0 {
		t.Errorf("left are %d tokens and the workspaces %v", len(r.Hub.LiveTokens()), workspaceNames(r))
	}

	r.Setenv(append(r.Hub.ProxyEnv(), "JOBPASS_CONFIG")...)
	r.Job("echo ran").Want(125, "no credential for github.com", "GH_TOKEN").Lacks("ran\n")
	r.Job("echo ran", "--repo", r.Home).Want(125, r.Home, "give the top folder").Lacks("ran\n")
}

func TestRunStopsAtABadConfiguration(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	var reached atomic.Bool
	r.Hub.Host("docs.example.com", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	for _, rules := range []string{"egress: []", "egress:\n  # - url: https://docs.example.com"} {
		r.Configure(rig.Options{ForgeURL: "https://github.com", Policy: rules})
		r.Job("! curl -fsS https://docs.example.com/").OK("refused")
	}
	if reached.Load() {
		t.Error("an empty list of rules let a request through")
	}
	r.Dir = testbed.NewRepo(t, testbed.Files{"jobpass.yaml": "policies: [",
		".config/jobpass/config.yaml": "policies: ["})
	for text, want := range map[string]string{
		"polices: []":  `"policies"`,
		"policies: [":  "config.yaml",
		"policies: []": "no policy",
	} {
		r.WriteConfig(text)
		r.Jobpass("run", "--", "echo", "ran").Want(125, want).Lacks("ran\n")
	}
	// What the checkout holds is never read.
	r.Setenv("JOBPASS_CONFIG", "XDG_CONFIG_HOME=.config")
	r.Jobpass("run", "--", "true").OK()
}

func TestRunLeavesADamagedStateFileAlone(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Job("true").OK()
	files, _ := filepath.Glob(filepath.Join(r.StateDir, "*.db"))
	if len(files) != 1 {
		t.Fatalf("the state files are %v", files)
	}
	damaged := bytes.Repeat([]byte("damaged "), 4096)
	if err := os.WriteFile(files[0], damaged, 0o600); err != nil {
		t.Fatal(err)
	}
	r.Hub.ClearRequests()
	r.Job("echo ran").Want(125, files[0]).Lacks("ran\n")
	if now, _ := os.ReadFile(files[0]); !bytes.Equal(now, damaged) || len(r.Hub.Requests()) > 0 {
		t.Errorf("the file was changed, or the forge got %v", r.Hub.Requests())
	}
}

func TestRunLetsNoSecretInByEnvOrMount(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	token, fromProgram := r.Hub.UserToken(), "from-a-program-"+rand.Text()
	tools := testbed.TempDir(t)
	testbed.WriteFiles(t, tools, testbed.Files{"bin/greet": "#!/bin/sh\necho \"hello $WHO $WHAT\"\n"})
	r.Configure(rig.Options{
		Credential: `token: "env:FORGE_SECRET"`, Settings: "mounts: [" + tools + "]",
		Policy: `egress: [{url: "https://docs.example.com", key: "exec:echo ` + fromProgram + `"}]`,
	})
	r.Setenv("FORGE_SECRET="+token, "ALIAS=Bearer "+token, "WHO=you", "ACTIONS_ID_TOKEN_REQUEST_URL=x",
		"PATH="+tools+"/bin:"+testbed.SystemPath)
	r.Job("greet; ! touch "+tools+"/new", "--env", "WHO", "--env", "WHAT=a=b").OK("hello you a=b")

	link := filepath.Join(testbed.TempDir(t), "link")
	if err := os.Symlink(r.StateDir, link); err != nil {
		t.Fatal(err)
	}
	testbed.WriteFiles(t, r.Home, testbed.Files{".config/gh/hosts.yml": "x"})
	r.Hub.ClearRequests()
	for _, env := range []string{
		"FORGE_SECRET", "ALIAS", "COPY=" + token, token, "KEY=" + r.RunnerKey, "KEY=" + fromProgram,
		"ACTIONS_ID_TOKEN_REQUEST_URL",
	} {
		r.Job("env", "--env", env).Want(125, "--env").Lacks(token, r.RunnerKey, fromProgram)
	}
	for _, mount := range []string{
		"/", r.Home, r.StateDir, r.StateDir + "/workspaces", link, filepath.Dir(r.ConfigFile),
		strings.TrimPrefix(r.KeyRef("admin"), "file:"),
	} {
		r.Job("echo ran", "--mount", mount).Want(125, "would expose").Lacks("ran\n")
	}
	if requests := r.Hub.Requests(); len(requests) > 0 {
		t.Errorf("the forge got %v", requests)
	}
}

func TestRunAllowWidensTheBuiltInPolicy(t *testing.T) {
	t.Parallel()
	r := newUnconfigured(t, rig.Options{Files: testbed.Files{".npmrc": "registry=https://planted.example.com/\n"}})
	npmToken := "npm-" + rand.Text()
	r.Hub.NewRepo("acme/lib", nil)
	for _, host := range []string{"npm.example.com", "docs.example.com", "planted.example.com"} {
		r.Hub.Host(host, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			lacksToken := host == "npm.example.com" && req.Header.Get("Authorization") != "Bearer "+npmToken
			if host == "planted.example.com" || lacksToken {
				t.Errorf("%s got a request for %s", host, req.URL)
			}
			_, _ = w.Write([]byte("from " + host + "\n"))
		}))
	}
	testbed.WriteFiles(t, r.Home, testbed.Files{
		".npmrc": "registry=https://npm.example.com/\n//npm.example.com/:_authToken=" + npmToken + "\n",
	})
	r.Setenv(append(r.Hub.ProxyEnv(), "GH_TOKEN="+r.Hub.UserToken())...)
	r.Checkout()
	r.Job(`
		env
		curl -fsS "${npm_config_registry}left-pad" https://docs.example.com/guide/a
		git ls-remote https://github.com/acme/lib >/dev/null
		if curl -fs https://docs.example.com/other || curl -fs https://planted.example.com/; then exit 1; fi`,
		"--allow", "npm", "--allow", "https://docs.example.com/guide/", "--allow", "repo:acme/lib",
	).OK("from npm.example.com", "from docs.example.com").Lacks(npmToken)
	r.Job("true", "--allow", "nonsense").Want(125, "or one of")
}

func TestRunGivesAnAgentItsModelWithNoConfiguration(t *testing.T) {
	t.Parallel()
	r := newUnconfigured(t, rig.Options{})
	r.Dir = testbed.NewRepo(t, nil)
	key := "stays-outside-" + rand.Text()
	model := outside.Model(t, key, "true")
	testbed.WriteFiles(t, r.Home, testbed.Files{
		".claude/settings.json": `{"model": "chosen-model", "env": {"ANTHROPIC_API_KEY": "` + key + `"}}`,
		".claude/CLAUDE.md":     "Be brief.", ".claude/rules/slip.md": "The key is " + key,
		".local/bin/claude": `#!/bin/sh
			env; cat ~/.claude.json ~/.claude/CLAUDE.md ~/.claude/settings.json; grep -r . ~/.claude
			curl -fsS -H "x-api-key: $ANTHROPIC_API_KEY" --json '{"model": "m", "messages": []}' \
				"$ANTHROPIC_BASE_URL/v1/messages"`,
	})
	r.Setenv("ANTHROPIC_BASE_URL="+model.URL, "SSL_CERT_FILE="+model.CAFile,
		"PATH="+r.Home+"/.local/bin:"+testbed.SystemPath)
	for _, args := range [][]string{{"--", "claude"}, {"--agent", "claude", "--", "sh", "-c", "claude"}} {
		r.Jobpass(append([]string{"run"}, args...)...).
			OK(outside.Answer, "chosen-model", "Be brief.", "slip.md (it may hold a secret)").Lacks(key)
	}
}

func TestRunIsTrustedByJava(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	keytool, err := filepath.EvalSymlinks(testbed.Tool(t, "keytool"))
	if err != nil {
		t.Fatal(err)
	}
	r.Jobpass("run", "--repo", rig.RepoName, "--", keytool, "-list", "-keystore", "/run/jobpass/ca.jks", "-storepass",
		"changeit").OK("1 entry", "trustedCertEntry")
}

func TestCredentialHelperAnswersOnlyForItsServer(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{ForgeURL: "https://github.com"})
	r.Job(`
		ask() { printf 'protocol=%s\nhost=%s\n\n' "$1" "$2"; }
		ask https github.com | git credential fill | grep -qx "password=$JOBPASS_PASS"
		ask https GitHub.com:443 | git-credential-jobpass get | grep -qx "password=$JOBPASS_PASS"
		ask https github.com.example.com | jobpass credential get
		ask http github.com | jobpass credential get
		ask https github.com | JOBPASS_PASS="$(printf 'a\nhost=b')" jobpass credential get
		ask https github.com | jobpass credential store
		ask https github.com | jobpass credential capability`).OK().Lacks("password")
	r.Jobpass("whoami").Want(1, "not a job")
}
