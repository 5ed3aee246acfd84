package permit

import (
	"context"
	"fmt"
	"time"

	"jobpass/internal/bodymem"
	"jobpass/policy"
	"jobpass/store"
)

// A job's requests to the forge share one allowance, which grows by Budget.ForgeRequests at the start of each hour,
// and by Budget.PacedRequests in the course of it. Writes and fetches first use up what is set aside for them. So
// the allowance bounds all that a job asks, and yet a job that polls is slowed down and not stopped. That matters
// because nothing tells the reads of "gh pr create" from those of a loop.

// maxPacedWait is the longest that a request waits for its turn. At the default pace, that is enough for all the
// actions that a job may have under way.
const maxPacedWait = 5 * time.Minute

// requests are a job's requests to the forge, by what they count against first.
type requests struct {
	reads, writes, fetches int64
	// ofPushes is how many of them were fetches that a push made, and that Budget.Fetches had no room for. The record
	// does not tell, so another replica takes those for reads.
	ofPushes int64
}

// storedRequests sorts what the record has counted.
func storedRequests(g *policy.Grant, stored *store.Counts) (r requests) {
	for repo, n := range stored.Repos {
		if isOwnRepo(g, repo) {
			r.fetches += n
		}
	}
	allReads := stored.Actions[policy.ReadAPI{}.Kind()] + stored.Actions[policy.Fetch{}.Kind()]
	r.reads, r.writes = allReads-r.fetches, stored.ForgeRequests()-allReads
	return r
}

// isOwnRepo is false for those under read_repos, a fetch of which may cost a question to the forge's API.
func isOwnRepo(g *policy.Grant, repo string) bool {
	return g.IsRepo(repo) || g.Forge.SameRepo(g.BaseRepo().Name, repo)
}

// counter returns the count that an action adds to, or nil if it is no request to the forge.
func (r *requests) counter(g *policy.Grant, action policy.Action) *int64 {
	fetch, fetches := action.(policy.Fetch)
	switch {
	case !policy.IsForgeRequest(action.Kind()) || isListed(action):
		return nil
	case action.Writes():
		return &r.writes
	case fetches && isOwnRepo(g, fetch.Repo):
		return &r.fetches
	}
	return &r.reads
}

// shared returns how many of the requests count against the allowance, in a job's nth hour.
func (r *requests) shared(limits policy.Budget, hours float64) float64 {
	beyond := func(used int64, perHour int) float64 { return max(float64(used)-hours*float64(perHour), 0) }
	return float64(r.reads) + beyond(r.writes, limits.ReservedWrites()) + beyond(r.fetches, limits.Fetches)
}

// add counts an action of a job of the given age, and returns how long it must wait for its turn. If that would be
// too long, it counts nothing.
func (r *requests) add(
	g *policy.Grant, action policy.Action, age time.Duration, forPush bool,
) (wait time.Duration, allowed bool) {
	counter := r.counter(g, action)
	if counter == nil {
		return 0, true
	}
	limits, hours := g.Budget, float64(age/time.Hour+1)
	before := r.shared(limits, hours)
	*counter++
	used := r.shared(limits, hours)
	if isSetAside := used == before; isSetAside {
		return 0, true
	}
	allowance := hours*float64(limits.ForgeRequests) + age.Hours()*float64(limits.PacedRequests)
	if reserve := hours * float64(limits.ReservedWrites()); forPush {
		allowance += reserve
	} else {
		// Otherwise the pull request that follows a push would wait until the pace had made up for that.
		allowance += min(float64(r.ofPushes), reserve)
	}
	if wait, allowed = paced(used-allowance, limits.PacedRequests); !allowed {
		*counter--
	} else if forPush {
		r.ofPushes++
	}
	return wait, allowed
}

// paced returns how long it takes until the allowance has grown by lacking, and whether a request may wait so long.
func paced(lacking float64, perHour int) (wait time.Duration, allowed bool) {
	switch {
	case lacking <= 0:
		return 0, true
	case lacking > maxPacedWait.Hours()*float64(perHour):
		return 0, false
	}
	return time.Duration(lacking / float64(perHour) * float64(time.Hour)), true
}

type forPushKey struct{}

// ForPush marks the fetches that are made under a context as part of a push, such as a look at the forge's refs.
// They may go beyond the job's allowance by as many requests as are set aside for its writes.
func ForPush(ctx context.Context) context.Context { return context.WithValue(ctx, forPushKey{}, true) }

func isForPush(ctx context.Context, action policy.Action) bool {
	_, fetches := action.(policy.Fetch)
	return fetches && ctx.Value(forPushKey{}) != nil
}

// awaitTurn waits, unless the request or the job ends first.
func (j *Job) awaitTurn(ctx context.Context, wait time.Duration) error {
	if wait <= 0 {
		return nil
	}
	j.budget.slowed.Do(func() {
		j.opts.Log.Info("a job has used its budget.forge_requests, and its requests now wait their turn", "job", j.id)
	})
	// The wait is the job's own doing, so it must not keep other jobs from the memory that the request's body holds.
	client := bodymem.ClientOf(ctx)
	client.Await()
	defer client.Moved(0)
	select {
	case <-time.After(wait):
		return j.CheckLive()
	case <-ctx.Done():
		return ctx.Err()
	case <-j.ctx.Done():
		return policy.ErrUnknownPass
	}
}

// refuseRequest records and returns the refusal of a request for which the job has no budget.
func (j *Job) refuseRequest(ctx context.Context, action policy.Action, age time.Duration) error {
	limits := j.Grant().Budget
	amount := fmt.Sprintf("%d requests to the forge an hour", limits.ForgeRequests)
	if limits.PacedRequests > 0 {
		amount += fmt.Sprintf(", and %d more at an even pace", limits.PacedRequests)
	}
	// A time of day keeps the hint the same, so that the record lists the refusal once.
	nextHour := j.created.Add(age.Truncate(time.Hour) + time.Hour).UTC()
	hint := "there are more at " + nextHour.Format(time.TimeOnly) + " UTC"
	return j.overBudget(ctx, action, policy.RuleBudgetForgeRequests, amount, hint)
}

// chargeLookUp counts a question to the forge's API that a fetch has caused, or a job could ask as many of those as
// it has fetches.
func (p *Permit) chargeLookUp(ctx context.Context) error {
	j, lookUp := p.job, policy.ReadAPI{Area: "lookup", OfFork: !p.job.Grant().OnUpstream(p.action)}
	if _, fetches := p.action.(policy.Fetch); !fetches || j.Grant().Budget.Fetches == 0 {
		return nil
	}
	if err := j.charge(ctx, lookUp); err != nil {
		return err
	}
	j.opts.Store.Count(j.id, lookUp)
	j.budget.release(lookUp)
	return nil
}
