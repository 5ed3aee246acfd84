// Package forgehttp holds what the forge providers share: putting a credential on
// a request, and on no request that goes elsewhere.
package forgehttp

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"jobpass/internal/retry"
	"jobpass/internal/secret"
	"jobpass/internal/upstream"
	"jobpass/policy"
	"jobpass/providers"
)

const (
	// callTimeout bounds one call that the broker makes for itself.
	callTimeout = 30 * time.Second
	// MaxReply bounds the reply to such a call.
	MaxReply = 16 << 20
	// DefaultPause follows a rate limit that names no time.
	DefaultPause = time.Minute

	maxRedirects = 5
	maxPause     = time.Hour
)

// withCredential returns a transport to the forge that adds the credential: as a Bearer
// token for the API, and as a Basic password for git.
func withCredential(next http.RoundTripper, forge policy.Forge, cred providers.Credential) http.RoundTripper {
	token := cred.Token.Reveal()
	basic := base64.StdEncoding.EncodeToString([]byte(cmp.Or(cred.User, "x-access-token") + ":" + token))
	if token != "" {
		next = upstream.Scrubbed(next, cred.Token, secret.New(basic))
	}
	return upstream.Func(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.Host = ""
		r.Header.Set("User-Agent", cmp.Or(r.UserAgent(), "jobpass"))
		switch {
		case under(r.URL, forge.APIURL) || under(r.URL, forge.GraphQLURL()):
			r.Header.Set("Authorization", "Bearer "+token)
		case under(r.URL, forge.URL):
			r.Header.Set("Authorization", "Basic "+basic)
		default:
			if r.Body != nil {
				r.Body.Close()
			}
			return nil, fmt.Errorf("%s://%s is not the forge %s, so it gets no credential",
				r.URL.Scheme, r.URL.Host, forge.Name)
		}
		if token == "" {
			r.Header.Del("Authorization")
		}
		return next.RoundTrip(r)
	})
}

func under(target *url.URL, root string) bool {
	base, err := url.Parse(root)
	if err != nil || root == "" {
		return false
	}
	sameOrigin := target.Scheme == base.Scheme && strings.EqualFold(target.Host, base.Host)
	climbs := slices.Contains(strings.Split(target.Path, "/"), "..")
	return sameOrigin && strings.HasPrefix(target.Path+"/", base.Path+"/") && !climbs
}

// Client follows a rename's redirect. With a transport from withCredential, one that
// leaves the forge fails.
func Client(signed http.RoundTripper) *http.Client {
	return &http.Client{Transport: signed, Timeout: callTimeout, CheckRedirect: limitRedirects}
}

func limitRedirects(_ *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	return nil
}

// Failure explains an unsuccessful reply to a question about what.
func Failure(resp *http.Response, forge policy.Forge, what, said string) error {
	if pause, limited := rateLimited(resp); limited {
		return &providers.RateLimitError{After: pause}
	}
	switch resp.StatusCode {
	case http.StatusNotFound:
		return fmt.Errorf("%s: %w on %s; check the name, and that the credential can see it",
			what, providers.ErrNotFound, forge.URL)
	case http.StatusUnauthorized:
		return fmt.Errorf("%s: %s wants a valid credential (401 %s); renew the token or key of the forge %q",
			what, forge.URL, cmp.Or(said, "Unauthorized"), forge.Name)
	default:
		said = cmp.Or(said, http.StatusText(resp.StatusCode))
		err := fmt.Errorf("%s: %s answered %d %s", what, forge.URL, resp.StatusCode, said)
		if retry.IsOutage(resp.StatusCode) {
			return outageError{err}
		}
		return err
	}
}

// An outageError is a providers.ErrOutage in words of its own.
type outageError struct{ error }

func (outageError) Is(target error) bool { return target == providers.ErrOutage }

func rateLimited(resp *http.Response) (time.Duration, bool) {
	if resp.StatusCode != http.StatusForbidden && resp.StatusCode != http.StatusTooManyRequests {
		return 0, false
	}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 31); err == nil {
		return min(time.Duration(seconds)*time.Second, maxPause), true
	}
	usedUp := resp.Header.Get("X-Ratelimit-Remaining") == "0"
	if reset, err := strconv.ParseInt(resp.Header.Get("X-Ratelimit-Reset"), 10, 64); err == nil && usedUp {
		return min(max(time.Until(time.Unix(reset, 0)), time.Second), maxPause), true
	}
	return DefaultPause, resp.StatusCode == http.StatusTooManyRequests
}

// Standing is the half of providers.Forge for a token that outlives every job.
type Standing struct {
	Forge   policy.Forge
	Network http.RoundTripper
	Token   providers.TokenSource
}

// Mints implements providers.Forge.
func (Standing) Mints() bool { return false }

// Mint implements providers.Forge.
func (s Standing) Mint(ctx context.Context, _ providers.Scope) (providers.Credential, error) {
	return s.Token(ctx)
}

// Revoke implements providers.Forge. A standing token is its owner's to revoke.
func (s Standing) Revoke(context.Context, secret.Value) error {
	const fix = "restore the configuration under which it was minted"
	return fmt.Errorf("the forge %q has no way to revoke a token; %s", s.Forge.Name, fix)
}

// RepositoryByID implements providers.Forge for a forge with no API.
func (Standing) RepositoryByID(context.Context, providers.Credential, string) (policy.Repository, error) {
	return policy.Repository{}, errors.ErrUnsupported
}

// AutoMerge implements providers.Forge for a forge with no API, and so no pull requests.
func (Standing) AutoMerge(
	context.Context, providers.Credential, policy.Repository, string, []int,
) (policy.AutoMerge, error) {
	return policy.AutoMerge{}, errors.ErrUnsupported
}

// Proposed implements providers.Forge for a forge with no forks.
func (Standing) Proposed(context.Context, providers.Credential, providers.ForkBranch) (providers.Proposal, error) {
	return providers.Proposal{}, errors.ErrUnsupported
}

// UpstreamAutoMerge implements providers.Forge for a forge with no forks.
func (Standing) UpstreamAutoMerge(
	context.Context, providers.Credential, providers.ForkBranch, []int,
) (policy.AutoMerge, error) {
	return policy.AutoMerge{}, errors.ErrUnsupported
}

// Transport implements providers.Forge.
func (s Standing) Transport(cred providers.Credential) http.RoundTripper {
	return withCredential(s.Network, s.Forge, cred)
}
