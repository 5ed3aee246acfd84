package permit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"jobpass/internal/lockfile"
	"jobpass/internal/upstream"
	"jobpass/policy"
	"jobpass/policy/egress"
)

// Under a locked rule, a permit sends nothing of the request that it is given. It writes its own from the lock,
// follows the registry's redirects itself, and holds back the reply until it has checked it.

const (
	maxLockedRedirects = 8
	// maxIndexPage bounds a page that is held in memory to be cut down. The largest at npm have some 100 MiB.
	maxIndexPage = 256 << 20
	// indexCopies is how many times its size a page takes while it is cut down.
	indexCopies = 2
	// maxFailureText is how much is passed on of a reply that is no success.
	maxFailureText = 4 << 10

	shortNPMIndex = "application/vnd.npm.install-v1+json"
	pythonJSON    = "application/vnd.pypi.simple.v1+json"
)

// decideLocked judges an action under a locked rule, and returns nil for any other. A file whose address or hash
// is not in the lock file is looked up in the registry's index, whatever a filter says of it.
func (j *Job) decideLocked(ctx context.Context, action policy.Action) (*egress.Match, error) {
	a, _ := action.(policy.Egress)
	if onForge(action) || !a.IsLocked(j.Grant()) || !j.Grant().Decide(a, policy.Holdings{}).Allowed() {
		return nil, nil // What the grant does not allow, authorize refuses.
	}
	if err := j.loadLock(j.ctx); err != nil {
		return nil, policy.Unavailable(err)
	}
	match, pages, refusal := j.lock().decide(j.Grant(), a)
	for _, page := range pages {
		if err := j.readIndex(ctx, a.Rule, page); err != nil {
			return nil, err
		}
		if match, _, refusal = j.lock().decide(j.Grant(), a); refusal == nil {
			break
		}
	}
	return &match, j.enforce(ctx, refusal)
}

// decide returns, with a refusal, the unread index pages that might change it.
func (l *jobLock) decide(g *policy.Grant, a policy.Egress) (egress.Match, []egress.Location, *policy.Refusal) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	m, refusal := g.DecideLocked(a, l.packages)
	if refusal == nil {
		return m, nil, nil
	}
	var unread []egress.Location
	for _, page := range l.packages.IndexesFor(g.Egress[a.Rule], a.Location()) {
		if !l.indexed[page] {
			unread = append(unread, page)
		}
	}
	return m, unread, refusal
}

// readIndex asks for a page only for what the lock learns from it on the way.
func (j *Job) readIndex(ctx context.Context, rule int, at egress.Location) error {
	action := policy.Egress{Rule: rule, Scheme: at.Scheme, Host: at.Host, Path: at.Path, Method: http.MethodGet}
	p, err := j.Authorize(ctx, action)
	if err != nil {
		return err
	}
	defer p.Done(policy.Outcome{Result: policy.Succeeded})
	resp, err := p.sendLocked(ctx, action, shortNPMIndex+pythonJSON)
	if err != nil {
		return policy.Unavailable(fmt.Errorf("jobpass: %s cannot be read: %w", at, err))
	}
	resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotFound {
		return policy.Unavailable(fmt.Errorf("jobpass: %s answered with HTTP %d", at, resp.StatusCode))
	}
	return nil
}

// sendLocked gets what the permit's match names. Accept, the client's header, only chooses between two formats.
func (p *Permit) sendLocked(ctx context.Context, action policy.Egress, accept string) (*http.Response, error) {
	header := http.Header{"User-Agent": {"jobpass"}, "Accept": {acceptFor(*p.locked, accept)}}
	if p.locked.Part == egress.File {
		header.Set("Accept-Encoding", "identity") // The hash is of the bytes as they are stored.
	}
	resp, err := p.followRegistry(ctx, action, header)
	switch {
	case err != nil:
		return nil, err
	case resp.StatusCode >= http.StatusBadRequest:
		defer resp.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(resp.Body, maxFailureText)) // The status says enough.
		return withBody(resp, io.NopCloser(bytes.NewReader(text)), int64(len(text))), nil
	case resp.StatusCode != http.StatusOK:
		resp.Body.Close()
		return nil, fmt.Errorf("it answered with HTTP %d, and not with the whole file", resp.StatusCode)
	case action.Method == http.MethodHead || p.locked.Part == egress.Description:
		resp.Header.Del("Accept-Ranges")
		return resp, nil
	}
	defer resp.Body.Close()
	if p.locked.Part == egress.File {
		return p.checkFile(ctx, action, resp)
	}
	return p.narrowIndex(ctx, action, resp)
}

func acceptFor(m egress.Match, asked string) string {
	switch registry := m.Package.Registry; {
	case m.Part != egress.Index:
	case registry == egress.RegistryNPM && strings.Contains(asked, shortNPMIndex):
		return shortNPMIndex + ", application/json;q=0.8, */*;q=0.1"
	case registry == egress.RegistryNPM:
		return "application/json"
	case registry == egress.RegistryPyPI && strings.Contains(asked, pythonJSON):
		return pythonJSON + ", text/html;q=0.1"
	case registry == egress.RegistryPyPI:
		return "text/html"
	}
	return "*/*"
}

// followRegistry sends the action's request, and then goes where the registry redirects. Each further step is
// authorized as any request is, but for the lock: its address is the registry's word.
func (p *Permit) followRegistry(ctx context.Context, action policy.Egress, header http.Header) (*http.Response, error) {
	j, query := p.job, p.locked.Query
	action.Path = p.locked.Path
	for range maxLockedRedirects + 1 {
		r, err := http.NewRequestWithContext(ctx, action.Method, action.Location().String(), nil)
		if err != nil {
			return nil, err
		}
		r.URL.RawQuery, r.Header = query, header.Clone()
		resp, err := j.credentials.SendEgress(j.Grant(), action, r)
		if private, ok := errors.AsType[*upstream.AddressError](err); ok {
			return nil, j.enforce(ctx, j.Grant().RefuseAddress(action, private.Address))
		}
		if err != nil || resp.StatusCode/100 != 3 {
			return resp, err
		}
		_, _ = io.CopyN(io.Discard, resp.Body, maxFailureText) // so that the connection is used again
		resp.Body.Close()
		next, err := r.URL.Parse(resp.Header.Get("Location"))
		if err != nil {
			return nil, errors.New("it redirects to no valid address")
		}
		at, err := egress.Locate(next)
		if err != nil {
			return nil, errors.New("it redirects to an address that cannot be judged")
		}
		action.Scheme, action.Host, action.Path, action.Referred = at.Scheme, at.Host, at.Path, true
		query = next.RawQuery
		step, err := j.authorize(ctx, action, nil)
		if err != nil {
			return nil, err
		}
		step.Done(policy.Outcome{Result: policy.Succeeded})
	}
	return nil, fmt.Errorf("it redirects more than %d times", maxLockedRedirects)
}

// narrowIndex returns an index page without what is not locked, and learns from it where the rest is.
func (p *Permit) narrowIndex(ctx context.Context, action policy.Egress, resp *http.Response) (*http.Response, error) {
	lock := p.job.lock()
	// A page rarely says how long it is, so a large one waits on disk until there is memory for just that much.
	whole, release, err := p.holdBack(ctx, http.MaxBytesReader(nil, resp.Body, maxIndexPage))
	if err != nil {
		return nil, fmt.Errorf("its index page, which may have %s: %w", policy.Size(maxIndexPage), err)
	}
	defer release()
	// The client sees no redirect, so it resolves a relative link against what it asked for.
	at, err := url.Parse(action.Location().String())
	if err != nil {
		return nil, err
	}
	of := p.locked.Package
	page := lockfile.Page{Of: of, At: at, JSON: strings.Contains(resp.Header.Get("Content-Type"), "json")}
	lock.mu.RLock()
	if page.Locked = lock.packages.Named(of); p.locked.Part == egress.CargoConfig {
		page.Locked = lock.packages.All(of.Registry)
	}
	lock.mu.RUnlock()
	var text []byte
	var listed []egress.Package
	busy := p.job.Memory().Inspect(ctx, indexCopies*whole.Size(), func() {
		text = make([]byte, whole.Size())
		if _, err = io.ReadFull(whole, text); err == nil {
			text, listed, err = page.Narrow(text)
		}
	})
	if err = cmp.Or(busy, p.job.cannotHoldBack(err)); err != nil {
		return nil, fmt.Errorf("its index page cannot be read: %w", err)
	}
	lock.mu.Lock()
	defer lock.mu.Unlock()
	for _, file := range listed {
		lock.packages.Learn(file)
	}
	lock.indexed[action.Location()] = true
	resp = withBody(resp, io.NopCloser(bytes.NewReader(text)), int64(len(text)))
	// A cache that outlives the job must not take this page for the registry's.
	resp.Header.Set("Cache-Control", "no-store")
	return resp, nil
}

// withBody returns a reply with the status and type of resp, and another body.
func withBody(resp *http.Response, body io.ReadCloser, size int64) *http.Response {
	header := http.Header{"Content-Length": {fmt.Sprint(size)}}
	for _, name := range []string{"Content-Type", "Retry-After"} {
		if values := resp.Header[name]; values != nil {
			header[name] = values
		}
	}
	return &http.Response{StatusCode: resp.StatusCode, Header: header, Body: body, ContentLength: size}
}
