package server_test

import (
	"net/http"
	"testing"
	"time"

	. "jobpass/broker/internal/brokertest"
	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/policy"
)

func TestTheLastConnectionsAreKeptForLiveJobs(t *testing.T) {
	s := StartFixture(t, Setup{})
	job := s.Job(client.Request{Heartbeat: policy.Duration(time.Minute)})
	s.Server.Crowd()
	status := func(route, token string) int { return s.Dial(RawHead(route, token) + "\r\n").Status() }

	refused := testbed.Call(t, http.MethodPost, s.URL+"/v1/jobs", KeyFor("runner"), `{"repo": "acme/widgets"}`)
	WantReply(t, refused, http.StatusServiceUnavailable, "overloaded")
	Want(t, "/readyz", status("GET /readyz", ""), http.StatusServiceUnavailable)
	Want(t, "a heartbeat", status("POST /v1/jobs/"+job.ID+"/heartbeat", job.Handle.Reveal()), http.StatusNoContent)
	Want(t, "an end", status("DELETE /v1/jobs/"+job.ID, job.Handle.Reveal()), http.StatusOK)
}
