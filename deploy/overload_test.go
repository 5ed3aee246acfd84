package deploy

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"sync/atomic"
	"testing"

	"jobpass/internal/testbed"
)

// An overloadedReplica stands in for a broker that fails /readyz, and answers heartbeats with one status.
type overloadedReplica struct {
	url    string
	probes atomic.Int64
}

func serveOverloaded(t *testing.T, heartbeatStatus int) *overloadedReplica {
	replica := new(overloadedReplica)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		replica.probes.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	mux.HandleFunc("POST /v1/jobs/{id}/heartbeat", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(heartbeatStatus)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	replica.url = server.URL
	return replica
}

func wantHeartbeatsTaken(t *testing.T, front *testbed.Balancer) {
	t.Helper()
	for range 4 {
		curl := exec.Command("curl", "-s", "--cacert", front.CAFile, "-w", "%{http_code}",
			"-d", "", front.URL+"/v1/jobs/0000000000000000/heartbeat")
		curl.Env = testbed.Env(t.TempDir())
		if answer := testbed.Output(t, curl); answer != "204" {
			t.Fatalf("a heartbeat got %q", answer)
		}
	}
}

func TestHAProxyPassesHeartbeatsOnWhenNoReplicaIsReady(t *testing.T) {
	t.Parallel()
	one, two := serveOverloaded(t, http.StatusNoContent), serveOverloaded(t, http.StatusNoContent)
	front := testbed.HAProxy(t, one.url, two.url)
	testbed.Eventually(t, "both to be taken out", func() bool { return min(one.probes.Load(), two.probes.Load()) > 2 })
	wantHeartbeatsTaken(t, front)
}

func TestNginxGivesARefusedHeartbeatToTheOtherReplica(t *testing.T) {
	t.Parallel()
	one, two := serveOverloaded(t, http.StatusServiceUnavailable), serveOverloaded(t, http.StatusNoContent)
	wantHeartbeatsTaken(t, testbed.Nginx(t, one.url, two.url))
}
