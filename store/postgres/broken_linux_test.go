package postgres_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sys/unix"

	"jobpass/internal/testbed"
	. "jobpass/internal/testbed/storetest"
)

// A breakage befalls a connection when the server has had all of a transaction but the messages that commit it.
type breakage func(server *net.TCPConn, commit []byte)

// replicas returns two stores on one database. The first has its next commit broken by breakNext.
func replicas(t *testing.T) (broken, other *World, breakNext func(breakage)) {
	server := testbed.Postgres(t)
	url := server.NewDatabase(t)
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	var next atomic.Pointer[breakage]
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relayUntilBroken(t.Context(), client, server.Addr, &next)
		}
	}()
	broken = New(t, connector(t, strings.Replace(url, server.Addr, listener.Addr().String(), 1)))
	return broken, New(t, connector(t, url)), func(b breakage) { next.Store(&b) }
}

func relayUntilBroken(ctx context.Context, client net.Conn, addr string, next *atomic.Pointer[breakage]) {
	defer client.Close()
	server, err := (&net.Dialer{KeepAlive: -1}).Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() { _, _ = io.Copy(client, server) }()
	messages := pgproto3.NewBackend(client, client)
	statements := map[string]string{}
	var breaking *breakage
	var held []byte
	for message, err := messages.ReceiveStartupMessage(); err == nil; message, err = messages.Receive() {
		held, _ = message.Encode(held)
		switch message := message.(type) {
		case *pgproto3.CancelRequest: // It would race with the commit.
			server.Close()
			return
		case *pgproto3.Parse:
			statements[message.Name] = message.Query
		case *pgproto3.Bind:
			if statements[message.PreparedStatement] == "COMMIT" {
				breaking = next.Swap(nil)
			}
		case *pgproto3.Sync:
			if breaking != nil {
				client.Close()
				(*breaking)(server.(*net.TCPConn), held)
				context.AfterFunc(ctx, func() { server.Close() })
				return
			}
		}
		if breaking == nil {
			_, _ = server.Write(held)
			held = nil
		}
	}
	server.Close()
}

func TestACommitWhoseConnectionBreaksPermitsNothingAndIsNeverRepeated(t *testing.T) {
	t.Parallel()
	broken, other, breakNext := replicas(t)
	job := broken.Grant()
	for _, c := range []struct {
		name   string
		breaks breakage
		stored int
	}{
		{"unsent", func(server *net.TCPConn, _ []byte) { server.Close() }, 0},
		{"unanswered", func(server *net.TCPConn, commit []byte) { _, _ = server.Write(commit) }, 1},
	} {
		before := len(other.AllEvents())
		breakNext(c.breaks)
		if _, err := broken.Begin(t.Context(), job.ID, &job.Grant, Push("agent/"+c.name, "", "1")); err == nil {
			t.Errorf("%s: the write was permitted", c.name)
		}
		other.Grant()
		broken.Grant()
		Equal(t, len(other.AllEvents()), before+c.stored+2)
	}
}

func TestAReplicaThatVanishesInTheMiddleOfACommitStopsNoOtherForLong(t *testing.T) {
	t.Parallel()
	broken, other, breakNext := replicas(t)
	// The socket stays open and drops every packet, as a machine does that has lost its power.
	breakNext(func(server *net.TCPConn, _ []byte) {
		dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
		raw, _ := server.SyscallConn()
		_ = raw.Control(func(fd uintptr) {
			// What the server has not acknowledged would be sent again, as a sign of life.
			for unacknowledged := 1; unacknowledged > 0; time.Sleep(time.Millisecond) {
				unacknowledged, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
			}
			if err := unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll); err != nil {
				t.Error(err)
			}
		})
	})
	if _, err := broken.Create(t.Context(), NewJob()); err == nil {
		t.Fatal("a job was made with no commit")
	}
	testbed.Eventually(t, "the other replica's turn", func() bool {
		_, err := other.Create(t.Context(), NewJob())
		return err == nil
	})
	Equal(t, len(other.AllEvents()), 1)
}
