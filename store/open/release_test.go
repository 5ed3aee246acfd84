package open_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"jobpass/internal/config"
	"jobpass/internal/secret"
	"jobpass/internal/testbed"
	. "jobpass/internal/testbed/storetest"
	"jobpass/policy"
	"jobpass/report"
	"jobpass/report/audit"
	"jobpass/store"
	"jobpass/store/backend"
	"jobpass/store/bolt"
	"jobpass/store/open"
)

var newFixture = flag.String("fixture", "",
	"write this release's store, export and receipt beside the config.yaml in `DIR`")

const livePass = "the live job's pass"

// A fixture is a folder of what one release wrote: a configuration, the same store
// in bbolt and in PostgreSQL, an export and a receipt. Every later release must open
// them, so they never change; a new format gets a folder of its own.
type fixture string

func TestWhatEachReleaseWroteStillOpens(t *testing.T) {
	t.Parallel()
	if *newFixture != "" {
		fixture(*newFixture).write(t)
	}
	for _, entry := range Must(os.ReadDir("testdata"))(t) {
		f := fixture(filepath.Join("testdata", entry.Name()))
		t.Run(entry.Name()+" in bbolt", func(t *testing.T) { f.check(t, f.inFile(t)) })
		t.Run(entry.Name()+" in PostgreSQL", func(t *testing.T) {
			o := f.options(t)
			o.Config.Store = testbed.Postgres(t).NewDatabase(t)
			testbed.Postgres(t).SQL(t, o.Config.Store, string(f.read(t, "postgres.sql")))
			f.check(t, o)
		})
		t.Run(entry.Name()+" copied", func(t *testing.T) { f.check(t, f.copied(t)) })
	}
}

func (f fixture) read(t *testing.T, name string) []byte {
	return Must(os.ReadFile(filepath.Join(string(f), name)))(t)
}

func (f fixture) options(t *testing.T) open.Options {
	cfg := Must(config.Parse("config.yaml", f.read(t, "config.yaml")))(t)
	cfg.NextStateKey = "env:NEXT"
	keys := map[secret.Ref]secret.Value{cfg.StateKey: LaterKey(1), cfg.NextStateKey: LaterKey(2)}
	if f == "testdata/format1" { // Its key was never rotated.
		keys[cfg.StateKey] = Key()
	}
	return open.Options{
		Config: cfg, StateDir: t.TempDir(),
		Resolve: func(_ context.Context, ref secret.Ref) (secret.Value, error) { return keys[ref], nil },
		Now:     func() time.Time { return Start.Add(10 * time.Minute) },
	}
}

func (f fixture) inFile(t *testing.T) open.Options {
	o := f.options(t)
	file := Must(io.ReadAll(Must(gzip.NewReader(bytes.NewReader(f.read(t, "server.db.gz"))))(t)))(t)
	Must(0, os.WriteFile(filepath.Join(o.StateDir, open.ServerFile), file, 0o600))(t)
	return o
}

func (f fixture) copied(t *testing.T) open.Options {
	o := f.inFile(t)
	o.Config.Store = testbed.Postgres(t).NewDatabase(t)
	Must(open.Copy(t.Context(), o, "", ""))(t)
	return o
}

func (f fixture) check(t *testing.T, o open.Options) {
	ctx := t.Context()
	s := Must(open.Server(ctx, o))(t)
	defer s.Close()

	records := Must(s.Records(ctx, store.Filter{}))(t).Records
	done, pending, live := records[0], records[1], Must(s.ByPass(ctx, sha256.Sum256([]byte(livePass))))(t)
	Equal(t, []any{done.Commits, done.PullRequests[0].Title, done.Credentials[0].Fate, done.Grant.PolicyHash},
		[]any{[]string{Commit("done")}, "Add done", policy.FateRevoked, o.Config.Policies[0].Hash()})
	Equal(t, []any{pending.Counts.Refused(), pending.Counts.Egress().Sent, pending.Inherited.Branches[0].Tip},
		[]any{int64(1), int64(7), Commit("done")})
	granted := f.grant(t)
	if f == "testdata/format1" || f == "testdata/format2" { // A grant is frozen, and so gains no later budget.
		granted.Budget.PacedRequests, granted.Budget.Fetches, granted.Budget.ModelSent = 0, 0, 0
	}
	Equal(t, live.Grant, granted)
	Equal(t, Must(s.Take(ctx, 10, nil))(t)[0].Token.Reveal(), "the pending token")
	Must(s.Begin(ctx, live.ID, &live.Grant, Push("agent/live", "1", "2")))(t)
	rival := Must(s.Create(ctx, NewJob()))(t)
	says(s.Begin(ctx, rival.ID, &rival.Grant, Push("agent/live", "", "3")))(t, "another job's branch")
	says(s.Create(ctx, NewJob(func(n *store.NewJob) { n.Token.ID = "used" })))(t, "jobs_per_token")

	nightly := NewJob(func(n *store.NewJob) { n.Identity = "nightly" })
	if f == "testdata/format1" { // It had no locks.
		Must(s.Lock(ctx, NewLock(policy.Selector{Identity: "nightly"}, 0)))(t)
	}
	says(s.Create(ctx, nightly))(t, "has locked identity nightly")
	Equal(t, Must(s.RotateKey(ctx, store.Rotation{To: Must(store.PublicKeyOf(LaterKey(2)))(t)}))(t), true)
	Equal(t, Must(s.Secrets(ctx, live.ID))(t)[0].Token.Reveal(), "the token in use")

	var table strings.Builder
	Must(report.Write(ctx, &table, report.Table, []store.Log{s}, report.Options{Now: o.Now()}))(t)
	for _, want := range []string{
		"archived and pruned", "the forge answers 502", "key for model.example.com", "no policy fits",
	} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("the report lacks %q:\n%s", want, &table)
		}
	}

	keys, export := Must(s.PublicKeys(ctx))(t), f.read(t, "export.jsonl")
	// The receipt's parts are on lines of their own, so that no scanner takes it for a secret.
	receipt := strings.Join(strings.Fields(string(f.read(t, "receipt.txt"))), ".")
	Equal(t, Must(store.VerifyReceipt(receipt, keys...))(t).Job(), done.ID)
	earlier := Must(audit.Checkpoints("export", bytes.NewReader(export)))(t)
	v := Must(audit.NewVerifier(keys, earlier))(t)
	Must(0, v.File("export", bytes.NewReader(export)))(t)
	Must(0, v.Log(ctx, s))(t)
	Equal(t, len(Must(v.Finish())(t)), 2)
}

var fixtureClaims = policy.Claims{
	"event_name": {"schedule"}, "repository": {"acme/widgets"}, "repository_owner_id": {"1234"},
}

func (f fixture) grant(t *testing.T) policy.Grant {
	plain := NewJob().Grant
	return *Must(f.options(t).Config.Policies[0].Narrow(policy.Identity{Name: "ci", Claims: fixtureClaims},
		policy.Request{Repo: plain.Repo.Name}, plain.Forge, plain.Repo))(t)
}

// write leaves every type of event, and a row in every table.
func (f fixture) write(t *testing.T) {
	save := func(name string, data []byte) {
		file := Must(os.OpenFile(filepath.Join(string(f), name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644))(t)
		_, err := file.Write(data)
		Must(0, errors.Join(err, file.Close()))(t)
	}
	ctx, path := t.Context(), filepath.Join(t.TempDir(), open.ServerFile)
	w := New(t, func() backend.Backend { return Must(bolt.Share(ctx, path))(t) }).
		Replica(store.Options{NextKey: LaterKey(1)})
	terms := func(n *store.NewJob) {
		n.Claims, n.Labels, n.Grant = fixtureClaims, map[string]string{"team": "core"}, f.grant(t)
	}
	w.Stop(w.Grant())
	Must(w.Prune(ctx, Must(w.Checkpoint(ctx, store.Span{}))(t)))(t)
	noPolicy := policy.Refusal{Rule: "policy", Action: "grant", Reason: "no policy fits"}
	w.RefuseGrant(policy.Identity{Name: "ci"}, noPolicy)
	done := w.Work("done", terms)

	pending := w.Grant(terms, func(n *store.NewJob) { n.Resumes = done.ID })
	w.Mint(pending.ID, "the pending token")
	w.OK(w.Share(ctx, store.Credential{Job: pending.ID, Kind: store.EgressKey, Source: "model.example.com"}))
	w.Try(pending, Push("main", "", "1"), policy.Outcome{})
	w.Stop(pending)
	w.SettleDue(errors.New("the forge answers 502"))
	w.Spend(pending.ID, policy.Egress{Rule: 1, Host: "model.example.com:443"}, policy.Usage{Sent: 7})

	live := w.Grant(terms, func(n *store.NewJob) {
		n.PassHash, n.Heartbeat = sha256.Sum256([]byte(livePass)), policy.Duration(time.Minute)
		n.Token = store.TokenUse{ID: "used", Expires: Start.Add(time.Hour)}
	})
	w.Mint(live.ID, "the token in use")
	w.Do(live, Push("agent/live", "", "1"))
	w.OK(w.Flush(ctx))

	receipt := Must(w.Receipt(ctx, done.ID))(t)
	w.OK(w.RecordConfig(ctx, store.ConfigChanged{Hash: f.options(t).Config.Hash()}))
	Must(w.Lock(ctx, NewLock(policy.Selector{Identity: "nightly"}, 0)))(t)
	Must(w.Unlock(ctx, Must(w.Lock(ctx, NewLock(policy.Selector{Policy: "docs"}, time.Hour)))(t).ID, "admin"))(t)
	Must(w.RotateKey(ctx, store.Rotation{To: Must(store.PublicKeyOf(LaterKey(1)))(t), By: "admin"}))(t)

	var export, packed bytes.Buffer
	w.OK(Must(audit.NewExporter(ctx, &export, []store.Log{w}, nil))(t).Export(ctx))
	save("export.jsonl", export.Bytes())
	save("receipt.txt", []byte(strings.ReplaceAll(receipt, ".", "\n")+"\n"))
	packer := gzip.NewWriter(&packed)
	Must(packer.Write(Must(os.ReadFile(path))(t)))(t)
	w.OK(packer.Close())
	save("server.db.gz", packed.Bytes())

	bin := filepath.Dir(Must(filepath.EvalSymlinks(testbed.Tool(t, "initdb")))(t))
	database := f.copied(t).Config.Store
	dump := testbed.Output(t, exec.Command(filepath.Join(bin, "pg_dump"), "--inserts", "--no-owner", database))
	// Comments and settings depend on PostgreSQL's version.
	save("postgres.sql", regexp.MustCompile(`(?m)^(--.*|\\.*|SET .*|)\n`).ReplaceAll([]byte(dump+"\n"), nil))
}
