package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"jobpass/internal/retry"
)

// The variables with which a GitHub Actions job mints OIDC tokens for any audience.
// They must never enter a sandbox.
const (
	ActionsURLVariable   = "ACTIONS_ID_TOKEN_REQUEST_URL"
	ActionsTokenVariable = "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
)

const (
	actionsTimeout = 30 * time.Second
	// actionsOutage is how long a failing token endpoint is asked again.
	actionsOutage = 10 * time.Second
)

// Actions returns an Options.Identity that asks GitHub Actions for a fresh OIDC
// token each time. It returns nil outside a job that has the permission
// "id-token: write".
func Actions(audience string) func(context.Context) (Token, error) {
	address, bearer := os.Getenv(ActionsURLVariable), Token(os.Getenv(ActionsTokenVariable))
	if address == "" || bearer == "" {
		return nil
	}
	return func(ctx context.Context) (Token, error) {
		var token Token
		err := (&retry.Waiter{Limit: actionsOutage}).Do(ctx, func() (err error) {
			token, err = actionsToken(ctx, address, bearer, audience)
			return err
		})
		if err != nil {
			return "", fmt.Errorf("cannot get an OIDC token from GitHub Actions: %w", err)
		}
		return token, nil
	}
}

func actionsToken(ctx context.Context, address string, bearer Token, audience string) (Token, error) {
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "https" && !loopback(u.Hostname())) {
		return "", errors.New(ActionsURLVariable + " is not an https:// address")
	}
	query := u.Query()
	query.Set("audience", audience)
	u.RawQuery = query.Encode()
	ctx, cancel := context.WithTimeout(ctx, actionsTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+bearer.Reveal())
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return "", retry.IfCut(err)
	}
	defer resp.Body.Close()
	if retry.IsOutage(resp.StatusCode) {
		return "", retry.Passing(fmt.Errorf("it answered %s", resp.Status), 0)
	}
	var reply struct{ Value Token }
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxProblem)).Decode(&reply); err != nil || reply.Value == "" {
		return "", fmt.Errorf(`it answered %s with no token; give the job the permission "id-token: write"`,
			resp.Status)
	}
	return reply.Value, nil
}
