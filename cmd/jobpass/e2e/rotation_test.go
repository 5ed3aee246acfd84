package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"jobpass/client"
	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

// A rotationLoad takes jobs through their lives one after another, and any failure fails the test.
type rotationLoad struct {
	finished atomic.Int64
	stop     func()
}

func readPulls(ctx context.Context, s *rig.Server, job *client.Issued) error {
	url := s.URL + "/api/github/repos/" + rig.RepoName + "/pulls"
	if status := crashCall(ctx, http.MethodGet, url, job.Pass, ""); status != http.StatusOK {
		return fmt.Errorf("a read by %s got %d", job.ID, status)
	}
	return nil
}

func startRotationLoad(t *testing.T, runner *client.Client, servers ...*rig.Server) *rotationLoad {
	var workers sync.WaitGroup
	var stopping atomic.Bool
	l := &rotationLoad{stop: func() { stopping.Store(true); workers.Wait() }}
	t.Cleanup(l.stop)
	for range 3 {
		workers.Go(func() {
			for ctx := context.Background(); !stopping.Load(); time.Sleep(20 * time.Millisecond) {
				job, err := runner.Create(ctx, client.Request{Repo: rig.RepoName})
				if err == nil {
					for _, s := range servers {
						err = errors.Join(err, readPulls(ctx, s, job))
					}
					_, endErr := runner.End(ctx, job.ID, job.Handle)
					err = errors.Join(err, endErr)
				}
				if l.finished.Add(1); err != nil {
					t.Error(err)
				}
			}
		})
	}
	return l
}

func (l *rotationLoad) goOn(t *testing.T) {
	before := l.finished.Load()
	testbed.Eventually(t, "more jobs", func() bool { return l.finished.Load() > before+6 })
}

// holdRotation stops a transaction that writes a rotated head, after all its other writes, while the table has a row.
// It then fails that transaction, whose COMMIT has been sent and would outlive its sender.
const holdRotation = `CREATE TABLE hold AS SELECT 1;
CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	IF NEW.head->'retired' IS NOT NULL AND EXISTS (SELECT FROM hold) THEN
		WHILE EXISTS (SELECT FROM hold) LOOP PERFORM pg_sleep(0.02); END LOOP;
		RAISE EXCEPTION 'cut off';
	END IF;
	RETURN NEW;
END $$;
CREATE TRIGGER wait BEFORE UPDATE ON jobpass_head FOR EACH ROW EXECUTE FUNCTION wait()`

func TestTheStateKeyIsRotatedUnderLoadWithNoJobLost(t *testing.T) {
	t.Parallel()
	p, postgres := newReplicaPair(t), testbed.Postgres(t)
	postgres.SQL(t, p.database, holdRotation)
	reloads := 0
	reload := func(keys string) {
		p.configure(keys)
		reloads++
		for _, s := range []*rig.Server{p.one, p.two} {
			s.CopyConfig()
			s.Signal(t, syscall.SIGHUP)
			s.Await(t, "a reload", func() bool {
				return strings.Count(s.Stderr(), "configuration reloaded") == reloads
			})
		}
	}
	runner := p.runner(t)
	lasting, err := runner.Create(t.Context(), client.Request{Repo: rig.RepoName})
	if err != nil || readPulls(t.Context(), p.one, lasting) != nil {
		t.Fatal("the first job does not work", err)
	}
	brief, err := runner.Create(t.Context(), client.Request{Repo: rig.RepoName})
	if err != nil {
		t.Fatal(err)
	}
	ended := brief.ID
	p.as("admin", "jobs", "revoke", ended).OK()
	testbed.WriteFiles(t, p.Dir, testbed.Files{
		"receipt.jwt":  p.as("auditor", "audit", "receipt", ended).OK().Stdout,
		"before.jsonl": p.as("auditor", "audit", "export").OK().Stdout,
	})
	load := startRotationLoad(t, runner, p.one, p.two)

	p.Jobpass("store", "rotate-key").Want(1, "next_state_key on every replica")
	next := p.Secret("state-2", strings.Repeat("second dummy state key ", 2))
	reload(fmt.Sprintf("state_key: %q\nnext_state_key: %q", p.firstKeySource, next))
	doomed := p.Start("store", "rotate-key")
	doomed.Await(t, "the middle of the rotation", func() bool {
		const held = "SELECT count(*) FROM pg_stat_activity " +
			"WHERE wait_event = 'PgSleep' AND datname = current_database()"
		return postgres.SQL(t, p.database, held) == "1"
	})
	doomed.Kill()
	postgres.SQL(t, p.database, "DELETE FROM hold")
	load.goOn(t)
	p.Jobpass("store", "rotate-key").OK("has the new state key", "Now make the new key state_key")
	load.goOn(t)
	reload(fmt.Sprintf("state_key: %q", next))
	load.goOn(t)
	load.stop()

	p.two.Restart()
	if err := readPulls(t.Context(), p.two, lasting); err != nil {
		t.Error(err)
	}
	serverAs(p.Rig, p.two, "admin", "jobs", "revoke", "--all").OK(lasting.ID)
	p.two.Await(t, "every token to be revoked", func() bool { return len(p.Hub.LiveTokens()) == 0 })
	p.as("auditor", "audit", "verify", "--store", "--checkpoint", "before.jsonl", "before.jsonl").OK("are whole")
	p.as("auditor", "audit", "receipt", "--verify", "receipt.jwt").OK(ended)
	p.as("auditor", "audit", "export").OK(`"type":"key.rotated"`)
	p.configure(fmt.Sprintf("state_key: %q", p.firstKeySource))
	p.Jobpass("audit", "checkpoint").Want(1, "not the one that this store uses")
}

func TestKillingARotationOfTheFoldersKeyLeavesStoresThatOpen(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	s := r.Serve()
	r.Setenv("JOBPASS_STATE_DIR=" + s.StateDir)
	run := r.StartJob("echo started; exec sleep 600")
	run.AwaitOutput(t, "started")
	job, err := serverClient(t, s, r.RunnerKey).Create(t.Context(), client.Request{Repo: rig.RepoName})
	if err != nil {
		t.Fatal(err)
	}
	moments := rand.New(rand.NewPCG(uint64(crashSetting(t, "JOBPASS_TEST_SEED", 1)), 0))
	for range crashSetting(t, "JOBPASS_TEST_KILLS", 4) {
		rotation := r.Start("store", "rotate-key")
		for !rotation.Exited() {
			if _, err := os.Stat(s.StateDir + "/state.key.next"); err == nil {
				break
			}
			time.Sleep(200 * time.Microsecond)
		}
		time.Sleep(time.Duration(moments.IntN(15_000)) * time.Microsecond)
		rotation.Kill()
		s.Restart()
		if err := readPulls(t.Context(), s, job); err != nil {
			t.Fatal(err)
		}
		r.Jobpass("audit", "verify").OK("server.db", "runs.db")
		r.Jobpass("store", "rotate-key").OK("The old key is in")
	}
	r.Jobpass("jobs", "revoke", "--all").OK(job.ID)
	r.Wait(run).Lacks("damaged", "state key")
	s.Await(t, "every token to be revoked", func() bool { return len(r.Hub.LiveTokens()) == 0 })
}
