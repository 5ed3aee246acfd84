package bodymem

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"jobpass/policy"
)

const mib = 1 << 20

// inBubble runs a test on a clock that moves only when everything waits.
func inBubble(t *testing.T, test func(*testing.T, *Pool, *bytes.Buffer)) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		test(t, NewPool(slog.New(slog.NewTextHandler(&log, nil))), &log)
	})
}

func take(t *testing.T, p *Pool, job string, size int64) *Hold {
	t.Helper()
	h, start := p.For(job).Hold(t.Context(), size), time.Now()
	if err := h.Take(); err != nil || time.Since(start) > 0 {
		t.Fatalf("%s waited %s for %d bytes: %v", job, time.Since(start), size, err)
	}
	return h
}

func fill(t *testing.T, p *Pool) (holds []*Hold) {
	for i := range heldSize / (32 * mib) {
		holds = append(holds, take(t, p, fmt.Sprint("filler ", i), 32*mib))
	}
	return holds
}

func TestAJobThatFillsItsPartKeepsNoOtherWaiting(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool, _ *bytes.Buffer) {
		take(t, p, "greedy", jobSize)
		failed := make(chan error)
		go func() { failed <- p.For("greedy").Hold(t.Context(), mib).Take() }()
		synctest.Wait()
		take(t, p, "other", jobSize)
		if err := <-failed; !IsOverload(err) || p.Overloaded() {
			t.Errorf("the greedy job got %v, and the pool is overloaded: %t", err, p.Overloaded())
		}
	})
}

func TestARequestWaitsItsTimeAndIsThenToldToTryAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool, log *bytes.Buffer) {
		fill(t, p)
		start, header := time.Now(), http.Header{}
		err := p.For("late").Hold(t.Context(), mib).Take()
		status := policy.Status(err, header)
		if status != http.StatusServiceUnavailable || header.Get("Retry-After") != "5" || time.Since(start) != maxWait {
			t.Errorf("got %d %v after %s", status, header, time.Since(start))
		}
		if !p.Overloaded() || !strings.Contains(log.String(), "job=late") {
			t.Errorf("it does not show: %s", log)
		}
		if time.Sleep(overloadTime); p.Overloaded() {
			t.Error("the pool stays overloaded")
		}
	})
}

func TestOnlyABodyThatHasShownItselfLargeNeedsMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool, _ *bytes.Buffer) {
		fill(t, p)
		for size, fails := range map[int]bool{Small: false, Small + 1: true} {
			_, err := io.ReadAll(p.For("job").Hold(t.Context(), jobSize).Reader(bytes.NewReader(make([]byte, size))))
			if IsOverload(err) != fails {
				t.Errorf("%d bytes: %v", size, err)
			}
		}
	})
}

func TestJobsTakeTurnsAndALargeRequestIsNotOvertaken(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool, _ *bytes.Buffer) {
		order := make(chan string, 10)
		var all sync.WaitGroup
		for _, job := range []string{"first", "busy", "busy", "busy", "large", "small"} {
			cost := map[string]int64{"first": 40 * mib, "busy": 40 * mib, "large": 500 * mib, "small": mib}[job]
			work := func() { order <- job; time.Sleep(time.Second) }
			all.Go(func() { _ = p.For(job).Inspect(t.Context(), cost, work) })
			synctest.Wait()
		}
		all.Wait()
		got := fmt.Sprintf("%s %s %s", <-order, <-order, <-order)
		if got != "first busy large" || len(order) != 3 {
			t.Errorf("the first were %s, and %d followed", got, len(order))
		}
	})
}

func TestSlowHoldersAreBrokenOffOnlyWhenOthersGoWithout(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool, _ *bytes.Buffer) {
		var aborted []string
		for job, size := range map[string]int64{"a": 64 * mib, "b": 63 * mib, "modest": mib} {
			var h *Hold
			ctx, _ := WithClient(t.Context(), func() { aborted = append(aborted, job); h.Release() })
			h = p.For(job).Hold(ctx, size)
			if err := h.Take(); err != nil {
				t.Fatal(err)
			}
		}
		late := p.For("late").Hold(t.Context(), mib)
		_ = late.Take()
		if time.Sleep(maxHoldTime); aborted != nil {
			t.Fatalf("%v were broken off too soon", aborted)
		}
		_ = late.Take()
		if err := late.Take(); err != nil || len(aborted) != 2 || p.held.usedBy["modest"] != mib {
			t.Errorf("got %v after %v were broken off", err, aborted)
		}
	})
}

// upload has a job send a body that fills its part: ahead bytes at once, and then perSecond. The result says whether
// that was broken off.
func upload(t *testing.T, p *Pool, job string, ahead, perSecond int) (brokenOff func() bool) {
	ctx, cancel := context.WithCancel(t.Context())
	ctx, client := WithClient(ctx, cancel)
	h := p.For(job).Hold(ctx, jobSize)
	if err := h.Take(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer h.Release()
		client.Await()
		for client.Moved(ahead); ctx.Err() == nil; client.Moved(perSecond / 4) {
			client.Await()
			select {
			case <-time.After(time.Second / 4):
			case <-ctx.Done():
			}
		}
	}()
	return func() bool { return ctx.Err() != nil }
}

func TestJobsThatStallOrTrickleKeepAnotherWaitingOnlyBriefly(t *testing.T) {
	for _, c := range [][2]int{{0, 0}, {jobSize - 1, 0}, {0, 100}, {0, leastRate / 2}} {
		inBubble(t, func(t *testing.T, p *Pool, log *bytes.Buffer) {
			a, b := upload(t, p, "a", c[0], c[1]), upload(t, p, "b", c[0], c[1])
			start := time.Now()
			err := p.For("late").Hold(t.Context(), mib).Take()
			if waited := time.Since(start); err != nil || waited < maxLag || waited > 2*maxLag+stallCheck {
				t.Errorf("%v: got %v after %s", c, err, waited)
			}
			if a() == b() || !strings.Contains(log.String(), "broken off") {
				t.Errorf("%v: one should be broken off, and the log has: %s", c, log)
			}
		})
	}
}

func TestAClientThatKeepsUpOrHindersNobodyIsNotBrokenOff(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool, _ *bytes.Buffer) {
		steady, stalled := upload(t, p, "steady", 0, leastRate), upload(t, p, "stalled", 0, 0)
		if err := p.For("stalled").Hold(t.Context(), mib).Take(); !IsOverload(err) || stalled() {
			t.Fatalf("a job that waits only for itself got %v, or was broken off", err)
		}
		take := func(job string) error { return p.For(job).Hold(t.Context(), jobSize).Take() }
		if err := take("second"); err != nil || !stalled() {
			t.Fatalf("got %v beside a stalled job", err)
		}
		if err := take("third"); !IsOverload(err) || steady() {
			t.Errorf("got %v, or the steady job was broken off", err)
		}
	})
}

func TestACrowdStaysWithinTheBoundAndLeavesNothingBehind(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool, _ *bytes.Buffer) {
		var inUse atomic.Int64
		var all sync.WaitGroup
		for i := range 200 {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			all.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(20_000))*time.Millisecond)
				defer cancel()
				share, size := p.For(fmt.Sprint(i%20)), Small+1+random.Int64N(jobSize-Small)
				h := share.Hold(ctx, size)
				defer h.Release()
				err := h.Take()
				if err == nil {
					if now := inUse.Add(size); now > heldSize {
						t.Errorf("%d bytes are held", now)
					}
					defer inUse.Add(-size)
					err = share.Inspect(ctx, 2*size, func() { time.Sleep(100 * time.Millisecond) })
				}
				if err != nil && !errors.Is(err, context.DeadlineExceeded) {
					t.Error(err)
				}
			})
		}
		all.Wait()
		for _, q := range []*queue{p.held, p.inspected} {
			if q.used != 0 || len(q.usedBy)+len(q.holding)+len(q.waiting) != 0 {
				t.Errorf("%d bytes, %v, %v and %v are left", q.used, q.usedBy, q.holding, q.waiting)
			}
		}
	})
}

func TestASealedBodyIsKeptUntilItHasLeft(t *testing.T) {
	inBubble(t, func(t *testing.T, p *Pool, _ *bytes.Buffer) {
		req, sealed := new(http.Request), Seal(make([]byte, mib))
		sealed.HoldUntilSent(take(t, p, "job", 32*mib))
		sealed.Attach(req)
		read := func(body io.ReadCloser, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Minute)
			if n, err := io.Copy(io.Discard, body); n != mib || err != nil {
				t.Fatalf("read %d bytes: %v", n, err)
			}
		}
		read(req.GetBody()) // A signer.
		read(req.Body, nil)
		read(req.GetBody()) // The transport's second attempt.
		time.Sleep(2 * resendTime)
		if _, err := req.GetBody(); err == nil || p.For("job").Hold(t.Context(), jobSize).Take() != nil {
			t.Error("the body is still held")
		}
	})
}
