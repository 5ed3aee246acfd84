package server

import (
	"net"
	"net/http"
	"net/url"
)

// This file opens the package to the tests that use brokertest, which imports it.

const (
	MaxBody, MaxOpenBody, MaxHead = maxBody, maxOpenBody, maxHead
	BodyTimeout                   = bodyTimeout
	TokenTypes, AccessToken       = tokenTypes, accessToken
	TokenExchange                 = tokenExchange
)

var OpenAPI = openAPI

type Introspection = introspection

type Route struct {
	Pattern string
	Callers []string
	// BySubject is set if the caller is the form's subject_token.
	BySubject bool
}

func Routes() (all []Route) {
	for _, rt := range routes {
		all = append(all, Route{rt.pattern, callerNames(rt.callers), rt.callers&subject != 0})
	}
	return all
}

func (s *Server) SetMaxUntrusted(size int) {
	s.conns.mu.Lock()
	defer s.conns.mu.Unlock()
	s.conns.size = size
}

// SetOpenFileLimit has the server take this for the limit of its process.
func (s *Server) SetOpenFileLimit(files uint64) {
	s.conns.mu.Lock()
	defer s.conns.mu.Unlock()
	s.conns.fitTo(files)
}

// CrowdAt leaves so many connections besides those that are kept for live jobs.
func (s *Server) CrowdAt(connections int) {
	s.conns.mu.Lock()
	defer s.conns.mu.Unlock()
	s.conns.crowdedAt = connections
}

// ServeOn serves one request as if it had come on a new connection.
func (s *Server) ServeOn(conn net.Conn, w http.ResponseWriter, r *http.Request) {
	s.serveHTTP(w, r.WithContext(s.conns.accept(r.Context(), conn)))
}

func ExchangeForm(token string) url.Values {
	return url.Values{
		"grant_type": {tokenExchange}, "subject_token": {token},
		"subject_token_type": {tokenTypes + "jwt"}, "audience": {"acme/widgets"},
	}
}
