// Package client calls the control API of a jobpass broker, and owns its wire types.
//
// A runner proves who it is with an identity and gets two tokens for each job. The
// pass goes into the sandbox, unless the runner carries the sandbox's connections
// with [Client.Tunnel]. The handle stays with the runner, which uses it to send
// heartbeats, to hear of the job's end, and to end it.
package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"jobpass/internal/safetext"
	"jobpass/policy"
)

const (
	maxReply   = 64 << 20
	maxProblem = 64 << 10
	// maxQuoted is how much an error quotes of a reply that is not the broker's.
	maxQuoted    = 200
	dialTimeout  = 10 * time.Second
	replyTimeout = 90 * time.Second
	// Wait pauses for up to firstPause before it asks again, and after each failure
	// twice as long, up to lastPause.
	firstPause = 100 * time.Millisecond
	lastPause  = 2 * time.Second
)

// Options configure a Client.
type Options struct {
	// Identity returns the caller's key or OIDC token. It is asked for each request
	// that needs one.
	Identity func(context.Context) (Token, error)
	// RootCAs replaces the system's trusted certificates.
	RootCAs *x509.CertPool
}

// Key returns an Options.Identity that always gives the same token.
func Key(token Token) func(context.Context) (Token, error) {
	return func(context.Context) (Token, error) { return token, nil }
}

// A Client talks to one broker. It is safe for concurrent use.
type Client struct {
	server    string
	identity  func(context.Context) (Token, error)
	transport *http.Transport
}

// Server returns the address of the broker.
func (c *Client) Server() string { return c.server }

// New returns a client of the broker at server, which is https:// unless it is on
// loopback. It makes no request.
func New(server string, opts Options) (*Client, error) {
	u, err := url.Parse(server)
	if err != nil || !isPlainHTTP(u) {
		return nil, errors.New("the server's address is written https://HOST[:PORT], with no password or query")
	}
	if u.Scheme == "http" && !loopback(u.Hostname()) {
		return nil, fmt.Errorf("%s would carry tokens in the clear; use https://, as http:// is for loopback only",
			server)
	}
	// A tunnel is an HTTP/1 upgrade.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &Client{
		server:   strings.TrimRight(u.String(), "/"),
		identity: opts.Identity,
		transport: &http.Transport{
			Proxy:                 http.ProxyFromEnvironment,
			DialContext:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSClientConfig:       &tls.Config{RootCAs: opts.RootCAs, MinVersion: tls.VersionTLS12},
			TLSHandshakeTimeout:   dialTimeout,
			ResponseHeaderTimeout: replyTimeout,
			MaxIdleConnsPerHost:   64,
			IdleConnTimeout:       time.Minute,
			Protocols:             &protocols,
		},
	}, nil
}

// isPlainHTTP reports whether u is an HTTP or HTTPS address with nothing but a host and a path.
func isPlainHTTP(u *url.URL) bool {
	isHTTP := u.Scheme == "https" || u.Scheme == "http"
	hasExtras := u.User != nil || u.RawQuery != "" || u.Fragment != ""
	return isHTTP && u.Host != "" && !hasExtras
}

func loopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && addr.IsLoopback())
}

// Close drops the idle connections. Tunnels stay open.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Create starts a job.
func (c *Client) Create(ctx context.Context, req Request) (*Issued, error) {
	return asIdentity[Issued](ctx, c, http.MethodPost, "/v1/jobs", req)
}

// Heartbeat keeps a job alive. Once the job has ended the error is a *Problem with
// the status 410.
func (c *Client) Heartbeat(ctx context.Context, id string, handle Token) error {
	_, err := callJSON[struct{}](ctx, c, http.MethodPost, jobPath(id)+"/heartbeat", handle, nil)
	return err
}

// Widen adds a read-only rule or time to a live job, and returns its record. With an empty
// handle it asks as an admin.
func (c *Client) Widen(ctx context.Context, id string, handle Token, addition policy.Addition) (*Job, error) {
	if handle == "" {
		return asIdentity[Job](ctx, c, http.MethodPost, jobPath(id)+"/additions", addition)
	}
	return callJSON[Job](ctx, c, http.MethodPost, jobPath(id)+"/additions", handle, addition)
}

// GetOwn is Get for whoever holds the job's handle.
func (c *Client) GetOwn(ctx context.Context, id string, handle Token) (*Job, error) {
	return callJSON[Job](ctx, c, http.MethodGet, jobPath(id), handle, nil)
}

// End ends a job, waits briefly for its credentials to be revoked, and returns its
// record. For a job that has ended already it only does the last two. With an empty
// handle it asks as an admin.
func (c *Client) End(ctx context.Context, id string, handle Token) (*Job, error) {
	if handle == "" {
		return asIdentity[Job](ctx, c, http.MethodDelete, jobPath(id), nil)
	}
	return callJSON[Job](ctx, c, http.MethodDelete, jobPath(id), handle, nil)
}

// Wait returns a job's record as soon as the job has ended. It outlasts a restart
// of the broker, and fails only when ctx ends or the handle is refused.
func (c *Client) Wait(ctx context.Context, id string, handle Token) (*Job, error) {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		job, err := callJSON[Job](ctx, c, http.MethodGet, jobPath(id)+"/wait", handle, nil)
		if err == nil && !job.Live() {
			return job, nil
		}
		if p, ok := errors.AsType[*Problem](err); ok && !p.Temporary() {
			return nil, err
		}
		if err == nil {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause/2 + rand.N(pause/2)): // so that a fleet does not come back all at once
		}
	}
}

// Get returns a job's record to an auditor or admin.
func (c *Client) Get(ctx context.Context, id string) (*Job, error) {
	return asIdentity[Job](ctx, c, http.MethodGet, jobPath(id), nil)
}

// List returns a page of jobs to an auditor or admin.
func (c *Client) List(ctx context.Context, q Query) (*JobPage, error) {
	params := url.Values{}
	texts := map[string]string{
		"identity": q.Identity, "subject": q.Subject, "repo": q.Repo, "policy": q.Policy, "cursor": q.Cursor,
	}
	for name, value := range texts {
		if value != "" {
			params.Set(name, value)
		}
	}
	for name, t := range map[string]time.Time{"since": q.Since, "until": q.Until} {
		if !t.IsZero() {
			params.Set(name, t.Format(time.RFC3339Nano))
		}
	}
	if q.Live {
		params.Set("live", "true")
	}
	if q.Limit > 0 {
		params.Set("limit", strconv.Itoa(q.Limit))
	}
	return asIdentity[JobPage](ctx, c, http.MethodGet, "/v1/jobs?"+params.Encode(), nil)
}

// Revoke ends the selected jobs, for an admin.
func (c *Client) Revoke(ctx context.Context, which Selection) (*Revocation, error) {
	return asIdentity[Revocation](ctx, c, http.MethodPost, "/v1/revocations", which)
}

// Audit returns the events that follow the one numbered after, to an auditor or
// admin. A limit of zero leaves the page's size to the server.
func (c *Client) Audit(ctx context.Context, after uint64, limit int) (*AuditPage, error) {
	path := "/v1/audit?after=" + strconv.FormatUint(after, 10)
	if limit > 0 {
		path += "&limit=" + strconv.Itoa(limit)
	}
	return asIdentity[AuditPage](ctx, c, http.MethodGet, path, nil)
}

// Receipt returns the signed statement, a JWT, of what an ended job was granted and
// what it pushed. With an empty handle it asks as an auditor or admin.
func (c *Client) Receipt(ctx context.Context, id string, handle Token) (string, error) {
	body, err := c.read(ctx, jobPath(id)+"/receipt", handle)
	if err != nil {
		return "", err
	}
	defer body.Close()
	receipt, err := c.readAll(body)
	return string(receipt), err
}

// Read returns the body of a GET that is made with the identity, for the routes
// that have no method here, such as those under /v1/audit/.
func (c *Client) Read(ctx context.Context, pathAndQuery string) (io.ReadCloser, error) {
	return c.read(ctx, "/"+strings.TrimPrefix(pathAndQuery, "/"), "")
}

func (c *Client) read(ctx context.Context, path string, token Token) (_ io.ReadCloser, err error) {
	if token == "" {
		if token, err = c.identityToken(ctx); err != nil {
			return nil, err
		}
	}
	resp, err := c.send(ctx, http.MethodGet, path, token, nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

func jobPath(id string) string { return "/v1/jobs/" + url.PathEscape(id) }

func (c *Client) identityToken(ctx context.Context) (Token, error) {
	if c.identity == nil {
		return "", errors.New("the broker needs to know who is asking; give an identity")
	}
	return c.identity(ctx)
}

func asIdentity[Reply any](ctx context.Context, c *Client, method, path string, body any) (*Reply, error) {
	token, err := c.identityToken(ctx)
	if err != nil {
		return nil, err
	}
	return callJSON[Reply](ctx, c, method, path, token, body)
}

func callJSON[Reply any](ctx context.Context, c *Client, method, path string, token Token, body any) (*Reply, error) {
	resp, err := c.send(ctx, method, path, token, body)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply := new(Reply)
	if resp.StatusCode == http.StatusNoContent {
		return reply, nil
	}
	text, err := c.readAll(resp.Body)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, reply); err != nil {
		return nil, fmt.Errorf("the reply of %s is not a jobpass broker's: %w", c.server, err)
	}
	return reply, nil
}

func (c *Client) readAll(body io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(body, maxReply))
	if err != nil {
		return nil, &UnreachableError{Server: c.server, Connected: true, Err: err}
	}
	return text, nil
}

// send returns a reply whose status is 2xx, or an error.
func (c *Client) send(ctx context.Context, method, path string, token Token, body any) (*http.Response, error) {
	var payload []byte
	if body != nil {
		var err error
		if payload, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.server+path, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := c.roundTrip(req, token)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		return nil, c.problem(resp)
	}
	return resp, nil
}

// roundTrip follows no redirect, which could carry the token elsewhere.
func (c *Client) roundTrip(req *http.Request, token Token) (*http.Response, error) {
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
	connected := false
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected = true }}
	resp, err := c.transport.RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
	if err != nil {
		return nil, &UnreachableError{Server: c.server, Connected: connected, Err: err}
	}
	return resp, nil
}

// problem reads and closes an error reply, which may be a load balancer's.
func (c *Client) problem(resp *http.Response) *Problem {
	defer resp.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxProblem))
	p := new(Problem)
	if json.Unmarshal(text, p) != nil || p.Detail == "" {
		start := safetext.Clip(strings.TrimSpace(string(text)), maxQuoted)
		detail := fmt.Sprintf("%s answered %s: %s", c.server, resp.Status, start)
		p = &Problem{Type: "about:blank", Title: http.StatusText(resp.StatusCode), Detail: detail, FromProxy: true}
	}
	p.Status, p.Detail = resp.StatusCode, safetext.Line(p.Detail)
	if seconds, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil {
		p.RetryAfter = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(resp.Header.Get("Retry-After")); err == nil {
		p.RetryAfter = max(time.Until(at), 0)
	}
	return p
}
