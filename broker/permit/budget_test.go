package permit

import (
	"testing"
	"time"

	"jobpass/policy"
)

func grantWith(limits policy.Budget) *policy.Grant {
	return &policy.Grant{
		Forge: policy.Forge{Kind: policy.GitHub}, Repo: policy.Repository{Name: "acme/widgets"},
		Budget: limits.WithDefaults(),
	}
}

var ownFetch = policy.Fetch{Repo: "acme/widgets"}

// atOnce asks for an action until it has to wait or is refused, and returns how often that was not so.
func atOnce(r *requests, g *policy.Grant, action policy.Action, forPush bool) (n int) {
	for ; n < 100_000; n++ {
		probe := *r
		if wait, allowed := probe.add(g, action, 0, forPush); wait > 0 || !allowed {
			break
		}
		*r = probe
	}
	return n
}

func TestAFetchIsOneRequestAndEgressIsNone(t *testing.T) {
	r, g := new(requests), grantWith(policy.Budget{ForgeRequests: 1})
	want(t, "listings", atOnce(r, g, ownFetch, false), 1)
	want(t, "their files", atOnce(r, g, policy.Fetch{Listed: true}, false), 100_000)
	want(t, "egress", atOnce(r, g, policy.Egress{}, false), 100_000)
}

func TestReadingLeavesWhatIsSetAsideForWritesAndFetches(t *testing.T) {
	r, g := new(requests), grantWith(policy.Budget{})
	want(t, "reads", atOnce(r, g, policy.ReadAPI{}, false), 1000)
	want(t, "fetches of other repositories", atOnce(r, g, policy.Fetch{Repo: "acme/lib"}, false), 0)
	want(t, "fetches", atOnce(r, g, ownFetch, false), 20_000)
	want(t, "writes", atOnce(r, g, policy.Push{}, false), 200)
	want(t, "the fetches of pushes", atOnce(r, g, ownFetch, true), 200)
}

func TestAJobThatPollsForADayIsSlowedAndNeverRefused(t *testing.T) {
	r, g := new(requests), grantWith(policy.Budget{})
	for age := time.Duration(0); age < 24*time.Hour; age += 10 * time.Millisecond {
		wait, allowed := r.add(g, policy.ReadAPI{}, age, false)
		if !allowed || wait > 4*time.Second {
			t.Fatalf("at %s, a read waits %s or is refused", age, wait)
		}
		age += wait
		if most := 1900 * int64(age/time.Hour+1); r.reads > most {
			t.Fatalf("at %s, the job has made %d reads", age, r.reads)
		}
	}
}

func TestAJobWhoseRequestsAreSetByNumberCanStillPushAndPropose(t *testing.T) {
	r, g := new(requests), grantWith(policy.Budget{ForgeRequests: 500})
	want(t, "reads", atOnce(r, g, policy.ReadAPI{}, false), 500)
	want(t, "the fetches of pushes", atOnce(r, g, ownFetch, true), 200)
	wait, allowed := r.add(g, policy.ReadAPI{}, 0, false)
	want(t, "a read after them", allowed, true)
	want(t, "its wait", wait.Round(time.Second), 18*time.Second)
}

func TestPassingReadsOffAsAPushsGainsOnlyWhatIsSetAside(t *testing.T) {
	// The second is what a job that was stored by the first release has.
	for _, paced := range []int{200, 0} {
		r, g := new(requests), grantWith(policy.Budget{ForgeRequests: 500})
		g.Budget.PacedRequests = paced
		sent := 0
		for age := time.Duration(0); age < time.Hour; age += time.Second {
			for _, forPush := range []bool{true, false} {
				if wait, allowed := r.add(g, ownFetch, age, forPush); allowed && age+wait < time.Hour {
					sent++
				}
			}
		}
		if most := 500 + 200 + paced; sent > most || sent < most-1 {
			t.Errorf("at a pace of %d, %d requests were sent in an hour", paced, sent)
		}
	}
}

func TestEveryActionUnderWayGetsATurnAndNoMoreWait(t *testing.T) {
	r, g := &requests{reads: 1000}, grantWith(policy.Budget{})
	turns := 0
	for allowed := true; allowed && turns < 1000; turns++ {
		_, allowed = r.add(g, policy.ReadAPI{}, 0, false)
	}
	if turns <= maxForgeActions || turns == 1000 {
		t.Errorf("%d requests may wait", turns)
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s: got %v, want %v", what, got, wanted)
	}
}
