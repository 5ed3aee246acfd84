package permit

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"jobpass/internal/bodymem"
	"jobpass/internal/config"
	"jobpass/policy"
)

const (
	// maxBatchReply bounds the forge's answer to a Git LFS batch.
	maxBatchReply = 16 << 20
	// maxListed is how many downloads of large files a job remembers. A filter asks again for one that it lacks.
	maxListed = 8192
)

// A link is a request that the forge itself has asked for, in a redirect or in the answer to a Git LFS batch. The
// permit reads those replies itself, so a filter cannot make one up. It is a hash, since signed addresses are long.
type link [sha256.Size]byte

// linkTo includes the repository, so that a file that was listed for one is not fetched in the name of another.
func (p *Permit) linkTo(method string, to *url.URL) link {
	return sha256.Sum256([]byte(p.action.Target() + " " + method + " " + to.String()))
}

// followLink sends r if the forge has asked for it. The credential is added only on the forge's own origin. Any other,
// such as that of a signed download, is reached without it, and only at a public address.
func (p *Permit) followLink(r *http.Request) (*http.Response, error) {
	if !p.hasLink(p.linkTo(r.Method, r.URL)) || (r.Method == http.MethodGet && hasBody(r)) {
		return nil, p.refuse(r.Context(), "this method or address")
	}
	// Only a permit to upload has links other than GET: one to store the file, and one to confirm that.
	switch r.Method {
	case http.MethodPut:
		if err := p.takeWrite(r.Context()); err != nil {
			return nil, err
		}
		p.attachVerdict(r)
	case http.MethodPost:
		object, _ := json.Marshal(p.action) // Its fields are the oid and the size.
		setBody(r, object)
	}
	resp, err := p.sendToLink(r)
	if err == nil && r.Method == http.MethodGet {
		p.noteRedirect(r, resp)
	}
	return resp, err
}

func (p *Permit) sendToLink(r *http.Request) (*http.Response, error) {
	credentials, forge := p.job.credentials, p.job.Grant().Forge
	if isForge(r.URL, forge) {
		return credentials.SendToForge(p.action, r)
	}
	allowed, err := downloadNetworks(forge, r.URL)
	if err != nil {
		return nil, err
	}
	return credentials.Network().Guarded(allowed).RoundTrip(r)
}

func (p *Permit) hasLink(l link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, fetches := p.action.(policy.Fetch)
	return p.links[l] || (fetches && p.job.listedFiles().Contains(l))
}

func (p *Permit) addLink(l link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.links == nil {
		p.links = map[link]bool{}
	}
	p.links[l] = true
}

// listedFiles returns the downloads that a batch has listed. They are the job's, since each gets a permit of its own.
func (j *Job) listedFiles() *lru.Cache[link, struct{}] {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.listed == nil {
		j.listed, _ = lru.New[link, struct{}](maxListed) // It fails only for a size below one.
	}
	return j.listed
}

// noteRedirect lets the permit follow a download to its storage, but not back into the API of some repository.
// Nor may storage lead back to the forge, where it would choose what the credential reads.
func (p *Permit) noteRedirect(r *http.Request, resp *http.Response) {
	if resp.StatusCode/100 != 3 {
		return
	}
	to, err := r.URL.Parse(resp.Header.Get("Location"))
	if err != nil {
		return
	}
	forge := p.job.Grant().Forge
	intoAPI := sameOrigin(to, forge.APIURL) && forge.InRepositoryAPI(to)
	backToForge := isForge(to, forge) && !isForge(r.URL, forge)
	if !intoAPI && !backToForge {
		p.addLink(p.linkTo(http.MethodGet, to))
	}
}

// noteBatch takes the addresses out of the answer to a batch, and leaves that answer for the filter to read.
func (p *Permit) noteBatch(ctx context.Context, resp *http.Response) error {
	// The hold is for the filter's copy too.
	hold := p.job.Memory().Hold(ctx, 2*maxBatchReply)
	text, err := io.ReadAll(hold.Reader(io.LimitReader(resp.Body, maxBatchReply)))
	resp.Body.Close()
	if bodymem.IsOverload(err) {
		return err
	}
	// What is cut short is no JSON, here or there.
	hold.Resize(2 * int64(len(text)))
	resp.Body = &replyBody{io.NopCloser(bytes.NewReader(text)), hold.Release}
	p.noteLinks(text)
	return nil
}

func (p *Permit) noteLinks(text []byte) {
	var reply struct {
		Objects []struct {
			OID     string
			Actions map[string]struct{ Href string }
		}
	}
	if json.Unmarshal(text, &reply) != nil {
		return
	}
	upload, uploads := p.action.(policy.UploadLargeFile)
	for _, object := range reply.Objects {
		ownUpload := uploads && object.OID == upload.OID
		for name, action := range object.Actions {
			switch to, err := url.Parse(action.Href); {
			case err != nil:
			case name == "download" && !uploads:
				p.job.listedFiles().Add(p.linkTo(http.MethodGet, to), struct{}{})
			case name == "upload" && ownUpload:
				p.addLink(p.linkTo(http.MethodPut, to))
			case name == "verify" && ownUpload:
				p.addLink(p.linkTo(http.MethodPost, to))
			}
		}
	}
}

var (
	loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
	intranet = []netip.Prefix{
		netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("172.16.0.0/12"),
		netip.MustParsePrefix("192.168.0.0/16"), netip.MustParsePrefix("fc00::/7"),
	}
)

// downloadNetworks returns where, besides the public internet, an address may lead that the forge referred to.
func downloadNetworks(forge policy.Forge, to *url.URL) ([]netip.Prefix, error) {
	label, parent, _ := strings.Cut(to.Host, ".")
	belowForge := sameOrigin(&url.URL{Scheme: "https", Host: parent}, forge.URL)
	switch {
	case onLoopback(forge.URL) && config.IsLoopback(to.Hostname()):
		return loopback, nil // A forge on this machine keeps its files on this machine.
	case to.Scheme != "https":
		return nil, fmt.Errorf("jobpass: the forge referred to %s, which is not https", to.Host)
	case belowForge && slices.Contains(forge.Spec().DownloadSubdomains, label):
		return intranet, nil
	}
	return nil, nil
}

func onLoopback(address string) bool {
	u, err := url.Parse(address)
	return err == nil && config.IsLoopback(u.Hostname())
}

// isForge reports whether u is on an origin that gets the forge's credential.
func isForge(u *url.URL, forge policy.Forge) bool {
	return sameOrigin(u, forge.URL) || sameOrigin(u, forge.APIURL)
}

func sameOrigin(u *url.URL, base string) bool {
	b, err := url.Parse(base)
	if err != nil || base == "" {
		return false
	}
	return b.Scheme == u.Scheme && strings.EqualFold(hostPort(b), hostPort(u))
}

func hostPort(u *url.URL) string {
	if u.Scheme == "https" {
		return strings.TrimSuffix(u.Host, ":443")
	}
	return strings.TrimSuffix(u.Host, ":80")
}
