package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"jobpass/client"
	"jobpass/internal/testbed/issuer"
	"jobpass/internal/testbed/outside"
)

func clientOf(t *testing.T, handler http.HandlerFunc) *client.Client {
	c, err := client.New(outside.Serve(t, handler).URL, client.Options{Identity: client.Key("key")})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestTokensTravelInTheClearOnlyOnLoopback(t *testing.T) {
	for server, good := range map[string]bool{
		"https://broker.example.com/": true, "http://127.0.0.1:8470": true,
		"http://localhost:1": true, "http://[::1]:1": true,
		"http://broker.example.com": false, "http://127.0.0.1.example.com": false, "broker.example.com": false,
		"https://user:password@broker.example.com": false, "": false, "https://": false,
		"ftp://broker.example.com":         false,
		"https://broker.example.com?key=x": false, "https://broker.example.com#x": false,
	} {
		_, err := client.New(server, client.Options{})
		if (err == nil) != good || strings.Contains(fmt.Sprint(err), ":password") {
			t.Errorf("%q: %v", server, err)
		}
	}
}

func TestATokenIsItselfOnlyInJSON(t *testing.T) {
	job := client.Issued{Pass: "hidden", Handle: "hidden", Env: map[string]client.Token{"A": "hidden"}}
	var shown strings.Builder
	fmt.Fprintf(&shown, "%v %+v %#v %s %q", job, &job, job, job.Pass, job.Handle)
	slog.New(slog.NewJSONHandler(&shown, nil)).Info("job", "pass", job.Pass, "whole", job, "pointer", &job)
	wire, _ := json.Marshal(job)
	if strings.Contains(shown.String(), "hidden") || strings.Count(string(wire), "hidden") != 3 {
		t.Errorf("printed as %s, and sent as %s", shown.String(), wire)
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	other := outside.Serve(t, nil)
	c := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, other.URL, http.StatusTemporaryRedirect)
	})
	if _, err := c.Create(t.Context(), client.Request{}); err == nil {
		t.Error("a redirect passed for a job")
	}
	other.Untouched(t)
}

func TestAnyErrorReplyIsAProblemThatIsSafeToPrint(t *testing.T) {
	c := clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7")
		http.Error(w, "<h1>\x1b[2Jno upstream</h1>", http.StatusServiceUnavailable)
	})
	_, err := c.List(t.Context(), client.Query{})
	p, ok := errors.AsType[*client.Problem](err)
	if !ok {
		t.Fatalf("got %#v", err)
	}
	escaped := strings.Contains(p.Detail, `\x1b[2Jno upstream`)
	if p.Status != http.StatusServiceUnavailable || p.RetryAfter != 7*time.Second || !escaped {
		t.Errorf("got %#v", err)
	}
}

func TestWaitOutlastsAnOutageButNotARefusal(t *testing.T) {
	var calls atomic.Int32
	c := clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
		switch calls.Add(1) {
		case 1:
			w.WriteHeader(http.StatusNoContent)
		case 2:
			w.WriteHeader(http.StatusBadGateway)
		case 3:
			fmt.Fprint(w, `{"ended_at": "2026-01-01T00:00:00Z", "end_reason": "revoked"}`)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	if job, err := c.Wait(t.Context(), "id", "handle"); err != nil || job.EndReason != client.Revoked {
		t.Errorf("got %+v, %v", job, err)
	}
	if _, err := c.Wait(t.Context(), "id", "handle"); err == nil {
		t.Error("a refused handle is no error")
	}
}

func TestATunnelLosesNoEarlyByteAndHalfCloses(t *testing.T) {
	c := clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\n"+
			"Connection: Upgrade\r\nUpgrade: jobpass-proxy\r\n\r\nearly ")
		all, _ := io.ReadAll(buffered)
		_, _ = conn.Write(all)
	})
	conn, err := c.Tunnel(t.Context(), "pass")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "and late")
	err = conn.(interface{ CloseWrite() error }).CloseWrite()
	if got, _ := io.ReadAll(conn); err != nil || string(got) != "early and late" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestARefusedTunnelIsAProblem(t *testing.T) {
	c := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "{}", http.StatusUnauthorized) })
	if _, err := c.Tunnel(t.Context(), "pass"); !strings.Contains(fmt.Sprint(err), "answered 401") {
		t.Errorf("got %v", err)
	}
}

func TestActionsGivesAFreshTokenEachTime(t *testing.T) {
	t.Setenv(client.ActionsURLVariable, "")
	if client.Actions("audience") != nil {
		t.Error("there is an identity outside Actions")
	}
	for _, variable := range issuer.New(t).ActionsEnv(issuer.ActionsClaims("acme", "widgets")) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	first, err1 := client.Actions("audience")(t.Context())
	second, err2 := client.Actions("audience")(t.Context())
	if err := errors.Join(err1, err2); err != nil || first == second {
		t.Errorf("the tokens are the same, or %v", err)
	}
	t.Setenv(client.ActionsTokenVariable, "wrong")
	if _, err := client.Actions("audience")(t.Context()); !strings.Contains(fmt.Sprint(err), "id-token: write") {
		t.Errorf("got %v", err)
	}
	empty := outside.Serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	t.Setenv(client.ActionsURLVariable, empty.URL)
	if _, err := client.Actions("audience")(t.Context()); !strings.Contains(fmt.Sprint(err), "with no token") {
		t.Errorf("an empty reply gives %v", err)
	}
	// With a context that has ended, nothing is dialled whatever the address.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	t.Setenv(client.ActionsURLVariable, "http://actions.invalid")
	if _, err := client.Actions("audience")(ended); !strings.Contains(fmt.Sprint(err), "not an https:// address") {
		t.Errorf("a plain address gives %v", err)
	}
	t.Setenv(client.ActionsTokenVariable, "")
	if client.Actions("audience") != nil {
		t.Error("there is an identity without the permission")
	}
}

func TestActionsAsksAgainOnlyAfterAnOutage(t *testing.T) {
	t.Setenv(client.ActionsTokenVariable, "bearer")
	for status, want := range map[int]client.Token{http.StatusBadGateway: "second", http.StatusForbidden: ""} {
		var asked atomic.Bool
		endpoint := outside.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
			if !asked.Swap(true) {
				w.WriteHeader(status)
				return
			}
			fmt.Fprint(w, `{"value": "second"}`)
		})
		t.Setenv(client.ActionsURLVariable, endpoint.URL)
		if token, err := client.Actions("audience")(t.Context()); token != want {
			t.Errorf("after status %d, the token is %q, want %q: %v", status, token.Reveal(), want.Reveal(), err)
		}
	}
}
