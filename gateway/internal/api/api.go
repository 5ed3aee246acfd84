// Package api filters a job's requests to its forge's API.
//
// A job reads its repository's code, issues, pull requests and checks; opens a
// pull request from a branch that it owns; and edits, comments on and closes its
// own. All that it may ask is in tables: the routes of each forge's dialect,
// mutations, and the allowlist of package graphql.
//
// No byte of a request is passed on. The path, the query, the headers and the
// body are parsed, and the upstream request is built from what was understood.
// On the way back, a REST reply goes through a scrubber, and a GraphQL reply is
// checked to be about the job's repository.
package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"jobpass/broker/permit"
	"jobpass/internal/bodymem"
	"jobpass/internal/jsontree"
	"jobpass/internal/scan"
	"jobpass/policy"
)

const (
	// maxBody leaves room for GitHub's longest text, 65,536 characters, with every
	// one of them escaped as a surrogate pair.
	maxBody = 1 << 20
	// maxTarget bounds a request's path and query together.
	maxTarget = 8 << 10
	// maxReply bounds a reply that is parsed whole, and one object of a streamed reply.
	maxReply = 16 << 20
	// writeTimeout is how long the forge has to answer a write.
	writeTimeout = time.Minute
)

// Serve answers one request of the job. path is the escaped path below the API's
// root, and base is that root as the client addresses it.
func (s *Session) Serve(w http.ResponseWriter, r *http.Request, path, base string) {
	grant := s.job.Grant()
	c := &clientRequest{
		w: w, r: r, ctx: r.Context(), base: base, asked: r.Method + " " + path,
		job: s.job, grant: grant, dialect: dialects[grant.Forge.Kind], session: s,
	}
	c.hold = s.job.Memory().Hold(c.ctx, maxBody+maxReply)
	defer c.hold.Release()
	if err := c.serve(path); err != nil {
		c.fail(err)
	}
}

// A clientRequest is one request on its way through the filter.
type clientRequest struct {
	w       http.ResponseWriter
	r       *http.Request
	ctx     context.Context
	session *Session
	job     *permit.Job
	grant   *policy.Grant
	base    string
	// dialect is nil for a forge without an API, which the grant refuses first.
	dialect *dialect
	// secrets are the values that the job was handed, which no text of its may hold.
	secrets *scan.Secrets
	// hold is the memory for the request's body, and for the one reply at a time that is held.
	hold *bodymem.Hold
	// wrote is set once a write is under way. Its reply never waits for memory, since a client that was told to try
	// again would write twice.
	wrote bool
	// asked names the request in a refusal. It is the job's own text.
	asked string
	// graphQL is set once errors must take GraphQL's shape.
	graphQL bool
	// ofFork is set once the request is known to be about the job's fork. Any other is about its base repository.
	ofFork bool

	target
}

func (c *clientRequest) serve(path string) (err error) {
	if c.secrets, err = c.job.Secrets(c.ctx); err != nil {
		return err
	}
	if refusal := c.grant.Decide(policy.ReadAPI{}, policy.Holdings{}).Refusal; refusal != nil {
		return unrecorded{refusal}
	}
	if len(path)+len(c.r.URL.RawQuery) > maxTarget {
		return refuse(policy.RuleSize, fmt.Sprintf("an API address is limited to %d bytes", maxTarget), "")
	}
	if c.r.Header.Get("Sudo") != "" {
		return errSudo()
	}
	if c.target, err = c.resolve(c.r.Method, path); err != nil {
		return err
	}
	if c.ofFork && c.r.Method != http.MethodGet && c.route.pattern != c.dialect.opensInFork {
		return c.refuseWriteToFork()
	}
	if c.query, err = c.route.parseQuery(c.r.URL.RawQuery); err != nil {
		return err
	}
	if err := c.session.serving.Acquire(c.ctx, 1); err != nil {
		return err
	}
	defer c.session.serving.Release(1)
	return c.route.serve(c)
}

// decode reads the request's body, which must be JSON of exactly into's shape.
func (c *clientRequest) decode(into any) error {
	body, err := io.ReadAll(c.hold.Reader(http.MaxBytesReader(c.w, c.r.Body, maxBody)))
	if bodymem.IsOverload(err) {
		return err
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(policy.RuleSize, fmt.Sprintf("an API request is limited to %d bytes", maxBody), "")
	}
	if err != nil {
		return malformed("the request's body was cut short")
	}
	return decodeInput(body, into)
}

func decodeInput(body []byte, into any) error {
	err := jsontree.Unmarshal(body, into)
	if unknown, ok := errors.AsType[*jsontree.UnknownFieldError](err); ok {
		reason := fmt.Sprintf("a job may not set %q here", unknown.Name)
		return refuse(policy.RuleAPIField, reason, "allowed: "+unknown.Known)
	}
	if err != nil {
		return malformed("the request's JSON " + err.Error())
	}
	return nil
}

// A target is a path and a query that were matched to a route.
type target struct {
	route *route
	// inRepo is set when path is below the repository rather than the API's root.
	inRepo bool
	// path is encoded anew from the route and its values.
	path string
	// number and id are the values of {number} and {id}, and name is that of the
	// last other placeholder.
	number int
	id     int64
	name   string
	query  url.Values
}
