//go:build compat

package compat

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"jobpass/internal/testbed/outside"
)

// The vendor gives the answer here, in the gateway's words, since the gateway does so only after half a minute.
func TestAgentsTryAgainWhenTheBrokerHasNoMemory(t *testing.T) {
	t.Parallel()
	const answer = `{"error":{"type":"api_error","code":"jobpass","message":"jobpass: the broker has no memory ` +
		`free for a large request or reply; try again in 5s"},"type":"error"}`
	for _, c := range []agentCase{claudeCode, codex, geminiCLI, openCode(codex.host, codex.keyVariable, nil)} {
		t.Run(c.command, func(t *testing.T) {
			t.Parallel()
			m := agentMachine(t, c.command)
			m.Setenv(c.keyVariable + "=" + modelKey)
			var turnedAway atomic.Int64
			model := outside.ModelHandler(modelKey, "true")
			m.Hub.Host(c.host, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				// An agent's questions on the side are short.
				if isTurn := r.ContentLength > 10_000; !isTurn || turnedAway.Add(1) > 2 {
					model(w, r)
					return
				}
				w.Header().Set("Content-Type", "application/json")
				w.Header().Set("Retry-After", "5")
				w.WriteHeader(http.StatusServiceUnavailable)
				_, _ = io.WriteString(w, answer)
			}))
			m.wait(m.Start(c.batchArgs()...)).OK(outside.Answer)
			if turnedAway.Load() <= 2 {
				t.Errorf("it sent %d turns", turnedAway.Load())
			}
		})
	}
}
