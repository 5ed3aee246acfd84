package postgres_test

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"jobpass/internal/testbed"
	. "jobpass/internal/testbed/storetest"
	"jobpass/policy"
	"jobpass/store"
)

// A tripCounter relays connections, and counts the Sync and Query messages of their clients, each of which waits
// for an answer. It leaves out those that only prepare statements, as a connection does once for each.
type tripCounter struct{ trips atomic.Int64 }

func (c *tripCounter) listen(t *testing.T, server string) string {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go c.relay(client, server)
		}
	}()
	return listener.Addr().String()
}

func (c *tripCounter) relay(client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	go func() { _, _ = io.Copy(client, server) }()
	messages := pgproto3.NewBackend(client, client)
	executes := false
	for message, err := messages.ReceiveStartupMessage(); err == nil; message, err = messages.Receive() {
		switch message.(type) {
		case *pgproto3.Query:
			c.trips.Add(1)
		case *pgproto3.Execute:
			executes = true
		case *pgproto3.Sync:
			if executes {
				c.trips.Add(1)
			}
			executes = false
		}
		encoded, _ := message.Encode(nil)
		_, _ = server.Write(encoded)
	}
}

func TestRoundTripsDoNotGrowWithTheWork(t *testing.T) {
	t.Parallel()
	server, ctx := testbed.Postgres(t), t.Context()
	var counter tripCounter
	w := New(t, connector(t, strings.Replace(server.NewDatabase(t), server.Addr, counter.listen(t, server.Addr), 1)))
	trips := func(what string, want int64, work func()) {
		t.Helper()
		before := counter.trips.Load()
		work()
		if got := counter.trips.Load() - before; got != want {
			t.Errorf("%s takes %d round trips, want %d", what, got, want)
		}
	}
	capped := func(n *store.NewJob) { n.MaxLive, n.Token = 100, store.TokenUse{ID: "jti", Max: 100, Expires: Start} }
	var job *store.Job
	trips("a grant", 2, func() { job = w.Grant(capped) })
	trips("a mint's intent and token", 4, func() { w.Mint(job.ID, "token") })
	trips("a push's intent and outcome", 4, func() { w.Do(job, Push("agent/a", "", "1")) })
	trips("a heartbeat", 2, func() { w.OK(w.Heartbeat(ctx, job.ID)) })
	trips("an end with a token to revoke", 3, func() { w.Stop(job) })
	trips("a record", 1, func() { Must(w.Record(ctx, job.ID))(t) })
	trips("a job", 1, func() { Must(w.Job(ctx, job.ID))(t) })

	for range 20 {
		w.Mint(w.Grant().ID, "token")
	}
	trips("finding and ending 20 jobs", 3+3, func() {
		Equal(t, len(Must(w.Revoke(ctx, store.Selection{All: true}, "admin"))(t)), 20)
	})
}

func TestATextThatPostgreSQLRefusesIsJustNoJob(t *testing.T) {
	t.Parallel()
	w := New(t, connector(t, testbed.Postgres(t).NewDatabase(t)))
	_, err := w.End(t.Context(), "\x00\xff", store.Ending{Reason: policy.Finished})
	if !errors.Is(err, store.ErrNotFound) {
		t.Fatal(err)
	}
}

func TestNoRequestFailsForAConnectionThatDiedIdle(t *testing.T) {
	t.Parallel()
	server := testbed.Postgres(t)
	url := server.NewDatabase(t)
	w := New(t, connector(t, url))
	job := w.Grant()
	server.SQL(t, url, `SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
		WHERE datname = current_database() AND application_name = 'jobpass'`)
	w.Stop(job)
	Equal(t, len(w.AllEvents()), 2)
}
