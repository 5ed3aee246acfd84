package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"time"
)

func TestAReplyThatItsJobsEndCutsShortIsNotFinished(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	limiter := &connLimiter{size: maxUntrusted, crowdedAt: maxConnections, conns: map[net.Conn]*conn{}}
	ctx := limiter.accept(t.Context(), near)
	trust(ctx)
	job, end := context.WithCancel(t.Context())
	connOf(ctx).attachJob(job)
	end()
	connOf(ctx).finishRequest(new(http.Request))
	if err := near.SetDeadline(time.Time{}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("the connection stays open: %v", err)
	}
}
