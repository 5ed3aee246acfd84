package runner

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"jobpass/client"
	"jobpass/internal/safetext"
	"jobpass/internal/scan"
	"jobpass/policy"
)

// maxRefusalsShown keeps what the runner prints short, whatever the job did.
const maxRefusalsShown = 5

// summarise writes the closing lines. The record is nil if the broker gave none.
func (j *job) summarise(record *client.Job, cutShort bool, endErr, disposal error) {
	if record != nil {
		j.sayRefusals(record.Refusals)
		j.sayNewPackages(record)
		j.sayProposed(record)
		j.sayEvidence(record)
		j.sayEnding(record, cutShort)
	} else {
		j.sayNotEnded(endErr)
	}
	if disposal != nil {
		j.sayf(`warning: the workspace could not be removed: %v; try "jobpass jobs prune"`, disposal)
	}
	if j.space != nil && !j.Throwaway {
		j.sayWorkspace()
	}
}

func (j *job) sayWorkspace() {
	resume := "jobpass run --resume " + filepath.Base(j.space.Dir) + " -- COMMAND"
	inBin := j.space.Contents().InBin
	switch {
	case inBin && j.KeepFor > 0:
		until := time.Now().Add(j.KeepFor).Format(time.DateOnly)
		j.sayf("the workspace is in the bin until %s at the latest; open it with: %s", until, resume)
	case inBin:
		j.sayf("the workspace is in the bin; open it with: %s", resume)
	case j.keep != "":
		j.sayf("the workspace is kept, since %s; continue with: %s", j.keep, resume)
	}
}

func (j *job) sayRefusals(refusals []client.Refusal) {
	refusals = slices.Clone(refusals)
	slices.SortStableFunc(refusals, func(a, b client.Refusal) int { return cmp.Compare(b.Count, a.Count) })
	for _, r := range refusals[:min(len(refusals), maxRefusalsShown)] {
		times := ""
		if r.Count > 1 {
			times = fmt.Sprintf(" (%d times)", r.Count)
		}
		what := safetext.Quote(strings.TrimSpace(r.Action+" "+r.Target), scan.Mask)
		why := safetext.Quote(strings.TrimPrefix(r.Error(), "jobpass: "), scan.Mask)
		j.sayf("refused %s%s: %s", what, times, why)
	}
	if more := len(refusals) - maxRefusalsShown; more > 0 {
		j.sayf(`refused %d more; "jobpass jobs show %s" lists them`, more, j.issued.ID)
	}
}

// sayProposed names what this job pushed and opened, not what it was handed.
func (j *job) sayProposed(record *client.Job) {
	var pushed []string
	for _, branch := range record.Branches {
		if was, _ := j.issued.Holdings.Branch(branch.Ref); branch.Tip != "" && branch.Tip != was.Tip {
			pushed = append(pushed, strings.TrimPrefix(branch.Ref, "refs/heads/"))
		}
	}
	if pushed != nil {
		j.sayf("pushed %s", strings.Join(pushed, ", "))
	}
	for _, pr := range record.PullRequests {
		if !j.issued.Holdings.HasPullRequest(pr.Number) {
			j.sayf("opened pull request #%d %s", pr.Number, pr.URL)
		}
	}
}

func (j *job) sayEnding(record *client.Job, cutShort bool) {
	how := "ended"
	switch {
	case record.EndReason == client.Revoked:
		how = "was revoked by " + cmp.Or(record.EndedBy, policy.LocalIdentity)
		if record.EndDetail != "" {
			how += " (" + record.EndDetail + ")"
		}
	case record.EndReason == client.Abandoned:
		how = "was ended because the broker heard no heartbeat"
	case record.EndReason == client.Expired || cutShort:
		how = "expired after " + record.Grant.TTL.String()
	}
	revoked := 0
	var lastSession time.Time
	for _, c := range record.Credentials {
		switch c.Fate {
		case client.FateRevoked:
			revoked++
		case client.FateLapses:
			lastSession = c.ExpiresAt
		case client.FateLive, client.FatePending, client.FateUnknown:
			if j.Embedded {
				continue // The broker has more attempts to make, and says itself how they end.
			}
			lapses := ""
			if !c.ExpiresAt.IsZero() {
				lapses = ", and it lapses at " + c.ExpiresAt.Local().Format(time.RFC3339)
			}
			j.sayf("warning: the %s credential (%s) is not revoked yet: %s; the broker tries again%s",
				c.Kind, c.Scope, cmp.Or(c.Error, "no answer has come"), lapses)
		}
	}
	if lastSession.After(time.Now()) {
		j.sayf("AWS cannot revoke a session; the job's never left the broker, and lapses at %s",
			lastSession.Local().Format(time.RFC3339))
	}
	switch revoked {
	case 0:
		j.sayf("job %s %s, and its pass is dead", record.ID, how)
	case 1:
		j.sayf("job %s %s; its pass is dead and 1 upstream credential is revoked", record.ID, how)
	default:
		j.sayf("job %s %s; its pass is dead and %d upstream credentials are revoked", record.ID, how, revoked)
	}
}

// sayNotEnded says who will end a job that the broker did not.
func (j *job) sayNotEnded(why error) {
	if j.Embedded {
		j.sayf("warning: job %s: %v; its pass dies with this process, and the next jobpass command records its end",
			j.issued.ID, why)
		return
	}
	j.sayf("warning: job %s could not be ended: %v; the broker ends it once its heartbeats are missed, "+
		"and by %s at the latest", j.issued.ID, why, j.issued.ExpiresAt.Local().Format(time.RFC3339))
}
