// Package gateway is the filter between a job's pass and the outside.
//
// A request arrives in one of three ways, and ends at the same filters:
//
//   - directly, at /git/FORGE/…, /api/FORGE/…, /sign or /whoami, with the pass as its credential;
//   - as a request to an HTTP proxy, with the pass in Proxy-Authorization;
//   - on a connection that GET /tunnel has bound to a pass. That is a proxy
//     connection too, which needs no login and from which nothing else that shares
//     the listener can be reached. It is what a sandbox gets.
//
// In the proxy, the forge's hosts always lead to the git and API filters, and
// every other host to the egress filter. TLS is ended with the job's own
// certificate authority. The pass is looked up again for every request, and when
// a job ends its requests are cancelled and its connections closed.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"log"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"jobpass/broker/permit"
	"jobpass/gateway/internal/authority"
	"jobpass/gateway/internal/git"
	"jobpass/internal/mirror"
	"jobpass/policy"
	"jobpass/policy/egress"
)

// Jobs finds the live job that a pass belongs to. It is asked on every request.
type Jobs interface {
	Lookup(ctx context.Context, pass string) (*permit.Job, error)
}

// tunnelProtocol is the Upgrade token of GET /tunnel.
const tunnelProtocol = "jobpass-proxy"

// streamWindow is how much of a body an HTTP/2 client may send before a filter reads it.
const streamWindow = 256 << 10

// Options configure a Gateway.
type Options struct {
	Jobs Jobs
	// MirrorDir holds the content guard's mirrors, up to MirrorSize bytes of them.
	MirrorDir  string
	MirrorSize int64
	// Clones, unless nil, are what those mirrors start from.
	Clones mirror.Clones
	Log    *slog.Logger
}

// A Gateway serves every request that is made with a pass. Its server must leave
// bodies and replies unlimited in size and time, and let it hijack connections.
type Gateway struct {
	jobs Jobs
	git  *git.Filter
	// stall is stallTimeout, which tests shorten.
	stall time.Duration

	// inner serves the connections that were taken over from the caller's server.
	inner *http.Server
	queue *connQueue
	// closed ends with Close.
	closed context.Context
	close  context.CancelFunc

	mu     sync.Mutex
	states map[*permit.Job]*jobState
}

// New returns a gateway, which must be closed.
func New(opts Options) (*Gateway, error) {
	logger := cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	gitFilter, err := git.New(git.Options{
		MirrorDir: opts.MirrorDir, MirrorSize: opts.MirrorSize, Clones: opts.Clones, Log: logger,
	})
	if err != nil {
		return nil, err
	}
	g := &Gateway{
		jobs:   opts.Jobs,
		git:    gitFilter,
		stall:  stallTimeout,
		queue:  newConnQueue(),
		states: map[*permit.Job]*jobState{},
	}
	g.closed, g.close = context.WithCancel(context.Background())
	http2 := &http.HTTP2Config{
		MaxConcurrentStreams: maxStreams, WriteByteTimeout: stallTimeout,
		// Bodies that wait for memory must not use up the window of one that has it, or neither would ever arrive.
		MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: maxStreams * streamWindow,
	}
	g.inner = &http.Server{
		Handler:                      http.HandlerFunc(g.serveBound),
		ConnContext:                  withBoundConn,
		ReadHeaderTimeout:            headTimeout,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               maxHead,
		HTTP2:                        http2,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     log.New(serverLog{logger}, "", 0),
	}
	go func() { _ = g.inner.Serve(g.queue) }() // It ends only by Shutdown or Close.
	return g, nil
}

// serverLog takes the inner server's complaints. A job decides how many handshakes
// fail, so only a panic is an error.
type serverLog struct{ *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	level := slog.LevelDebug
	if _, text, _ := strings.Cut(string(line), ": "); strings.HasPrefix(text, "panic") {
		level = slog.LevelError
	}
	l.Log(context.Background(), level, "gateway connection failed", "error", strings.TrimSpace(string(line)))
	return len(line), nil
}

// Handles reports whether r is for the gateway rather than the control API.
func (g *Gateway) Handles(r *http.Request) bool {
	path := r.URL.Path
	forForge := strings.HasPrefix(path, "/git/") || strings.HasPrefix(path, "/api/")
	forGateway := path == "/whoami" || path == "/sign" || path == "/tunnel"
	return isProxied(r) || forForge || forGateway
}

func isProxied(r *http.Request) bool { return r.Method == http.MethodConnect || r.URL.IsAbs() }

// ServeHTTP implements http.Handler.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header, challenge, status := "Authorization", "WWW-Authenticate", http.StatusUnauthorized
	if isProxied(r) {
		header, challenge, status = "Proxy-Authorization", "Proxy-Authenticate", http.StatusProxyAuthRequired
	}
	req, err := g.authenticate(r.Context(), passIn(r.Header.Get(header)))
	if r.ContentLength != 0 {
		// After the handler, net/http waits for the rest of the body, and sets no limit on that.
		defer func() {
			wait := min(headTimeout, g.stall)
			if req != nil && req.ended() {
				wait = 0
			}
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(wait))
		}()
	}
	switch {
	case errors.Is(err, errNoPass) && r.URL.Path == "/tunnel" && !isProxied(r) && r.Header.Get("Upgrade") == "":
		// So anyone can learn, without a job, whether a load balancer passes upgrades.
		requireUpgrade(w, r)
	case errors.Is(err, errNoPass) || errors.Is(err, policy.ErrUnknownPass):
		// Git and most proxy clients send a credential only after this challenge.
		w.Header().Set(challenge, `Basic realm="jobpass"`)
		writeError(w, r, status, err.Error())
	case err != nil:
		fail(w, r, err)
	case r.Method == http.MethodConnect:
		req.serveConnect(w, r)
	case r.URL.IsAbs():
		// The connection is the caller's server's, so the job's end could not close it later.
		w.Header().Set("Connection", "close")
		req.serveProxy(w, r, egress.Location{}, "")
	case r.URL.Path == "/tunnel":
		req.serveTunnel(w, r)
	default:
		req.watch(w, r, func(w http.ResponseWriter, r *http.Request) { req.serveDirect(w, r, ownOrigin(r)) })
	}
}

// serveBound serves a request on a connection that is bound to a pass.
func (g *Gateway) serveBound(w http.ResponseWriter, r *http.Request) {
	conn := boundConnOf(r)
	req, err := g.authenticate(r.Context(), conn.pass)
	switch {
	case err != nil:
		w.Header().Set("Connection", "close")
		fail(w, r, err)
	case r.Method == http.MethodConnect && conn.target.Host == "":
		req.serveConnect(w, r)
	case r.TLS != nil:
		req.serveProxy(w, r, conn.target, r.TLS.ServerName)
	default:
		req.serveProxy(w, r, conn.target, "")
	}
}

// Warm starts, in the background, to fetch the mirror that the job's pushes need.
func (g *Gateway) Warm(job *permit.Job) { g.git.Warm(g.stateOf(job).gitSession()) }

// Shutdown is http.Server.Shutdown for the connections that the gateway took
// over: it waits for requests under way, such as pushes. It does not wait for
// uninspected tunnels and WebSockets, which Close cuts.
func (g *Gateway) Shutdown(ctx context.Context) error { return g.inner.Shutdown(ctx) }

// Close cuts every request and every connection that the gateway took over.
func (g *Gateway) Close() error {
	g.close()
	g.queue.Close()
	err := g.inner.Close()
	g.git.Close()
	return err
}

// AuthorityPEM returns the certificate that a job's sandbox must trust. The
// arguments are what the job's AuthoritySeed, ID and Expires return.
func AuthorityPEM(seed [32]byte, jobID string, expires time.Time) (string, error) {
	text, err := authority.PEM(seed, jobID, expires)
	return string(text), err
}
