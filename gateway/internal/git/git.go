// Package git filters git's smart HTTP protocol. A fetch is parsed, encoded afresh
// and streamed. A push is read whole and judged, refs first and then content, before
// a byte of it goes upstream.
package git

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"jobpass/broker/permit"
	"jobpass/gateway/internal/lfs"
	"jobpass/gateway/internal/remote"
	"jobpass/internal/gitwire"
	"jobpass/internal/mirror"
	"jobpass/policy"
)

// Options configure a Filter.
type Options struct {
	// MirrorDir holds the content guard's mirrors. Several processes may share it.
	// Without one, every push is refused.
	MirrorDir string
	// MirrorSize is the number of bytes past which mirrors are evicted.
	MirrorSize int64
	// Clones, unless nil, are what mirrors start from.
	Clones mirror.Clones
	Log    *slog.Logger
}

// A Filter serves git and Git LFS to jobs.
type Filter struct {
	mirrors   *mirror.Cache
	spoolDir  string
	log       *slog.Logger
	warmDelay time.Duration
	warmSlots *semaphore.Weighted
	maxPushed int64

	ctx     context.Context
	cancel  context.CancelFunc
	warming sync.WaitGroup
	// mu keeps Warm from starting work once Close waits.
	mu sync.Mutex
}

// New returns a Filter. It touches no file until a mirror is needed.
func New(o Options) (*Filter, error) {
	f := &Filter{log: o.Log, warmDelay: warmDelay, warmSlots: semaphore.NewWeighted(maxWarming), maxPushed: maxPushed}
	if f.log == nil {
		f.log = slog.New(slog.DiscardHandler)
	}
	if o.MirrorDir != "" {
		dir, err := filepath.Abs(o.MirrorDir)
		if err != nil {
			return nil, fmt.Errorf("the folder for mirrors: %w", err)
		}
		f.mirrors, f.spoolDir = mirror.NewCache(dir, o.MirrorSize, f.log), dir
		f.mirrors.Borrow(o.Clones)
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	return f, nil
}

// Close stops background work and waits for it.
func (f *Filter) Close() {
	f.mu.Lock()
	f.cancel()
	f.mu.Unlock()
	f.warming.Wait()
	if f.mirrors != nil {
		f.mirrors.Close()
	}
}

// A clientRequest is one request, for a repository that the job may at least read.
type clientRequest struct {
	*Filter
	*Session
	w    http.ResponseWriter
	r    *http.Request
	ctx  context.Context
	repo *remote.Repo
}

// A route is all that may follow a repository's name, Git LFS apart. The dumb
// protocol and upload-archive are not among them.
type route struct {
	method, path, query string
	writes              bool
	serve               func(*clientRequest) error
}

var routes = []route{
	{http.MethodGet, "/info/refs", "service=" + gitwire.UploadPack, false, (*clientRequest).advertiseFetch},
	{http.MethodPost, "/" + gitwire.UploadPack, "", false, (*clientRequest).fetch},
	{http.MethodGet, "/info/refs", "service=" + gitwire.ReceivePack, true, (*clientRequest).advertisePush},
	{http.MethodPost, "/" + gitwire.ReceivePack, "", true, (*clientRequest).push},
}

// Serve answers a request for path, the escaped path below the forge's URL.
func (f *Filter) Serve(w http.ResponseWriter, r *http.Request, s *Session, path string) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	c := &clientRequest{Filter: f, Session: s, w: w, r: r, ctx: r.Context()}
	if err := c.route(strings.TrimPrefix(path, "/")); err != nil {
		http.Error(w, remote.Message(err), policy.Status(err, w.Header()))
	}
}

func (c *clientRequest) route(path string) (err error) {
	for _, route := range routes {
		name, ok := strings.CutSuffix(path, route.path)
		if !ok || c.r.Method != route.method || c.r.URL.RawQuery != route.query {
			continue
		}
		if c.repo, err = c.find(name, route.writes); err != nil {
			return err
		}
		if route.writes {
			c.ctx = permit.ForPush(c.ctx)
		}
		return route.serve(c)
	}
	if i := strings.LastIndex(path, "/info/lfs/"); i >= 0 {
		repo, err := c.find(path[:i], false)
		if err != nil {
			lfs.Fail(c.w, err)
		} else {
			c.lfs.Serve(c.w, c.r, repo, rootOf(c.r)+"/"+path[:i]+"/info/lfs", path[i+len("/info/lfs"):])
		}
		return nil
	}
	reason := "a job reaches the forge's web address only to fetch and push with git's smart protocol and Git LFS"
	hint := "clone the repository, or use the API"
	return c.refuse("fetch", policy.RuleGitRoute.Refuse(reason, hint).At(c.r.Method+" /"+path))
}

// find returns the repository of an escaped name. Upstream is then addressed by the
// grant's spelling, or for another repository by the checked name escaped anew.
func (c *clientRequest) find(escaped string, writes bool) (*remote.Repo, error) {
	g, action := c.job.Grant(), "fetch"
	if writes {
		action = "push"
	}
	name, err := url.PathUnescape(escaped)
	name = strings.TrimSuffix(name, ".git")
	if err == nil {
		err = g.Forge.CheckRepo(name)
	}
	// Only a local folder's own name may end in ".git", to which its address adds another.
	if err == nil && !g.Forge.Local() && strings.HasSuffix(strings.ToLower(name), ".git") {
		err = fmt.Errorf("%q is not a repository name; end its address in one .git", name)
	}
	if err != nil {
		return nil, c.refuse(action, policy.RuleMalformed.Refuse(err.Error(), "").At(escaped))
	}
	repo := c.Session.repo
	if !g.IsRepo(name) {
		repo = &remote.Repo{Job: c.job, Name: name}
	}
	refusal := g.Decide(policy.Fetch{Repo: repo.Name}, policy.Holdings{}).Refusal
	if writes {
		refusal = repo.Writable()
	}
	if refusal != nil {
		return nil, c.refuse(action, refusal)
	}
	return repo, nil
}

func (c *clientRequest) refuse(action string, refusal *policy.Refusal) error {
	return remote.Refuse(c.ctx, c.job, action, refusal)
}

func mediaType(service, kind string) string { return "application/x-" + service + "-" + kind }
