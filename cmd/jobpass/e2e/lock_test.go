package e2e

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
	"jobpass/policy"
)

// A replicaPair is two servers on PostgreSQL behind nginx, and an identity without caps.
type replicaPair struct {
	*rig.Rig
	one, two       *rig.Server
	balancer       *testbed.Balancer
	database, key  string
	firstKeySource string
}

func newReplicaPair(t *testing.T) *replicaPair {
	p := &replicaPair{
		Rig: rig.New(t, rig.Options{}), database: testbed.Postgres(t).NewDatabase(t), key: "dummy-key-of-the-fleet",
	}
	p.firstKeySource = p.Secret("state-1", strings.Repeat("first dummy state key ", 2))
	p.configure(fmt.Sprintf("state_key: %q", p.firstKeySource))
	p.one, p.two = p.Serve(), p.Serve()
	p.balancer = testbed.Nginx(t, p.one.URL, p.two.URL)
	p.Setenv("SSL_CERT_FILE=" + p.balancer.CAFile)
	return p
}

func (p *replicaPair) configure(keys string) {
	const identity = "- {name: fleet, kind: key, key: %q, max_jobs: 1000000, jobs_per_minute: 1000000}"
	p.Configure(rig.Options{
		Settings:   fmt.Sprintf("store: %q\n%s", p.database, keys),
		Identities: fmt.Sprintf(identity, p.Secret("fleet", p.key)),
		Policies:   `- {name: fleet, identity: fleet, forge: github, repos: ["acme/*"]}`,
	})
}

// as runs a command through nginx.
func (p *replicaPair) as(identity string, args ...string) rig.Result {
	return p.Jobpass(append(args, "--server", p.balancer.URL, "--identity", p.KeyRef(identity))...)
}

// runner returns a client that goes through nginx.
func (p *replicaPair) runner(t *testing.T) *client.Client {
	certificate, err := os.ReadFile(p.balancer.CAFile)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	options := client.Options{Identity: client.Key(client.Token(p.key)), RootCAs: roots}
	c, clientErr := client.New(p.balancer.URL, options)
	if err := errors.Join(err, clientErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// isPassRefused is false also for a request that was cut, because the replica heard of the job's end just then.
func isPassRefused(t *testing.T, s *rig.Server, pass client.Token) bool {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL+"/whoami", nil)
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Authorization", "Bearer "+pass.Reveal())
	resp, err := testbed.Client.Do(req)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusUnauthorized
}

func TestNoGrantSurvivesARaceWithALockOnTheOtherReplica(t *testing.T) {
	t.Parallel()
	p := newReplicaPair(t)
	balanced, direct := p.runner(t), serverClient(t, p.one, p.key)
	admin := serverClient(t, p.two, p.AdminKey)
	for range 3 {
		var granted sync.Map
		var count atomic.Int64
		var racers sync.WaitGroup
		for _, runner := range []*client.Client{balanced, balanced, direct, direct} {
			racers.Go(func() {
				job, err := runner.Create(t.Context(), client.Request{Repo: rig.RepoName})
				for ; err == nil; job, err = runner.Create(t.Context(), client.Request{Repo: rig.RepoName}) {
					granted.Store(job, count.Add(1))
				}
				// A job can also be ended between its grant and its reply.
				problem, _ := errors.AsType[*client.Problem](err)
				refused := strings.Contains(err.Error(), "admin has locked identity fleet: a drill")
				if !refused && (problem == nil || problem.Status != http.StatusGone) {
					t.Error(err)
				}
			})
		}
		p.one.Await(t, "load", func() bool { return count.Load() > 8 })
		fleet := policy.Selector{Identity: "fleet"}
		lock, err := admin.Lock(t.Context(), policy.LockRequest{Selector: fleet, Reason: "a drill"})
		live, listErr := admin.List(t.Context(), client.Query{Live: true})
		if err := errors.Join(err, listErr); err != nil || len(live.Jobs) > 0 {
			t.Fatalf("the lock returned with %v, and these live jobs: %+v", err, live)
		}
		racers.Wait()
		for job := range granted.Range {
			for _, s := range []*rig.Server{p.one, p.two} {
				s.Await(t, "a dead pass", func() bool {
					return isPassRefused(t, s, job.(*client.Issued).Pass)
				})
			}
		}
		p.as("admin", "unlock", lock.ID).OK("Lifted " + lock.ID + " from identity fleet")
	}

	p.as("admin", "lock", "--repo", p.Repo.URL(), "--reason", "a freeze", "--for", "2h").OK("No live job", "until")
	p.one.Restart()
	p.two.Restart()
	p.Job("true", p.one.As("runner")...).Want(125, "has locked repository acme/widgets: a freeze; it ends at")
	p.as("auditor", "lock", "list").OK("repository acme/widgets  admin", "a freeze")
	p.as("auditor", "report", "--policy", "feet").Want(1, `no policy is named "feet"`)
	p.as("auditor", "audit", "verify").OK("are whole")
}

func TestALockWithoutAServerEndsARunAndRefusesTheNext(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Jobpass("lock", "--all", "--reason", "x").Want(1, "holds no store")
	run := r.StartJob("echo started; exec sleep 600")
	run.AwaitOutput(t, "started")
	for says, flags := range map[string][]string{
		"give --all":         {"--reason", "x"},
		"needs a reason":     {"--all"},
		"select all, or":     {"--all", "--policy", "agents", "--reason", "x"},
		"--subject is empty": {"--subject", "", "--policy", "agents", "--reason", "x"},
		"--for:":             {"--all", "--reason", "x", "--for", "2"},
	} {
		r.Jobpass(append([]string{"lock"}, flags...)...).Want(2, says)
	}
	r.Jobpass("lock", "--policy", "agent", "--reason", "x").Want(1, `no policy is named "agent"`)
	r.Jobpass("jobs", "revoke", "--identity-name", "runer").Want(1, `no policy is for the identity "runer"`)
	r.Jobpass("report", "--repo", "acme/*").Want(1, "not a pattern")

	var locked client.Locked
	r.Jobpass("lock", "--policy", "agents", "--reason", "a \x1b[2Jbad release", "--json").OK().Decode(&locked)
	if result := r.Wait(run); result.Status == 0 || !strings.Contains(result.Stderr, "bad release") {
		t.Errorf("the run ended with %s", result)
	}
	r.Hub.ClearRequests()
	r.Job("true").Want(125, "local has locked policy agents", "jobpass unlock "+locked.ID).Lacks("\x1b[2J")
	if live, asked := r.Hub.LiveTokens(), r.Hub.Requests(); len(live)+len(asked) > 0 {
		t.Errorf("the forge has the tokens %v, and was asked %v", live, asked)
	}
	var locks []policy.Lock
	if r.Jobpass("lock", "list", "--json").OK().Decode(&locks); len(locks) != 1 || locks[0].ID != locked.ID {
		t.Errorf("the locks are %+v", locks)
	}
	r.Jobpass("unlock", locked.ID).OK()
	r.Jobpass("unlock", locked.ID).Want(1, "jobpass lock list")
	r.Job("true").OK()
	r.Jobpass("audit", "export").OK(`"type":"lock.placed"`, `"type":"lock.lifted"`)
}

func TestAFolderIsSelectedByItsPathAndNotByItsLastNames(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Policies: `- {name: folders, identity: local, forge: local, repos: ["**"]}`})
	folder := testbed.TempDir(t) + "/team/widgets"
	testbed.Git(t, r.Dir, "clone", "-q", "--no-hardlinks", r.Repo.Dir, folder)
	run := r.Start("run", "--repo", folder, "--", "sh", "-c", "echo started; exec sleep 600")
	run.AwaitOutput(t, "started")
	r.Jobpass("jobs", "revoke", "--repo", "team/widgets").Want(1, "a folder as its path")
	r.Jobpass("lock", "--repo", "team/widgets", "--reason", "x").Want(1, "a folder as its path")
	r.Jobpass("lock", "--repo", folder, "--reason", "x").OK("is ended")
	r.Wait(run)
}
