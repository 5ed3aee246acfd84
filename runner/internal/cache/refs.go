package cache

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"jobpass/internal/gitwire"
)

// maxRefList bounds a list of refs, which is enough for about two million.
const maxRefList = 256 << 20

// A Listing is the forge's answer to one job, and so the proof that the job may read the repository.
type Listing struct {
	// Refs maps the full name of each branch and tag to its object.
	Refs map[string]string

	source Source
	// format is empty if nothing shows it, as in an empty repository.
	format string
	asked  time.Time
	// known is the manifest that was there by then, if one was.
	known *manifest
}

// List asks for the repository's refs. A failure that may pass is marked for package retry.
func (c Cache) List(ctx context.Context, src Source) (*Listing, error) {
	listing := &Listing{source: src}
	if m, err := readManifest(c.folderOf(src.Key)); err == nil {
		listing.known, listing.format = m, m.Format
	}
	listing.asked = time.Now()
	var err error
	if listing.Refs, err = listRefs(ctx, src, listing.format); err != nil {
		// Git speaks the other formats and protocols too, and words a failure for a person.
		listed, err := git{dir: "/", src: src}.run(ctx, "", "ls-remote", "--refs", "--heads", "--tags", "--", src.URL)
		if err != nil {
			return nil, err
		}
		listing.Refs = refsIn(listed)
	}
	for _, id := range listing.Refs {
		listing.format = "sha1"
		if len(id) == len(gitwire.SHA256.Zero()) {
			listing.format = "sha256"
		}
	}
	return listing, nil
}

// refsIn reads lines of an id, a tab and a name.
func refsIn(listed string) map[string]string {
	refs := map[string]string{}
	for line := range strings.Lines(listed) {
		id, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		refs[name] = id
	}
	return refs
}

// listRefs asks for the branches and tags in one request of git's protocol version
// 2, where "git ls-remote" takes two requests and three processes.
func listRefs(ctx context.Context, src Source, format string) (map[string]string, error) {
	packet := func(line string) string { return fmt.Sprintf("%04x%s\n", len(line)+5, line) }
	body := packet("command=ls-refs")
	if format == "sha256" {
		body += packet("object-format=" + format)
	}
	body += "0001" + packet("ref-prefix refs/heads/") + packet("ref-prefix refs/tags/") + "0000"
	reply, err := src.post(ctx, "version=2", []byte(body))
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	return parseRefs(io.LimitReader(reply, maxRefList))
}

// parseRefs reads "ID NAME" packets up to a flush.
func parseRefs(body io.Reader) (map[string]string, error) {
	r := bufio.NewReader(body)
	refs := map[string]string{}
	for {
		var head [4]byte
		if _, err := io.ReadFull(r, head[:]); err != nil {
			return nil, err
		}
		size, err := strconv.ParseUint(string(head[:]), 16, 16)
		if err == nil && size == 0 {
			return refs, nil
		}
		if err != nil || size <= uint64(len(head)) {
			return nil, errors.New("not a packet")
		}
		line := make([]byte, int(size)-len(head))
		if _, err := io.ReadFull(r, line); err != nil {
			return nil, err
		}
		id, name, _ := strings.Cut(strings.TrimSuffix(string(line), "\n"), " ")
		// The name becomes the rest of a line in a workspace's list of refs.
		isBlank := func(r rune) bool { return r <= ' ' }
		if !gitwire.IsID(id) || name == "" || strings.ContainsFunc(name, isBlank) {
			return nil, errors.New("not a ref")
		}
		// A server may send more than was asked for.
		if strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/tags/") {
			refs[name] = id
		}
	}
}
