package e2e

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/clouds"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/fakelab"
	"jobpass/internal/testbed/issuer"
	"jobpass/internal/testbed/outside"
	"jobpass/internal/testbed/rig"
)

// A fullRig is a user in a checkout, whose policies use every kind of rule, on GitHub and on GitLab. None of its
// servers keeps a connection for the next request, since that would look like a leak.
type fullRig struct {
	usersTree
	// manual is an address that may be added to a live job.
	manual string
	// useRules is a script that uses each rule, and leaves a reply that never ends open under each that allows one.
	useRules string
	// signer is the public key of the signatures, and scratch the temporary folder of every command.
	signer, scratch string
}

func closing(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		serve(w, r)
	}
}

// serveAnyRule stands for a registry, an API, an MCP server, S3 and STS.
func serveAnyRule(w http.ResponseWriter, r *http.Request) {
	isMCP := r.URL.Path == "/mcp"
	switch {
	case r.PostFormValue("Action") == "AssumeRole":
		clouds.GiveSession(w, time.Hour)
	case isMCP && r.Method == http.MethodPost:
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"hello"}]}}`)
	case isMCP || strings.HasSuffix(r.URL.Path, "/endless"):
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, ":"+strings.Repeat(" ", 8<<10)+"\n\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	default:
		_, _ = io.WriteString(w, "hello")
	}
}

const fullPolicy = `keep_home: true, ttl: 1h, may_allow: ["%[6]s/"], egress: [
	{registry: npm, url: %[1]q, locked: true},
	{url: %[2]q, key: %[5]q, env: API_TOKEN, paths: ["POST /search", "GET /endless"]},
	{mcp: "%[3]s/mcp", name: tickets, key: %[5]q, tools: [get_*]},
	{aws: s3, url: %[4]q, region: us-east-1, role: %[7]q, credentials: %[8]q,
	 actions: ["s3:GetObject"], resources: ["arn:aws:s3:::data/*"]}]`

const useRules = `get() { curl -sS --fail-with-body --noproxy '' "$@"; }
	hello() { get "$@" | grep -q hello; }
	hold() { : >/tmp/held; get -D /tmp/held "$@" >/dev/null 2>&1 & until grep -q 200 /tmp/held; do sleep 0.05; done; }
	aws="--aws-sigv4 aws:amz:us-east-1:s3 -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY
		-H x-amz-content-sha256:UNSIGNED-PAYLOAD"
	hello %[1]s/top/-/top-1.0.0.tgz && ! hello %[1]s/other/-/other-1.0.0.tgz 2>/dev/null &&
	hello -d x %[2]s/search && hold %[2]s/endless &&
	hello -d '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_a"}}' %[3]s/mcp &&
	hold -H 'Accept: text/event-stream' %[3]s/mcp &&
	hello $aws %[4]s/data/a && hold $aws %[4]s/data/endless && echo "every rule" works`

func newFullRig(t *testing.T) fullRig {
	files := testbed.Files{"package-lock.json": packageLock("top"), ".gitignore": ".env\n", "main.go": "committed\n"}
	f := fullRig{usersTree: usersTree{rig.New(t, rig.Options{Files: files}), t}, scratch: testbed.TempDir(t)}
	f.Checkout()
	f.sh("echo edited >main.go; echo notes >notes.txt; echo KEY=dummy >.env")
	f.Setenv("TMPDIR=" + f.scratch)
	f.Hub.Intercept(fakehub.Any, func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Connection", "close")
		return false
	})

	lab, idp := fakelab.New(t, fakelab.Options{}), issuer.New(t)
	lab.NewProject("lab/widgets")
	idp.SignInAs(issuer.Claims{"sub": "1", "email": "one@example.com"})
	target, err := url.Parse(lab.URL)
	if err != nil {
		t.Fatal(err)
	}
	labURL := outside.Serve(t, closing(httputil.NewSingleHostReverseProxy(target).ServeHTTP)).URL

	host := func() string { return outside.Serve(t, closing(serveAnyRule)).URL }
	registry, api, mcp, s3 := host(), host(), host(), host()
	f.manual, f.useRules = host(), fmt.Sprintf(useRules, registry, api, mcp, s3)
	rules := fmt.Sprintf(fullPolicy, registry, api, mcp, s3, f.Secret("api", egressKey), f.manual, clouds.Role,
		f.Secret("aws", clouds.KeyID+":"+clouds.SecretKey))
	rules = strings.Join(strings.Fields(rules), " ")
	key := testbed.TempDir(t) + "/key"
	f.signer = testbed.NewSSHKey(t, key, "")
	f.WriteConfig(fmt.Sprintf(`forges:
- {name: github, kind: github, url: %q, app: {id: %s, key: "file:%s"}, %s}
- {name: lab, kind: gitlab, url: %q, token: %q}
identities:
- {name: admin, kind: key, role: admin, key: %q}
- {name: runner, kind: key, key: %q, jobs_per_minute: 1000000}
- {name: people, kind: oidc, issuer: %q, audience: %s, own_issuer: true, subject: email, jobs_per_minute: 1000000}
policies:
- {name: own, identity: local, forge: github, repos: [acme/*], %[11]s}
- {name: ci, identity: runner, forge: github, repos: [acme/*], %[11]s}
- {name: people, identity: people, forge: github, repos: [acme/*], %[11]s}
- {name: lab, identity: people, forge: lab, repos: [lab/*]}
`, f.Hub.URL, fakehub.AppID, f.Hub.AppKeyFile, signingAs(key), labURL, f.Secret("lab", fakelab.Token),
		f.KeyRef("admin"), f.KeyRef("runner"), idp.URL, issuer.Audience, rules))
	return f
}

// holders lists the processes that were started for the rig's jobs, or that see a mount of theirs. A mount that
// was left on the host shows as one of the test's own process.
func (f fullRig) holders(except ...*testbed.Process) (found []string) {
	mentions := func(file string) bool {
		text, _ := os.ReadFile(file)
		return strings.Contains(string(text), f.StateDir) || strings.Contains(string(text), f.Dir)
	}
	hasMount := map[string]bool{}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		isExcepted := func(p *testbed.Process) bool { return filepath.Base(dir) == strconv.Itoa(p.Cmd.Process.Pid) }
		namespace, err := os.Readlink(dir + "/ns/mnt")
		if err != nil || slices.ContainsFunc(except, isExcepted) {
			continue
		}
		if _, known := hasMount[namespace]; !known {
			hasMount[namespace] = mentions(dir + "/mountinfo")
		}
		if hasMount[namespace] || mentions(dir+"/environ") || mentions(dir+"/cmdline") {
			line, _ := os.ReadFile(dir + "/cmdline")
			found = append(found, string(line))
		}
	}
	return found
}

// awaitQuiet waits until no process and no mount of a job is left.
func (f fullRig) awaitQuiet(except ...*testbed.Process) {
	f.t.Helper()
	var left []string
	defer func() {
		if len(left) > 0 {
			f.t.Logf("left are %q", left)
		}
	}()
	testbed.Eventually(f.t, "the jobs' processes and mounts to go", func() bool {
		left = f.holders(except...)
		return len(left) == 0
	})
}

// lasting matches the files of a state folder that "jobs prune" is meant to leave. There is a fixed number of them
// for each repository or tree, or a limit, except that what was set aside may be the user's own.
var lasting = regexp.MustCompile(`^(runs\.db$|state\.key$|notes/|mirrors/|repositories/\w+\.json$|set-aside/|` +
	`trees/\w+(/runner|/secret-targets)?$)`)

// wantOnlyLastingFiles prunes the state folder, and fails for any other file that is left there or in the scratch.
func (f fullRig) wantOnlyLastingFiles() {
	f.t.Helper()
	f.Jobpass("jobs", "prune", "--yes").OK()
	for _, dir := range []string{f.StateDir, f.scratch} {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			name := strings.TrimPrefix(path, dir+"/")
			isFrame := path == dir || (dir == f.StateDir && entry.IsDir() && !strings.Contains(name, "/"))
			isDraft := strings.Contains(name, "tmp/")
			if err != nil || (!isFrame && (!lasting.MatchString(name) || isDraft)) {
				f.t.Errorf("%s is left: %v", path, err)
			}
			return nil
		})
	}
}

// wantNoUsedToken fails for a live token that was ever used. Nobody has one whose answer a kill cut off.
func (f fullRig) wantNoUsedToken() {
	f.t.Helper()
	testbed.Eventually(f.t, "every token that was used to be revoked", func() bool {
		requests := f.Hub.Requests()
		return !slices.ContainsFunc(f.Hub.LiveTokens(), func(token fakehub.Token) bool {
			return slices.ContainsFunc(requests, func(r fakehub.Request) bool { return r.Token == token.Value })
		})
	})
}
