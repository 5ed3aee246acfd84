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

// Crowd takes all the connections but those that are kept for live jobs.
func (s *Server) Crowd() {
	s.conns.mu.Lock()
	defer s.conns.mu.Unlock()
	s.conns.crowdedAt = 0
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
