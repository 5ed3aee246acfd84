package broker_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	. "jobpass/broker/internal/brokertest"
	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/fakehub"
	"jobpass/internal/testbed/outside"
	"jobpass/policy"
)

// beating asks for a job whose runner may be silent for a minute.
var beating = client.Request{Heartbeat: policy.Duration(time.Minute)}

// stayAwake moves the clock of a broker that runs all the while, and calls each at every step.
func stayAwake(s *Fixture, span time.Duration, each ...func()) {
	const step = 500 * time.Millisecond
	for range span / step {
		s.Advance(step)
		for _, f := range each {
			f()
		}
		s.Reaper()()
	}
}

// wantAbandonedAfter checks that a silent job lasts for about the span, and no longer. The clock
// also runs by itself, so there is some leeway.
func wantAbandonedAfter(s *Fixture, job *client.Issued, span time.Duration, each ...func()) {
	s.T.Helper()
	const leeway = 20 * time.Second
	stayAwake(s, span-leeway, each...)
	Want(s.T, "live before its time", s.Record(job).Live(), true)
	stayAwake(s, 2*leeway, each...)
	Want(s.T, "the ending", s.Record(job).EndReason, client.Abandoned)
}

// stallWrites takes the lock that every writer needs, until release is called.
func stallWrites(s *Fixture, database string) (release func()) {
	conn, err := pgx.Connect(s.T.Context(), database)
	s.Must(err)
	_, err = conn.Exec(s.T.Context(), "BEGIN; SELECT FROM jobpass_head FOR UPDATE")
	s.Must(err)
	release = func() { _ = conn.PgConn().Conn().Close() }
	s.T.Cleanup(release)
	return release
}

func TestARunnerHasItsWholeTimeoutAfterTheBrokerStoodStill(t *testing.T) {
	s := StartFixture(t, Setup{})
	job := s.Job(beating)
	s.Advance(10 * time.Minute)
	wantAbandonedAfter(s, job, time.Minute)
}

func TestOverloadPutsOffAbandonmentButNotForEver(t *testing.T) {
	s := StartFixture(t, Setup{})
	job := s.Job(beating)
	wantAbandonedAfter(s, job, 6*time.Minute, func() { s.NoteOverload("a test") })
}

func TestOnlyTheReplicaThatTookTheLastHeartbeatJudgesOnTime(t *testing.T) {
	t.Parallel()
	a := NewFixture(t)
	b := a.Start(a.OnPostgres(Setup{}, testbed.Postgres(t).NewDatabase(t))).Replica(a.Setup)
	elsewhere, here := a.Job(beating), a.Job(beating)
	a.Must(b.Runner.Heartbeat(t.Context(), here.ID, here.Handle))
	a.Stop()
	wantAbandonedAfter(b, here, time.Minute)
	wantAbandonedAfter(b, elsewhere, 70*time.Second) // 90 s more than the other
}

func TestAHeartbeatThatWasRefusedCountsForItsOwnJobAlone(t *testing.T) {
	t.Parallel()
	postgres, s := testbed.Postgres(t), NewFixture(t)
	database := postgres.NewDatabase(t)
	s.Start(s.OnPostgres(Setup{}, database))
	healthy, dead := s.Job(beating), s.Job(beating)
	// Only this one write fails, so the broker soon takes itself for well again.
	postgres.SQL(t, database, "ALTER TABLE jobpass_live_jobs ADD CHECK (id <> '"+healthy.ID+"') NOT VALID")
	for range 3 {
		stayAwake(s, 30*time.Second)
		err := s.Runner.Heartbeat(t.Context(), healthy.ID, healthy.Handle)
		WantProblem(t, err, http.StatusServiceUnavailable, "store")
	}
	Want(t, "the job whose heartbeats came", s.Record(healthy).Live(), true)
	Want(t, "the job that sent none", s.Record(dead).EndReason, client.Abandoned)
}

func TestAStalledStoreShedsNewJobsAndEndsNoLiveOne(t *testing.T) {
	t.Parallel()
	s, database := NewFixture(t), testbed.Postgres(t).NewDatabase(t)
	s.Start(s.OnPostgres(Setup{}, database))
	job, revoked := s.Job(beating), s.Job(beating)
	get := func(path string) testbed.Reply { return testbed.Call(t, http.MethodGet, s.URL+path, "", nil) }

	release := stallWrites(s, database)
	err := s.Runner.Heartbeat(t.Context(), job.ID, job.Handle)
	WantProblem(t, err, http.StatusServiceUnavailable, "overloaded")
	for range 2 {
		const request = `{"repo": "acme/widgets"}`
		reply := testbed.Call(t, http.MethodPost, s.URL+"/v1/jobs", KeyFor("runner"), request)
		WantReply(t, reply, http.StatusServiceUnavailable, "overloaded")
		Want(t, "Retry-After", reply.Header.Get("Retry-After"), "2")
	}
	WantReply(t, get("/readyz"), http.StatusServiceUnavailable, "overloaded")
	get("/readyz?exclude=overload").OK(t)
	Want(t, "a live job's pass", s.PassStatus(job), http.StatusOK)

	release()
	s.Must(s.Runner.Heartbeat(t.Context(), job.ID, job.Handle))
	_, err = s.Admin.Revoke(t.Context(), client.Selection{Job: revoked.ID})
	s.Must(err)
	Want(t, "a revoked pass", s.PassStatus(revoked), http.StatusUnauthorized)
	WantReply(t, get("/metrics"), http.StatusOK, "jobpass_shed_jobs_total 2")

	testbed.Eventually(t, "the spell to end", func() bool { return strings.Contains(s.Log.String(), "jobs_refused=2") })
	Want(t, "lines about it", strings.Count(s.Log.String(), "overloaded"), 2)
	get("/readyz").OK(t)
	s.Finish(s.Job(beating))
	live, err := s.Auditor.List(t.Context(), client.Query{Live: true})
	s.Must(err)
	Want(t, "live jobs", len(live.Jobs), 1)
}

func TestOnlyItsOwnHandleBringsAJobIntoMemory(t *testing.T) {
	s := StartFixture(t, Setup{})
	job, other := s.Job(beating), s.Job(beating)
	s.Drop(job.ID)
	err := s.Runner.Heartbeat(t.Context(), job.ID, other.Handle)
	WantProblem(t, err, http.StatusUnauthorized, "not the handle")
	Want(t, "jobs in memory", s.LiveJobs(), 1)
	s.Must(s.CheckHandle(t.Context(), job.ID, job.Handle.Reveal()))
	Want(t, "jobs in memory", s.LiveJobs(), 2)

	s.Finish(job)
	s.Must(s.CheckHandle(t.Context(), job.ID, job.Handle.Reveal()))
	Want(t, "jobs in memory after the end", s.LiveJobs(), 1)
}

func TestSilenceCountsOnlyOnceTheRunnerHasItsHandle(t *testing.T) {
	registry := outside.Serve(t, nil)
	s := StartFixture(t, Setup{Policy: fmt.Sprintf("egress: [{registry: npm, url: %q, locked: true}]", registry.URL)})
	s.Repo.Commit("main", "Lock", testbed.Files{"package-lock.json": `{"lockfileVersion": 3, "packages": {}}`})
	// The answer waits for the lock files, and the forge takes two minutes to send them.
	var slow atomic.Bool
	s.Hub.Intercept(fakehub.Fetch, func(http.ResponseWriter, *http.Request) bool {
		if !slow.Swap(true) {
			stayAwake(s, 2*time.Minute)
		}
		return false
	})
	job := s.Job(beating)
	Want(t, "the forge was slow", slow.Load(), true)
	wantAbandonedAfter(s, job, time.Minute)
}
