package permit

import (
	"context"
	"net/http"
	"strings"
	"time"

	"jobpass/policy"
	"jobpass/providers"
)

const (
	// settleTimeout bounds the question what became of a write.
	settleTimeout = 10 * time.Second
	// clockSlack allows for a forge that dates in whole seconds, by a clock that is a little behind.
	clockSlack = 3 * time.Second
)

// noteAnswer is told how each request to the forge ended. The write is a permit's last.
func (p *Permit) noteAnswer(resp *http.Response, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unanswered = p.wrote && (err != nil || resp.StatusCode >= http.StatusInternalServerError)
}

// settled asks the forge what became of a new pull request for which it gave no answer, or one in the 500s.
// A forge may make one and then fail. If it shows none, one may still be on its way, so the outcome stays unknown.
func (p *Permit) settled(outcome policy.Outcome) policy.Outcome {
	p.mu.Lock()
	unanswered, sentAt := p.unanswered, p.sentAt
	p.mu.Unlock()
	open, opens := p.action.(policy.OpenPullRequest)
	if !opens || outcome.Result != policy.Unknown || !unanswered {
		return outcome
	}
	ctx, cancel := context.WithTimeout(p.job.ctx, settleTimeout)
	defer cancel()
	found, err := p.job.findUnheld(ctx, open.Head)
	if err != nil || !mayHaveMade(open, sentAt, found) {
		p.write.Unanswered = true
		return outcome
	}
	const detail = "no answer, but the forge has it"
	return policy.Outcome{Result: policy.Succeeded, PullRequest: found.PullRequest, Detail: detail}
}

// mayHaveMade reports whether a pull request can have come of the request. A person may have opened one from the
// job's branch. The job can copy its title, and a token may be that person's own, so its age is what tells.
func mayHaveMade(open policy.OpenPullRequest, sentAt time.Time, found providers.Proposal) bool {
	sameTitle := strings.TrimSpace(found.Title) == strings.TrimSpace(open.Title)
	isNew := found.Created.After(sentAt.Add(-clockSlack))
	return isNew && sameTitle && found.Base == open.Base
}

// findUnheld returns the open pull request of one of the job's branches, unless the job holds that already.
func (j *Job) findUnheld(ctx context.Context, branch string) (pull providers.Proposal, err error) {
	g := j.Grant()
	from := providers.ForkBranch{Fork: g.Repo, Upstream: g.BaseRepo(), Branch: branch}
	ask := func(forge providers.Forge, cred providers.Credential) (err error) {
		pull, err = forge.Proposed(ctx, cred, from)
		return err
	}
	if err := j.credentials.Ask(ctx, policy.ReadAPI{}, "whether it opened the pull request", ask); err != nil {
		return pull, err
	}
	held, err := j.Holdings(ctx)
	if held.HasPullRequest(pull.Number) {
		return providers.Proposal{}, err
	}
	return pull, err
}
