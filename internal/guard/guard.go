// Package guard judges what a job sends to its repository: pushes and large files.
//
// It judges every commit that the new tips reach and the trusted tips do not,
// wherever its objects came from: a pack says nothing of what a push means, since
// an empty one can point a branch at any commit. What it hands back is a Verdict,
// which holds a pack of exactly the objects that it judged. A permit takes the body
// of a push from a Verdict and from nowhere else. Start reading at Judge.
package guard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"jobpass/internal/mirror"
	"jobpass/internal/safetext"
	"jobpass/internal/scan"
	"jobpass/policy"
)

// Limits besides those of the grant.
const (
	// maxCommits bounds the new commits of a push, all of which go in its record.
	maxCommits = 10_000
	// maxParents bounds an octopus merge.
	maxParents = 32
	// maxChanges bounds the changed paths, summed over all commits and parents. A
	// few small trees can spell billions.
	maxChanges = 2_000_000
	// maxNoted bounds the bytes kept, for one commit, on changes that need a closer look.
	maxNoted = 16 << 20
	// maxLookups bounds the git processes that those closer looks take.
	maxLookups = 2000
	// baseMemory is what each git process may allocate besides room for large files.
	baseMemory = 256 << 20
	// judgeTime bounds the judging of a push's commits, and the processor time of each
	// git process. Those that take the pack in also wait, for the client and the forge.
	judgeTime = 10 * time.Minute
)

// strict has git refuse the objects that other programs may read differently from it,
// such as a tree with a name twice, or with a mode that git would round to a known one.
const strict = "--strict=badFilemode=error"

// badEntry is git's complaint about a corrupt pack. "bad object" alone is about a missing one.
const badEntry = "bad object at offset"

// An inspection is the judging of one push's objects.
type inspection struct {
	*mirror.Quarantine
	grant   *policy.Grant
	secrets *scan.Secrets
	mirror  *mirror.Mirror
	fetch   mirror.Fetch
	// fork is nil unless the push goes to a fork, and the bases are its upstream's.
	fork *fork
	// updates have the old ids that the forge listed. At least one is no deletion.
	updates []policy.RefUpdate
	// tips are their new ids.
	tips []string
	// incoming is the client's pack, and pack its file once it is indexed.
	incoming io.Reader
	pack     string
	// spool holds what has been read of it, once anything has.
	spool *os.File
	// exact says that the pack holds each object of the history once, and no other.
	exact bool

	// trusted are the tips of the bases, which need no judging.
	trusted []string
	// others are upstream's other tips. The client leaves out what they reach.
	others []string
	// earlier are the tips that the job pushed before. Someone may have rewritten their
	// branches since, so judged holds those that upstream still reaches.
	earlier, judged []string
	// fetchedBases are the tips that the bases had when the job fetched them.
	fetchedBases []string

	history
	changes, lookups int
	// ciFiles are the changed files that CI runs.
	ciFiles []string
}

// newInspection opens the mirror and a quarantine, which the caller closes.
func newInspection(
	ctx context.Context, push Push, updates []policy.RefUpdate, held policy.Holdings, secrets *scan.Secrets,
) (_ *inspection, err error) {
	target := push.Target
	in := &inspection{grant: target.Grant(), secrets: secrets, fetch: push.Fetch, updates: updates, incoming: push.Pack}
	for _, u := range updates {
		if u.New != "" && !slices.Contains(in.tips, u.New) {
			in.tips = append(in.tips, u.New)
		}
	}
	in.trusted, in.others = splitTrusted(target)
	if in.grant.HasUpstream() {
		if in.trusted, err = target.UpstreamBases(ctx); err != nil {
			return nil, &UpstreamError{err}
		}
		in.fork = &fork{fetchUpstream: push.FetchUpstream, groundwork: forkGroundwork(target)}
	}
	in.earlier = earlierTips(held, target.Advert())
	if in.fetchedBases, err = target.BaseTips(ctx); err != nil {
		return nil, err
	}
	if in.mirror, err = openMirror(ctx, push.Mirrors, target); err != nil {
		return nil, err
	}
	// Resolving a delta takes its base, its result and the delta itself.
	limits := mirror.Limits{Memory: baseMemory + 3*int64(in.grant.Push.FileSize), CPU: judgeTime}
	if in.Quarantine, err = in.mirror.Quarantine(limits); err != nil {
		in.mirror.Close()
		return nil, err
	}
	return in, nil
}

// judge returns the push as the policy and the record see it, and the file of the pack to send.
func (in *inspection) judge(ctx context.Context) (action policy.Push, pack string, err error) {
	if err := in.receive(ctx); err != nil {
		return action, "", err
	}
	tooSlow := tooMuch(fmt.Sprintf("takes more than %s to judge", judgeTime))
	ctx, cancel := context.WithTimeoutCause(ctx, judgeTime, tooSlow)
	defer cancel()
	if err := in.readObjects(ctx); err != nil {
		return action, "", err
	}
	if err := in.judgeContent(ctx); err != nil {
		return action, "", err
	}
	if action, err = in.action(ctx); err != nil {
		return action, "", err
	}
	pack, err = in.judgedPack(ctx)
	return action, pack, err
}

// receive gets every object of the push at hand, from the client or from upstream.
func (in *inspection) receive(ctx context.Context) (err error) {
	if err := in.syncFork(ctx); err != nil {
		return unsynced{err}
	}
	if err := in.mirror.Sync(ctx, in.groundwork(), in.fetch); err != nil {
		return unsynced{err}
	}
	if in.judged, err = in.judgedUpstream(ctx); err != nil {
		return err
	}
	if err := in.takeIn(ctx); err != nil {
		return err
	}
	if err := in.readIndex(); err != nil {
		return err
	}
	return in.checkUnsent(ctx)
}

// judgeContent judges the commits and the tips at once, so that a small push waits
// for one git process. A commit's refusal says more, and so comes first.
func (in *inspection) judgeContent(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	beside, ofTips := *in, make(chan error, 1) // the copy counts its own work
	go func() { ofTips <- beside.judgeTips(ctx) }()
	if err := in.judgeCommits(ctx); err != nil {
		cancel()
		<-ofTips
		return err
	}
	return <-ofTips
}

// groundwork returns the tips of upstream's that nearly every push builds on: the
// trusted ones, the job's own, and those that the push replaces.
func (in *inspection) groundwork() []string {
	tips := slices.Clone(in.trusted)
	for _, id := range in.earlier {
		if slices.Contains(in.others, id) {
			tips = append(tips, id)
		}
	}
	for _, u := range in.updates {
		if u.Old != "" && u.New != "" {
			tips = append(tips, u.Old)
		}
	}
	return tips
}

// takeIn indexes the pack and lists what the push adds. Upstream's other branches
// are fetched only when objects turn out to be missing.
func (in *inspection) takeIn(ctx context.Context) (err error) {
	if in.spool, err = os.CreateTemp(in.Dir(), "spool"); err != nil {
		return err
	}
	whole := false
	in.pack, err = in.Index(ctx, func(git io.Writer) error {
		err := copyPack(io.MultiWriter(in.spool, git), in.incoming, len(in.tips[0])/2, in.grant)
		whole = err == nil
		return err
	}, strict)
	if err == nil {
		err = in.list(ctx)
	}
	// Git has many ways to say that an object is missing, so what is ruled out is listed.
	failed, ok := errors.AsType[*mirror.GitError](err)
	if !ok || !whole || len(in.others) == 0 {
		return err
	}
	if failed.OverLimit() || failed.Says("pack is corrupted", "unresolved delta", badEntry) {
		return err
	}
	if err := in.mirror.Sync(ctx, in.others, in.fetch); err != nil {
		return unsynced{err}
	}
	if in.pack == "" {
		in.pack, err = in.Index(ctx, func(git io.Writer) error {
			_, err := io.Copy(git, in.spooled())
			return err
		}, strict)
		if err != nil {
			return err
		}
	}
	return in.list(ctx)
}

// spooled returns what has been read of the client's pack. It outlasts the quarantine, until the spool is closed.
func (in *inspection) spooled() io.Reader {
	if in.spool == nil {
		return strings.NewReader("")
	}
	return io.NewSectionReader(in.spool, 0, int64(in.grant.Push.Size))
}

// An unsynced error comes from fetching the mirror, and is no fault of the push.
type unsynced struct{ error }

func (e unsynced) Unwrap() error { return e.error }

// ErrDamaged says that the mirror was damaged, and will be fetched again. Judge returns it only if that happens twice.
var ErrDamaged = errors.New("jobpass: the broker's copy of the repository was damaged and has been dropped; push again")

// explain turns git's failure on a job's objects into a refusal.
func (in *inspection) explain(ctx context.Context, err error) error {
	failed, ok := errors.AsType[*mirror.GitError](err)
	if !ok {
		return err
	}
	if in.mirror.DropIfDamaged(ctx, failed, slices.Concat(in.trusted, in.earlier), in.others) {
		return ErrDamaged
	}
	if errors.As(err, new(unsynced)) {
		return err
	}
	complaint, _, _ := strings.Cut(failed.Stderr, "\n")
	complaint = in.show(strings.TrimPrefix(strings.TrimPrefix(complaint, "fatal: "), "error: "))
	lacksObject := failed.Says("bad object", "did not receive expected object", "missing blob", "bad tree object")
	switch {
	case failed.OverLimit():
		return tooMuch("takes more memory or time to unpack than the guard allows")
	case failed.Says("No space left", "quota exceeded"):
		return err
	case failed.Says("unresolved delta"):
		return malformed("the pack is thin or incomplete: "+complaint, "push with --no-thin")
	case lacksObject && !failed.Says(badEntry):
		return unknownObject(complaint)
	}
	return malformed("git finds the pack unsound: "+complaint, "check the repository with git fsck")
}

func malformed(reason, hint string) *policy.Refusal {
	return policy.RuleMalformed.Refuse(reason, hint)
}

func tooMuch(what string) *policy.Refusal {
	return policy.RulePushWork.Refuse("the push "+what, "push fewer commits at a time")
}

// show makes a job's text fit for a refusal, which must never repeat a credential.
func (in *inspection) show(text string) string {
	if _, found := in.secrets.Find([]byte(text)); found {
		return "[withheld]"
	}
	return safetext.Line(safetext.Clip(text, 300))
}

func short(id string) string { return id[:12] }

func lines(items []string) io.Reader {
	if len(items) == 0 {
		return nil
	}
	return strings.NewReader(strings.Join(items, "\n") + "\n")
}
