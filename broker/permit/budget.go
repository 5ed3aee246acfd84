package permit

import (
	"context"
	"fmt"
	"sync"
	"time"

	"jobpass/policy"
	"jobpass/store"
)

const (
	// A job may have this many actions under way at once. GitHub allows a whole
	// installation 100.
	maxForgeActions  = 64
	maxEgressActions = 1024
	// budgetSync is how often a busy job's budget learns what other replicas counted.
	budgetSync = 5 * time.Second
)

// A budget is what a job has used of its policy.Budget.
type budget struct {
	mu sync.Mutex
	// synced is when the counts were last compared with the store's.
	synced   time.Time
	requests requests
	// sent leaves out the bytes that modelSent counts.
	sent, modelSent, largeFiles, tokens int64
	// onForge and onEgress count the actions that are under way.
	onForge, onEgress int
	// slowed tells the log when the job first has to wait.
	slowed sync.Once
}

// catchUp raises the counts to the store's, which cover every replica.
func (b *budget) catchUp(g *policy.Grant, stored *store.Counts, now time.Time) {
	requests, egress := storedRequests(g, stored), stored.Egress()
	var modelSent int64
	for i, rule := range g.Egress {
		if rule.Model != "" && g.Budget.ModelSent > 0 {
			modelSent += stored.Rules[store.RuleName(i, false)].Sent
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.synced = now
	b.requests.reads = max(b.requests.reads, requests.reads)
	b.requests.writes = max(b.requests.writes, requests.writes)
	b.requests.fetches = max(b.requests.fetches, requests.fetches)
	b.sent = max(b.sent, egress.Sent-modelSent)
	b.modelSent = max(b.modelSent, modelSent)
	b.largeFiles = max(b.largeFiles, stored.LargeFiles)
	b.tokens = max(b.tokens, egress.InputTokens+egress.OutputTokens)
}

// stale is true for one caller in each budgetSync.
func (b *budget) stale(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.Sub(b.synced) < budgetSync {
		return false
	}
	b.synced = now
	return true
}

// syncBudget learns, now and then, what other replicas have counted.
func (j *Job) syncBudget(ctx context.Context) error {
	now := j.opts.Now()
	if !j.budget.stale(now) {
		return nil
	}
	stored, err := j.opts.Store.Job(ctx, j.id)
	if err == nil {
		j.budget.catchUp(j.Grant(), &stored.Counts, now)
	}
	return err
}

// charge counts an action against the job's budget, unless the forge has asked for a
// pause, and waits for its turn. If it succeeds, budget.release or Job.refund must follow.
func (j *Job) charge(ctx context.Context, action policy.Action) error {
	if err := j.credentials.CheckPause(action); err != nil {
		return err
	}
	if err := j.syncBudget(ctx); err != nil {
		return j.opts.StoreFailure(ctx, err)
	}
	if !j.budget.acquire(action) {
		return &policy.RetryError{After: time.Second, Why: "this job has too many requests under way"}
	}
	age := max(j.opts.Now().Sub(j.created), 0)
	j.budget.mu.Lock()
	wait, allowed := j.budget.requests.add(j.Grant(), action, age, isForPush(ctx, action))
	j.budget.mu.Unlock()
	if !allowed {
		j.budget.release(action)
		return j.refuseRequest(ctx, action, age)
	}
	err := j.awaitTurn(ctx, wait)
	if err != nil {
		j.refund(action)
	}
	return err
}

// acquire counts an action as under way, unless too many are.
func (b *budget) acquire(action policy.Action) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	busy, most := b.underWay(action)
	if *busy >= most {
		return false
	}
	*busy++
	return true
}

// underWay returns the counter for an action's kind, and its limit.
func (b *budget) underWay(action policy.Action) (busy *int, most int) {
	if onForge(action) {
		return &b.onForge, maxForgeActions
	}
	return &b.onEgress, maxEgressActions
}

// release notes that an action is no longer under way.
func (b *budget) release(action policy.Action) {
	b.mu.Lock()
	defer b.mu.Unlock()
	busy, _ := b.underWay(action)
	*busy--
}

// refund is release for an action that was not allowed after all.
func (j *Job) refund(action policy.Action) {
	b := &j.budget
	b.release(action)
	b.mu.Lock()
	defer b.mu.Unlock()
	if counter := b.requests.counter(j.Grant(), action); counter != nil {
		*counter--
	}
}

// Spend counts usage against the job's budget. Once that is used up it returns a
// recorded *policy.Refusal, and the filter must send no more. Bytes that would pass
// the budget are not counted, since they are never sent. What has come back always counts.
func (p *Permit) Spend(usage policy.Usage) error {
	if p.done.Load() {
		return ErrDone
	}
	j, action := p.job, p.action
	limits, b := j.Grant().Budget, &j.budget
	egress, _ := action.(policy.Egress)
	toModel := !onForge(action) && !egress.Lease && j.Grant().Egress[egress.Rule].Model != ""
	counter, most, rule, what := &b.sent, limits.Sent, policy.RuleBudgetSent, "sent through egress rules"
	switch {
	case onForge(action):
		counter, most, rule, what = &b.largeFiles, limits.LargeFiles, policy.RuleBudgetLargeFiles, "of large files"
	case toModel && limits.ModelSent > 0:
		counter, most, rule, what = &b.modelSent, limits.ModelSent, policy.RuleBudgetModelSent, "sent to models"
	}

	reportsOnly := usage.Sent == 0 && usage != policy.Usage{}
	usage.InputTokens, usage.OutputTokens = max(usage.InputTokens, 0), max(usage.OutputTokens, 0)
	if usage.Sent > 0 {
		// One tunnel can last the whole job. If the store stays away, the tunnel is cut.
		_ = j.syncBudget(j.ctx)
	}

	b.mu.Lock()
	b.tokens += usage.InputTokens + usage.OutputTokens
	noTokens := toModel && limits.ModelTokens > 0 && b.tokens >= limits.ModelTokens
	noBytes := usage.Sent < 0 || usage.Sent > int64(most)-*counter
	if noTokens || noBytes {
		usage.Sent = 0
	}
	*counter += usage.Sent
	b.mu.Unlock()

	if usage != (policy.Usage{}) {
		j.opts.Store.Spend(j.id, action, usage)
	}
	switch {
	case reportsOnly:
		// The reply that reaches the cap is delivered, so no refusal goes on record for it.
	case noTokens:
		amount := fmt.Sprintf("%d model tokens", limits.ModelTokens)
		return j.overBudget(j.ctx, action, policy.RuleBudgetModelTokens, amount, "")
	case noBytes:
		return j.overBudget(j.ctx, action, rule, most.String()+" "+what, "")
	}
	return nil
}

// overBudget records and returns a refusal by one of the budget's rules, each of which
// is named after its setting.
func (j *Job) overBudget(ctx context.Context, action policy.Action, rule policy.Rule, amount, hint string) error {
	if hint == "" {
		hint = j.Grant().SettingHint("a new job gets more, or raise %s", rule.Name())
	}
	return j.enforce(ctx, j.Grant().Refuse(rule, "allows a job "+amount, hint).Of(action))
}
