// Package upstream makes the broker's outgoing connections: through the configured
// proxy, trusting the configured CA, and for a job only to addresses that it may reach.
package upstream

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/http/httpproxy"

	"jobpass/internal/config"
)

const (
	connectTimeout = 30 * time.Second
	// replyTimeout is generous because a model may think, and a forge may index
	// a pack, for minutes before the first byte of a reply.
	replyTimeout   = 15 * time.Minute
	idleTimeout    = 90 * time.Second
	idlePerHost    = 64
	maxReplyHeader = 1 << 20
)

// A Network is the way out. Its transports never follow a redirect.
type Network struct {
	proxy   func(*url.URL) (*url.URL, error)
	roots   *x509.CertPool // nil for the system's alone
	trusted *http.Transport

	mu      sync.Mutex
	guarded map[string]*http.Transport // by the networks allowed, so that no connection crosses rules
}

// New prepares a network. It connects to nothing.
func New(cfg config.Upstream) (*Network, error) {
	proxies := httpproxy.Config{HTTPProxy: cfg.Proxy, HTTPSProxy: cfg.Proxy, NoProxy: strings.Join(cfg.NoProxy, ",")}
	n := &Network{proxy: proxies.ProxyFunc(), guarded: map[string]*http.Transport{}}
	if cfg.CAFile != "" {
		pem, err := os.ReadFile(cfg.CAFile)
		if err != nil {
			return nil, fmt.Errorf("upstream.ca_file: %w", err)
		}
		if n.roots, err = x509.SystemCertPool(); err != nil {
			n.roots = x509.NewCertPool()
		}
		if !n.roots.AppendCertsFromPEM([]byte(strings.TrimPrefix(string(pem), "\ufeff"))) {
			return nil, fmt.Errorf("upstream.ca_file: %s holds no certificate in PEM form", cfg.CAFile)
		}
	}
	n.trusted = n.transport(&net.Dialer{Timeout: connectTimeout})
	n.trusted.Proxy = func(r *http.Request) (*url.URL, error) { return n.proxy(r.URL) }
	return n, nil
}

func (n *Network) transport(dialer *net.Dialer) *http.Transport {
	return &http.Transport{
		DialContext:            dialer.DialContext,
		TLSClientConfig:        &tls.Config{RootCAs: n.roots, MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2:      true,
		TLSHandshakeTimeout:    connectTimeout,
		ResponseHeaderTimeout:  replyTimeout,
		IdleConnTimeout:        idleTimeout,
		MaxIdleConnsPerHost:    idlePerHost,
		MaxResponseHeaderBytes: maxReplyHeader,
	}
}

// Trusted is for addresses that the configuration gives: forges, issuers, Vault.
func (n *Network) Trusted() http.RoundTripper { return n.trusted }

// Guarded is for addresses that a job or a reply chose. It reaches public
// addresses and the allowed networks; for any other its error is an *AddressError.
func (n *Network) Guarded(allowed []netip.Prefix) http.RoundTripper {
	return Func(func(r *http.Request) (*http.Response, error) {
		proxy, err := n.route(r.URL, allowed)
		switch {
		case err != nil:
			return refuse(r, err)
		case proxy != nil:
			return n.trusted.RoundTrip(r)
		default:
			return n.direct(allowed).RoundTrip(r)
		}
	})
}

// route checks what can be checked before a name is resolved. Behind a proxy that
// is all: the proxy resolves names, and its own rules decide where they may lead.
func (n *Network) route(target *url.URL, allowed []netip.Prefix) (proxy *url.URL, err error) {
	if err := checkHost(target.Hostname(), allowed); err != nil {
		return nil, err
	}
	return n.proxy(target)
}

func (n *Network) direct(allowed []netip.Prefix) *http.Transport {
	key := fmt.Sprint(allowed)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.guarded[key] == nil {
		n.guarded[key] = n.transport(guardedDialer(allowed))
	}
	return n.guarded[key]
}

// guardedDialer checks the very address that is about to be connected, so a name
// cannot resolve to one for the check and another for the connection.
func guardedDialer(allowed []netip.Prefix) *net.Dialer {
	return &net.Dialer{Timeout: connectTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return checkAddr(target.Addr(), allowed)
	}}
}

// Dial opens a TCP connection under the same rules as Guarded.
func (n *Network) Dial(ctx context.Context, hostport string, allowed []netip.Prefix) (net.Conn, error) {
	proxy, err := n.route(&url.URL{Scheme: "https", Host: hostport}, allowed)
	switch {
	case err != nil:
		return nil, err
	case proxy == nil:
		return guardedDialer(allowed).DialContext(ctx, "tcp", hostport)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := n.dialProxy(ctx, proxy)
	if err != nil {
		return nil, fmt.Errorf("cannot reach upstream.proxy: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	if err := connect(conn, proxy, hostport); err != nil {
		conn.Close()
		return nil, fmt.Errorf("upstream.proxy did not connect to %s: %w", hostport, err)
	}
	return conn, nil
}

func (n *Network) dialProxy(ctx context.Context, proxy *url.URL) (net.Conn, error) {
	address := proxy.Host
	if proxy.Port() == "" {
		address = net.JoinHostPort(proxy.Hostname(), proxy.Scheme)
	}
	if proxy.Scheme == "https" {
		return (&tls.Dialer{Config: &tls.Config{RootCAs: n.roots}}).DialContext(ctx, "tcp", address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func connect(conn net.Conn, proxy *url.URL, hostport string) error {
	req := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Opaque: hostport}, Host: hostport, Header: http.Header{},
	}
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		login := base64.StdEncoding.EncodeToString([]byte(proxy.User.Username() + ":" + password))
		req.Header.Set("Proxy-Authorization", "Basic "+login)
	}
	if err := req.Write(conn); err != nil {
		return err
	}
	// One byte at a time, so that a server that speaks first loses nothing to the buffer.
	resp, err := http.ReadResponse(bufio.NewReader(byteReader{conn}), req)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answered %d", resp.StatusCode)
	}
	return err
}

type byteReader struct{ net.Conn }

func (r byteReader) Read(p []byte) (int, error) { return r.Conn.Read(p[:min(len(p), 1)]) }

// Close drops idle connections.
func (n *Network) Close() {
	n.trusted.CloseIdleConnections()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, t := range n.guarded {
		t.CloseIdleConnections()
	}
}

// A Func is a function that serves as an http.RoundTripper.
type Func func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f Func) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// refuse fails a request as a RoundTripper must: with its body closed.
func refuse(r *http.Request, err error) (*http.Response, error) {
	if r.Body != nil {
		r.Body.Close()
	}
	return nil, err
}
