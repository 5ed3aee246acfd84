package guard

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"

	"jobpass/internal/gitwire"
	"jobpass/internal/mirror"
	"jobpass/internal/scan"
	"jobpass/policy"
)

// A Target is a job and its repository, as the forge listed it a moment ago. All that the guard takes on trust comes
// from here, so a permit accepts a verdict only if its Target is one that the permit's own package made.
type Target interface {
	Grant() *policy.Grant
	Advert() *gitwire.PushAdvert
	Holdings(ctx context.Context) (policy.Holdings, error)
	// Secrets are the values that the job was handed, to be refused like any credential.
	Secrets(ctx context.Context) (*scan.Secrets, error)
	// BaseTips are the tips that the bases had when the job fetched them.
	BaseTips(ctx context.Context) ([]string, error)
	// UpstreamBases are the tips that the bases have now, for a job whose bases are in a fork's upstream.
	UpstreamBases(ctx context.Context) ([]string, error)
}

// A Push is what there is to judge.
type Push struct {
	Target Target
	// Request and Pack are what the client sent. Pack is read to its end, unless the push only deletes.
	Request *gitwire.Push
	Pack    io.Reader
	// Mirrors and Fetch supply the repository's objects. Those are named by their content, so neither is trusted.
	Mirrors *mirror.Cache
	Fetch   mirror.Fetch
	// FetchUpstream is Fetch for a fork's upstream.
	FetchUpstream mirror.Fetch
}

// ErrNoMirrors says that there is nowhere to look at a push's objects.
var ErrNoMirrors = errors.New("the broker has no folder for mirrors, so it cannot judge a push")

// A Verdict is a push that the guard allows: its refs, and the very bytes to send. No other package can make one or
// change one. It holds the push's objects in quarantine until it is closed.
type Verdict struct {
	target Target
	action policy.Push
	// commands and then pack are the body of the request. A push that only deletes has no pack.
	commands []byte
	pack     *os.File
	packSize int64
	// judged is nil for a push that only deletes.
	judged *inspection
}

// Judge takes in a push and allows it. An error that is a *policy.Refusal is a verdict against it, not yet recorded.
// Any other error means that no verdict was reached.
func Judge(ctx context.Context, push Push) (*Verdict, error) {
	target := push.Target
	held, err := target.Holdings(ctx)
	if err != nil {
		return nil, err
	}
	secrets, err := target.Secrets(ctx)
	if err != nil {
		return nil, err
	}
	updates, refusal := judgeRefs(target, push.Request, held, secrets)
	if refusal != nil {
		return nil, refusal
	}
	v := &Verdict{target: target, action: policy.Push{Updates: updates}}
	v.commands = target.Advert().Request(push.Request.Commands)
	if !push.Request.HasPack() {
		return v, nil
	}
	err = v.judgePack(ctx, push, held, secrets)
	if damaged := v.judged; errors.Is(err, ErrDamaged) {
		// The push is not at fault, so it is judged anew, beside a fresh mirror.
		defer damaged.spool.Close()
		damaged.Close()
		damaged.mirror.Close()
		push.Pack = io.MultiReader(damaged.spooled(), push.Pack)
		err = v.judgePack(ctx, push, held, secrets)
	}
	if err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

func (v *Verdict) judgePack(ctx context.Context, push Push, held policy.Holdings, secrets *scan.Secrets) (err error) {
	if v.judged, err = newInspection(ctx, push, v.action.Updates, held, secrets); err != nil {
		return err
	}
	action, file, err := v.judged.judge(ctx)
	if err != nil {
		return v.judged.explain(ctx, err)
	}
	v.action = action
	if v.pack, err = os.Open(file); err != nil {
		return err
	}
	v.packSize, err = v.pack.Seek(0, io.SeekEnd)
	return err
}

// Target returns what the push was judged against. It is nil for a Verdict that Judge did not make.
func (v *Verdict) Target() Target {
	if v == nil {
		return nil
	}
	return v.target
}

// Action describes the push, with Rewrite worked out for each ref, and the new commits, oldest first.
func (v *Verdict) Action() policy.Push {
	return policy.Push{
		Updates: slices.Clone(v.action.Updates), Commits: slices.Clone(v.action.Commits),
		Found: slices.Clone(v.action.Found), CIFiles: slices.Clone(v.action.CIFiles),
	}
}

// Size returns the number of bytes that go upstream.
func (v *Verdict) Size() int64 { return int64(len(v.commands)) + v.packSize }

// Attach makes the judged commands and pack the body of req, in place of any that it had.
func (v *Verdict) Attach(req *http.Request) {
	attach(req, v.Size(), func() io.Reader {
		if v.pack == nil {
			return bytes.NewReader(v.commands)
		}
		return io.MultiReader(bytes.NewReader(v.commands), io.NewSectionReader(v.pack, 0, v.packSize))
	})
}

// attach gives req a body that can be sent again, as after a token is renewed.
func attach(req *http.Request, size int64, open func() io.Reader) {
	req.GetBody = func() (io.ReadCloser, error) {
		if size == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(open()), nil
	}
	req.Body, _ = req.GetBody()
	req.ContentLength = size
	req.Header.Del("Content-Encoding")
}

// Keep adds the push's objects to the mirror, once upstream has taken them all.
func (v *Verdict) Keep() error {
	switch in := v.judged; {
	case in == nil:
		return nil
	case len(in.objects) == 0:
		return in.mirror.Adopt("", in.tips)
	default:
		return in.mirror.Adopt(v.pack.Name(), in.tips)
	}
}

// Close discards what was not kept.
func (v *Verdict) Close() {
	if v.pack != nil {
		v.pack.Close()
	}
	if v.judged != nil {
		v.judged.spool.Close()
		v.judged.Close()
		v.judged.mirror.Close()
	}
}
