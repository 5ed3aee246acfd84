package retry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var errAway = errors.New("away")

// awayUntil returns a step that fails until a time from now, and counts its attempts.
func awayUntil(length, after time.Duration, attempts *int) func() error {
	back := time.Now().Add(length)
	return func() error {
		if *attempts++; time.Now().Before(back) {
			return Passing(errAway, after)
		}
		return nil
	}
}

func TestAStepIsRepeatedWithinTheLimit(t *testing.T) {
	for name, c := range map[string]struct {
		away, after, least, most time.Duration
		attempts                 int
		want                     error
	}{
		"no failure":                {attempts: 1},
		"a restart":                 {6 * time.Second, 0, 6 * time.Second, 9 * time.Second, 12, nil},
		"a server that stays away":  {time.Hour, 0, Limit, Limit + 3*time.Second, 70, errAway},
		"a pause that is asked for": {time.Second, Limit, Limit, Limit + time.Second, 2, nil},
		"a pause beyond the limit":  {time.Second, Limit + time.Second, 0, 0, 1, errAway},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, attempts := time.Now(), 0
			err := new(Waiter).Do(t.Context(), awayUntil(c.away, c.after, &attempts))
			took := time.Since(began)
			if !errors.Is(err, c.want) || took < c.least || took > c.most || attempts > c.attempts {
				t.Errorf("%s: %v after %s and %d attempts", name, err, took, attempts)
			}
		})
	}
}

func TestAFailureWithoutTheMarkIsNotRepeated(t *testing.T) {
	attempts := 0
	err := new(Waiter).Do(t.Context(), func() error { attempts++; return errAway })
	if !errors.Is(err, errAway) || attempts != 1 {
		t.Errorf("%v after %d attempts", err, attempts)
	}
}

func TestStepsShareAnOutagesLineAndLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines []string
		w := &Waiter{For: "the broker"}
		w.Say = func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
		fail := func() { _ = w.Do(t.Context(), awayUntil(time.Hour, 0, new(int))) }
		began := time.Now()
		var steps sync.WaitGroup
		steps.Go(fail)
		steps.Go(fail)
		steps.Wait()
		fail()
		if fmt.Sprint(lines) != "[waiting up to 60 s for the broker: away]" || time.Since(began) > Limit+3*time.Second {
			t.Errorf("said %q in %s", lines, time.Since(began))
		}
		time.Sleep(outageGap + time.Second)
		if err := w.Do(t.Context(), awayUntil(time.Second, 0, new(int))); err != nil || len(lines) != 2 {
			t.Errorf("a later outage gave %v and %q", err, lines)
		}
	})
}

func TestAWaitEndsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, began := new(Waiter), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := w.Do(ctx, awayUntil(time.Hour, 30*time.Second, new(int))); !errors.Is(err, ctx.Err()) {
			t.Errorf("got %v", err)
		}
		time.AfterFunc(time.Second, w.GiveUp)
		for range 2 {
			if err := w.Do(t.Context(), awayUntil(time.Hour, 30*time.Second, new(int))); !errors.Is(err, errAway) {
				t.Errorf("got %v", err)
			}
		}
		if took := time.Since(began); took != 2*time.Second {
			t.Errorf("the waits took %s", took)
		}
	})
}

const badGateway = "fatal: unable to access 'https://example.com/a/b.git/': The requested URL returned error: 502"

var gitsWords = map[string]bool{
	badGateway: true,
	"remote: jobpass: the forge answered for a/b with HTTP 503\n" + badGateway:              true,
	"remote: jobpass: the forge does not accept the broker's credential\n" + badGateway:     false,
	"remote: jobpass: the gateway cannot be reached, or the job has ended\n" + badGateway:   false,
	"remote: jobpass: the forge's rate limit is reached; try again in 1m0s":                 true,
	"error: RPC failed; curl 18 transfer closed with outstanding read data remaining":       true,
	"fatal: unable to access 'https://example.com/': CONNECT tunnel failed, response 502":   false,
	" ! [remote rejected] HEAD -> main (jobpass: policy allows only branches under agent/)": false,
	" ! [rejected] HEAD -> agent/x (non-fast-forward)":                                      false,
}

func TestGitsWordsTellAHiccup(t *testing.T) {
	for said, want := range gitsWords {
		if IsPassing(Git(errAway, said)) != want {
			t.Errorf("%q passes: %t", said, !want)
		}
	}
}

func TestARefusedPushIsNoHiccupWhateverItQuotes(t *testing.T) {
	for reason, want := range map[string]bool{
		"jobpass: the forge did not say what became of the push (EOF); fetch to see": true,
		"jobpass: the forge's rate limit is reached; try again in 2s":                true,
		"jobpass: the broker cannot reach its store, so it can allow nothing":        true,
		"jobpass: the forge does not accept the broker's credential":                 false,
		"jobpass: commit 1234567 adds a GitHub token to docs/HTTP 502.md":            false,
		"jobpass: commit 1234567 adds a GitHub token to a; try again in 5s":          false,
		"pre-receive hook declined":                                                  false,
	} {
		said := "remote: Connection reset\n ! [remote rejected] HEAD -> agent/EOF (" + reason + ")\nerror: failed\n"
		if IsPassing(Git(errAway, said)) != want {
			t.Errorf("%q passes: %t", reason, !want)
		}
	}
}

func TestAReplyTellsAHiccup(t *testing.T) {
	for _, c := range []struct {
		status           int
		retryAfter, body string
		want             bool
	}{
		{502, "", "Bad Gateway", true}, {429, "3", "jobpass: busy", true}, {422, "", "exists", false},
		{503, "", "jobpass: the commit cannot be signed", false}, {502, "", "jobpass: the reply was cut short", true},
	} {
		resp := &http.Response{StatusCode: c.status, Header: http.Header{"Retry-After": {c.retryAfter}}}
		if IsPassing(Reply(errAway, resp, c.body)) != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}

func FuzzGit(f *testing.F) {
	for said := range gitsWords {
		f.Add(said)
	}
	f.Fuzz(func(t *testing.T, said string) {
		err := Git(errAway, said)
		failure, passes := errors.AsType[*passingError](err)
		pauses := passes && failure.after != 0
		if !errors.Is(err, errAway) || (pauses && (failure.after < 0 || !strings.Contains(said, "try again"))) {
			t.Errorf("got %#v", err)
		}
	})
}
