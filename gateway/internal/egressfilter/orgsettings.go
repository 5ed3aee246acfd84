package egressfilter

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"jobpass/internal/orgsettings"
	"jobpass/policy"
)

// orgSettings fetches an organisation's settings for its agents, and relays them without
// the credentials that they hold.
func (x *exchange) orgSettings(out *http.Request) error {
	reply, err := x.send(x.action, out)
	if err != nil {
		return err
	}
	defer reply.finish()
	hold := x.job.Memory().Hold(x.r.Context(), 2*orgsettings.MaxSize)
	defer hold.Release()
	var text []byte
	body, err := inflated(reply.Body, reply.Header.Get("Content-Encoding"))
	if err == nil {
		text, err = io.ReadAll(hold.Reader(io.LimitReader(body, orgsettings.MaxSize+1)))
	}
	if err == nil && len(text) > orgsettings.MaxSize {
		err = errors.New("the organisation's settings are over " + policy.Size(orgsettings.MaxSize).String())
	}
	if err != nil {
		return &unreachableError{x.action.Host, err}
	}
	text, _ = orgsettings.Clean(text)
	reply.Header.Del("Content-Encoding")
	reply.Header.Del("Content-Length")
	x.relay(reply, bytes.NewReader(text))
	return nil
}
