package git

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"jobpass/gateway/internal/remote"
	"jobpass/internal/gitwire"
	"jobpass/internal/guard"
	"jobpass/internal/safetext"
	"jobpass/policy"
)

// forwardTime bounds sending a push upstream and hearing what became of it.
const forwardTime = time.Hour

// settleTimeout bounds the look at the forge's refs after a push that got no report.
const settleTimeout = 10 * time.Second

// A push that the forge refuses for a reason that passes is sent up to pushAttempts times, pushPause apart.
const (
	pushAttempts = 3
	pushPause    = time.Second
)

// workflowsNote follows GitHub's refusal of a workflow that the job did not write.
const workflowsNote = `jobpass: The guard allowed this push, and GitHub refused it. It brings a workflow change
jobpass: from the base branch into your branch, and this job's token may not write workflows.
jobpass: Push your work without the merge or rebase, and a person updates the branch; or
jobpass: start a new branch from the current base and cherry-pick your commits onto it.
`

// staleForkNote stands in for it in a fork, which lags behind its upstream.
const staleForkNote = `jobpass: The guard allowed this push, and GitHub refused it. It brings a workflow change
jobpass: from the upstream into the fork, and this job's token may not write workflows.
jobpass: A person brings the fork up to date, as "gh repo sync" does; then push again.
`

// forward sends the push, and passes upstream's report on. It reports whether every ref moved.
func (p *push) forward(verdict *guard.Verdict) (accepted bool, err error) {
	report, err := p.send(verdict)
	for attempt := 1; err == nil && attempt < pushAttempts && p.mayPass(report); attempt++ {
		select {
		case <-p.ctx.Done():
			return false, p.ctx.Err()
		case <-time.After(pushPause):
			report, err = p.send(verdict)
		}
	}
	if err != nil {
		return false, err
	}
	if p.wasOvertaken(report) {
		p.report(gitwire.Report{})
		return true, nil
	}
	reasons := slices.Collect(maps.Values(report.Rejected))
	if !p.job.Grant().WritesWorkflows() && slices.ContainsFunc(reasons, refusesWorkflow) {
		note := workflowsNote
		if p.job.Grant().HasUpstream() {
			note = staleForkNote
		}
		report.Messages = append(report.Messages, note...)
	}
	p.report(report)
	return len(report.Rejected) == 0, nil
}

// wasOvertaken reports whether the forge refused the push because an earlier attempt, which got no answer and was
// still on its way, has arrived meanwhile. A new branch is still the job's only if there was such an attempt.
func (p *push) wasOvertaken(report gitwire.Report) bool {
	noRefMoved := len(report.Rejected) == len(p.Commands)
	return noRefMoved && p.isForOwnBranches() && p.hasArrived(p.ctx)
}

// mayPass reports whether no ref moved, for a reason that the forge may not give a second time.
func (p *push) mayPass(report gitwire.Report) bool {
	words := p.job.Grant().Forge.Spec().Trouble.PushAgain
	passes := func(why string) bool { return words != "" && strings.HasPrefix(why, words) }
	reasons := slices.Collect(maps.Values(report.Rejected))
	return len(reasons) == len(p.Commands) && slices.ContainsFunc(reasons, passes)
}

// send makes one attempt, with a permit and a record of its own.
func (p *push) send(verdict *guard.Verdict) (report gitwire.Report, err error) {
	permit, err := p.job.AuthorizePush(p.ctx, verdict)
	if err != nil {
		return report, err
	}
	p.pushed += verdict.Size()
	// The push is seen through even if the client hangs up, so that the record is true.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(p.ctx), forwardTime)
	defer cancel()
	// The permit takes the body from the verdict.
	reply, err := ask(ctx, p.repo, permit, gitwire.ReceivePack, "", section(nil))
	if err == nil {
		report, err = p.refs.Advert().ReadReport(reply, p.Commands)
		finish(reply)
		reply.Close()
	}
	outcome := p.outcome(report, err)
	if outcome.Result == policy.Unknown && p.hasArrived(ctx) {
		report, err = gitwire.Report{}, nil
		outcome = policy.Outcome{Result: policy.Succeeded, Detail: "no report, but the forge has it"}
	}
	permit.Done(outcome)
	p.takeRefs()
	if outcome.Result == policy.Unknown {
		err = fmt.Errorf("the forge did not say what became of the push (%s); fetch to see", remote.Cause(err))
	}
	return report, err
}

// hasArrived reports whether the forge's refs are where the push was to put them. If they are not,
// the push may still be on its way.
func (p *push) hasArrived(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	refs, err := lookAtRefs(ctx, p.repo)
	return err == nil && p.isDoneIn(refs)
}

func (p *push) outcome(report gitwire.Report, err error) policy.Outcome {
	if failed, ok := errors.AsType[*policy.UpstreamError](err); ok && failed.Status < 500 {
		return policy.Outcome{Result: policy.Failed, Detail: fmt.Sprintf("HTTP %d", failed.Status)}
	}
	rejected := slices.Sorted(maps.Keys(report.Rejected))
	switch {
	case errors.As(err, new(*policy.RetryError)):
		return policy.Outcome{Result: policy.Failed, Detail: "rate limited"}
	case policy.RulePermit.Refused(err):
		return policy.Outcome{Result: policy.Failed, Detail: "not sent"}
	case err != nil:
		return policy.Outcome{Result: policy.Unknown, Detail: "no report"}
	case len(rejected) == 0:
		return policy.Outcome{Result: policy.Succeeded}
	}
	detail := safetext.Clip(safetext.Line(report.Rejected[rejected[0]]), 200)
	outcome := policy.Outcome{Result: policy.Succeeded, Rejected: rejected, Detail: detail}
	if len(rejected) == len(p.Commands) {
		outcome.Result = policy.Failed
	}
	return outcome
}

func refusesWorkflow(why string) bool {
	return strings.Contains(why, "refusing to allow") && strings.Contains(why, "workflow")
}
