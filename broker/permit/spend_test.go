package permit_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"testing"
	"time"

	. "jobpass/broker/internal/brokertest"
	"jobpass/broker/permit"
	"jobpass/client"
	"jobpass/internal/bodymem"
	"jobpass/internal/testbed"
	"jobpass/policy"
)

func TestAJobHasABudgetOfRequestsForEachHour(t *testing.T) {
	s := StartFixture(t, Setup{Policy: "read_only: true, ttl: 2h, budget: {forge_requests: 3}"})
	s.Hub.SetTokenLife(3 * time.Hour)
	greedy, other := s.Job(client.Request{}), s.Job(client.Request{})
	for range 3 {
		s.Read(greedy).OK(t)
	}
	WantReply(t, s.Read(greedy), http.StatusForbidden, "3 requests to the forge an hour")
	s.Stop()
	WantReply(t, s.Start(s.Setup).Fetch(greedy, Widgets), http.StatusForbidden, "3 requests")
	Want(t, "reads upstream", len(s.Hub.Matching("/pulls"))+len(s.Hub.Matching("/info/refs")), 3)
	s.Read(other).OK(t)
	s.Advance(time.Hour)
	s.Read(greedy).OK(t)
	Want(t, "requests on record", s.Finish(greedy).Usage.ForgeRequests, 4)
}

func TestAJobThatHasReadAllItMayStillPushes(t *testing.T) {
	s := StartFixture(t, Setup{Policy: "budget: {forge_requests: 8}"})
	job := s.Job(client.Request{})
	dir := s.Checkout(job)
	for range 8 {
		s.Read(job)
	}
	WantReply(t, s.Fetch(job, Widgets), http.StatusForbidden, "8 requests")
	testbed.Git(t, dir, "push", "origin", "HEAD:agent/work")
	WantReply(t, s.Read(job), http.StatusForbidden, "8 requests")
}

func TestAPacedRequestReachesTheForgeOnlyInItsTurn(t *testing.T) {
	s := StartFixture(t, Setup{Policy: "read_only: true, budget: {forge_requests: 1, paced_requests: 15, fetches: 2}"})
	job := s.Job(client.Request{})
	s.Fetch(job, Widgets).OK(t)
	s.Fetch(job, Widgets).OK(t)
	s.Stop()
	s = s.Start(s.Setup) // The record tells fetches from reads.
	s.Read(job).OK(t)

	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := s.Held(job).Authorize(impatient, policy.ReadAPI{}); err == nil {
		t.Fatal("a read did not wait for its turn")
	}
	s.Advance(4 * time.Minute) // Whoever gave up has left the turn to the next.
	s.Read(job).OK(t)
}

func TestAPacedRequestLosesItsMemoryToAJobThatWaits(t *testing.T) {
	s := StartFixture(t, Setup{Policy: "read_only: true, budget: {forge_requests: 1, paced_requests: 15}"})
	job := s.Job(client.Request{})
	s.Read(job).OK(t)
	const wholeShare = 64 << 20
	ctx, abort := context.WithCancel(t.Context())
	defer abort()
	ctx, _ = bodymem.WithClient(ctx, abort)
	hold, paced := s.Held(job).Memory().Hold(ctx, wholeShare), s.Held(job)
	s.Must(hold.Take())
	s.Must(s.Held(s.Job(client.Request{})).Memory().Hold(t.Context(), wholeShare).Take())
	go func() {
		defer hold.Release()
		_, _ = paced.Authorize(ctx, policy.ReadAPI{})
	}()
	s.Must(s.Held(s.Job(client.Request{})).Memory().Hold(t.Context(), wholeShare).Take())
	Want(t, "reads upstream", len(s.Hub.Matching("/pulls")), 1)
}

func TestAFetchPaysForTheQuestionsThatItCauses(t *testing.T) {
	s := StartFixture(t, Setup{Policy: "read_only: true, budget: {forge_requests: 2, fetches: 100}"})
	p, err := s.Held(s.Job(client.Request{})).Authorize(t.Context(), policy.Fetch{Repo: Widgets})
	s.Must(err)
	before := len(s.Hub.Matching("/repositories/"))
	for range 5 {
		_, err := p.FindRepoName(t.Context())
		s.Must(err)
	}
	Want(t, "questions upstream", len(s.Hub.Matching("/repositories/"))-before, 2)
}

func TestALongConversationHasABudgetOfItsOwn(t *testing.T) {
	s := StartFixture(t, Setup{Policy: `read_only: true,
  egress: [{url: "https://docs.example.com/"}, {model: openai-compatible, url: "https://model.example.com/v1"}]`})
	job := s.Job(client.Request{})
	spend := func(action policy.Egress, size int64) error {
		action.Scheme, action.Method = "https", "GET"
		p, err := s.Held(job).Authorize(t.Context(), action)
		s.Must(err)
		defer p.Done(policy.Outcome{})
		return p.Spend(policy.Usage{Sent: size})
	}
	docs := policy.Egress{Host: "docs.example.com:443", Path: "/"}
	model := policy.Egress{Rule: 1, Host: "model.example.com:443", Path: "/v1/models"}
	for range 5000 {
		s.Must(spend(model, 20<<20))
	}
	s.Stop()
	s = s.Start(s.Setup) // The record tells the two budgets apart.
	s.Must(spend(docs, 1<<30))
	Want(t, "more to a host", policy.RuleBudgetSent.Refused(spend(docs, 1)), true)
	s.Must(spend(model, 120*20<<20))
	Want(t, "more to the model", policy.RuleBudgetModelSent.Refused(spend(model, 1)), true)
	Want(t, "the record", s.Finish(job).Usage.Sent, 101<<30)
}

func TestAJobHasOnlySoManyRequestsUnderWay(t *testing.T) {
	s := StartFixture(t, Setup{Policy: "read_only: true"})
	greedy := s.Job(client.Request{})
	var last *permit.Permit
	for range 64 {
		var err error
		last, err = s.Held(greedy).Authorize(t.Context(), policy.ReadAPI{})
		s.Must(err)
	}
	WantReply(t, s.Read(greedy), http.StatusTooManyRequests, "too many requests under way")
	s.Read(s.Job(client.Request{})).OK(t)
	last.Done(policy.Outcome{})
	last.Done(policy.Outcome{})
	_, err := s.Held(greedy).Authorize(t.Context(), policy.ReadAPI{})
	s.Must(err)
	WantReply(t, s.Read(greedy), http.StatusTooManyRequests, "too many requests under way")
}

func TestBytesAndModelTokensAreBudgeted(t *testing.T) {
	s := StartFixture(t, Setup{Policy: `budget: {sent: 100, large_files: 50, model_tokens: 10},
  egress: [{url: "https://docs.example.com/"}, {model: openai-compatible, url: "https://model.example.com/v1"}]`})
	job := s.Job(client.Request{})
	authorize := func(action policy.Action) *permit.Permit {
		p, err := s.Held(job).Authorize(t.Context(), action)
		s.Must(err)
		return p
	}
	docs := authorize(policy.Egress{Scheme: "https", Host: "docs.example.com:443", Method: "GET", Path: "/"})
	model := authorize(policy.Egress{
		Rule: 1, Scheme: "https", Host: "model.example.com:443", Method: "GET", Path: "/v1/models",
	})
	upload := authorize(policy.UploadLargeFile{OID: "x"})
	for i, step := range []struct {
		permit *permit.Permit
		usage  policy.Usage
		rule   string
	}{
		{docs, policy.Usage{Sent: 60}, ""},
		{model, policy.Usage{Sent: 41, Received: 5}, "budget.sent"},
		{docs, policy.Usage{Sent: math.MaxInt64}, "budget.sent"},
		{docs, policy.Usage{Sent: -60}, "budget.sent"},
		{model, policy.Usage{Sent: 30, InputTokens: 9}, ""},
		{model, policy.Usage{OutputTokens: 4}, ""},
		{model, policy.Usage{}, "budget.model_tokens"},
		{model, policy.Usage{Sent: 1}, "budget.model_tokens"},
		{docs, policy.Usage{Sent: 10}, ""},
		{upload, policy.Usage{Sent: 50}, ""},
		{upload, policy.Usage{Sent: 1}, "budget.large_files"},
	} {
		rule := ""
		if refusal, ok := errors.AsType[*policy.Refusal](step.permit.Spend(step.usage)); ok {
			rule = refusal.Rule
		}
		Want(t, fmt.Sprint("step ", i), rule, step.rule)
	}
	spent := client.Usage{Sent: 100, Received: 5, LargeFiles: 50, InputTokens: 9, OutputTokens: 4}
	Want(t, "the record", s.Finish(job).Usage, spent)
}
