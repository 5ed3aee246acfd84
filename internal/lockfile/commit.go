package lockfile

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"jobpass/internal/bodymem"
	"jobpass/internal/gitwire"
	"jobpass/internal/mirror"
	"jobpass/internal/safetext"
	"jobpass/policy"
	"jobpass/policy/egress"
)

const (
	// maxFileSize is that of a lock file with over 100,000 packages.
	maxFileSize = 64 << 20
	// maxTotalSize and maxFiles bound the different lock files of one commit together.
	maxTotalSize = 256 << 20
	maxFiles     = 5000
	// parseCost is about how many times its size a file takes while it is parsed.
	parseCost = 8
	// maxProblem bounds what a parser says of a file, which may quote it.
	maxProblem = 300
	// noteVersion is part of each note's subject. Raise it when a parser would give another result.
	noteVersion = 2
)

var gitLimits = mirror.Limits{Memory: 2 << 30, CPU: 10 * time.Minute}

// ErrNoRef means that the forge has no branch or tag of the name.
var ErrNoRef = errors.New("the forge has no such branch or tag")

// A Repository is one on the forge. Git never sees its address or a credential.
type Repository struct {
	// Ask sends a request to upload-pack in protocol version 2, or with nil asks for its advertisement.
	Ask func(ctx context.Context, request []byte) (io.ReadCloser, error)
	// Mirrors gives git a place to work, and keeps what was read, under Source.
	Mirrors *mirror.Cache
	Source  mirror.Source
	// Memory is where a file is parsed.
	Memory bodymem.Share

	server *gitwire.Server
}

// Contents are the lock files of a commit, and the packages of those that can be read.
type Contents struct {
	Files    []policy.LockFile
	Packages []egress.Package
}

// Resolve returns the commit that a branch, a tag, a ref's full name or a commit's full id stands for.
func (r *Repository) Resolve(ctx context.Context, ref string) (string, error) {
	if gitwire.IsID(ref) {
		return ref, nil
	}
	// This is the order in which the runner looks for a job's start.
	names := []string{"refs/heads/" + ref, ref, "refs/" + ref, "refs/tags/" + ref}
	if branch, ok := strings.CutPrefix(strings.TrimPrefix(ref, "refs/remotes/"), "origin/"); ok {
		names = append(names, "refs/heads/"+branch)
	}
	err := r.connect(ctx, names)
	if err == nil && r.server.Version2 {
		read := func(reply io.Reader) error { return r.server.ReadRefs(reply, names) }
		err = r.exchange(ctx, r.server.RefsRequest(names), read)
	}
	if err != nil {
		return "", err
	}
	for _, name := range names {
		if id := r.server.Refs[name]; id != "" {
			return id, nil
		}
	}
	return "", ErrNoRef
}

func (r *Repository) connect(ctx context.Context, refs []string) error {
	if r.server != nil {
		return nil
	}
	return r.exchange(ctx, nil, func(reply io.Reader) (err error) {
		r.server, err = gitwire.ReadServer(reply, refs)
		return err
	})
}

func (r *Repository) exchange(ctx context.Context, request []byte, read func(io.Reader) error) error {
	reply, err := r.Ask(ctx, request)
	if err != nil {
		return err
	}
	defer reply.Close()
	return read(reply)
}

// A blob is a lock file that has not been read yet.
type blob struct{ Path, ID string }

// Read returns the lock files that a commit has for the kinds of registry, in any folder. It fetches the
// commit's trees and those files alone, and nothing that an earlier call has read.
func (r *Repository) Read(ctx context.Context, commit string, registries []string) (Contents, error) {
	source := r.Source
	if source.Format = string(gitwire.SHA1); len(commit) == len(gitwire.SHA256.Zero()) {
		source.Format = string(gitwire.SHA256)
	}
	m, err := r.Mirrors.Open(ctx, source)
	if err != nil {
		return Contents{}, err
	}
	defer m.Close()
	q, err := m.Quarantine(gitLimits)
	if err != nil {
		return Contents{}, err
	}
	defer q.Close()

	c := &commitReader{Repository: r, objects: q, commit: commit}
	blobs, err := remembered(m, "lock files of "+commit, func() ([]blob, error) { return c.list(ctx) })
	if err != nil {
		return Contents{}, err
	}
	blobs = slices.DeleteFunc(blobs, func(b blob) bool {
		f, _ := formatOf(b.Path)
		return !slices.Contains(registries, f.registry)
	})
	if len(blobs) > maxFiles {
		return Contents{}, fmt.Errorf("it has %d lock files, and the limit is %d", len(blobs), maxFiles)
	}
	// Most commits change no lock file, and so share this note with their parent.
	return remembered(m, fmt.Sprintf("packages of %q", blobs), func() (Contents, error) { return c.parse(ctx, blobs) })
}

// remembered returns the mirror's note on a subject, which work makes if there is none.
func remembered[T any](m *mirror.Mirror, subject string, work func() (T, error)) (value T, err error) {
	subject = fmt.Sprint(noteVersion, " ", subject)
	if gob.NewDecoder(bytes.NewReader(m.Note(subject))).Decode(&value) == nil {
		return value, nil
	}
	if value, err = work(); err != nil {
		return value, err
	}
	var note bytes.Buffer
	if err := gob.NewEncoder(&note).Encode(value); err != nil {
		return value, err
	}
	_ = m.KeepNote(subject, note.Bytes()) // Without it, the next job does the work again.
	return value, nil
}

// A commitReader fetches what it needs of one commit.
type commitReader struct {
	*Repository
	objects *mirror.Quarantine
	commit  string
	// hasCommit is set once the commit is among the objects.
	hasCommit bool
}

func (c *commitReader) fetch(ctx context.Context, request []byte) error {
	_, err := c.objects.Index(ctx, func(pack io.Writer) error {
		return c.exchange(ctx, request, func(reply io.Reader) error { return c.server.CopyPack(pack, reply) })
	})
	return err
}

func (c *commitReader) fetchCommit(ctx context.Context) error {
	if err := c.connect(ctx, nil); err != nil || c.hasCommit {
		return err
	}
	c.hasCommit = true
	return c.fetch(ctx, c.server.CommitRequest(c.commit))
}

// fetchFiles gets the files by their ids if the forge can send them so, and otherwise with the whole commit.
func (c *commitReader) fetchFiles(ctx context.Context, ids []string) error {
	if err := c.connect(ctx, nil); err != nil {
		return err
	}
	if c.server.Filters {
		return c.fetch(ctx, c.server.ObjectsRequest(ids, nil))
	}
	return c.fetchCommit(ctx)
}

// list finds the commit's lock files. It passes over links, whose targets are found by their own names.
func (c *commitReader) list(ctx context.Context) (blobs []blob, err error) {
	if err := c.fetchCommit(ctx); err != nil {
		return nil, err
	}
	err = c.git(ctx, "", []string{"ls-tree", "-r", "-z", c.commit}, func(out *bufio.Reader) error {
		for {
			line, err := out.ReadString(0)
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return err
			}
			about, file, _ := strings.Cut(strings.TrimSuffix(line, "\x00"), "\t")
			if _, isLock := formatOf(file); isLock && strings.HasPrefix(about, "100") {
				blobs = append(blobs, blob{file, about[strings.LastIndexByte(about, ' ')+1:]})
			}
		}
	})
	return blobs, err
}

func (c *commitReader) parse(ctx context.Context, blobs []blob) (contents Contents, err error) {
	// Copies of one file, of which a monorepo may have many, are read once.
	var ids []string
	seen := map[string]bool{}
	blobs = slices.DeleteFunc(slices.Clone(blobs), func(b blob) (again bool) {
		f, _ := formatOf(b.Path)
		if again, seen[f.name+b.ID] = seen[f.name+b.ID], true; !again {
			ids = append(ids, b.ID)
		}
		return again
	})
	if len(ids) == 0 {
		return contents, nil
	}
	if err := c.fetchFiles(ctx, ids); err != nil {
		return contents, err
	}
	err = c.git(ctx, strings.Join(ids, "\n")+"\n", []string{"cat-file", "--batch"}, func(out *bufio.Reader) error {
		room := maxTotalSize
		for _, b := range blobs {
			size, err := c.addBlob(ctx, &contents, b.Path, out, room)
			if err != nil {
				return fmt.Errorf("%q: %w", b.Path, err)
			}
			room -= size
		}
		return nil
	})
	if len(blobs) > 1 {
		contents.dropRepeats()
	}
	return contents, err
}

// addBlob parses one answer of "git cat-file --batch", and returns its size. It passes over a file that is too large,
// and says so in the contents.
func (c *commitReader) addBlob(
	ctx context.Context, to *Contents, path string, out *bufio.Reader, room int,
) (int, error) {
	head, err := out.ReadString('\n')
	if err != nil {
		return 0, err
	}
	size, err := strconv.Atoi(strings.TrimSpace(head[strings.LastIndexByte(head, ' ')+1:]))
	switch {
	case err != nil:
		return 0, errors.New("the forge did not send it")
	case size > maxFileSize:
		to.add(path, nil, "it is larger than "+policy.Size(maxFileSize).String())
	case size > room:
		to.add(path, nil, "with it, the lock files have more than "+policy.Size(maxTotalSize).String())
	default:
		busy := c.Memory.Inspect(ctx, parseCost*int64(size), func() {
			text := make([]byte, size+len("\n"))
			if _, err = io.ReadFull(out, text); err == nil {
				to.add(path, text[:size], "")
			}
		})
		return size, cmp.Or(busy, err)
	}
	_, err = out.Discard(size + len("\n"))
	return 0, err
}

func (c *Contents) add(file string, text []byte, problem string) {
	if problem == "" {
		packages, err := Parse(file, text)
		if c.Packages = append(c.Packages, packages...); err != nil {
			problem = safetext.Clip(safetext.Line(err.Error()), maxProblem)
		}
	}
	f, _ := formatOf(file)
	c.Files = append(c.Files, policy.LockFile{Registry: f.registry, Path: file, Problem: problem})
}

// dropRepeats keeps one of each package that several lock files share.
func (c *Contents) dropRepeats() {
	seen := make(map[egress.Package]bool, len(c.Packages))
	c.Packages = slices.DeleteFunc(c.Packages, func(p egress.Package) (again bool) {
		again, seen[p] = seen[p], true
		return again
	})
}

// git has read take a command's output as it comes.
func (c *commitReader) git(ctx context.Context, input string, args []string, read func(*bufio.Reader) error) error {
	from, to := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		to.CloseWithError(c.objects.Git(ctx, strings.NewReader(input), to, args...))
	}()
	err := read(bufio.NewReader(from))
	from.Close()
	<-ended
	return err
}
