package permit

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"

	"jobpass/internal/jsontree"
	"jobpass/policy"
)

// maxJSON bounds a body that the permit inspects. It is the largest that a filter takes, with every byte escaped.
const maxJSON = 8 << 20

// forgeHeaders are all that a request for one of the forge's routes may have.
var forgeHeaders = []string{
	"Accept", "Content-Type", "User-Agent", "If-None-Match", "If-Modified-Since",
	"Git-Protocol", "X-Github-Api-Version", "Graphql-Features",
}

// sendToForge sends r with the forge's credential if one of the action's routes names it. Failing that, r must be for
// an address that the forge itself has given.
func (p *Permit) sendToForge(r *http.Request) (*http.Response, error) {
	p.mu.Lock()
	name, judged := p.repoName, p.verdict != nil
	p.mu.Unlock()
	if _, uploads := p.action.(policy.UploadLargeFile); uploads && !judged {
		return nil, p.job.refuseUnjudged(r.Context(), p.action)
	}
	route, found := p.job.Grant().FindRoute(p.action, policy.ForgeRequest{Method: r.Method, URL: r.URL, RepoName: name})
	if !found {
		return p.followLink(r)
	}
	for header := range r.Header {
		if !slices.Contains(forgeHeaders, header) {
			return nil, p.refuse(r.Context(), "the header "+header)
		}
	}
	writes, err := p.checkBody(route, r, name)
	if err == nil && writes {
		err = p.takeWrite(r.Context())
	}
	if err != nil {
		return nil, err
	}
	resp, err := p.job.credentials.SendToForge(p.action, r)
	if err != nil {
		return nil, err
	}
	if route.Kind == policy.RouteBatch && resp.StatusCode/100 == 2 {
		if err := p.noteBatch(r.Context(), resp); err != nil {
			return nil, err
		}
	}
	p.learnFrom(resp, route, r, name)
	return resp, nil
}

// checkBody holds the body of r to the route and the action, and reports whether r is the action's write.
func (p *Permit) checkBody(route policy.ForgeRoute, r *http.Request, repoName string) (writes bool, err error) {
	ctx, writes := r.Context(), route.Kind == policy.RouteWrite
	var body []byte
	switch {
	case route.Kind == policy.RoutePush:
		if !p.attachVerdict(r) {
			return false, p.job.refuseUnjudged(ctx, p.action)
		}
		return true, nil
	case route.Kind == policy.RouteGraphQL:
		return p.checkGraphQL(r, repoName)
	case route.TakesJSON():
		if body, _ = readJSON(r); body == nil || !route.AllowsBody(p.action, body) {
			return false, p.refuse(ctx, "this body")
		}
	case hasBody(r) && r.Method != http.MethodPost:
		// The one POST that is left asks git for objects, which changes nothing, whatever it says.
		return false, p.refuse(ctx, "a body with "+r.Method)
	}
	request := policy.ForgeRequest{Method: r.Method, URL: r.URL, RepoName: repoName}
	return writes, p.checkIDs(ctx, p.job.Grant().IDChecks(p.action, route, request, body))
}

// checkIDs has the forge confirm that the ids in a write stand for what the action names.
func (p *Permit) checkIDs(ctx context.Context, checks []policy.IDCheck) error {
	for _, check := range checks {
		reply, err := p.lookUp(ctx, check.URL, check.Query)
		if err != nil {
			return &NotSentError{err}
		}
		if !check.Holds(reply) {
			return p.refuse(ctx, "the id of a label or comment that it does not name")
		}
	}
	return nil
}

// readJSON returns the body of r, or nil unless that is one JSON object with no key twice. It pins the body, so that
// the forge gets the same bytes and reads them as JSON too.
func readJSON(r *http.Request) ([]byte, *jsontree.Value) {
	contentType := r.Header["Content-Type"]
	isJSON := len(contentType) == 1 && slices.Contains(jsonTypes, strings.ToLower(contentType[0]))
	if !isJSON || !hasBody(r) {
		return nil, nil
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxJSON+1))
	if err != nil || len(body) > maxJSON {
		return nil, nil
	}
	doc, err := jsontree.Parse(body)
	if err != nil {
		return nil, nil
	}
	setBody(r, body)
	return body, doc
}

var jsonTypes = []string{"application/json", "application/vnd.git-lfs+json"}

func setBody(r *http.Request, body []byte) {
	if r.Body != nil {
		r.Body.Close()
	}
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	r.Body, _ = r.GetBody()
	r.ContentLength = int64(len(body))
}

// learnFrom takes from the forge's own reply what later requests are held to.
func (p *Permit) learnFrom(resp *http.Response, route policy.ForgeRoute, r *http.Request, repoName string) {
	succeeded := resp.StatusCode/100 == 2
	if _, opens := p.action.(policy.OpenPullRequest); opens && succeeded {
		p.noteOpened(resp, route)
	}
	switch route.Kind {
	case policy.RouteDownload:
		p.noteRedirect(r, resp)
	case policy.RouteRefs:
		if succeeded {
			p.readRefs(resp)
		}
	case policy.RouteWrite, policy.RoutePush:
		if resp.StatusCode/100 == 3 || resp.StatusCode == http.StatusNotFound {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.missedName = repoName
		}
	}
}
