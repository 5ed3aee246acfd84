package egressfilter

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"

	"jobpass/internal/bodymem"
	"jobpass/internal/jsontree"
	"jobpass/policy"
)

// inspectJSON runs work, which parses text, once there is memory for that.
func (x *exchange) inspectJSON(text []byte, work func()) error {
	return x.job.Memory().Inspect(x.r.Context(), jsontree.Cost(text), work)
}

// reencode makes the request's body, a JSON object that is parsed and encoded anew, the body of out.
func (x *exchange) reencode(out *http.Request, limit int64) error {
	text, err := x.readBody(limit)
	if err != nil {
		return err
	}
	var unreadable error
	err = x.inspectJSON(text, func() {
		var doc *jsontree.Value
		if doc, unreadable = jsontree.Parse(text); unreadable == nil {
			x.attach(out, doc.EncodeLike(text))
		}
	})
	if unreadable != nil {
		return x.malformed("the body cannot be inspected: " + unreadable.Error())
	}
	out.Header.Set("Content-Type", "application/json")
	return err
}

// attach makes text the body of out, in the place of the one that readBody returned.
func (x *exchange) attach(out *http.Request, text []byte) {
	sealed := bodymem.Seal(text)
	sealed.HoldUntilSent(x.hold)
	sealed.Attach(out)
}

// readBody returns the request's body, which may be limit bytes once inflated. It waits for memory, which x.hold has
// from then on.
func (x *exchange) readBody(limit int64) ([]byte, error) {
	reason := "the body of this request is limited to " + policy.Size(limit).String()
	tooLarge := policy.RuleEgressSize.Refuse(reason, "send less at once")
	if x.r.ContentLength > limit {
		return nil, x.refuse(tooLarge)
	}
	coding := strings.ToLower(strings.Join(x.r.Header["Content-Encoding"], ","))
	most, read := limit, io.ReadAll
	if x.r.ContentLength >= 0 && coding == "" {
		most, read = x.r.ContentLength, x.readAnnounced
	}
	x.hold = x.job.Memory().Hold(x.r.Context(), most)
	var text []byte
	body, err := inflated(http.MaxBytesReader(nil, x.r.Body, limit+1), coding)
	if err == nil {
		text, err = read(x.hold.Reader(io.LimitReader(body, limit+1)))
	}
	switch {
	case bodymem.IsOverload(err):
		return nil, err
	case int64(len(text)) > limit:
		return nil, x.refuse(tooLarge)
	case err != nil:
		return nil, x.malformed("the body cannot be inspected: " + err.Error())
	}
	x.hold.Resize(int64(len(text)))
	return text, nil
}

// readAnnounced reads a body into a buffer of its stated length. That is made only once the hold has been taken.
func (x *exchange) readAnnounced(body io.Reader) ([]byte, error) {
	start, err := io.ReadAll(io.LimitReader(body, bodymem.Small+1))
	if err != nil || len(start) <= bodymem.Small {
		return start, err
	}
	text := make([]byte, x.r.ContentLength)
	_, err = io.ReadFull(io.MultiReader(bytes.NewReader(start), body), text)
	return text, err
}

// releaseBody gives back the memory of the request's body, if it has any.
func (x *exchange) releaseBody() {
	if x.hold != nil {
		x.hold.Release()
	}
}

func inflated(body io.Reader, coding string) (io.Reader, error) {
	switch coding {
	case "", "identity":
		return body, nil
	case "gzip":
		return gzip.NewReader(body)
	}
	return nil, fmt.Errorf("its encoding is %.50q; send it plain or with gzip", coding)
}
