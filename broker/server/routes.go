package server

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"jobpass/broker"
	"jobpass/broker/internal/problem"
	"jobpass/internal/config"
	"jobpass/internal/safetext"
	"jobpass/store/remote"
)

// callers is a set of those who may use a route.
type callers uint

const (
	// The roles of an identity, which is given in the Authorization header.
	runner callers = 1 << iota
	auditor
	admin
	// person is anyone whose identity has a subject. The route must heed request.ownOnly.
	person
	// handle is whoever holds the handle of the job in the path.
	handle
	// subject adds that the identity is the form's subject_token instead.
	subject
	// anyone needs no credential.
	anyone
)

var roles = map[config.Role]callers{config.Runner: runner, config.Auditor: auditor, config.Admin: admin}

type route struct {
	pattern string
	callers callers
	serve   func(*Server, *request) error
}

// routes is the control API. The gateway's routes take a pass, and nothing else does.
var routes = []route{
	{"POST /v1/jobs", runner | admin, (*Server).createJob},
	{"POST /v1/jobs/{id}/heartbeat", handle, (*Server).heartbeat},
	{"GET /v1/jobs/{id}/wait", handle, (*Server).waitForJob},
	{"POST /v1/jobs/{id}/additions", handle | admin, (*Server).widenJob},
	{"DELETE /v1/jobs/{id}", handle | person | admin, (*Server).endJob},
	{"POST /v1/revocations", admin, (*Server).revokeJobs},

	{"POST /v1/locks", admin, (*Server).placeLock},
	{"GET /v1/locks", auditor | admin, (*Server).listLocks},
	{"DELETE /v1/locks/{id}", admin, (*Server).liftLock},
	{"POST /v1/selectors/check", auditor | admin, (*Server).checkSelector},

	{"GET /v1/jobs", person | auditor | admin, reading(remote.Routes.ListJobs)},
	{"GET /v1/jobs/{id}", handle | person | auditor | admin, reading(remote.Routes.ShowJob)},
	{"GET /v1/jobs/{id}/receipt", handle | person | auditor | admin, reading(remote.Routes.Receipt)},
	{"GET /v1/receipts", runner | auditor | admin, (*Server).findReceipts},
	{"GET /v1/audit", auditor | admin, reading(remote.Routes.ListEvents)},
	{"GET /v1/audit/{part}", person | auditor | admin, reading(remote.Routes.Part)},

	{"GET /v1/logins", anyone, (*Server).listLogins},
	{"GET /v1/caller", runner | auditor | admin, (*Server).describeCaller},
	{"POST /v1/explanations", runner | auditor | admin, (*Server).explain},

	{"POST /oauth/token", subject | runner | admin, (*Server).oauthToken},
	// To revoke a pass is to show it.
	{"POST /oauth/revoke", anyone, (*Server).oauthRevoke},
	{"POST /oauth/introspect", auditor | admin, (*Server).oauthIntrospect},

	{"GET /.well-known/jwks.json", anyone, (*Server).publicKeys},
	{"GET /openapi.yaml", anyone, (*Server).openAPI},
	{"GET /healthz", anyone, (*Server).healthy},
	{"GET /readyz", anyone, (*Server).ready},
	{"GET /metrics", anyone, (*Server).serveMetrics},
}

func (s *Server) newMux() *http.ServeMux {
	mux := http.NewServeMux()
	for _, rt := range routes {
		mux.HandleFunc(rt.pattern, func(w http.ResponseWriter, r *http.Request) { s.dispatch(rt, w, r) })
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.dispatch(route{"other", anyone, (*Server).noRoute}, w, r)
	})
	return mux
}

func (s *Server) dispatch(rt route, w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	c := &request{w: w, Request: r, status: http.StatusOK}
	err := s.checkCaller(rt.callers, c)
	if err == nil {
		err = rt.serve(s, c)
	}
	if err != nil {
		s.fail(rt, c, err)
	}
	s.metrics.requests.WithLabelValues(rt.pattern, strconv.Itoa(c.status)).Inc()
	s.metrics.latency.WithLabelValues(rt.pattern).Observe(time.Since(began).Seconds())
}

// checkCaller lets a call through, with its body, if it is from one of the callers. The
// empty set lets nobody through.
func (s *Server) checkCaller(allowed callers, c *request) error {
	if allowed == anyone {
		return c.readBody(maxOpenBody)
	}
	if allowed&subject != 0 {
		if err := c.readBody(maxOpenBody); err != nil {
			return err
		}
		proof, err := c.subjectToken()
		if err != nil {
			return err
		}
		return s.authenticate(allowed, c, proof)
	}
	if err := s.authenticate(allowed, c, proofIn(c.Request)); err != nil {
		if c.ContentLength != 0 {
			c.w.Header().Set("Connection", "close") // or net/http would wait for the body
		}
		return err
	}
	return c.readBody(maxBody)
}

func (s *Server) authenticate(allowed callers, c *request, proof string) (err error) {
	if allowed&handle != 0 && broker.IsHandle(proof) {
		if err = s.broker.CheckHandle(c.Context(), c.PathValue("id"), proof); err == nil {
			trust(c.Context())
		}
		return err
	}
	if c.who, err = s.broker.Identify(c.Context(), proof); err != nil {
		return err
	}
	if as := inAllowedRole(c.who, allowed); as != nil {
		// A runner that is no person may be anyone on a public issuer, until a policy accepts it.
		if c.who = as; as.Role == config.Runner && as.Subject == "" {
			as.Accepted = func() { trust(c.Context()) }
		} else {
			trust(c.Context())
		}
		if as.Role == config.Runner {
			return nil // Locks on jobs are the store's to enforce.
		}
		return s.broker.CheckUnlocked(c.Context(), as)
	}
	if allowed&person != 0 && c.who.Subject != "" {
		c.ownOnly = true
		trust(c.Context())
		return nil
	}
	var needed []string
	for _, role := range []config.Role{config.Runner, config.Auditor, config.Admin} {
		if allowed&roles[role] != 0 {
			needed = append(needed, "the role "+string(role))
		}
	}
	if allowed&handle != 0 {
		needed = append(needed, "the job's handle")
	}
	const message = "this needs %s, and the identity %q has the role %s"
	return problem.New(http.StatusForbidden, message, strings.Join(needed, " or "), c.who.Name, c.who.Role)
}

// inAllowedRole returns the caller in the least of its roles that is allowed, or nil.
func inAllowedRole(who *broker.Caller, allowed callers) *broker.Caller {
	for _, role := range []config.Role{config.Runner, config.Auditor, config.Admin} {
		if as := who.As(role); as != nil && allowed&roles[role] != 0 {
			return as
		}
	}
	return nil
}

func (s *Server) fail(rt route, c *request, err error) {
	p := s.problemOf(err)
	switch {
	case errors.Is(err, context.Canceled) && c.Context().Err() != nil:
		// Every runner hangs up on its last wait, which is no failure of the server's.
		c.send(statusHungUp, "", nil)
		return
	case errors.Is(err, broker.ErrOverloaded):
		// The broker logs each spell, which may have thousands of these.
	case p.Status >= http.StatusInternalServerError && !s.broker.Embedded():
		s.log.Failures.Error("request failed", "route", rt.pattern, "status", p.Status, "error", err)
	case p.Refusal == nil && slices.Contains(loggedStatuses, p.Status):
		s.log.Unauthenticated.Info("request refused",
			"route", rt.pattern, "status", p.Status, "from", c.RemoteAddr, "reason", p.Detail)
	}
	if strings.Contains(rt.pattern, " /oauth/") {
		c.oauthError(rt, err, p)
		return
	}
	setRetry(c.w.Header(), p)
	c.send(p.Status, "application/problem+json", marshal(p))
}

// statusHungUp is nginx's status for a caller that left before its reply. Only the metrics show it.
const statusHungUp = 499

var loggedStatuses = []int{
	http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout,
	http.StatusRequestEntityTooLarge, http.StatusTooManyRequests,
}

func (s *Server) noRoute(c *request) error {
	var methods []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
		probe := *c.Request
		probe.Method = method
		if _, pattern := s.mux.Handler(&probe); pattern != "/" {
			methods = append(methods, method)
		}
	}
	if len(methods) > 0 {
		c.w.Header().Set("Allow", strings.Join(methods, ", "))
		return problem.New(http.StatusMethodNotAllowed, "this route takes %s", strings.Join(methods, " or "))
	}
	path := safetext.Clip(c.URL.Path, 200)
	return problem.New(http.StatusNotFound, "there is no route %q; /openapi.yaml lists them", path)
}
