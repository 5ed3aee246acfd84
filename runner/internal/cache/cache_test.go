package cache

import (
	"cmp"
	"crypto/rand"
	"io"
	"maps"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"jobpass/internal/secret"
	"jobpass/internal/testbed"
)

// An origin is a real repository behind git's own HTTP server, which wants a pass.
type origin struct {
	t        *testing.T
	dir      string
	format   string
	source   Source
	cache    Cache
	requests atomic.Int64
	// intercept, if set, sees each request for a pack, and reports whether it has answered.
	intercept atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

func newOrigin(t *testing.T) *origin {
	o := &origin{t: t, dir: testbed.NewRepo(t, nil), cache: Cache{testbed.TempDir(t)}}
	backend := &cgi.Handler{
		Path: testbed.Tool(t, "git"), Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: []string{"GIT_PROJECT_ROOT=" + o.dir, "GIT_HTTP_EXPORT_ALL=1"},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.requests.Add(1)
		if r.Header.Get("Authorization") != "Bearer good" {
			http.Error(w, "this pass is unknown", http.StatusForbidden)
			return
		}
		isDownload := r.Method == http.MethodPost && r.Header.Get("Git-Protocol") == ""
		if intercept := o.intercept.Load(); isDownload && intercept != nil && (*intercept)(w, r) {
			return
		}
		backend.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	o.source = Source{Key: "key", URL: server.URL + "/.git", Pass: secret.New("good"), DefaultBranch: "main"}
	return o
}

func (o *origin) git(args ...string) string { return testbed.Git(o.t, o.dir, args...) }

func (o *origin) list() *Listing {
	o.t.Helper()
	listing, err := o.cache.List(o.t.Context(), o.source)
	if err != nil {
		o.t.Fatal(err)
	}
	return listing
}

func (o *origin) lend(packs string) (Loan, error) {
	listing, err := o.cache.List(o.t.Context(), o.source)
	if err != nil {
		return Loan{}, err
	}
	return o.cache.Lend(o.t.Context(), listing, packs)
}

// copy returns a new repository that has the cache's packs.
func (o *origin) copy() (string, Loan) {
	o.t.Helper()
	dir := testbed.TempDir(o.t)
	testbed.Git(o.t, dir, "init", "-q", "--bare", "--template=", "--object-format="+cmp.Or(o.format, "sha1"))
	loan, err := o.lend(filepath.Join(dir, "objects", "pack"))
	if err != nil {
		o.t.Error(err)
	}
	return dir, loan
}

func (o *origin) manifest() *manifest {
	o.t.Helper()
	m, err := readManifest(o.cache.folderOf(o.source.Key))
	if err != nil {
		o.t.Fatal(err)
	}
	return m
}

// addLargeFile makes the next pack one that is shared.
func (o *origin) addLargeFile() {
	data := make([]byte, 2*minCopied)
	_, _ = rand.Read(data)
	testbed.Commit(o.t, o.dir, "Large", testbed.Files{"large": string(data)})
}

// check fails unless a copy has exactly what the branches and tags reach.
func (o *origin) check(after string) (dir string) {
	o.t.Helper()
	dir, contents := o.copy()
	refs := testbed.Refs(o.t, o.dir)
	maps.DeleteFunc(refs, func(ref, _ string) bool { return strings.HasPrefix(ref, "refs/pull/") })
	set := func(lines string) map[string]bool {
		ids := map[string]bool{}
		for id := range strings.FieldsSeq(lines) {
			ids[id] = true
		}
		return ids
	}
	want := set(testbed.Git(o.t, o.dir, "rev-list", "--objects", "--no-object-names", "--branches", "--tags"))
	got := set(testbed.Git(o.t, dir, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)"))
	if !maps.Equal(refs, contents.Refs) || !maps.Equal(got, want) {
		o.t.Errorf("after %s the copy has the refs %v and %d objects, want %v and %d",
			after, contents.Refs, len(got), refs, len(want))
	}
	return dir
}

func TestACopyHoldsWhatAFreshCloneWould(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	git := o.git
	git("switch", "-q", "--detach")
	testbed.Commit(t, o.dir, "Proposed", testbed.Files{"fork": "1"})
	git("update-ref", "refs/pull/1/head", "HEAD")
	o.check("a first clone with a detached HEAD")

	git("switch", "-q", "main")
	testbed.Commit(t, o.dir, "A slip", testbed.Files{"password": "1"})
	o.check("a new commit")
	git("reset", "-q", "--hard", "HEAD~")
	o.check("a rewind")

	git("switch", "-qc", "topic")
	testbed.Commit(t, o.dir, "Topic", testbed.Files{"topic": "1"})
	git("tag", "-am", "Note", "v1", "main")
	o.check("a new branch and tag")
	git("tag", "-d", "v1")
	o.check("the deletion of a tag whose commit stays")
	git("branch", "-m", "topic", "topic/renamed")
	o.check("a rename")
	git("switch", "-q", "main")
	git("branch", "-D", "topic/renamed")
	o.check("the deletion of a branch")
	git("update-ref", "-d", "refs/heads/main")
	o.check("the deletion of everything")
}

func TestAWarmLoanTakesOneRequestAndOutlivesTheCache(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.addLargeFile()
	o.copy()
	o.requests.Store(0)
	dir, loan := o.copy()
	if n := o.requests.Load(); n != 1 {
		t.Errorf("it took %d requests", n)
	}
	files, _ := filepath.Glob(dir + "/objects/pack/*")
	var linked []string
	for _, file := range files {
		if info, err := os.Lstat(file); err != nil || info.Sys().(*syscall.Stat_t).Nlink != 1 {
			linked = append(linked, filepath.Base(file))
		}
	}
	if !slices.Equal(linked, loan.Shared) || (len(linked) == 1) != canShare {
		t.Errorf("of %v, the links are %v, and the loan names %v", files, linked, loan.Shared)
	}
	o.cache.Clear()
	testbed.Git(t, dir, "fsck", o.git("rev-parse", "main"))
}

func TestAWarmCacheGivesNothingWithoutAPass(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.copy()
	o.source.Pass = secret.New("ended")
	packs := testbed.TempDir(t)
	_, err := o.lend(packs)
	copied, _ := os.ReadDir(packs)
	if err == nil || !strings.Contains(err.Error(), "this pass is unknown") || len(copied) > 0 {
		t.Errorf("copied %v, with the error %v", copied, err)
	}
	o.source.Pass = secret.New("good")
	o.requests.Store(0)
	if o.copy(); o.requests.Load() != 1 {
		t.Error("the refusal cost the next job its cache")
	}
}

func TestTheLeastRecentlyUsedGoFirst(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.copy()
	old, _ := filepath.Glob(o.cache.Dir + "/*")
	if err := os.Chtimes(old[0], time.Time{}, time.Now().Add(-time.Hour)); err != nil {
		t.Fatal(err)
	}
	o.source.Key = "another"
	o.copy()
	o.cache.evict(total(packsIn(packDir(old[0]))) * 3 / 2)
	if left, _ := filepath.Glob(o.cache.Dir + "/*"); len(left) != 1 || left[0] == old[0] {
		t.Errorf("%v is left, and %v was the older", left, old)
	}
}

func TestClearLeavesWhatIsNotTheCaches(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.copy()
	testbed.WriteFiles(t, o.cache.Dir, testbed.Files{"project/notes": ""})
	o.cache.Clear()
	if left, _ := filepath.Glob(o.cache.Dir + "/*/*"); len(left) != 1 || filepath.Base(left[0]) != "notes" {
		t.Errorf("%v is left", left)
	}
}

func FuzzParseRefs(f *testing.F) {
	id := strings.Repeat("a", 40)
	f.Add("003d" + id + " refs/heads/main\n0000")
	f.Add("0032" + id + " HEAD\n0000")
	f.Add("000cERR nope0000")
	f.Add("0004")
	f.Fuzz(func(t *testing.T, body string) {
		refs, err := parseRefs(strings.NewReader(body))
		if err == nil && !strings.Contains(body, "0000") {
			t.Error("a list without its end was accepted")
		}
		for name, id := range refs {
			if !strings.HasPrefix(name, "refs/") || !strings.Contains(body, id+" "+name) {
				t.Errorf("made up %q at %q", name, id)
			}
		}
	})
}

func TestThePassFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	elsewhere := strings.TrimSuffix(o.source.URL, "/.git")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, elsewhere+r.RequestURI, http.StatusTemporaryRedirect)
	}))
	defer server.Close()
	o.source.URL = server.URL + "/.git"
	if _, err := o.lend(testbed.TempDir(t)); err == nil || o.requests.Load() > 0 {
		t.Errorf("the other server got %d requests, and the error is %v", o.requests.Load(), err)
	}
}

func TestTheUsersSettingsDoNotSteerTheClone(t *testing.T) {
	o, home := newOrigin(t), testbed.TempDir(t)
	redirect := "[url \"" + o.source.URL + "/elsewhere\"]\ninsteadOf = " + o.source.URL + "\n"
	testbed.WriteFiles(t, home, testbed.Files{".gitconfig": redirect})
	t.Setenv("HOME", home)
	o.check("a rewrite in the user's settings")
}
