// Package egressfilter filters what a job sends to anything but its forge.
//
// The grant's rules say where a request may go and what it is for
// (policy.Grant.Route). This package then builds a new request from the parts of
// the client's that the purpose needs, counts it against the job's budget, and
// streams the reply back.
package egressfilter

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"jobpass/broker/permit"
	"jobpass/internal/bodymem"
	"jobpass/internal/mcpguard"
	"jobpass/internal/modelguard"
	"jobpass/policy"
	"jobpass/policy/egress"
)

const (
	// maxAddress bounds a request's path and query.
	maxAddress = 16 << 10
	// maxWrites bounds the tunnels, WebSockets and writing requests of one job,
	// since each is an event in the store.
	maxWrites = 20_000
	// maxDrained is the largest refused upload that is read to its end.
	maxDrained = 64 << 20
)

// A Filter serves one job, and is the gateway's state for it. What it remembers is
// only a cache, so any replica can take over.
type Filter struct {
	index     index
	tokens    pullTokens
	writes    atomic.Int64
	mentioned mentions
}

// New returns the filter for a job.
func New() *Filter { return new(Filter) }

// An exchange is one request of a job, on its way through the filter.
type exchange struct {
	*Filter
	w      http.ResponseWriter
	r      *http.Request
	job    *permit.Job
	action policy.Egress
	// rule and purpose are zero until a rule is found.
	rule    egress.Rule
	purpose egress.Purpose
	// hold is the memory for the request's body, and nil unless that is read whole.
	hold *bodymem.Hold
	// verdict is the guard's on the body of an inference, and nil for any other request.
	verdict *modelguard.Verdict
	// message is the guard's verdict on a message to an MCP server, asked is what an answer to that needs, and outcome
	// is what the server has said to it.
	message *mcpguard.Verdict
	asked   mcpguard.Request
	outcome policy.Outcome
	// sent is set once a request has gone upstream, perhaps with r's body.
	sent bool
}

// Serve answers a request for origin's scheme and host, which the caller has
// checked against every other name in the request. Pass is what the job must
// present, if anything, as its key to a model.
func (f *Filter) Serve(w http.ResponseWriter, r *http.Request, job *permit.Job, origin egress.Location, pass string) {
	x := &exchange{Filter: f, w: w, r: r, job: job}
	defer x.releaseBody()
	err := x.serve(origin, pass)
	if err == nil {
		return
	}
	x.releaseBody()
	// A client that is still uploading would report a broken pipe, and not the reason.
	uploading := !x.sent && r.ContentLength > 0 && r.Header.Get("Expect") == ""
	turnedAway := !x.sent && x.hold != nil && bodymem.IsOverload(err)
	if (uploading || turnedAway) && r.ContentLength <= maxDrained {
		_, _ = io.CopyN(io.Discard, r.Body, maxDrained)
	}
	x.fail(err)
}

// serve returns an error only while the reply has not begun.
func (x *exchange) serve(origin egress.Location, pass string) error {
	if err := x.route(origin); err != nil {
		return err
	}
	if x.r.ContentLength != 0 && !takesBody(x.action.Method) {
		return x.malformed("a " + x.action.Method + " request cannot have a body")
	}
	switch {
	case x.rule.AWS != "":
		return x.aws(pass)
	case x.rule.Model != "":
		return x.model(pass)
	case x.rule.MCP != "":
		return x.mcp()
	case x.rule.Registry != "":
		return x.registry()
	case x.action.FollowsRedirects(x.job.Grant()):
		return x.forgeFile()
	}
	return x.plain()
}

func takesBody(method string) bool {
	return method != http.MethodGet && method != http.MethodHead && method != http.MethodOptions
}

// route finds the rule that allows the request.
func (x *exchange) route(origin egress.Location) error {
	x.action.Host = origin.Host
	if len(x.r.URL.RequestURI()) > maxAddress {
		return x.refuse(policy.RuleEgressSize.Refuse(fmt.Sprintf("an address is limited to %d bytes", maxAddress), ""))
	}
	address := &url.URL{Scheme: origin.Scheme, Host: origin.Host, Path: x.r.URL.Path, RawPath: x.r.URL.RawPath}
	at, err := egress.Locate(address)
	if err != nil {
		return x.malformed(err.Error())
	}
	grant := x.job.Grant()
	at = egress.FromYarn(grant.Egress, secureAPT(grant, at))
	asked := policy.Egress{Scheme: at.Scheme, Host: at.Host, Path: at.Path, Method: x.r.Method}
	upgrades := httpguts.HeaderValuesContainsToken(x.r.Header["Upgrade"], "websocket")
	asked.WebSocket = upgrades && x.r.Method == http.MethodGet
	if x.routeAWS(asked) {
		return nil
	}
	action, purpose, refusal := grant.Route(asked)
	if refusal != nil {
		rule, found := x.findListing(asked)
		if !found {
			x.rule = ruleCovering(grant, at)
			return x.refuse(grant.ExplainLocked(asked, refusal))
		}
		action, purpose = asked, egress.Lookup
		action.Rule, action.Referred = rule, true
	}
	x.action, x.rule, x.purpose = action, grant.Egress[action.Rule], purpose
	return nil
}

// ruleCovering returns a rule that covers at, so that a refusal can speak its protocol.
func ruleCovering(grant *policy.Grant, at egress.Location) egress.Rule {
	for _, rule := range grant.Egress {
		if _, ok := rule.Base().Below(at); ok && rule.Registry+rule.Model+rule.MCP != "" {
			return rule
		}
	}
	return egress.Rule{}
}

// secureAPT turns the plain HTTP of a stock sources.list into the HTTPS of its rule.
func secureAPT(grant *policy.Grant, at egress.Location) egress.Location {
	if name, ok := strings.CutSuffix(at.Host, ":80"); ok && at.Scheme == "http" {
		secure := egress.Location{Scheme: "https", Host: name + ":443", Path: at.Path}
		if ruleCovering(grant, secure).Registry == egress.RegistryAPT {
			return secure
		}
	}
	return at
}

// request starts the upstream request, with those of the client's headers that are listed.
func (x *exchange) request(query string, headers ...[]string) *http.Request {
	out := newRequest(x.r.Context(), x.action.Method, x.action.Location(), query)
	for _, names := range headers {
		for _, name := range names {
			if values := x.r.Header[name]; values != nil {
				out.Header[name] = values
			}
		}
	}
	if x.rule.Key != "" {
		// A reply that echoed the key in ranges would pass the scrubber piece by piece.
		out.Header.Del("Range")
		out.Header.Del("If-Range")
		out.Header.Del(x.rule.Header)
	}
	return out
}

func newRequest(ctx context.Context, method string, at egress.Location, query string) *http.Request {
	u := &url.URL{Scheme: at.Scheme, Host: at.Authority(), RawPath: at.Path, RawQuery: query}
	u.Path, _ = url.PathUnescape(at.Path) // Locate has checked the escapes
	return (&http.Request{Method: method, URL: u, Header: http.Header{}}).WithContext(ctx)
}
