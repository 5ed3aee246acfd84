// Package inside holds what jobpass does for a job's own programs: it asks the gateway
// what the job may do, gives git the pass, and has commits signed. All know the job only by its variables.
package inside

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"jobpass/internal/retry"
	"jobpass/policy"
)

const (
	// gatewayTimeout is longer than the runner waits for a broker that is away, and then that for a signing key.
	gatewayTimeout  = retry.Limit + 45*time.Second
	maxGatewayReply = 4 << 20
)

// Whoami asks the gateway what the job may do, and what it holds.
func Whoami(ctx context.Context) (*policy.Whoami, error) {
	body, err := askGateway(ctx, http.MethodGet, "/whoami", nil)
	if err != nil {
		return nil, err
	}
	me := new(policy.Whoami)
	return me, json.Unmarshal(body, me)
}

// askGateway returns the body of a successful reply from one of the gateway's own routes. Each is safe to
// repeat: a signature whose answer was lost is on record, and changes nothing.
func askGateway(ctx context.Context, method, path string, content []byte) (body []byte, err error) {
	err = new(retry.Waiter).Do(ctx, func() error {
		body, err = askOnce(ctx, method, path, content)
		return err
	})
	return body, err
}

func askOnce(ctx context.Context, method, path string, content []byte) ([]byte, error) {
	gateway, pass := os.Getenv("JOBPASS_GATEWAY"), os.Getenv("JOBPASS_PASS")
	if api := os.Getenv("JOBPASS_API_URL"); gateway == "" {
		gateway = api[:max(strings.LastIndex(api, "/api/"), 0)]
	}
	if gateway == "" || pass == "" {
		return nil, errors.New(`this is not a job; "whoami" works inside "jobpass run", ` +
			`or with the variables of "jobpass issue"`)
	}
	ctx, cancel := context.WithTimeout(ctx, gatewayTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, gateway+path, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+pass)
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return nil, retry.IfCut(fmt.Errorf("the gateway cannot be reached: %w", err))
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxGatewayReply))
	if err != nil {
		return nil, retry.IfCut(err)
	}
	if resp.StatusCode != http.StatusOK {
		text := cmp.Or(strings.TrimSpace(string(body)), resp.Status)
		return nil, retry.Reply(errors.New(text), resp, text)
	}
	return body, nil
}
