package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"jobpass/internal/filelock"
)

const (
	// maxHaves is how many tips a fetch tells upstream about.
	maxHaves = 256
	// maxLookBack is how far down the latest tip's history a fetch names commits as well.
	maxLookBack = 1024
	// fetchTime bounds the fetch of a whole repository.
	fetchTime = time.Hour
	// maxTries is how often one refresh starts or resumes a fetch before it gives up.
	maxTries = 5
	// maxRefusals is how often in a row upstream may fail to send the rest of a part, before all is asked for again.
	maxRefusals = 2
)

// errClosed is the end of a refresh that the broker's stop overtook.
var errClosed = errors.New("the broker is stopping")

// A Request asks for a pack of all that Wants reach and Haves do not.
type Request struct {
	Wants, Haves []string
	// Rest says that Wants are what a fetch that was cut still lacks: objects of any kind, and not tips. The pack
	// should then leave out the files that are not among them, since many have come already.
	Rest bool
}

// A Fetch writes the pack that was asked for. It is how objects get in without git ever seeing an address or a
// credential.
type Fetch func(ctx context.Context, request Request, pack io.Writer) error

// Sync makes tips of the ids. When ctx ends, so does every use of fetch, but work on what has arrived goes on for
// whoever comes next.
func (m *Mirror) Sync(ctx context.Context, ids []string, fetch Fetch) error {
	if len(m.lacking(ids)) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTime)
	defer cancel()
	// One refresh at a time: those who wait usually want what it brings.
	turn, err := waitForLock(ctx, filepath.Join(m.dir, "fetch.lock"), syscall.LOCK_EX)
	if err != nil {
		return err
	}
	// The refresh may outlive the caller, so it keeps the mirror from eviction itself.
	own := m.cache.mirrorIn(m.dir, m.loan)
	if err := own.hold(ctx); err != nil {
		filelock.Release(turn)
		return err
	}
	done := make(chan error, 1)
	finish := func(err error) {
		filelock.Release(turn)
		own.Close()
		done <- err
	}
	r := &refresh{Mirror: own, part: own.part(), caller: ctx, fetch: fetch}
	ids = slices.Clone(ids)
	if !m.cache.detach(func(ctx context.Context) { finish(r.run(ctx, ids)) }) {
		finish(errClosed)
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// lacking returns the ids that are no tips, each once.
func (m *Mirror) lacking(ids []string) []string {
	return slices.Compact(sorted(slices.DeleteFunc(slices.Clone(ids), m.HasTip)))
}

// A refresh is one turn at fetching into a mirror.
type refresh struct {
	*Mirror
	part part
	// caller bounds the use of fetch, which speaks for a job.
	caller context.Context
	fetch  Fetch
	// received counts the bytes of packs that have come.
	received int64
}

// run fetches until the ids are tips. It tries again only where there is a part to go on with.
func (r *refresh) run(ctx context.Context, ids []string) error {
	refusals := 0
	for try := 1; ; try++ {
		request, err := r.plan(ctx, ids)
		if err != nil || len(request.Wants) == 0 {
			return err
		}
		before, resuming := r.received, r.part.exists() && refusals < maxRefusals
		if resuming {
			if err = r.resume(ctx, request.Haves); err == nil {
				continue // The part is gone now. It may have been for other tips, or of no use.
			}
		} else if err = r.start(ctx, request); err == nil {
			return nil
		}
		stopped := r.caller.Err() != nil || ctx.Err() != nil
		switch {
		case stopped || try >= maxTries || !r.part.exists():
			return err
		case r.received > before:
			// It was cut again, and has come further.
			refusals = 0
		case resuming:
			// Not every forge sends objects by their ids.
			refusals++
		default:
			// The forge sends nothing at all.
			return err
		}
	}
}

// plan returns what to ask of upstream. It makes tips of the ids whose history is here already, as is that of a fork
// which only lags behind its upstream.
func (r *refresh) plan(ctx context.Context, ids []string) (Request, error) {
	wants := r.lacking(ids)
	if len(wants) == 0 {
		return Request{}, nil
	}
	haves := r.latestTips()
	if len(haves) == 0 {
		return Request{Wants: wants}, nil
	}
	// Upstream may know none of the tips, after a rewrite or as a fork, and still share most of their history.
	names := slices.Clone(wants)
	for back := 1; back <= maxLookBack; back *= 4 {
		names = append(names, fmt.Sprintf("%s~%d", haves[0], back))
	}
	var found strings.Builder
	if err := r.Whole().Git(ctx, lines(names), &found, "cat-file", "--batch-check=%(objectname)"); err != nil {
		return Request{}, err
	}
	var held []string
	for line := range strings.Lines(found.String()) {
		id, absent := strings.CutSuffix(strings.TrimSpace(line), " missing")
		if _, wanted := slices.BinarySearch(wants, id); wanted && !absent {
			held = append(held, id)
		} else if !absent {
			haves = append(haves, id)
		}
	}
	isWhole := len(held) > 0 &&
		r.Whole().Git(ctx, between(held, haves), io.Discard, "rev-list", "--objects", "--quiet", "--stdin") == nil
	if isWhole {
		if err := r.Adopt("", held); err != nil {
			return Request{}, err
		}
	}
	return Request{Wants: r.lacking(wants), Haves: haves}, nil
}

// latestTips returns the tips that upstream is most likely to have built on, the likeliest first.
func (m *Mirror) latestTips() []string {
	tips := newestFirst(filepath.Join(m.dir, "tips"))
	if m.loan != nil {
		tips = slices.Concat(m.loan.latest[:1], tips, m.loan.latest[1:])
	}
	return tips[:min(len(tips), maxHaves)]
}

// start fetches all of a request. An earlier part stays until upstream begins to send what replaces it.
func (r *refresh) start(ctx context.Context, request Request) error {
	before := r.received
	err := r.download(request, func() (*os.File, error) { return r.part.begin(request.Wants) })
	if err != nil {
		if got := r.received - before; got > 0 && got < minPart {
			return errors.Join(err, r.part.drop())
		}
		return err
	}
	err = r.part.index(ctx)
	if err == nil {
		err = r.adoptPart(request.Wants)
	}
	if err != nil && ctx.Err() == nil {
		return errors.Join(err, r.part.drop())
	}
	return err
}

// resume completes the part, or drops it if it is of no use. If it fails, the part may still serve.
func (r *refresh) resume(ctx context.Context, haves []string) error {
	giveUp := func(why error) error {
		if ctx.Err() != nil {
			return why
		}
		r.cache.log.Info("cannot go on with a mirror's fetch that was cut", "dir", r.dir, "error", why)
		return r.part.drop()
	}
	for asked := ""; ; {
		tips, missing, err := r.part.salvage(ctx, haves)
		switch {
		case err != nil:
			return giveUp(err)
		case len(missing) == 0:
			return r.adoptPart(tips)
		case slices.Contains(missing, asked):
			return giveUp(errors.New("the forge does not send " + asked))
		}
		// What comes may lead to more that is missing, as a folder does to its files.
		asked = missing[0]
		rest := Request{Wants: missing[:min(len(missing), maxWants)], Haves: haves, Rest: true}
		if err := r.download(rest, r.part.createIncoming); err != nil {
			return err
		}
		if err := r.part.index(ctx); err != nil {
			return giveUp(err)
		}
	}
}

// download writes a pack to a file, which is created when its first byte comes.
func (r *refresh) download(request Request, create func() (*os.File, error)) error {
	r.grew = true
	if r.caller.Err() != nil {
		return context.Cause(r.caller)
	}
	file := &lateFile{create: create}
	out := &watched{w: file, failed: func() {}}
	err := r.fetch(r.caller, request, out)
	r.received += file.size
	if onDisk := errors.Join(out.err, file.Close()); onDisk != nil {
		// A part must not hold on to a disk that is full.
		return errors.Join(onDisk, r.part.drop())
	}
	if err == nil && file.size == 0 {
		return errors.New("the forge sent no pack")
	}
	return err
}

// adoptPart moves a part that lacks nothing into the mirror.
func (r *refresh) adoptPart(tips []string) error {
	isFirst := len(r.latestTips()) == 0
	for _, pack := range r.part.packs() {
		if err := r.Adopt(pack, nil); err != nil {
			return err
		}
	}
	if err := errors.Join(r.Adopt("", tips), r.part.drop()); err != nil || !isFirst {
		return err
	}
	size, _ := survey(r.dir)
	return os.WriteFile(filepath.Join(r.dir, "first"), strconv.AppendInt(nil, size, 10), 0o600)
}

// A lateFile is created by its first write.
type lateFile struct {
	create func() (*os.File, error)
	file   *os.File
	size   int64
}

func (f *lateFile) Write(p []byte) (n int, err error) {
	if f.file == nil {
		if f.file, err = f.create(); err != nil {
			return 0, err
		}
	}
	n, err = f.file.Write(p)
	f.size += int64(n)
	return n, err
}

func (f *lateFile) Close() error {
	if f.file == nil {
		return nil
	}
	return f.file.Close()
}

// lines returns git's input for a list.
func lines(items []string) io.Reader {
	var text strings.Builder
	for _, item := range items {
		text.WriteString(item + "\n")
	}
	return strings.NewReader(text.String())
}

// between returns the revisions that select what the tips reach and the haves do not.
func between(tips, haves []string) io.Reader {
	revisions := slices.Clone(tips)
	for _, id := range haves {
		revisions = append(revisions, "^"+id)
	}
	return lines(revisions)
}
