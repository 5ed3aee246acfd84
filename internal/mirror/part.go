package mirror

import (
	"bufio"
	"compress/zlib"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"jobpass/internal/gitwire"
)

const (
	// minPart is the size from which a fetch that was cut is worth going on with.
	minPart = 1 << 20
	// maxWants is how many objects are asked for at once. Git's own server reads requests of up to 10 MiB.
	maxWants = 130_000
	// maxRest is how many objects a part may lack. No delta spans two requests, so many cost more than a new fetch.
	maxRest = 4 * maxWants

	packMagic = "PACK\x00\x00\x00\x02"
	// packHead is the size of the magic and the count of entries.
	packHead = len(packMagic) + 4
	// These are the types of a pack's entries that name a base.
	entryOffsetDelta, entryRefDelta = 6, 7
)

var errRestTooLarge = fmt.Errorf("it lacks more than %d objects", maxRest)

// A part is what has arrived of a fetch, and belongs to the holder of fetch.lock. Git's protocol cannot resume a pack.
// But each entry of one builds only on those before it, so the whole entries of a cut pack are a pack, and the objects
// that are still missing can be asked for by their ids. The guard sees none of them until all are there.
//
//	KEY/part/tips      what the fetch is for
//	KEY/part/incoming  the pack that is arriving
//	KEY/part/pack      what is indexed
type part struct{ objects *Quarantine }

func (m *Mirror) part() part {
	return part{&Quarantine{mirror: m, dir: filepath.Join(m.dir, "part"), limits: upstreamLimits}}
}

func (p part) path(name string) string { return filepath.Join(p.objects.dir, name) }

func (p part) exists() bool { return exists(p.path("tips")) }

func (p part) drop() error { return os.RemoveAll(p.objects.dir) }

func (p part) packs() []string { return packsIn(p.path("pack")) }

// begin replaces the part by an empty one, and returns the file for its first pack.
func (p part) begin(tips []string) (*os.File, error) {
	if err := errors.Join(p.drop(), os.MkdirAll(p.path("pack"), 0o700)); err != nil {
		return nil, err
	}
	if err := os.WriteFile(p.path("tips"), []byte(strings.Join(tips, "\n")), 0o600); err != nil {
		return nil, err
	}
	return p.createIncoming()
}

func (p part) createIncoming() (*os.File, error) {
	return os.OpenFile(p.path("incoming"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

// index has git check the pack that has arrived, and puts it among the part's objects.
func (p part) index(ctx context.Context) error {
	// The index has a new name each time, since a git that outlived its broker may still be writing another.
	index := p.path(rand.Text() + ".idx")
	var name strings.Builder
	if err := p.objects.Git(ctx, nil, &name, "index-pack", "-o", index, p.path("incoming")); err != nil {
		return err
	}
	base := p.path("pack/pack-" + strings.TrimSpace(name.String()))
	if err := os.Rename(index, base+".idx"); err != nil {
		return err
	}
	return os.Rename(p.path("incoming"), base+".pack")
}

// salvage keeps the whole objects of a pack that was cut. It returns the tips that the part is for, and the objects
// that they still lack. Git fails if commits are among those, so a part is of use once all its commits have come.
func (p part) salvage(ctx context.Context, haves []string) (tips, missing []string, err error) {
	text, err := os.ReadFile(p.path("tips"))
	if err != nil {
		return nil, nil, err
	}
	tips = strings.Split(string(text), "\n")
	if slices.ContainsFunc(tips, func(id string) bool { return !gitwire.IsID(id) }) {
		return nil, nil, errors.New("its list of tips is damaged")
	}
	switch err := seal(p.path("incoming"), newHash(len(tips[0])/2)); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, nil, err
	default:
		if err := p.index(ctx); err != nil {
			return nil, nil, err
		}
	}
	listed := &capped{room: maxRest * len("?"+tips[0]+"\n")}
	err = p.objects.Git(ctx, between(tips, haves), listed,
		"rev-list", "--objects", "--quiet", "--missing=print", "--stdin")
	return tips, strings.Fields(strings.ReplaceAll(string(listed.text), "?", "")), err
}

// A capped writer fails once it is full.
type capped struct {
	text []byte
	room int
}

func (c *capped) Write(p []byte) (int, error) {
	if len(c.text)+len(p) > c.room {
		return 0, errRestTooLarge
	}
	c.text = append(c.text, p...)
	return len(p), nil
}

// seal makes a pack of the whole entries at the start of a file. If it is itself cut short, it can be run again.
func seal(path string, sum hash.Hash) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	count, end := wholeEntries(file, sum.Size())
	if _, err := file.WriteAt(binary.BigEndian.AppendUint32([]byte(packMagic), count), 0); err != nil {
		return err
	}
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, end)); err != nil {
		return err
	}
	if _, err := file.WriteAt(sum.Sum(nil), end); err != nil {
		return err
	}
	return file.Truncate(end + int64(sum.Size()))
}

// wholeEntries returns how many entries a pack has before it is cut or damaged, and where they end. It only finds
// their bounds; git checks what they hold.
func wholeEntries(pack io.Reader, idSize int) (count uint32, end int64) {
	source := &counted{from: pack}
	r := &entryReader{in: bufio.NewReaderSize(source, 64<<10), idSize: idSize}
	var head [packHead]byte
	end = int64(packHead)
	if _, err := io.ReadFull(r.in, head[:]); err != nil || string(head[:len(packMagic)]) != packMagic {
		return 0, end
	}
	for total := binary.BigEndian.Uint32(head[len(packMagic):]); count < total && r.skip() == nil; count++ {
		end = source.size - int64(r.in.Buffered())
	}
	return count, end
}

// A counted reader knows how much it has read.
type counted struct {
	from io.Reader
	size int64
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	c.size += int64(n)
	return n, err
}

type entryReader struct {
	in       *bufio.Reader
	idSize   int
	inflater io.ReadCloser
}

// skip reads one entry: its type and size, its base if it is a delta, and its compressed content.
func (r *entryReader) skip() error {
	first, err := r.in.ReadByte()
	if err == nil && first&0x80 != 0 {
		_, err = binary.ReadUvarint(r.in)
	}
	switch kind := first >> 4 & 7; {
	case err != nil:
	case kind == entryRefDelta:
		_, err = r.in.Discard(r.idSize)
	case kind == entryOffsetDelta:
		// The offset is coded differently, but ends where a varint would.
		_, err = binary.ReadUvarint(r.in)
	}
	if err != nil {
		return err
	}
	if r.inflater == nil {
		r.inflater, err = zlib.NewReader(r.in)
	} else {
		err = r.inflater.(zlib.Resetter).Reset(r.in, nil)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, r.inflater)
	}
	return err
}
