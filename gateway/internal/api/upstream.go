package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"jobpass/broker/permit"
	"jobpass/internal/bodymem"
	"jobpass/policy"
)

// reading runs f with a permit to read.
func (c *clientRequest) reading(area string, f func(*permit.Permit) error) error {
	permit, err := c.job.Authorize(c.ctx, c.read(area))
	if err != nil {
		return err
	}
	outcome := policy.Outcome{Result: policy.Failed}
	defer func() { permit.Done(outcome) }()
	if err = f(permit); err == nil {
		outcome.Result = policy.Succeeded
	}
	return err
}

// A reply is a response that was read whole.
type reply struct {
	*http.Response
	body []byte
}

var errTooLong = fmt.Errorf("the forge's reply is over %d MiB; ask for fewer items", maxReply>>20)

func (c *clientRequest) readWhole(resp *http.Response, err error) (*reply, error) {
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	// Most replies fit this buffer, and so take one read.
	buffer := bytes.NewBuffer(make([]byte, 0, 32<<10))
	from := io.LimitReader(resp.Body, maxReply+1)
	if !c.wrote {
		from = c.hold.Reader(from)
	}
	_, err = buffer.ReadFrom(from)
	body := buffer.Bytes()
	if bodymem.IsOverload(err) {
		return nil, err
	}
	if err != nil {
		return nil, errors.New("the forge's reply was cut short")
	}
	if len(body) > maxReply {
		return nil, errTooLong
	}
	if len(body) > bodymem.Small {
		c.hold.Resize(int64(maxBody + cap(body) + len(body))) // The last is for the copy that the client gets.
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return &reply{resp, body}, nil
}

// writing carries out an action that writes, and records its outcome before the
// client hears of it. The write is seen through even if the client hangs up, so
// that a pull request which comes to exist is always the job's.
func (c *clientRequest) writing(
	action policy.Action, send func(*permit.Permit) (*reply, error), judge func(*reply) policy.Outcome,
) (*reply, error) {
	permit, err := c.job.Authorize(c.ctx, action)
	if err != nil {
		return nil, err
	}
	outcome := policy.Outcome{Result: policy.Failed, Detail: "not sent"}
	defer func() { permit.Done(outcome) }()

	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(context.WithoutCancel(c.ctx), writeTimeout)
	defer func() { cancel(); c.ctx = c.r.Context() }()

	if _, err := c.currentName(permit); err != nil {
		return nil, err
	}
	c.wrote = true
	answer, err := send(permit)
	switch _, paused := errors.AsType[*policy.RetryError](err); {
	case paused || errors.Is(err, errCredential) || notSent(err):
		return nil, err
	case err != nil:
		outcome = policy.Outcome{Result: policy.Unknown, Detail: "no answer"}
		return nil, err
	case answer.StatusCode/100 == 2:
		outcome = judge(answer)
	case answer.StatusCode/100 == 5 || c.failedHalfway(answer.StatusCode):
		outcome.Result = policy.Unknown
	}
	outcome.Detail = fmt.Sprintf("HTTP %d", answer.StatusCode)
	return answer, nil
}

// notSent reports whether the permit stopped a write before it left.
func notSent(err error) bool {
	return policy.RulePermit.Refused(err) || errors.As(err, new(*permit.NotSentError))
}

var errCredential = errors.New("the forge does not accept the broker's credential; the pass is not at fault")

// do sends one request. A body is encoded as JSON.
func (c *clientRequest) do(
	permit *permit.Permit, method, address string, header http.Header, body any,
) (*http.Response, error) {
	var content io.Reader
	if body != nil {
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(encoded)
	}
	req, err := http.NewRequestWithContext(c.ctx, method, address, content)
	if err != nil {
		return nil, errors.New("the forge's address is not valid")
	}
	req.Header = header.Clone()
	req.Header.Set("User-Agent", "jobpass")
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := permit.RoundTrip(req)
	if err != nil {
		// A url.Error quotes the address, which may be a signed one.
		if quoting, ok := errors.AsType[*url.Error](err); ok {
			err = quoting.Err
		}
		return nil, fmt.Errorf("the forge was not reached: %w", err)
	}
	if resp.StatusCode == http.StatusUnauthorized {
		resp.Body.Close()
		return nil, errCredential
	}
	return resp, nil
}

// redirection returns where a response points, or nil if it is no redirect.
func redirection(resp *http.Response) *url.URL {
	if resp.StatusCode/100 != 3 {
		return nil
	}
	location, _ := resp.Location()
	return location
}

// belowAPI returns the escaped path of an address of some repository in the
// forge's API. It ignores the origin, which a forge behind a proxy may get wrong,
// so the path is only ever resolved anew and the address is never requested.
func (c *clientRequest) belowAPI(address *url.URL) (string, bool) {
	root, err := url.Parse(c.grant.Forge.APIURL)
	if address == nil || err != nil {
		return "", false
	}
	path, ok := strings.CutPrefix(address.EscapedPath(), root.EscapedPath())
	api := c.grant.Forge.Spec().API
	return path, ok && (strings.HasPrefix(path, api.RepoByName) || strings.HasPrefix(path, api.RepoByID))
}

func plainJSON() http.Header { return http.Header{"Accept": {"application/json"}} }

// lookUp reads an object of the repository for the gateway's own use.
func (c *clientRequest) lookUp(path string, into any) (found bool, err error) {
	err = c.reading("lookup", func(permit *permit.Permit) error {
		answer, err := c.readWhole(c.doInRepo(permit, http.MethodGet, path, plainJSON(), nil))
		if err == nil {
			found, err = answer.object(into)
		}
		return err
	})
	return found, err
}

// object decodes the reply to a look-up, unless it says that nothing is there.
func (r *reply) object(into any) (found bool, err error) {
	switch {
	case r.StatusCode == http.StatusNotFound || r.StatusCode/100 == 3:
		return false, nil
	case r.StatusCode != http.StatusOK:
		return false, fmt.Errorf("the forge answered a look-up with HTTP %d", r.StatusCode)
	case json.Unmarshal(r.body, into) != nil:
		return false, errGarbled
	}
	return true, nil
}

var errGarbled = errors.New("the forge's reply is not the JSON that its API describes")
