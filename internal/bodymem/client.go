package bodymem

import (
	"context"
	"sync"
	"time"
)

// A client that has fallen maxLag behind leastRate, in bytes a second, has stalled. Being fast earns it nothing, or it
// could send all but the last byte and then take its time.
const (
	leastRate = 1 << 20
	maxLag    = 5 * time.Second
)

// A Client is the job's end of one request. It tells a request that its job holds up from one that is slow because the
// broker or an upstream is, and that it would help nobody to break off.
type Client struct {
	abort func()

	mu sync.Mutex
	// awaited counts the calls that are blocked on the client. Their time up to since is in lag.
	awaited int
	since   time.Time
	lag     time.Duration
}

type clientKey struct{}

// WithClient gives a request its Client. Abort breaks the request off, should it keep memory that others need.
func WithClient(ctx context.Context, abort func()) (context.Context, *Client) {
	client := &Client{abort: abort}
	return context.WithValue(ctx, clientKey{}, client), client
}

// ClientOf returns the Client of the request that ctx belongs to. Other work gets one that cannot be broken off.
func ClientOf(ctx context.Context) *Client {
	if client, ok := ctx.Value(clientKey{}).(*Client); ok {
		return client
	}
	return &Client{abort: func() {}}
}

// Await says that the request now waits for its job. A call of Moved ends that.
func (c *Client) Await() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.catchUp()
	c.awaited++
}

// Moved ends a wait, in which the client sent or took n bytes.
func (c *Client) Moved(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.catchUp()
	c.awaited--
	c.lag = max(c.lag-time.Duration(n)*time.Second/leastRate, 0)
}

func (c *Client) catchUp() {
	now := time.Now()
	if c.awaited > 0 {
		c.lag += now.Sub(c.since)
	}
	c.since = now
}

func (c *Client) hasStalled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.catchUp()
	return c.awaited > 0 && c.lag >= maxLag
}
