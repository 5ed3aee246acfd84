package policy

import (
	"errors"
	"strconv"
	"time"
)

// ErrUnknownPass covers a pass that never existed and one whose job has ended.
var ErrUnknownPass = errors.New("jobpass: this pass is unknown, or its job has ended")

// A RetryError says that the forge, or the broker on its behalf, wants a pause.
type RetryError struct {
	After time.Duration
	Why   string
	// Overload is set when the broker itself has no room. That is answered with 503, on which all agents and AWS's
	// clients try again, while some take a 429 for a quota that has run out.
	Overload bool
}

func (e *RetryError) Error() string {
	return "jobpass: " + e.Why + "; try again in " + e.After.Round(time.Second).String()
}

// An UpstreamError is an answer of the forge that is not a success.
type UpstreamError struct {
	// Status is the forge's own.
	Status int
	Text   string
}

func (e *UpstreamError) Error() string { return e.Text }

// Unavailable marks err as the broker's own failure to decide or to record, as when its
// store is away. The text stays as it is, and so does the status of a refusal, a
// [RetryError] or [ErrUnknownPass]. It returns nil for nil.
func Unavailable(err error) error {
	if err == nil {
		return nil
	}
	return unavailableError{err}
}

type unavailableError struct{ error }

func (e unavailableError) Unwrap() error { return e.error }

// This package does not import net/http, which has these too.
const (
	statusUnauthorized    = 401
	statusForbidden       = 403
	statusTooManyRequests = 429
	statusBadGateway      = 502
	statusUnavailable     = 503
)

// Status returns the HTTP status with which err is answered, on every route. If err asks
// for a pause, Status sets Retry-After in header, which is an http.Header or nil. An
// error of no known kind counts as a failure of the upstream.
func Status(err error, header map[string][]string) int {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.status()
	}
	if retry, ok := errors.AsType[*RetryError](err); ok {
		if header != nil {
			seconds := max((retry.After+time.Second-1)/time.Second, 1)
			header["Retry-After"] = []string{strconv.FormatInt(int64(seconds), 10)}
		}
		if retry.Overload {
			return statusUnavailable
		}
		return statusTooManyRequests
	}
	if errors.Is(err, ErrUnknownPass) {
		return statusUnauthorized
	}
	if _, ok := errors.AsType[unavailableError](err); ok {
		return statusUnavailable
	}
	// The forge's 401 is never passed on: git would blame the pass and forget it.
	upstream, ok := errors.AsType[*UpstreamError](err)
	if ok && upstream.Status/100 == 4 && upstream.Status != statusUnauthorized {
		return upstream.Status
	}
	return statusBadGateway
}
