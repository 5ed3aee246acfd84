package git

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"
	"sync"

	"jobpass/broker/permit"
	"jobpass/gateway/internal/remote"
	"jobpass/internal/bodymem"
	"jobpass/internal/gitwire"
	"jobpass/internal/guard"
	"jobpass/policy"
)

const (
	// maxFetchRequest bounds a request to fetch, once inflated. A partial clone spends
	// 50 bytes on each file that it checks out.
	maxFetchRequest = 32 << 20
	// maxBasesNoted is of how many bases, besides the default branch, a job's tips are noted.
	maxBasesNoted = 100

	version2 = "version=2"
)

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// protocol returns the newest version that the client offers, or "" for version 0.
func (c *clientRequest) protocol() string {
	offered := strings.Split(c.r.Header.Get("Git-Protocol"), ":")
	for _, version := range []string{version2, "version=1"} {
		if slices.Contains(offered, version) {
			return version
		}
	}
	return ""
}

// ask sends a request of the smart protocol: for an advertisement if body is nil.
func ask(
	ctx context.Context, repo *remote.Repo, permit *permit.Permit, service, protocol string, body *io.SectionReader,
) (io.ReadCloser, error) {
	request := remote.Request{Route: "/info/refs?service=" + service, Header: http.Header{}, Body: body}
	expected := mediaType(service, "advertisement")
	if body != nil {
		request.Route, expected = "/"+service, mediaType(service, "result")
		request.Header.Set("Content-Type", mediaType(service, "request"))
		request.Header.Set("Accept", expected)
	}
	if protocol != "" {
		request.Header.Set("Git-Protocol", protocol)
	}
	resp, err := repo.Do(ctx, permit, request)
	if err != nil {
		return nil, err
	}
	if got, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); got != expected {
		resp.Body.Close()
		const notGit = "the forge does not answer for %s in git's smart protocol; check the forge's url"
		return nil, fmt.Errorf(notGit, repo.Name)
	}
	return resp.Body, nil
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func (c *clientRequest) advertiseFetch() error {
	return c.stream(mediaType(gitwire.UploadPack, "advertisement"), nil, c.relayRefs(gitwire.CopyFetchAdvert))
}

// A relay copies upstream's reply to the client.
type relay func(w io.Writer, reply io.Reader) error

// relayRefs returns the relay for a list of refs, which notes where the bases are.
func (c *clientRequest) relayRefs(copyRefs func(io.Writer, io.Reader, func(gitwire.Ref)) error) relay {
	return func(w io.Writer, reply io.Reader) error {
		g := c.job.Grant()
		base := g.BaseRepo()
		hasBases := g.Forge.SameRepo(base.Name, c.repo.Name)
		var tips []string
		err := copyRefs(w, reply, func(ref gitwire.Ref) {
			if !hasBases || !guard.IsBase(g, ref.Name) {
				return
			}
			c.noteBaseTip(ref.ID)
			if len(tips) < maxBasesNoted || ref.Name == heads+base.DefaultBranch {
				tips = append(tips, ref.ID)
			}
		})
		c.job.NoteBaseTips(tips)
		if err != nil {
			return fmt.Errorf("the forge's list of refs is unusable: %w", err)
		}
		finish(reply)
		return nil
	}
}

func relayAll(w io.Writer, reply io.Reader) error {
	buffer := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(w, reply, buffer[:])
	return err
}

// finish reads the end of a reply that was parsed, so that its connection is kept.
func finish(reply io.Reader) { _, _ = io.CopyN(io.Discard, reply, 1) }

func (c *clientRequest) fetch() error {
	hold := c.job.Memory().Hold(c.ctx, maxFetchRequest)
	defer hold.Release()
	body, err := c.body(gitwire.UploadPack)
	var request []byte
	if err == nil {
		bounded := http.MaxBytesReader(nil, io.NopCloser(hold.Reader(body)), maxFetchRequest)
		request, err = gitwire.CleanFetchRequest(bounded, c.protocol() == version2)
	}
	if errors.As(err, new(*http.MaxBytesError)) {
		err = fmt.Errorf("it is over %d MiB", maxFetchRequest>>20)
	}
	if bodymem.IsOverload(err) {
		_, _ = io.CopyN(io.Discard, c.r.Body, maxFetchRequest) // Git reads no answer until it has sent everything.
		return err
	}
	if err != nil {
		reason := "the request to fetch is malformed: " + err.Error()
		return c.refuse("fetch", policy.RuleMalformed.Refuse(reason, "").At(c.repo.Name))
	}
	hold.Resize(int64(len(request)))
	result, pass := mediaType(gitwire.UploadPack, "result"), relay(relayAll)
	if gitwire.ListsRefs(request) {
		pass = c.relayRefs(gitwire.CopyRefList)
	}
	err = c.stream(result, section(request), pass)
	if err == nil || errors.Is(err, policy.ErrUnknownPass) {
		return err
	}
	// Git hides the body of a failed POST, and prints this.
	c.answer(result, gitwire.Error(remote.Message(err)))
	return nil
}

// stream passes upload-pack's reply to the client.
func (c *clientRequest) stream(contentType string, request *io.SectionReader, pass relay) error {
	defer c.busy()()
	out := &flusher{w: c.w}
	err := c.repo.Reading(c.ctx, func(permit *permit.Permit) error {
		reply, err := ask(c.ctx, c.repo, permit, gitwire.UploadPack, c.protocol(), request)
		if err != nil {
			return err
		}
		defer reply.Close()
		c.w.Header().Set("Content-Type", contentType)
		return pass(out, reply)
	})
	if err != nil && out.started {
		// A reply that was cut short must not pass for a whole one.
		panic(http.ErrAbortHandler)
	}
	return err
}

// body returns the content of a POST to a service.
func (c *clientRequest) body(service string) (io.Reader, error) {
	if got, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); got != mediaType(service, "request") {
		return nil, errors.New("its Content-Type is not " + mediaType(service, "request"))
	}
	switch strings.Join(c.r.Header.Values("Content-Encoding"), ",") {
	case "", "identity":
		return c.r.Body, nil
	case "gzip", "x-gzip":
		return gzip.NewReader(c.r.Body)
	}
	return nil, errors.New("its Content-Encoding is not gzip")
}

// answer sends a whole reply. The client has it before the handler returns.
func (c *clientRequest) answer(contentType string, body []byte) {
	c.w.Header().Set("Content-Type", contentType)
	c.w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	_, _ = (&flusher{w: c.w}).Write(body) // fails only when the client has gone
}

// A flusher holds nothing back, so progress and keep-alive packets arrive in time.
type flusher struct {
	w       http.ResponseWriter
	started bool
}

func (f *flusher) Write(p []byte) (int, error) {
	f.started = true
	n, err := f.w.Write(p)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}
