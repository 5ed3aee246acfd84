package runner

import (
	"context"
	"net/http"
	"testing"
	"time"

	"jobpass/client"
)

func TestAFailedHeartbeatIsRepeatedWellWithinTheTimeout(t *testing.T) {
	t.Parallel()
	const every = 12 * time.Second
	for _, c := range []struct {
		failure     error
		least, most time.Duration
	}{
		{context.DeadlineExceeded, 2 * time.Second, 3 * time.Second},
		{&client.Problem{Status: http.StatusBadGateway}, 2 * time.Second, 3 * time.Second},
		{&client.Problem{Status: http.StatusServiceUnavailable, RetryAfter: every / 4}, every / 4, every / 2},
		{&client.Problem{Status: http.StatusTooManyRequests, RetryAfter: time.Hour}, every / 3, every / 2},
		{&client.Problem{Status: http.StatusGone}, every, every},
	} {
		if pause := pauseAfter(c.failure, every); pause < c.least || pause > c.most {
			t.Errorf("after %#v the pause is %s, want %s to %s", c.failure, pause, c.least, c.most)
		}
	}
}
