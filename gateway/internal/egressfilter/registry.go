package egressfilter

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"jobpass/policy"
	"jobpass/policy/egress"
)

const (
	maxRedirects = 8
	// maxAuditBody is far above the list of any real project's packages.
	maxAuditBody = 8 << 20
)

var redirectStatuses = []int{http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
	http.StatusTemporaryRedirect, http.StatusPermanentRedirect}

func (x *exchange) registry() error {
	var out *http.Request
	switch {
	case x.purpose == egress.Audit:
		return x.audit()
	case x.action.Referred:
		out = x.linkedRequest()
	case x.purpose == egress.Lookup:
		out = x.request(cleanQuery(x.r.URL.RawQuery, isNoCredential), readHeaders)
	default:
		out = x.request("", readHeaders)
	}
	if err := x.checkRegistrySize(out); err != nil {
		return err
	}
	listing := x.purpose == egress.Listing && x.action.Method == http.MethodGet
	if listing && x.rule.Registry != egress.RegistryNPM {
		// The page is read on its way, so it must be whole and not compressed.
		out.Header.Del("Accept-Encoding")
		out.Header.Del("Range")
	}
	reply, err := x.fetch(x.action, out)
	if err != nil {
		return err
	}
	defer reply.finish()
	if listing {
		return x.relayListing(reply)
	}
	// With 304 the client's cache has the file, which it installs all the same.
	if x.action.Method == http.MethodGet && reply.StatusCode < http.StatusBadRequest {
		if err := x.job.NoteDownload(x.action); err != nil {
			return err
		}
	}
	x.relay(reply, reply.Body)
	return nil
}

// linkedRequest asks for a file that an index lists. A package's author may have
// chosen the host, so it gets no header of the job's choosing.
func (x *exchange) linkedRequest() *http.Request {
	out := x.request(cleanQuery(x.r.URL.RawQuery, anyParameter))
	out.Header.Set("Accept-Encoding", "identity")
	out.Header.Set("User-Agent", "jobpass")
	return out
}

// audit sends on the JSON that it parsed, so that the route carries nothing else.
func (x *exchange) audit() error {
	out := x.request("", readHeaders)
	if err := x.checkRegistrySize(out); err != nil {
		return err
	}
	if err := x.reencode(out, maxAuditBody); err != nil {
		return err
	}
	return x.forward(out)
}

// fetch reads from a registry and follows its redirects, so that the job learns no
// signed address and needs no rule for where they lead. Each step has its own
// permit, which adds the rule's key for the rule's origin alone.
func (x *exchange) fetch(action policy.Egress, out *http.Request) (upstreamReply, error) {
	header := out.Header
	for range maxRedirects + 1 {
		reply, err := x.sendSignedIn(action, out)
		if err != nil || !slices.Contains(redirectStatuses, reply.StatusCode) {
			return reply, err
		}
		next, err := reply.Location()
		_, _ = io.CopyN(io.Discard, reply.Body, 4<<10) // so that the connection is used again
		reply.finish()
		if err != nil {
			return upstreamReply{}, &unreachableError{action.Host, errors.New("it redirects to no valid address")}
		}
		at, err := egress.Locate(next)
		if err != nil {
			err = errors.New("it redirects to an address that cannot be judged")
			return upstreamReply{}, &unreachableError{action.Host, err}
		}
		action.Scheme, action.Host, action.Path, action.Referred = at.Scheme, at.Host, at.Path, true
		out = newRequest(out.Context(), out.Method, at, next.RawQuery)
		out.Header = header
	}
	return upstreamReply{}, &unreachableError{action.Host, fmt.Errorf("it redirects more than %d times", maxRedirects)}
}
