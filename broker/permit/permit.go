package permit

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"jobpass/policy"
	"jobpass/policy/egress"
	"jobpass/store"
)

// ErrDone is the answer of a permit whose outcome has been recorded.
var ErrDone = errors.New("jobpass: this permit has been used up")

// reportIt is the hint of a permit's own refusals, which only a mistake in a filter can cause.
const reportIt = "this is a fault of jobpass, so please report it"

// A Permit carries out one allowed action. It sends only the requests that the action names, and its write only once.
// When it is done, or its job ends, it sends no more and closes whatever it opened.
type Permit struct {
	job    *Job
	action policy.Action
	// write is the recorded intent, and nil for a read.
	write *store.Write
	// locked is what the lock files say of the action, and nil unless its rule is locked.
	locked *egress.Match
	// ctx ends with Done, or with the job.
	ctx    context.Context
	cancel context.CancelFunc
	done   atomic.Bool

	mu      sync.Mutex
	verdict verdict
	// repoName is what the action's repository is called now, or "" until the permit has made sure.
	repoName string
	// wrote is set once the write has been sent. missedName is the repository's name in that request, if the forge
	// answered that nothing is there.
	wrote      bool
	missedName string
	// sentAt is when the write was sent.
	sentAt time.Time
	// unanswered is set if the forge gave the write no answer, or one in the 500s.
	unanswered bool
	// opened is the number that the forge gave a new pull request. numberPaths say where a GraphQL reply has it.
	opened      int
	numberPaths [][]string
	// links are the addresses to which the forge has referred this permit.
	links   map[link]bool
	refs    *Refs
	refsErr error
}

func (j *Job) newPermit(action policy.Action, v verdict, write *store.Write) *Permit {
	p := &Permit{job: j, action: action, verdict: v, write: write, repoName: j.believedName(action)}
	p.ctx, p.cancel = context.WithCancel(j.ctx)
	return p
}

// checkLive returns an error if the permit is done or its job has ended.
func (p *Permit) checkLive() error {
	if err := p.job.CheckLive(); err != nil {
		return err
	}
	if p.done.Load() {
		return ErrDone
	}
	return nil
}

// RoundTrip sends a request whose URL is the upstream's own, if the action names it. Otherwise it records and returns a
// *policy.Refusal. It never follows a redirect, and it blanks the credential out of the reply's headers and body.
func (p *Permit) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := p.whileLive(r, p.send)
	if err != nil && r.Body != nil {
		r.Body.Close()
	}
	return resp, err
}

// whileLive has send send a copy of r. The request, and the reading of its reply, stop when the permit does.
func (p *Permit) whileLive(r *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	if err := p.checkLive(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(r.Context())
	stop := context.AfterFunc(p.ctx, cancel)
	release := func() { stop(); cancel() }
	resp, err := send(r.Clone(ctx))
	if err != nil {
		release()
		return nil, err
	}
	body := &replyBody{resp.Body, release}
	resp.Body = body
	// After an upgrade the transport no longer watches the request's context.
	if socket, ok := body.ReadCloser.(io.Writer); ok {
		stopClose := context.AfterFunc(p.ctx, func() { body.ReadCloser.Close() })
		body.release = func() { stopClose(); release() }
		// A server may switch protocols unasked, which must not give a permit to read a way to write.
		if action, _ := p.action.(policy.Egress); action.WebSocket {
			resp.Body = struct {
				io.ReadCloser
				io.Writer
			}{body, liveWriter{p, socket}}
		}
	}
	return resp, nil
}

type replyBody struct {
	io.ReadCloser
	release func()
}

func (b *replyBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// A liveWriter writes nothing once its permit has stopped. The closing of a connection comes a moment later.
type liveWriter struct {
	permit *Permit
	to     io.Writer
}

func (w liveWriter) Write(data []byte) (int, error) {
	if w.permit.ctx.Err() != nil {
		return 0, ErrDone
	}
	return w.to.Write(data)
}

// send may change r, which is a copy.
func (p *Permit) send(r *http.Request) (*http.Response, error) {
	if r.Header == nil {
		r.Header = http.Header{}
	}
	if why := redirectsItself(r); why != "" {
		return nil, p.refuse(r.Context(), why)
	}
	if action, ok := p.action.(policy.Egress); ok {
		return p.sendEgress(action, r)
	}
	resp, err := p.sendToForge(r)
	p.noteAnswer(resp, err)
	return resp, err
}

// redirectsItself says why a server might not go by the request's method and URL. It returns "" if there is no reason.
func redirectsItself(r *http.Request) string {
	if r.URL.Opaque != "" || (r.Host != "" && r.Host != r.URL.Host) {
		return "a request that names two addresses"
	}
	for name, values := range r.Header {
		if name == "Host" && slices.Equal(values, []string{r.URL.Host}) {
			continue // A forge may list it among the headers of a signed address.
		}
		// Behind CGI, an underscore and a dash are the same.
		if slices.Contains(egress.OverrideHeaders, strings.ReplaceAll(strings.ToLower(name), "_", "-")) {
			return "the header " + name
		}
	}
	return ""
}

func hasBody(r *http.Request) bool { return r.Body != nil && r.Body != http.NoBody }

// refuse records that the permit was asked to send what its action does not name. The text never quotes an address,
// which may be a signed one.
func (p *Permit) refuse(ctx context.Context, what string) error {
	reason := "a permit for " + p.action.Kind() + " does not send " + what
	return p.job.enforce(ctx, policy.RulePermit.Refuse(reason, reportIt).Of(p.action))
}

// takeWrite uses up the permit's one write. A write that missed a renamed repository did nothing, so it may be sent
// again to the new name.
func (p *Permit) takeWrite(ctx context.Context) error {
	p.mu.Lock()
	renamed := p.missedName != "" && p.missedName != p.repoName
	allowed := p.write != nil && (!p.wrote || renamed)
	p.wrote, p.missedName, p.sentAt = true, "", time.Now()
	p.mu.Unlock()
	if !allowed {
		return p.refuse(ctx, "a write that is not on record")
	}
	return nil
}

// attachVerdict makes what the guard judged the body of r, and reports whether there is a verdict.
func (p *Permit) attachVerdict(r *http.Request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.verdict == nil {
		return false
	}
	if r.Body != nil {
		r.Body.Close()
	}
	p.verdict.Attach(r)
	return true
}

// Done stops the permit and records the outcome. Only its first call counts.
func (p *Permit) Done(outcome policy.Outcome) {
	j := p.job
	if p.done.Swap(true) {
		return
	}
	p.cancel()
	j.budget.release(p.action)
	outcome = p.settled(p.confirmed(outcome))
	if p.write != nil {
		about := []any{"job", j.id, "action", p.action.Kind(), "result", outcome.Result.String()}
		if err := j.opts.Store.Finish(context.Background(), p.write, outcome); err != nil {
			const message = "a write's outcome is not stored, so its record says unknown"
			j.opts.Log.Failures.Error(message, append(about, "error", err)...)
			return
		}
		j.opts.Log.Info("write", about...)
	}
	j.opts.Observer.Done(j, p.action, outcome)
}
