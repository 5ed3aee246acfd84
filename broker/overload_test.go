package broker_test

import (
	"net/http"
	"testing"
	"time"

	"jobpass/broker"
	. "jobpass/broker/internal/brokertest"
	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/policy"
)

func TestAFullDiskPutsOffAbandonmentButNotForEver(t *testing.T) {
	s := StartFixture(t, Setup{})
	job := s.Job(beating)
	s.FillDisk()
	WantReply(t, testbed.Call(t, http.MethodGet, s.URL+"/readyz", "", nil), http.StatusServiceUnavailable, "is full")
	wantAbandonedAfter(s, job, 6*time.Minute)
}

func TestOverloadPutsOffNoExpiry(t *testing.T) {
	s := StartFixture(t, Setup{Policy: "ttl: 2m"})
	job := s.Job(beating)
	stayAwake(s, 2*time.Minute, func() { s.NoteOverload("a test") })
	Want(t, "the ending", s.Record(job).EndReason, client.Expired)
	Want(t, "the pass", s.PassStatus(job), http.StatusUnauthorized)
}

func TestARevocationThatIsNotStoredYetNeverBecomesAnAbandonment(t *testing.T) {
	t.Parallel()
	postgres, s := testbed.Postgres(t), NewFixture(t)
	database := postgres.NewDatabase(t)
	s.Start(s.OnPostgres(Setup{}, database))
	// The second job ends when every other excuse for the first has run out.
	revoked, dead := s.Job(client.Request{Heartbeat: policy.Duration(10 * time.Second)}), s.Job(beating)
	postgres.SQL(t, database, `ALTER TABLE jobpass_events ADD CONSTRAINT no
		CHECK (job <> '`+revoked.ID+`' OR data::text NOT LIKE '%"revoked"%') NOT VALID`)

	_, err := s.Admin.Revoke(t.Context(), client.Selection{Job: revoked.ID})
	WantProblem(t, err, http.StatusServiceUnavailable, "keeps trying")
	Want(t, "the pass", s.PassStatus(revoked), http.StatusUnauthorized)
	// Only the broker's own reaper runs, since the writes of a second would share the commits that fail.
	testbed.Eventually(t, "the end of the other silent job", func() bool {
		s.Advance(time.Second)
		s.NoteAwake()
		return s.Record(dead).EndReason == client.Abandoned
	})

	postgres.SQL(t, database, "ALTER TABLE jobpass_events DROP CONSTRAINT no")
	s.Reaper()()
	Want(t, "the ending", s.Record(revoked).EndReason, client.Revoked)
	Want(t, "who ended it", s.Record(revoked).EndedBy, "admin")
}

func TestNewJobsBeyondThoseAtTheStoreAreShedAndHoldUpNoLiveOne(t *testing.T) {
	s := StartFixture(t, Setup{})
	Want(t, "room for 127", s.TakeTurnsToCreate(127), true)
	finished, revoked := s.Job(beating), s.Job(beating)
	Want(t, "room for one more", s.TakeTurnsToCreate(1), true)

	reply := testbed.Call(t, http.MethodPost, s.URL+"/v1/jobs", KeyFor("runner"), `{"repo": "acme/widgets"}`)
	WantReply(t, reply, http.StatusServiceUnavailable, "overloaded")
	s.Must(s.Runner.Heartbeat(t.Context(), finished.ID, finished.Handle))
	s.Finish(finished)
	_, err := s.Admin.Revoke(t.Context(), client.Selection{Job: revoked.ID})
	s.Must(err)
	all, err := s.Auditor.List(t.Context(), client.Query{})
	s.Must(err)
	Want(t, "jobs on record", len(all.Jobs), 2)
}

func TestMadeUpHandlesKeepNoNewJobOut(t *testing.T) {
	s := StartFixture(t, Setup{})
	s.FillLookups(t.Context())
	_, handle := broker.MadeUpTokens()
	reply := testbed.Call(t, http.MethodPost, s.URL+"/v1/jobs/0000000000000000/heartbeat", handle.Reveal(), nil)
	WantReply(t, reply, http.StatusServiceUnavailable, "overloaded")
	testbed.Call(t, http.MethodGet, s.URL+"/readyz", "", nil).OK(t)
	s.Job(beating)
}
