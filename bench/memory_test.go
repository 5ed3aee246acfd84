//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

// BenchmarkModelMemory has 50 jobs send a large request at the same moment, to a model that answers none until it has
// all. One shape is a single image, and the other a conversation whose every turn has escapes.
func BenchmarkModelMemory(b *testing.B) {
	const jobs = 50
	size := scale(20<<20, 2<<20)
	turn := fmt.Sprintf(`{"role":"user","content":%q},`, strings.Repeat("func main() { print(\"hello\") }\n", 300))
	for shape, body := range map[string]func(size int) string{
		"an image":       func(size int) string { return `{"content":"` + strings.Repeat("A", size) + `"}` },
		"a conversation": func(size int) string { return strings.Repeat(turn, size/len(turn)) + "{}" },
	} {
		request := func(size int) []byte { return []byte(`{"model":"m","messages":[` + body(size) + `]}`) }
		tenthPeak, tenthCPU, _ := sendToModel(b, jobs, request(size/10))
		peak, cpu, retries := sendToModel(b, jobs, request(size))
		what := fmt.Sprintf("%d jobs that each send %d MiB of %s to a model", jobs, size>>20, shape)
		memory(fmt.Sprintf("the server's memory under %s (%d sent again)", what, retries), peak, 512)
		growth := float64(peak) / float64(tenthPeak)
		figure("that memory beside a tenth of the size", fmt.Sprintf("%.1f", growth), "at most 10", growth <= 10)
		ratio("the server's CPU time beside a tenth of the size", cpu, tenthCPU, 10)
	}
}

// sendToModel starts a server, and has each job send body through it. A job tries again after a 503, as agents do.
func sendToModel(b *testing.B, jobs int, body []byte) (peak int64, cpu time.Duration, retries int64) {
	var arrived, turnedAway atomic.Int64
	allArrived := make(chan struct{})
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n, err := io.Copy(io.Discard, r.Body); err != nil || n != int64(len(body)) {
			b.Errorf("the model got %d bytes of %d: %v", n, len(body), err)
		}
		if arrived.Add(1) == int64(jobs) {
			close(allArrived)
		}
		select {
		case <-allArrived:
		case <-r.Context().Done():
		}
		_, _ = io.WriteString(w, `{"usage":{"input_tokens":1,"output_tokens":1}}`)
	}))
	defer model.Close()
	r := rig.New(b, rig.Options{Policy: fmt.Sprintf("egress: [{model: openai-compatible, url: %q}]", model.URL+"/v1")})
	server := r.Serve()
	defer server.Kill()

	send := func(client *http.Client) {
		for {
			resp, err := client.Post(model.URL+"/v1/chat/completions", "application/json", bytes.NewReader(body))
			if err != nil {
				b.Error(err)
				return
			}
			reply, _ := io.ReadAll(resp.Body)
			resp.Body.Close()
			if resp.StatusCode != http.StatusServiceUnavailable {
				if resp.StatusCode != http.StatusOK {
					b.Errorf("HTTP %d: %s", resp.StatusCode, reply)
				}
				return
			}
			turnedAway.Add(1)
		}
	}
	clients := make([]*http.Client, jobs)
	for i := range clients {
		var job struct {
			Pass string `json:"pass"`
		}
		request := testbed.Object{"repo": rig.RepoName}
		testbed.Call(b, "POST", server.URL+"/v1/jobs", r.RunnerKey, request).OK(b).Decode(b, &job)
		proxy, _ := url.Parse(server.URL)
		proxy.User = url.UserPassword("job", job.Pass)
		clients[i] = &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}, Timeout: 3 * time.Minute}
	}
	pid := server.Cmd.Process.Pid
	before := brokerCPU(b, pid)
	var all sync.WaitGroup
	for _, client := range clients {
		all.Go(func() { send(client) })
	}
	all.Wait()
	return peakMemory(b, pid), brokerCPU(b, pid) - before, turnedAway.Load()
}
