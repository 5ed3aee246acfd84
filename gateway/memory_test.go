package gateway

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"jobpass/internal/bodymem"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/outside"
	"jobpass/policy/egress"
)

// wholeShare is what one job may hold.
const wholeShare = 64 << 20

var largeText = strings.Repeat("a", 2*bodymem.Small)

func prompt(text string) string {
	return fmt.Sprintf(`{"messages":[{"role":"user","content":%q}]}`, text)
}

func (f *fixture) awaitNothingHeld() {
	f.Helper()
	testbed.Eventually(f, "the job to hold no memory", func() bool {
		all := f.job.Memory().Hold(f.Context(), wholeShare)
		defer all.Release()
		return all.Take() == nil
	})
}

func TestALargeBodyIsTurnedAwayUnsentWhileOthersHoldAllMemory(t *testing.T) {
	t.Parallel()
	host, cloud := outside.Serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }), openAWS(t)
	f := start(t,
		egress.Rule{Model: "anthropic", URL: host.URL + "/model", Key: realKey},
		egress.Rule{MCP: host.URL + "/mcp", Tools: []string{"find"}},
		egress.Rule{Registry: "npm", URL: host.URL + "/npm"},
		awsRule(cloud, "logs", "logs:Get*", "arn:aws:logs:us-east-1:123456789012:log-group:app:*"))
	const call = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"find","arguments":{"a":%q}}}`
	model, repo, padded := host.URL+"/model/v1/messages", f.forge.URL+"/acme/widgets.git", prompt(largeText)
	wants := strings.Repeat("0032want "+strings.Repeat("1", 40)+"\n", 3000) + "00000009done\n"
	egressCases := [][]string{
		{model, padded},
		{model, gzipped(padded), "Content-Encoding: gzip"},
		{host.URL + "/mcp", fmt.Sprintf(call, largeText), acceptsMCP},
		{host.URL + "/npm/-/npm/v1/security/audits", padded},
		{cloud.URL, padded, signedFor("logs", pass)},
	}
	free := f.job.FillMemory()
	for _, c := range append([][]string{
		{f.forge.URL + "/api/v3/repos/acme/widgets/pulls", padded},
		{repo + "/info/lfs/objects/batch", padded},
		{repo + "/git-upload-pack", wants, "Content-Type: application/x-git-upload-pack-request"},
		{f.url + "/sign", padded},
	}, egressCases...) {
		r := f.request(http.MethodPost, c[0], c[1], c[2:]...)
		client := f.client
		if strings.HasPrefix(c[0], f.url+"/") {
			client, r.Header["Authorization"] = testbed.Client, []string{"Bearer " + pass}
		}
		got := read(client.Do(r))
		if got.status != http.StatusServiceUnavailable || got.header.Get("Retry-After") == "" {
			t.Errorf("%s: got %d %.200s", c[0], got.status, got.body)
		}
	}
	host.Untouched(t)
	cloud.Untouched(t)
	f.forge.Untouched(t)
	f.expect(f.post(model, prompt("A small one")), http.StatusOK, "{}")

	free()
	for _, c := range egressCases {
		f.expect(f.post(c[0], c[1], c[2:]...), http.StatusOK, "")
	}
	f.awaitNothingHeld()
	if refusals := f.job.Refusals(); len(refusals) > 0 {
		t.Errorf("the job is blamed: %+v", refusals)
	}
}

func TestALargeMCPReplyWaitsForMemory(t *testing.T) {
	t.Parallel()
	const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	result := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"result":{"a":%q}}`, largeText)
	replies := map[string]string{"application/json": result, "text/event-stream": "data: " + result + "\n\n"}
	for kind, reply := range replies {
		host := outside.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", kind)
			fmt.Fprint(w, reply)
		})
		f := start(t, egress.Rule{MCP: host.URL, Tools: []string{"find"}})
		free := f.job.FillMemory()
		f.expect(f.post(host.URL, ping, acceptsMCP), http.StatusOK, "no memory free")
		free()
		f.expect(f.post(host.URL, ping, acceptsMCP), http.StatusOK, largeText)
		f.awaitNothingHeld()

		longID := strings.Replace(ping, "1", `"`+largeText+`"`, 1)
		f.refused(f.post(host.URL, longID, acceptsMCP), "egress.size", "64 KiB")
		if len(host.Requests()) != 2 {
			t.Errorf("the server got %d messages", len(host.Requests()))
		}
	}
}

func TestABodyHoldsNoMemoryBeforeItComesOrAfterItHasLeft(t *testing.T) {
	t.Parallel()
	thinking := make(chan struct{})
	host := outside.Serve(t, func(_ http.ResponseWriter, r *http.Request) {
		close(thinking)
		<-r.Context().Done()
	})
	f := start(t, egress.Rule{Model: "anthropic", URL: host.URL, Key: realKey})
	f.expect(exchange(f.connect(host.Addr), announce("/v1/messages", host.Addr, 32<<20)), http.StatusContinue, "")
	body := prompt(largeText)
	length := fmt.Sprint("Content-Length: ", len(body))
	fmt.Fprint(f.connect(host.Addr), head("POST /v1/messages", host.Addr, length), body)
	<-thinking
	f.awaitNothingHeld()
}

func TestAJobThatStallsInABodyLosesItsMemoryToOneThatWaits(t *testing.T) {
	t.Parallel()
	host := outside.Serve(t, nil)
	f := start(t, egress.Rule{Model: "anthropic", URL: host.URL, Key: realKey})
	f.must(f.job.Pool().For("busy").Hold(t.Context(), wholeShare).Take())
	f.must(f.job.Pool().For("also busy").Hold(t.Context(), wholeShare/2).Take())
	stalled := f.connect(host.Addr)
	fmt.Fprint(stalled, head("POST /v1/messages", host.Addr, fmt.Sprint("Content-Length: ", wholeShare/2)), largeText)
	take := func(ctx context.Context) error {
		hold := f.job.Pool().For("late").Hold(ctx, 1<<20)
		defer hold.Release()
		return hold.Take()
	}
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	testbed.Eventually(t, "the memory to be full", func() bool { return take(impatient) != nil })

	f.must(take(t.Context()))
	f.closes("the stalled request", stalled)
	host.Untouched(t)
}

// A body of unknown length takes half of a job's share while it arrives, so most of these wait.
func TestBodiesThatWaitDoNotBlockOthersOnTheirConnection(t *testing.T) {
	t.Parallel()
	host := outside.ServeTLS(t, nil)
	f := start(t, egress.Rule{Model: "anthropic", URL: host.URL, Key: realKey})
	f.expect(f.post(host.URL+"/v1/messages", "{}"), http.StatusOK, "hello")
	var all sync.WaitGroup
	for range 8 {
		r := f.request(http.MethodPost, host.URL+"/v1/messages", "")
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(prompt(strings.Repeat("a", 2*streamWindow)))), -1
		all.Go(func() { f.expect(read(f.client.Do(r)), http.StatusOK, "hello") })
	}
	all.Wait()
}
