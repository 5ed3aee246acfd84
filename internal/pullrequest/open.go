package pullrequest

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"jobpass/internal/retry"
	"jobpass/policy"
)

// An opener makes the calls to one kind of forge's API for one request, whose defaults are filled in.
// Those that look for a pull request return the zero Result if there is none.
type opener interface {
	// ifOpen returns the pull request with a number, if that is open.
	ifOpen(ctx context.Context, number int) (Result, error)
	// find returns the head branch's open pull request, whoever opened it.
	find(ctx context.Context) (Result, error)
	create(ctx context.Context) (Result, error)
	// decorate adds the labels and asks the reviewers.
	decorate(ctx context.Context, number int) error
}

// An opening gets a branch exactly one pull request, through whatever hiccups.
type opening struct {
	gateway *Gateway
	forge   opener
	head    string
	held    policy.Holdings
	// sent is set once the forge may have made the pull request.
	sent bool
}

// attempt sends no second request for a pull request until the forge has shown that the first made none.
func (o *opening) attempt(ctx context.Context) (Result, error) {
	if found, err := o.look(ctx); err != nil || found.Number != 0 {
		found.Existing = !o.sent
		return found, err
	}
	created, err := o.forge.create(ctx)
	if isDuplicate(err) {
		// An earlier attempt, an earlier job or a person may have opened it.
		if found, _ := o.forge.find(ctx); found.Number != 0 {
			found.Existing = !o.sent
			return found, nil
		}
	}
	o.sent = o.sent || retry.IsPassing(err)
	return created, err
}

func (o *opening) look(ctx context.Context) (Result, error) {
	if o.sent {
		// The gateway gives the job a pull request that it finds after a failure.
		var me policy.Whoami
		if err := o.gateway.call(ctx, http.MethodGet, "/whoami", nil, &me); err != nil {
			return Result{}, err
		}
		o.held = me.Holdings
	}
	for _, own := range slices.Backward(o.held.PullRequests) {
		if own.Head != o.head {
			continue
		}
		if found, err := o.forge.ifOpen(ctx, own.Number); err != nil || found.Number != 0 {
			return found, err
		}
	}
	if o.sent {
		return o.forge.find(ctx)
	}
	return Result{}, nil
}

// A statusError is a reply that is no success.
type statusError struct {
	status int
	text   string
}

func (e *statusError) Error() string { return e.text }

// isDuplicate reports whether err has a status with which a forge refuses a branch's second pull request.
func isDuplicate(err error) bool {
	failure, ok := errors.AsType[*statusError](err)
	return ok && (failure.status == http.StatusConflict || failure.status == http.StatusUnprocessableEntity)
}
