package api

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	"jobpass/internal/bodymem"
	"jobpass/policy"
)

// relay streams the forge's response to the client, without its credentials.
func (c *clientRequest) relay(resp *http.Response, kind content) error {
	defer resp.Body.Close()
	if resp.StatusCode/100 == 3 && resp.StatusCode != http.StatusNotModified {
		return c.redirect(resp)
	}
	if encoding := resp.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		if kind != file || resp.StatusCode != http.StatusOK {
			return errors.New("the forge compressed its reply unasked")
		}
		c.w.Header().Set("Content-Encoding", encoding)
	}
	out := &replyWriter{c: c, resp: resp}

	mediaType := strings.ToLower(resp.Header.Get("Content-Type"))
	isFile := resp.StatusCode == http.StatusOK && c.repliesWithFile(kind, mediaType)
	body := readers.Get().(*bufio.Reader)
	body.Reset(resp.Body)
	defer func() { body.Reset(nil); readers.Put(body) }()

	var err error
	if isFile || !isJSON(mediaType, body) {
		_, err = io.Copy(out, body)
	} else {
		s := scrubber{in: body, dst: out, words: c.dialect.words, repoID: c.repo().ID}
		if !c.wrote {
			s.hold = c.hold
		}
		s.withholds = c.grant.PublicOnly && c.dialect.words.marksConfidential
		err = s.run(c.grant.Forge.APIURL, c.base)
		if c.grant.Forge.Spec().API.RoutesByID { // otherwise the name is asked for all the time
			c.sawName(s.repoName)
		}
	}
	if bodymem.IsOverload(err) && !out.started {
		return err
	}
	if err != nil {
		// Half a reply must not look like a whole one.
		panic(http.ErrAbortHandler)
	}
	out.start()
	return nil
}

// A replyWriter sends the head of a reply with the first of its body, so that until then the answer can be another.
type replyWriter struct {
	c       *clientRequest
	resp    *http.Response
	started bool
}

func (w *replyWriter) start() {
	if !w.started {
		w.started = true
		w.c.returnHeaders(w.resp.Header)
		w.c.w.WriteHeader(w.resp.StatusCode)
	}
}

func (w *replyWriter) Write(p []byte) (int, error) {
	w.start()
	return w.c.w.Write(p)
}

// repliesWithFile reports whether a successful reply is a file's own bytes, which must
// pass unchanged even if they are JSON. GitHub gives a raw file the type of its content
// as often as the raw type, so what was asked for decides.
func (c *clientRequest) repliesWithFile(kind content, mediaType string) bool {
	askedRaw := strings.Contains(accept(c.r.Header.Values("Accept"), kind), ".raw")
	switch kind {
	case file:
		return true
	case blob:
		return askedRaw
	case fileOrFolder:
		// A folder's listing holds signed addresses, and comes as application/json.
		return askedRaw && !strings.HasPrefix(mediaType, "application/json")
	}
	return false
}

var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, scrubWindow) }}

// isJSON also looks at the first byte, since not every one of GitHub's media types
// for JSON says so: application/vnd.github.object does not.
func isJSON(mediaType string, body *bufio.Reader) bool {
	first, err := body.Peek(1)
	if err != nil && !errors.Is(err, io.EOF) {
		panic(http.ErrAbortHandler)
	}
	return strings.Contains(mediaType, "json") || string(first) == "{" || string(first) == "["
}

// redirect passes on a redirect within the repository, as for a renamed branch.
// The client's next request is judged like any other.
func (c *clientRequest) redirect(resp *http.Response) error {
	location := redirection(resp)
	if path, ok := c.belowAPI(location); ok && c.r.Method == http.MethodGet {
		if t, err := c.resolve(http.MethodGet, path); err == nil {
			c.w.Header().Set("Location", c.addressOf(t, location.Query()))
			c.answer(resp.StatusCode, map[string]string{"message": http.StatusText(resp.StatusCode)})
			return nil
		}
	}
	return refuse(policy.RuleAPIRedirect, "the forge says that this has moved out of "+c.repoName(), "")
}
