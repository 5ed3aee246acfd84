package testbed

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"sync"
	"testing"
)

// A Hiccup is one failure of a balancer, at the next request whose method and path match.
type Hiccup struct {
	// Pattern is a regular expression for text such as "POST /v1/jobs".
	Pattern string
	// Status is the balancer's answer. Zero closes the connection instead.
	Status int
	// Late lets the server carry out the request first, so that only its answer is lost.
	Late bool
}

// A Front is a balancer that fails on demand.
type Front struct {
	URL string

	mu      sync.Mutex
	pending []Hiccup
}

// NewFront puts a Front before the plain HTTP server at address. The test fails if a hiccup is never met.
func NewFront(t testing.TB, address string) *Front {
	t.Helper()
	target, err := url.Parse(address)
	must(t, err)
	proxy, f := httputil.NewSingleHostReverseProxy(target), new(Front)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hiccup, met := f.take(r)
		switch {
		case !met:
			proxy.ServeHTTP(w, r)
			return
		case hiccup.Late:
			proxy.ServeHTTP(httptest.NewRecorder(), r)
		}
		if hiccup.Status == 0 {
			panic(http.ErrAbortHandler)
		}
		http.Error(w, http.StatusText(hiccup.Status), hiccup.Status)
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		if len(f.pending) > 0 {
			t.Errorf("no request met %+v", f.pending)
		}
	})
	f.URL = server.URL
	return f
}

// Add lines up hiccups. Each happens once.
func (f *Front) Add(hiccups ...Hiccup) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pending = append(f.pending, hiccups...)
}

func (f *Front) take(r *http.Request) (Hiccup, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, hiccup := range f.pending {
		if regexp.MustCompile(hiccup.Pattern).MatchString(r.Method + " " + r.URL.Path) {
			f.pending = slices.Delete(f.pending, i, i+1)
			return hiccup, true
		}
	}
	return Hiccup{}, false
}
