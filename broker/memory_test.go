package broker_test

import (
	"net/http"
	"testing"
	"time"

	. "jobpass/broker/internal/brokertest"
	"jobpass/client"
	"jobpass/internal/testbed"
)

func TestALackOfMemoryShowsInReadinessAndEndsNoJob(t *testing.T) {
	s := StartFixture(t, Setup{})
	s.Memory().SetWait(time.Millisecond)
	ready := func() int { return testbed.Call(t, http.MethodGet, s.URL+"/readyz", "", nil).Status }
	take := func(job *client.Issued) error { return s.Held(job).Memory().Hold(t.Context(), 64<<20).Take() }
	first, second, late := s.Job(client.Request{}), s.Job(client.Request{}), s.Job(client.Request{})
	s.Must(take(first))
	s.Must(take(second))
	Want(t, "readiness while nobody goes without", ready(), http.StatusOK)
	Want(t, "the third job is turned away", take(late) != nil, true)
	Want(t, "readiness", ready(), http.StatusServiceUnavailable)
	s.Read(late).OK(t)
	s.Read(s.Job(client.Request{})).OK(t)
}
