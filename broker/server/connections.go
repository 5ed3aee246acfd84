package server

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// maxConnections leaves out tunnels, which the gateway limits for each job.
	maxConnections = 30_000
	// maxUntrusted is how many connections may be open for nobody whom the broker trusts.
	maxUntrusted = 1024
	// untrustedGrace is how long after its arrival one of them can be closed for another.
	untrustedGrace = 2 * time.Second
)

// A connLimiter bounds the memory and the descriptors that unauthenticated clients can
// take. Every connection starts on its list of untrusted ones, and leaves it by showing
// a credential. When the list is full, the oldest is closed for the next, so that
// holding connections open keeps nobody out.
//
// A job is not trusted either: its connection is off the list only for the length of a
// request, and the gateway limits those.
type connLimiter struct {
	mu sync.Mutex
	// size is the longest that the untrusted list gets.
	size  int
	conns map[net.Conn]*conn
	// untrusted is a list of *conn, the oldest first.
	untrusted list.List
	// crowded is called for each new connection while crowdedAt are off that list.
	crowdedAt int
	crowded   func()
}

// A conn is one connection to the server, until it closes or becomes a tunnel.
type conn struct {
	limiter *connLimiter
	// socket is below TLS, where closing cannot block.
	socket   net.Conn
	accepted time.Time

	// These two belong to the goroutine that serves the connection.

	// job is the context of the job whose request is being served, if any.
	job context.Context
	// stopClose keeps the end of the last request's job from closing the connection.
	stopClose func() bool

	// The rest is under the limiter's lock.

	// elem is this connection's entry in the untrusted list, or nil if it is not listed.
	elem          *list.Element
	trusted, gone bool
}

type connKey struct{}

// connOf returns nil for a request that came through a tunnel.
func connOf(ctx context.Context) *conn {
	c, _ := ctx.Value(connKey{}).(*conn)
	return c
}

// accept is the server's ConnContext. While it waits for a free place, the server accepts
// nothing, and further connections queue in the kernel. That lasts at most untrustedGrace.
func (l *connLimiter) accept(ctx context.Context, accepted net.Conn) context.Context {
	c := &conn{limiter: l, socket: accepted}
	if secure, ok := accepted.(*tls.Conn); ok {
		c.socket = secure.NetConn()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.untrusted.Len() >= l.size {
		if oldest := l.untrusted.Front().Value.(*conn); time.Since(oldest.accepted) >= untrustedGrace {
			oldest.gone = true
			oldest.unlist()
			oldest.socket.Close()
		} else {
			l.mu.Unlock()
			time.Sleep(time.Millisecond)
			l.mu.Lock()
		}
	}
	if len(l.conns)-l.untrusted.Len() >= l.crowdedAt {
		l.crowded()
	}
	if len(l.conns) >= maxConnections {
		c.socket.Close()
	}
	l.conns[accepted], c.accepted = c, time.Now()
	c.list()
	return context.WithValue(ctx, connKey{}, c)
}

// track is the server's ConnState.
func (l *connLimiter) track(accepted net.Conn, state http.ConnState) {
	if state != http.StateHijacked && state != http.StateClosed {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.conns[accepted]; c != nil {
		c.gone = true
		c.unlist()
		c.detachJob()
		delete(l.conns, accepted)
	}
}

func (c *conn) list() { c.elem = c.limiter.untrusted.PushBack(c) }

func (c *conn) unlist() {
	if c.elem != nil {
		c.limiter.untrusted.Remove(c.elem)
		c.elem = nil
	}
}

// trust takes a request's connection off the untrusted list for good.
func trust(ctx context.Context) {
	if c := connOf(ctx); c != nil {
		c.limiter.mu.Lock()
		defer c.limiter.mu.Unlock()
		c.trusted = true
		c.unlist()
	}
}

// detachJob lets the connection outlive the job of its last request.
func (c *conn) detachJob() {
	if c.stopClose != nil {
		c.stopClose()
		c.stopClose = nil
	}
}

// setDeadlines bounds the time for the rest of a request's body, and for its reply. Even
// after a refusal, net/http reads what is left of a small body.
func (c *conn) setDeadlines(r *http.Request) {
	if r.ContentLength != 0 {
		_ = c.socket.SetReadDeadline(time.Now().Add(bodyTimeout))
	}
	_ = c.socket.SetWriteDeadline(time.Now().Add(replyTimeout))
}

// attachJob hands the connection to the gateway for one request of a job. A clone
// may take any time, and the gateway has its own watch for a client that stalls.
func (c *conn) attachJob(job context.Context) {
	c.job = job
	_ = c.socket.SetDeadline(time.Time{})
	c.limiter.mu.Lock()
	defer c.limiter.mu.Unlock()
	c.unlist()
}

// finishRequest takes the connection back from the gateway, unless it has become a
// tunnel. Until its next request, which behind a load balancer may be another job's,
// it closes when the job ends.
func (c *conn) finishRequest(r *http.Request) {
	job := c.job
	c.job = nil
	c.limiter.mu.Lock()
	defer c.limiter.mu.Unlock()
	if c.gone {
		return
	}
	if job != nil && job.Err() != nil {
		// A reply that the job's end cut short must not be finished off as if it were whole.
		c.socket.Close()
		return
	}
	// The gateway leaves a longer deadline of its own, also on an unauthenticated request.
	c.setDeadlines(r)
	if job != nil && !c.trusted {
		c.list()
		c.stopClose = context.AfterFunc(job, func() { c.socket.Close() })
	}
}
