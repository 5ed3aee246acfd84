package upstream

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"jobpass/internal/secret"
)

const (
	// minScrubbed keeps a placeholder such as "x", which some local servers take for a
	// key, from being blanked out of every reply.
	minScrubbed = 8
	// tokenBytes are those of which nearly every credential is made.
	tokenBytes = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~+/="
	// quickSearch is the longest text that bytes.Index finds with the processor's help. For a longer one it is
	// several times slower, so a needle is first looked for by its start.
	quickSearch = 31
	// leastRead is the room that a scrubber always has beyond what it holds back.
	leastRead = 4 << 10
)

// Keyed returns a transport that sends key, spelled as value in the header name,
// and scrubs it from what comes back. Filters drop a job's own credentials, so a
// request that has the header holds a token that was given for the key, and keeps it.
func Keyed(next http.RoundTripper, key secret.Value, name, value string) http.RoundTripper {
	user, password, _ := strings.Cut(key.Reveal(), ":")
	if password == "" || password == "x-oauth-basic" {
		password = user // as in https://TOKEN@host/
	}
	next = Scrubbed(next, key, secret.New(value[strings.LastIndexByte(value, ' ')+1:]), secret.New(password))
	return Func(func(r *http.Request) (*http.Response, error) {
		if r.Header.Get(name) == "" {
			r = r.Clone(r.Context())
			r.Header.Set(name, value)
		}
		return next.RoundTrip(r)
	})
}

// Scrubbed returns a transport that overwrites the secrets with asterisks wherever
// a reply or an error repeats them. Lengths do not change, and a stream is delayed
// only by a word that it has not finished. Compression is left to next, so that
// the reply is seen as the client would see it.
func Scrubbed(next http.RoundTripper, secrets ...secret.Value) http.RoundTripper {
	set := needlesOf(secrets)
	return Func(func(r *http.Request) (*http.Response, error) {
		if r.Header["Accept-Encoding"] != nil {
			r = r.Clone(r.Context())
			r.Header.Del("Accept-Encoding")
		}
		resp, err := next.RoundTrip(r)
		if err != nil {
			// A malformed reply is quoted in the transport's error.
			if text := set.text(err.Error()); text != err.Error() {
				return nil, errors.New(text)
			}
			return nil, err
		}
		coding := strings.ToLower(strings.Join(resp.Header["Content-Encoding"], ","))
		encoded := coding != "" && coding != "identity"
		hasBody := resp.ContentLength != 0 && r.Method != http.MethodHead
		if encoded && hasBody {
			resp.Body.Close()
			const unreadable = "%s answered in an encoding that was not asked for, so the reply cannot be checked"
			return nil, fmt.Errorf(unreadable, r.URL.Host)
		}
		if len(set.all) > 0 {
			set.scrub(resp)
		}
		return resp, nil
	})
}

// needles are the spellings of some secrets.
type needles struct {
	all     [][]byte
	longest int
	// inWord marks the bytes of which a needle could be made.
	inWord [256]bool
}

func needlesOf(secrets []secret.Value) *needles {
	var spellings []string
	for _, s := range secrets {
		if text := s.Reveal(); len(text) >= minScrubbed {
			// A server may repeat a secret in a link, or in JSON that escapes slashes.
			spellings = append(spellings, text, url.QueryEscape(text), strings.ReplaceAll(text, "/", `\/`))
		}
	}
	// The longest goes first, since it may hold a shorter one.
	slices.Sort(spellings)
	spellings = slices.Compact(spellings)
	slices.SortStableFunc(spellings, func(a, b string) int { return len(b) - len(a) })
	set := new(needles)
	for _, text := range spellings {
		set.all, set.longest = append(set.all, []byte(text)), max(set.longest, len(text))
	}
	for _, b := range []byte(tokenBytes + strings.Join(spellings, "")) {
		set.inWord[b] = true
	}
	return set
}

func (set *needles) scrub(resp *http.Response) {
	resp.Status = set.text(resp.Status)
	set.header(resp.Header)
	s := &scrubber{from: resp.Body, needles: set, resp: resp}
	// The buffer gives the scrubber its room when the caller reads in small pieces. A large read bypasses it.
	body := bufio.NewReaderSize(s, set.longest+leastRead)
	if socket, ok := resp.Body.(io.WriteCloser); ok {
		s.frames = new(frames)
		resp.Body = struct {
			io.Reader
			io.WriteCloser
		}{body, socket}
		return
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{body, resp.Body}
}

func (set *needles) blank(data []byte) {
	for _, needle := range set.all {
		start := needle[:min(len(needle), quickSearch)]
		for rest := data; ; {
			i := bytes.Index(rest, start)
			if i < 0 {
				break
			}
			if !bytes.HasPrefix(rest[i:], needle) {
				rest = rest[i+1:]
				continue
			}
			copy(rest[i:], bytes.Repeat([]byte("*"), len(needle)))
			rest = rest[i+len(needle):]
		}
	}
}

func (set *needles) text(text string) string {
	data := []byte(text)
	set.blank(data)
	return string(data)
}

func (set *needles) header(h http.Header) {
	for name, values := range h {
		inName := func(n []byte) bool {
			return len(n) <= len(name) && strings.Contains(strings.ToLower(name), strings.ToLower(string(n)))
		}
		if slices.ContainsFunc(set.all, inName) {
			delete(h, name)
		}
		for i, value := range values {
			values[i] = set.text(value)
		}
	}
}

// unfinished returns how many of data's last bytes must wait for more. It must not
// compare them with the needles: a job that can make a server repeat a guess would
// see from where the reply's pieces end whether a secret starts that way, and so
// learn it byte by byte.
func (set *needles) unfinished(data []byte) int {
	n := 0
	for n < min(len(data), set.longest-1) && set.inWord[data[len(data)-1-n]] {
		n++
	}
	return n
}

// A scrubber must be given more room than its longest needle in each Read.
type scrubber struct {
	from    io.Reader
	needles *needles
	resp    *http.Response
	// frames is set on a WebSocket.
	frames *frames
	held   []byte
}

func (s *scrubber) Read(p []byte) (int, error) {
	for {
		start := copy(p, s.held)
		n, err := s.from.Read(p[start:])
		data := p[:start+n]
		whole := s.frames != nil && s.frames.ended(data[start:])
		s.needles.blank(data)
		ready := len(data)
		if errors.Is(err, io.EOF) {
			s.needles.header(s.resp.Trailer)
		} else if !whole {
			ready -= s.needles.unfinished(data)
		}
		if s.held = append(s.held[:0], data[ready:]...); ready > 0 || err != nil {
			return ready, err
		}
	}
}
