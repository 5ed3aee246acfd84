package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"

	"jobpass/client"
)

// errEnded is the cause of a context whose job was ended by the broker or the clock.
var errEnded = errors.New("the job has ended")

// keepAlive sends heartbeats, and returns a context that ends when the job does.
func (j *job) keepAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	id, handle := j.issued.ID, j.issued.Handle
	go func() {
		// Wait fails only if the handle is refused, and then the pass is no good either.
		_, _ = j.Client.Wait(ctx, id, handle)
		cancel(errEnded)
	}()
	var expiring sync.WaitGroup
	expiring.Go(func() {
		j.awaitExpiry(ctx)
		cancel(errEnded)
	})
	if timeout := j.issued.Heartbeat.Std(); timeout > 0 {
		go j.beat(ctx, timeout/3, timeout/3)
	}
	return ctx, func() {
		cancel(nil)
		expiring.Wait()
	}
}

// relay joins one of the sandbox's connections to the gateway. It reads nothing of
// what passes, and the pass that it adds binds the connection to this job.
func (j *job) relay(ctx context.Context, inside net.Conn) {
	// Nothing of the sandbox's has been read yet, so to it a broker that is away is only slow to answer.
	var outside net.Conn
	err := j.askBroker(ctx, func() (err error) {
		outside, err = j.Client.Tunnel(ctx, j.issued.Pass)
		return err
	})
	if errors.Is(err, client.ErrNoUpgrade) {
		j.toldOfUpgrade.Do(func() { j.sayf(`%v; "jobpass doctor" has the fix`, client.ErrNoUpgrade) })
	}
	if err != nil {
		const text = "jobpass: the gateway cannot be reached, or the job has ended\n"
		fmt.Fprintf(inside, "HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\n"+
			"Content-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s", len(text), text)
		return
	}
	defer outside.Close()
	defer context.AfterFunc(ctx, func() { outside.Close() })()
	go func() {
		half, canHalfClose := outside.(interface{ CloseWrite() error })
		_, err := io.Copy(outside, inside)
		broken := err != nil && !errors.Is(err, syscall.EPIPE)
		if broken || !canHalfClose {
			outside.Close()
			return
		}
		_ = half.CloseWrite()
	}()
	_, _ = io.Copy(inside, outside)
}
