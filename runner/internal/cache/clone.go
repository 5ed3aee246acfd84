package cache

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// incomingDir holds a clone until it is whole.
const incomingDir = "incoming.git"

// clone downloads the whole repository. The old packs stay until that has worked.
func clone(ctx context.Context, g git) (*manifest, error) {
	m := &manifest{Contents: Contents{Format: "sha1"}, Asked: time.Now(), dir: g.dir}
	if _, err := g.run(ctx, "", "clone", "--quiet", "--bare", "--template=", "--", g.src.URL, incomingDir); err != nil {
		return nil, err
	}
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(g.dir, incomingDir, name))
		return string(text)
	}
	inClone := func(args ...string) (string, error) {
		return g.run(ctx, "", append([]string{"--git-dir=" + incomingDir}, args...)...)
	}
	if strings.Contains(read("config"), "objectformat = sha256") {
		m.Format = "sha256"
	}
	refs, err := inClone("for-each-ref", "--format=%(objectname)%09%(refname)")
	if err != nil {
		return nil, err
	}
	if m.Refs = refsIn(refs); len(m.Refs) == 0 {
		return m, m.commit(nil)
	}
	// A clone also takes a detached HEAD, which is neither a branch nor a tag.
	if !strings.HasPrefix(read("HEAD"), "ref:") {
		if _, err := inClone("symbolic-ref", "HEAD", "refs/heads/main"); err != nil {
			return nil, err
		}
		if _, err := inClone("repack", "-a", "-d", "-q", "-n", "--no-write-bitmap-index"); err != nil {
			return nil, err
		}
	}
	m.Shallow = read("shallow")

	if err := os.MkdirAll(packDir(g.dir), 0o700); err != nil {
		return nil, err
	}
	from := filepath.Join(g.dir, incomingDir, "objects", "pack")
	files := packsIn(from)
	for name := range files {
		if err := os.Rename(filepath.Join(from, name), m.path(name)); err != nil {
			return nil, err
		}
	}
	return m, m.commit(packNames(files))
}
