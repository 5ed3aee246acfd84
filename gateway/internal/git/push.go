package git

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"jobpass/broker/permit"
	"jobpass/gateway/internal/remote"
	"jobpass/internal/gitwire"
	"jobpass/internal/guard"
	"jobpass/policy"
)

const (
	// maxPushed bounds what one job pushes through one process. All of it ends up in
	// a mirror, which is not evicted while the job keeps it in use.
	maxPushed = 16 << 30
	// maxDrain bounds what is read of a refused push. Git reads no answer until it
	// has sent everything.
	maxDrain = 8 << 30
)

// lookAtRefs asks upstream for the branches and tags of the job's repository.
func lookAtRefs(ctx context.Context, repo *remote.Repo) (refs *permit.Refs, err error) {
	err = repo.Reading(ctx, func(p *permit.Permit) error {
		reply, err := ask(ctx, repo, p, gitwire.ReceivePack, "", nil)
		if err != nil {
			return err
		}
		defer reply.Close()
		if refs, err = p.Refs(); err != nil {
			return fmt.Errorf("the forge's list of refs is unusable: %w", err)
		}
		finish(reply)
		return nil
	})
	return refs, err
}

func (c *clientRequest) advertisePush() error {
	refs, err := lookAtRefs(c.ctx, c.repo)
	if err != nil {
		return err
	}
	c.keepRefs(refs)
	advert := refs.Advert()
	c.answer(mediaType(gitwire.ReceivePack, "advertisement"), advert.Encode(c.formerBaseTips(advert)))
	return nil
}

// A push is one request to receive-pack.
type push struct {
	*clientRequest
	*gitwire.Push
	rest *bufio.Reader
	refs *permit.Refs
}

func (c *clientRequest) push() error {
	if err := c.pushing.Acquire(c.ctx, 1); err != nil {
		return err
	}
	defer c.pushing.Release(1)
	p := &push{clientRequest: c, Push: &gitwire.Push{}}
	body, err := c.body(gitwire.ReceivePack)
	if err == nil {
		p.rest = bufio.NewReader(body)
		p.Push, err = gitwire.ReadPush(p.rest)
	}
	if err == nil && !p.HasPack() {
		if _, end := p.rest.ReadByte(); !errors.Is(end, io.EOF) {
			err = errors.New("more follows its commands")
		}
	}
	switch {
	case err != nil:
		err = c.refuse("push", policy.RuleMalformed.Refuse("the push is malformed: "+err.Error(), "").At(c.repo.Name))
	case len(p.Commands) == 0:
		// Before a large push, git tries its credentials on an empty one.
		c.answer(mediaType(gitwire.ReceivePack, "result"), nil)
	default:
		err = p.run()
	}
	if err == nil {
		return nil
	}
	_, _ = io.CopyN(io.Discard, c.r.Body, maxDrain)
	if !p.Reports || errors.Is(err, policy.ErrUnknownPass) {
		return err
	}
	p.report(p.rejection(err))
	return nil
}

// run has the guard judge the push, and forwards it. Unless it fails, it has answered the client.
func (p *push) run() (err error) {
	if p.HasPack() && p.pushed >= p.maxPushed {
		reason := fmt.Sprintf("a job may push %s in all", policy.Size(p.maxPushed))
		return p.refuse("push", policy.RulePushSize.Refuse(reason, "go on in a new job").At(p.repo.Name))
	}
	// Another client of the job's, or another replica, may have been shown other refs.
	differs := func(c gitwire.Command) bool { return c.Old != p.refs.Advert().Tip(c.Ref) }
	if p.refs = p.takeRefs(); p.refs == nil || slices.ContainsFunc(p.Commands, differs) {
		if p.refs, err = lookAtRefs(p.ctx, p.repo); err != nil {
			return err
		}
	}
	// Git sends a push again by itself if its connection is cut, as when the broker is restarted.
	if slices.ContainsFunc(p.Commands, differs) && p.isRepeat() {
		_, _ = io.CopyN(io.Discard, p.r.Body, maxDrain)
		p.report(gitwire.Report{})
		return nil
	}
	verdict, err := guard.Judge(p.ctx, guard.Push{
		Target: p.refs, Request: p.Push, Pack: p.rest, Mirrors: p.mirrors, Fetch: fetcher(p.repo),
		FetchUpstream: fetcher(&remote.Repo{Job: p.job, Name: p.job.Grant().Upstream.Name}),
	})
	if err != nil {
		return p.unjudged(err)
	}
	defer verdict.Close()
	accepted, err := p.forward(verdict)
	if accepted {
		if err := verdict.Keep(); err != nil {
			p.log.Warn("cannot add a push to its mirror", "job", p.job.ID(), "error", err)
		}
	}
	return err
}

// isRepeat reports whether the push is for the job's own branches, and the forge has them there already.
func (p *push) isRepeat() bool {
	return p.isDoneIn(p.refs) && p.isForOwnBranches()
}

func (p *push) isForOwnBranches() bool {
	held, err := p.job.Holdings(p.ctx)
	isForeign := func(c gitwire.Command) bool {
		_, own := held.Branch(c.Ref)
		return !own
	}
	return err == nil && !slices.ContainsFunc(p.Commands, isForeign)
}

// isDoneIn reports whether each ref is where the push is to put it.
func (p *push) isDoneIn(refs *permit.Refs) bool {
	return !slices.ContainsFunc(p.Commands, func(c gitwire.Command) bool { return refs.Advert().Tip(c.Ref) != c.New })
}

// unjudged records the guard's refusal, or words its failure.
func (p *push) unjudged(err error) error {
	if failed, ok := errors.AsType[fetchError](err); ok {
		return fmt.Errorf("the repository could not be fetched to judge the push: %s", remote.Cause(failed.error))
	}
	if errors.As(err, new(*guard.UpstreamError)) {
		return fmt.Errorf("the push could not be judged: %s", remote.Cause(err))
	}
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		if refusal.Target == "" {
			refusal.Target = p.repo.Name
		}
		if policy.RuleContentUnknown.Refused(refusal) {
			p.forgetBaseTips()
		}
		return p.refuse("push", refusal)
	}
	isWorded := func(known error) bool { return errors.Is(err, known) }
	if p.ctx.Err() != nil || slices.ContainsFunc(wordedErrors, isWorded) {
		return err
	}
	return p.broken(err)
}

// wordedErrors are those of the guard's failures that name none of the broker's files, and so are for the job to read.
var wordedErrors = []error{guard.ErrDamaged, guard.ErrNoMirrors, permit.ErrNoStore, policy.ErrUnknownPass}

// rejection refuses every ref, and gives the reason at the one that is to blame.
func (p *push) rejection(err error) gitwire.Report {
	culprit := ""
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok &&
		slices.ContainsFunc(p.Commands, func(c gitwire.Command) bool { return c.Ref == refusal.Target }) {
		culprit = refusal.Target
	}
	report := gitwire.Report{Rejected: map[string]string{}}
	for _, c := range p.Commands {
		report.Rejected[c.Ref] = remote.Message(err)
		if culprit != "" && culprit != c.Ref {
			report.Rejected[c.Ref] = "jobpass: not pushed, because " + culprit + " is refused"
		}
	}
	return report
}

func (p *push) report(report gitwire.Report) {
	if len(report.Rejected) > 0 && !p.Reports {
		// This client would take anything but an error for success.
		for _, why := range report.Rejected {
			http.Error(p.w, "jobpass: the forge refused the push: "+why, http.StatusConflict)
			return
		}
	}
	p.answer(mediaType(gitwire.ReceivePack, "result"), p.Answer(report))
}
