package egressfilter

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"jobpass/broker/permit/permittest"
	"jobpass/internal/secret"
	"jobpass/policy"
	"jobpass/policy/egress"
)

func TestAFileIsTracedToItsIndexPage(t *testing.T) {
	var ix index
	for _, name := range []string{"unrelated", "left", "left-pad", "left-pad"} {
		ix.noteName(name)
	}
	for _, c := range [][3]string{
		{"pypi", "/a/Zope.Interface-5.0.tar.gz", "zope-interface/"},
		{"pypi", "/a/typing_extensions-4.0-py3-none-any.whl.metadata", "typing-extensions/"},
		{"pypi", "/a/python-dateutil-2.9.0.zip", "python-dateutil/"},
		{"pypi", "/a/page-1.html", ""},
		{"npm", "/mirror/lodash/-/lodash-4.0.0.tgz", "lodash"},
		{"npm", "/download/%40acme/tool/1.0.0/abc", "@acme%2Ftool"},
		{"npm", "/store/left-pad-1.0.0.tgz", "left-pad left"},
		{"npm", "/other", ""},
		{"maven", "/a/b-1.tgz", ""},
	} {
		if got := strings.Join(ix.pages(0, egress.Rule{Registry: c[0]}, c[1]), " "); got != c[2] {
			t.Errorf("%s: got %q, want %q", c[1], got, c[2])
		}
	}
}

func TestOnlyTheRegistrysOwnLinksAreFound(t *testing.T) {
	for _, c := range [][3]string{
		{"pypi", "application/vnd.pypi.simple.v1+json",
			`{"meta":{"url":"no"},"files":[{"URL":"no","hashes":{"url":"no"},"url":"a.whl?b&c"}]}`},
		{"pypi", "application/json", `{"info":{"project_urls":{"url":"no"}},"releases":{"1":[{"url":"a.whl?b&c"}]}}`},
		{"pypi", "text/html",
			`<a href="home">x</a><img href="no.whl"><!-- <a href="no.whl"> -->` +
				`<A data-x="no.whl" HREF='a.whl?b&amp;c'>`},
		{"npm", "text/plain", `{"readme":"\"tarball\":\"no\"","versions":{"1":{` +
			`"x":{"dist":{"tarball":"no"}},"dist":{"Tarball":"no","tarball":"a.whl?b&c"}}}}`},
	} {
		var got []string
		found := func(link string) { got = append(got, link) }
		findLinks(c[0], http.Header{"Content-Type": {c[1]}}, strings.NewReader(c[2]), found)
		if !slices.Equal(got, []string{"a.whl?b&c"}) {
			t.Errorf("%s: found %q", c[2], got)
		}
	}
}

func TestAHugeValueInAnIndexPageIsNotHeld(t *testing.T) {
	page := strings.NewReader(`{"dist":{"tarball":"a.tgz"},"readme":"` + strings.Repeat("a", 3*maxPiece) + `"}`)
	var got []string
	findLinks("npm", nil, page, func(link string) { got = append(got, link) })
	if len(got) != 1 || page.Len() == 0 {
		t.Errorf("found %q, and left %d bytes unread", got, page.Len())
	}
}

func TestACargoTemplateOpensItsFixedStartAlone(t *testing.T) {
	file := egress.Location{Scheme: "https", Host: "files.example.com:443", Path: "/crates/a/1"}
	for template, want := range map[string]bool{
		"https://files.example.com/crates": true, "https://files.example.com/crates/x{crate}/{version}": true,
		"https://files.example.com/crate": false, "https://files.example.com{prefix}/a": false,
		"https://{crate}.example.com/": false,
	} {
		var ix index
		ix.learnCargo(0, template)
		if _, got := ix.find(file, ""); got != want {
			t.Errorf("%s: got %t", template, got)
		}
	}
}

func TestAStockAPTSourceLeavesOverTLS(t *testing.T) {
	grant := &policy.Grant{Egress: []egress.Rule{
		{Registry: "apt", URL: "https://deb.example.com/debian"}, {URL: "https://deb.example.com/docs"},
	}}
	for path, want := range map[string]string{"/debian/dists/a": "https", "/docs/a": "http"} {
		got := secureAPT(grant, egress.Location{Scheme: "http", Host: "deb.example.com:80", Path: path})
		if got.String() != want+"://deb.example.com"+path {
			t.Errorf("%s became %s", path, got)
		}
	}
}

func TestAJobsRecordedWritesAreLimited(t *testing.T) {
	grant := permittest.Grant(policy.PlainGit, "https://forge.example.com")
	grant.Egress = []egress.Rule{{Tunnel: "127.0.0.1:1"}}
	job, f := permittest.New(t, grant), New()
	action, _, _ := grant.Route(policy.Egress{Host: "127.0.0.1:1", Method: http.MethodConnect})
	f.writes.Store(maxWrites - 1)
	_, last := f.authorize(t.Context(), job.Job, action, 1)
	_, over := f.authorize(t.Context(), job.Job, action, 1)
	refusal, _ := errors.AsType[*policy.Refusal](over)
	if last != nil || refusal == nil || refusal.Rule != "egress.writes" || len(job.Writes()) != 1 {
		t.Errorf("got %v, then %v", last, over)
	}
}

func TestWhatIsRememberedForAJobIsLimited(t *testing.T) {
	f := New()
	f.index.files = make(map[[16]byte]int, maxLearnt)
	for i := range maxLearnt {
		f.index.files[[16]byte{byte(i), byte(i >> 8), byte(i >> 16)}] = 0
	}
	f.index.learn(0, egress.Rule{Registry: "pypi"}, new(url.URL), "https://files.example.com/a-1.whl")
	for range maxNames + 1 {
		f.index.noteName("a")
	}
	for rule := range maxTokens + 1 {
		f.tokens.put(tokenKey{rule: rule}, secret.New("token"))
	}
	m := &tokenCounter{from: bytes.NewReader(make([]byte, maxUsageText+1))}
	_, _ = m.Read(make([]byte, maxUsageText+1))
	links, names, tokens := len(f.index.files), len(f.index.names), len(f.tokens.held)
	if links > maxLearnt || names > maxNames || tokens > maxTokens || len(m.pending) > maxUsageText {
		t.Errorf("%d links, %d names, %d tokens and %d bytes of a reply", links, names, tokens, len(m.pending))
	}
}

func TestABodyOfUnknownLengthIsReadOnlyToItsLimit(t *testing.T) {
	const limit = 100
	job := permittest.New(t, permittest.Grant(policy.PlainGit, "https://forge.example.com"))
	for size, want := range map[int]int{limit: 0, limit + 1: 1, 1 << 20: 1} {
		for _, coding := range []string{"identity", "gzip"} {
			body := bytes.NewBuffer(make([]byte, size))
			if coding == "gzip" {
				body = new(bytes.Buffer)
				w := gzip.NewWriter(body)
				_, _ = w.Write(make([]byte, size))
				w.Close()
			}
			r := httptest.NewRequest(http.MethodPost, "/", io.MultiReader(body))
			x := &exchange{Filter: New(), job: job.Job, r: r}
			x.r.Header.Set("Content-Encoding", coding)
			before := len(job.Refusals())
			_, err := x.readBody(limit)
			if len(job.Refusals())-before != want || (err != nil) != (want > 0) {
				t.Errorf("%d bytes as %s: got %v", size, coding, err)
			}
		}
	}
}

type tokenTotal struct {
	total policy.Usage
}

func (t *tokenTotal) Spend(u policy.Usage) error {
	t.total.InputTokens += u.InputTokens
	t.total.OutputTokens += u.OutputTokens
	return nil
}

// A reply passes unchanged and costs the same, however it is cut into pieces.
func FuzzTokenCounter(f *testing.F) {
	f.Add("data: {\"message\":{\"usage\":{\"input_tokens\":5}}}\r\n\r\ndata:{\"usage\":{\"output_tokens\":-7}}", true)
	f.Add(`{"usage":{"prompt_tokens":3,"completion_tokens":"x"}}`, false)
	f.Fuzz(func(t *testing.T, reply string, events bool) {
		cost := func(from io.Reader) policy.Usage {
			spent := new(tokenTotal)
			m := &tokenCounter{from: from, permit: spent, events: events}
			if got, _ := io.ReadAll(m); string(got) != reply {
				t.Errorf("%q became %q", reply, got)
			}
			m.finish(100)
			return spent.total
		}
		whole, pieces := cost(strings.NewReader(reply)), cost(iotest.OneByteReader(strings.NewReader(reply)))
		if whole != pieces || whole.InputTokens < 0 || whole.OutputTokens < 0 {
			t.Errorf("%q costs %+v whole and %+v in pieces", reply, whole, pieces)
		}
	})
}

func FuzzRegistryText(f *testing.F) {
	f.Add(`Bearer realm="https://a/b,c",service=d`)
	f.Add(`{"versions":{"1":{"dist":{"tarball":"//a/b"}}},"files":[[{}]]}`)
	f.Add(`/v2/a/b:push%20c/manifests/1?x=%zz&y+z;w`)
	f.Add(`<a href="../a-1.whl#b">`)
	page, _ := url.Parse("https://index.example.com/simple/a/")
	f.Fuzz(func(t *testing.T, text string) {
		var ix index
		parseChallenge(text)
		ix.learnCargo(0, text)
		for _, registry := range []string{egress.RegistryNPM, egress.RegistryPyPI} {
			ix.pages(0, egress.Rule{Registry: registry}, text)
			learn := func(link string) { ix.learn(0, egress.Rule{Registry: registry}, page, link) }
			findLinks(registry, nil, strings.NewReader(text), learn)
		}
		if name := imageName(text); strings.ContainsAny(name, ":, %") {
			t.Errorf("the image %q could add a scope", name)
		}
		query := cleanQuery(text, isNoCredential)
		values, _ := url.ParseQuery(query)
		stable := cleanQuery(query, anyParameter) == query
		if values.Has("access_token") || !stable || strings.ContainsAny(query, " ;#\r\n") {
			t.Errorf("%q became %q", text, query)
		}
	})
}
