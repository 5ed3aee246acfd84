package e2e

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/rig"
	"jobpass/policy"
	"jobpass/store"
	"jobpass/store/remote"
)

func crashSetting(t *testing.T, name string, otherwise int) int {
	if os.Getenv(name) == "" {
		return otherwise
	}
	n, err := strconv.Atoi(os.Getenv(name))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

// crashRoomyRig has an identity without a cap or a rate to speak of, and returns its key.
func crashRoomyRig(t *testing.T, policy string) (*rig.Rig, string) {
	r, key := rig.New(t, rig.Options{}), "dummy-key-of-the-fleet-identity"
	r.Configure(rig.Options{
		Identities: fmt.Sprintf("- {name: fleet, kind: key, key: %q, max_jobs: 1000000, jobs_per_minute: 1000000}",
			r.Secret("fleet", key)),
		Policies: fmt.Sprintf(`- {name: fleet, identity: fleet, forge: github, repos: ["acme/*"], %s}`, policy),
	})
	return r, key
}

// crashFlakyForge fails one in so many of the hub's requests, until it is mended.
func crashFlakyForge(hub *fakehub.Hub, random *rand.Rand, oneIn int) (mend func()) {
	var mu sync.Mutex
	return hub.Intercept(fakehub.Any, func(w http.ResponseWriter, _ *http.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		if random.IntN(oneIn) != 0 {
			return false
		}
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
}

// crashCall returns the status of a request, or zero if no whole answer came.
func crashCall(ctx context.Context, method, url string, pass client.Token, body string) int {
	req, _ := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	req.Header.Set("Authorization", "Bearer "+pass.Reveal())
	req.Header.Set("Content-Type", "application/json")
	resp, err := testbed.Client.Do(req)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0
	}
	return resp.StatusCode
}

// A crashJob is what the broker acknowledged of a job.
type crashJob struct {
	*client.Issued
	commented, refused, widened, endAsked, ended bool
	// lock is one that was placed, on a repository that has no job.
	lock string
}

// crashAllowed may be added to a job. Nothing asks for it.
const crashAllowed = "http://127.0.0.1:1/"

// crashWork takes one job as far as the broker lets it.
func crashWork(ctx context.Context, runner, admin *client.Client, random *rand.Rand, issue int) *crashJob {
	issued, err := runner.Create(ctx, client.Request{Repo: rig.RepoName, Issue: issue})
	if err != nil {
		return nil
	}
	j, api := &crashJob{Issued: issued}, issued.APIURL+"/repos/"+rig.RepoName
	comments, comment := fmt.Sprintf("%s/issues/%d/comments", api, issue), fmt.Sprintf(`{"body": %q}`, j.ID)
	j.commented = crashCall(ctx, http.MethodPost, comments, j.Pass, comment) == http.StatusCreated
	j.refused = crashCall(ctx, http.MethodPut, api+"/pulls/1/merge", j.Pass, "{}") == http.StatusForbidden
	_, err = runner.Widen(ctx, j.ID, j.Handle, policy.Addition{URL: crashAllowed + j.ID})
	j.widened = err == nil
	if random.IntN(5) == 0 {
		request := policy.LockRequest{Selector: policy.Selector{Repo: "acme/" + j.ID}, Reason: "A drill"}
		if lock, err := admin.Lock(ctx, request); err == nil {
			j.lock = lock.ID
		}
	}
	switch way := random.IntN(4); way {
	case 0:
		_, err = runner.End(ctx, j.ID, j.Handle)
		j.endAsked, j.ended = true, err == nil
	case 1:
		_, err = admin.Revoke(ctx, client.Selection{Job: j.ID})
		j.endAsked, j.ended = true, err == nil
	case 2:
		status := crashCall(ctx, http.MethodPost, j.ProxyURL+"/oauth/revoke", "", "token="+j.Pass.Reveal())
		j.endAsked, j.ended = true, status == http.StatusOK
	}
	return j
}

// The seed fixes the moments of the kills, the forge's failures and what the jobs
// do. How these interleave is left to the scheduler.
func TestCrashAtAnyMomentLosesNothingAndLeavesNoToken(t *testing.T) {
	t.Parallel()
	kills, seed := crashSetting(t, "JOBPASS_TEST_KILLS", 6), uint64(crashSetting(t, "JOBPASS_TEST_SEED", 1))
	t.Logf("%d kills with JOBPASS_TEST_SEED=%d", kills, seed)
	random := func(stream int) *rand.Rand { return rand.New(rand.NewPCG(seed, uint64(stream))) }
	r, key := crashRoomyRig(t, fmt.Sprintf("issue_comments: true, ttl: 8h, may_allow: [%q]", crashAllowed))
	issue, s := r.Repo.AddIssue("Task", "").Number, r.Serve()
	runner, admin := serverClient(t, s, key), serverClient(t, s, r.AdminKey)
	mend := crashFlakyForge(r.Hub, random(0), 10)

	var mu sync.Mutex
	var jobs []*crashJob
	var finished atomic.Int64
	var workers sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer workers.Wait()
	defer stop()
	for i := range 6 {
		workers.Go(func() {
			for choices := random(2 + i); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				if j := crashWork(ctx, runner, admin, choices, issue); j != nil {
					mu.Lock()
					jobs = append(jobs, j)
					mu.Unlock()
					finished.Add(1)
				}
			}
		})
	}
	checkPasses := func(some []*crashJob) {
		for _, j := range some {
			status := serverPassStatus(t, s, j.Pass)
			outlived, diedEarly := j.ended && status != http.StatusUnauthorized, !j.endAsked && status != http.StatusOK
			if outlived || diedEarly {
				t.Errorf("the pass of %s (ended: %t) gets %d", j.ID, j.ended, status)
			}
		}
	}
	moments := random(1)
	for range kills {
		// One kill in four comes at once, while the broker may still be recovering.
		if wait := time.Duration(moments.IntN(300)) * time.Millisecond; moments.IntN(4) > 0 {
			before := finished.Load()
			s.Await(t, "load", func() bool { return finished.Load() > before+6 })
			time.Sleep(wait)
		}
		s.Restart()
		mu.Lock()
		latest := slices.Clone(jobs[max(len(jobs)-20, 0):])
		mu.Unlock()
		checkPasses(latest)
	}
	stop()
	workers.Wait()
	checkPasses(jobs)

	if _, err := admin.Revoke(t.Context(), client.Selection{All: true}); err != nil {
		t.Fatal(err)
	}
	mend()
	s.Restart()
	lost := crashCheckTokens(t, r, s, remote.NewClient("server", admin))
	crashCheckRecords(t, remote.NewClient("server", admin), jobs, r.Repo.Issue(issue).Comments)
	crashCheckChanges(t, admin, jobs)
	serverAs(r, s, "auditor", "audit", "verify").OK()
	t.Logf("%d jobs, %d tokens, of which %d were minted as the broker died and never used", len(jobs),
		len(r.Hub.Tokens()), lost)
}

// crashCheckTokens allows only the token that nobody ever had: one whose mint was
// on record when the broker died, and whose reply was not.
func crashCheckTokens(t *testing.T, r *rig.Rig, s *rig.Server, log store.Log) (live int) {
	fates, after := map[uint64]policy.Fate{}, uint64(0)
	count := func(these ...policy.Fate) (n int) {
		for _, fate := range fates {
			if slices.Contains(these, fate) {
				n++
			}
		}
		return n
	}
	s.Await(t, "every credential to have its fate", func() bool {
		for {
			events, err := log.Events(t.Context(), store.EventQuery{After: after, Limit: 1000})
			if err != nil {
				t.Fatal(err)
			}
			if len(events) == 0 {
				return count(policy.FateMinting, policy.FateInUse, policy.FatePending) == 0
			}
			for _, e := range events {
				detail, _ := e.Detail()
				if c, ok := detail.(store.CredentialChanged); ok {
					fates[c.ID] = c.Fate
				}
				after = e.Seq
			}
		}
	})
	used := map[string]bool{}
	for _, request := range r.Hub.Requests() {
		used[request.Token] = true
	}
	for _, token := range r.Hub.LiveTokens() {
		if live++; used[token.Value] {
			t.Error("a token that was used is still live")
		}
	}
	revoked := len(r.Hub.Tokens()) - live
	if live > count(policy.FateLost) || revoked != count(policy.FateRevoked) || revoked == 0 {
		t.Errorf("the forge has %d live and %d revoked tokens; the record has %d lost and %d revoked", live, revoked,
			count(policy.FateLost), count(policy.FateRevoked))
	}
	return live
}

// crashCheckChanges looks for each addition and each lock that was acknowledged.
func crashCheckChanges(t *testing.T, admin *client.Client, jobs []*crashJob) {
	placed, err := admin.Locks(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if len(placed.Locks) == 0 || !slices.ContainsFunc(jobs, func(j *crashJob) bool { return j.widened }) {
		t.Error("no job was widened, or no lock was placed")
	}
	for _, j := range jobs {
		record, err := admin.Get(t.Context(), j.ID)
		if err != nil || (j.widened && len(record.Additions) != 1) {
			t.Errorf("the addition to %s is lost: %v", j.ID, err)
		}
		if j.lock != "" && !slices.ContainsFunc(placed.Locks, func(l policy.Lock) bool { return l.ID == j.lock }) {
			t.Errorf("the lock %s is lost", j.lock)
		}
	}
}

func crashCheckRecords(t *testing.T, log store.Log, jobs []*crashJob, comments []fakehub.Comment) {
	upstream := map[string]bool{}
	for _, comment := range comments {
		upstream[comment.Body] = true
	}
	if len(upstream) == 0 {
		t.Error("no job got as far as its write")
	}
	for _, j := range jobs {
		record, err := log.Record(t.Context(), j.ID)
		switch {
		case err != nil:
			t.Errorf("the acknowledged job %s: %v", j.ID, err)
		case record.Altered || record.Ended == nil:
			t.Errorf("the record of %s is altered or has no end", j.ID)
		case (j.commented || upstream[j.ID]) && len(record.Writes) != 1:
			t.Errorf("%s wrote upstream, and its record has %+v", j.ID, record.Writes)
		case j.refused && len(record.Refusals) == 0:
			t.Errorf("the refusal of %s is lost", j.ID)
		}
	}
}
