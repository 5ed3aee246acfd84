package testbed

import (
	"net"
	"sync"
	"testing"
	"time"
)

// Distant returns an address that leads to the server at addr, as if an answer took roundTrip to come back.
// Bytes are held up on their way, not slowed down, so requests that are sent together share one wait.
func Distant(t testing.TB, addr string, roundTrip time.Duration) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relayLate(client, addr, roundTrip)
		}
	}()
	return listener.Addr().String()
}

// relayLate puts the whole wait on the way back, since one timer errs less than two.
func relayLate(client net.Conn, addr string, roundTrip time.Duration) {
	server, err := net.Dial("tcp", addr)
	if err != nil {
		_ = client.Close()
		return
	}
	var both sync.WaitGroup
	both.Go(func() { copyLate(server, client, 0) })
	both.Go(func() { copyLate(client, server, roundTrip) })
	both.Wait()
}

// copyLate writes what it reads after the delay, and closes the destination when the source ends.
func copyLate(to, from net.Conn, delay time.Duration) {
	type piece struct {
		bytes []byte
		due   time.Time
	}
	underWay := make(chan piece, 1024)
	go func() {
		defer close(underWay)
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			underWay <- piece{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
		}
	}()
	for next := range underWay {
		time.Sleep(time.Until(next.due))
		if _, err := to.Write(next.bytes); err != nil {
			_ = from.Close()
		}
	}
	_ = to.Close()
}
