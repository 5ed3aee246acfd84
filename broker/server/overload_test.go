package server_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"jobpass/broker"
	. "jobpass/broker/internal/brokertest"
	"jobpass/broker/server"
	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/policy"
)

func TestTheLastConnectionsAreKeptForLiveJobs(t *testing.T) {
	s := StartFixture(t, Setup{})
	job := s.Job(client.Request{Heartbeat: policy.Duration(time.Minute)})
	s.Server.CrowdAt(0)
	status := func(route, token string) int { return s.Dial(RawHead(route, token) + "\r\n").Status() }

	refused := testbed.Call(t, http.MethodPost, s.URL+"/v1/jobs", KeyFor("runner"), `{"repo": "acme/widgets"}`)
	WantReply(t, refused, http.StatusServiceUnavailable, "overloaded")
	Want(t, "/readyz", status("GET /readyz", ""), http.StatusServiceUnavailable)
	Want(t, "a heartbeat", status("POST /v1/jobs/"+job.ID+"/heartbeat", job.Handle.Reveal()), http.StatusNoContent)
	Want(t, "an end", status("DELETE /v1/jobs/"+job.ID, job.Handle.Reveal()), http.StatusOK)
}

func TestUnauthenticatedConnectionsAreNoOverload(t *testing.T) {
	s := StartFixture(t, Setup{})
	s.Server.CrowdAt(5)
	for range 10 {
		Want(t, "/readyz", s.Dial(RawHead("GET /readyz", "")+"\r\n").Status(), http.StatusOK)
	}
	s.Job(client.Request{})
}

func TestUnauthenticatedConnectionsGetHalfOfFewDescriptors(t *testing.T) {
	s := StartFixture(t, Setup{})
	s.Server.SetOpenFileLimit(10)
	probe := RawHead("GET /healthz", "") + "\r\n"
	oldest := s.Dial(probe)
	Want(t, "the first", oldest.Status(), http.StatusOK)
	for range 5 {
		Want(t, "another", s.Dial(probe).Status(), http.StatusOK)
	}
	_, _ = io.WriteString(oldest, probe)
	Want(t, "the first again", oldest.Status(), 0)
}

// A fullListener is that of a process with no descriptor left.
type fullListener struct{ net.Listener }

func (fullListener) Accept() (net.Conn, error) { return nil, &net.OpError{Err: syscall.EMFILE} }

func TestRunningOutOfDescriptorsIsOverload(t *testing.T) {
	t.Parallel()
	s := NewFixture(t)
	b, err := broker.Open(t.Context(), s.Options(Setup{}))
	s.Must(err)
	defer b.Close()
	full, err := server.New(b)
	s.Must(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- full.Serve(ctx, fullListener{listener}) }()
	testbed.Eventually(t, "overload", func() bool { return b.CheckLoad() != nil })
	Want(t, "the log has the cause", strings.Contains(s.Log.String(), "raise its limit"), true)
	cancel()
	s.Must(<-served)
}
