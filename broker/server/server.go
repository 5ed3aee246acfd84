// Package server puts a broker on the network. One address serves the control API,
// which runners, auditors and administrators use, and the gateway, which jobs use.
//
// The table in routes.go says who may call what, and openapi.yaml describes the same
// routes. The handlers only translate between HTTP and package broker. With no server
// configured, a command gets the same API on loopback from Embed.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"jobpass/broker"
	"jobpass/broker/internal/concurrency"
	"jobpass/broker/internal/telemetry"
	"jobpass/broker/permit"
	"jobpass/gateway"
)

const (
	// headTimeout covers the TLS handshake and a request's head.
	headTimeout = 10 * time.Second
	idleTimeout = 2 * time.Minute
	maxHead     = 64 << 10
	// A body must arrive within bodyTimeout, and a reply be taken within replyTimeout,
	// unless the request is a job's.
	bodyTimeout  = 10 * time.Second
	replyTimeout = time.Minute
	// stopTimeout is how long requests under way, such as pushes, have to finish.
	stopTimeout = 2 * time.Minute
)

// A Server serves one broker.
type Server struct {
	broker  *broker.Broker
	gateway *gateway.Gateway
	log     telemetry.Log
	http    *http.Server
	mux     *http.ServeMux
	metrics *metrics
	conns   connLimiter
	// readers limits the reads of the record.
	readers concurrency.Limit
}

// New returns the server of a broker, and starts the broker's gateway. The caller goes
// on to Serve, and closes the broker afterwards.
func New(b *broker.Broker) (_ *Server, err error) {
	log, counters := b.Telemetry()
	s := &Server{
		broker: b, log: log, metrics: newMetrics(b, counters),
		conns:   connLimiter{conns: map[net.Conn]*conn{}},
		readers: concurrency.NewLimit(maxReaders, "reads of the record"),
	}
	s.conns.fitTo(openFileLimit())
	s.conns.crowded = func() { b.NoteOverload("the server is near its limit of connections or open files") }
	if s.gateway, err = b.StartGateway(passes{b}); err != nil {
		return nil, err
	}
	s.mux = s.newMux()
	// Tunnels take their connection over, and a job's end closes its own, so no
	// connection may carry the requests of two jobs at once.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	s.http = &http.Server{
		Handler: http.HandlerFunc(s.serveHTTP), Protocols: &protocols, DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout: headTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHead,
		ConnContext: s.conns.accept, ConnState: s.conns.track,
		ErrorLog: slog.NewLogLogger(log.Unauthenticated.Handler(), slog.LevelInfo),
	}
	return s, nil
}

// serveHTTP serves the control API and the gateway on one address.
func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	c := connOf(r.Context())
	c.detachJob()
	c.setDeadlines(r)
	if !s.gateway.Handles(r) {
		s.mux.ServeHTTP(w, r)
		return
	}
	defer c.finishRequest(r)
	s.gateway.ServeHTTP(w, r)
}

// passes finds jobs for the gateway, and ties each request's connection to its job.
type passes struct{ broker *broker.Broker }

func (p passes) Lookup(ctx context.Context, pass string) (*permit.Job, error) {
	job, err := p.broker.Lookup(ctx, pass)
	if c := connOf(ctx); c != nil && err == nil {
		c.attachJob(job.Context())
	}
	return job, err
}

// Serve answers on the listener, with TLS if the configuration has a certificate.
// When ctx ends it takes no more requests, and returns once those under way have
// finished or two minutes have passed.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	listener = watchedListener{listener, s.broker.NoteOverload}
	if s.broker.Certificate() != nil {
		listener = tls.NewListener(listener, &tls.Config{
			MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.broker.Certificate(), nil },
		})
	}
	defer s.http.Close()
	failed := make(chan error, 1)
	go func() { failed <- s.http.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	s.log.Info("stopping once the requests under way have finished", "at_most", stopTimeout.String())
	s.broker.BeginStop()
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	var both errgroup.Group
	both.Go(func() error { return s.http.Shutdown(ctx) })
	both.Go(func() error { return s.gateway.Shutdown(ctx) })
	if err := both.Wait(); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	s.log.Warn("cutting the requests that have not finished")
	return nil
}
