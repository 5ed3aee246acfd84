package lockfile

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"jobpass/internal/bodymem"
	"jobpass/internal/mirror"
	"jobpass/internal/testbed"
)

// forgeOf returns the repository in dir as real git serves it, and the count of its requests.
func forgeOf(t *testing.T, dir, protocol, filters string, mirrors *mirror.Cache) (*Repository, *int) {
	requests := new(int)
	ask := func(_ context.Context, request []byte) (io.ReadCloser, error) {
		*requests++
		args := []string{"-c", "uploadpack.allowFilter=" + filters, "upload-pack", "--stateless-rpc", "."}
		if request == nil {
			args = append(args, "--advertise-refs")
		}
		cmd := testbed.GitCommand(t, dir, args...)
		cmd.Env, cmd.Stdin = append(cmd.Env, "GIT_PROTOCOL="+protocol), bytes.NewReader(request)
		reply, err := cmd.Output()
		return io.NopCloser(bytes.NewReader(reply)), err
	}
	memory := bodymem.NewPool(slog.Default()).For("job")
	return &Repository{Ask: ask, Mirrors: mirrors, Memory: memory}, requests
}

func newMirrors(t *testing.T) *mirror.Cache {
	mirrors := mirror.NewCache(t.TempDir(), 0, slog.New(slog.DiscardHandler))
	t.Cleanup(mirrors.Close)
	return mirrors
}

func TestLockFilesAreReadFromAnyServerAndOnlyOnce(t *testing.T) {
	t.Parallel()
	sum := func(module string) string { return hashWords.Replace(module + " v1.0.0 H1\n") }
	dir := testbed.NewRepo(t, testbed.Files{
		"go.sum": sum("a"), "copy/go.sum": sum("a"), "deep/er/go.sum": sum("a") + sum("b"),
		"testdata/go.sum": "broken", "uv.lock": "of another kind",
	})
	testbed.Git(t, dir, "tag", "-m", "one", "v1")
	tagged := testbed.Git(t, dir, "rev-parse", "HEAD")
	testbed.Commit(t, dir, "later", testbed.Files{"go.sum": sum("later")})

	for _, server := range [][2]string{{"version=2", "true"}, {"version=2", "false"}, {"version=0", "true"}} {
		mirrors := newMirrors(t)
		repo, _ := forgeOf(t, dir, server[0], server[1], mirrors)
		commit, err := repo.Resolve(t.Context(), "v1")
		if err != nil || commit != tagged {
			t.Fatalf("%s: v1 is at %q, %v", server, commit, err)
		}
		again, requests := forgeOf(t, dir, server[0], server[1], mirrors)
		for _, repo := range []*Repository{repo, again} {
			contents, err := repo.Read(t.Context(), commit, []string{"go"})
			got := strings.Join(summarise(contents.Packages), ", ")
			if err != nil || got != "a v1.0.0 h1, b v1.0.0 h1" {
				t.Errorf("%s: read %q, %v", server, got, err)
			}
		}
		if *requests > 0 {
			t.Errorf("%s: the second reading took %d requests", server, *requests)
		}
		if _, err := again.Resolve(t.Context(), "v"); !errors.Is(err, ErrNoRef) {
			t.Errorf("%s: a missing ref gives %v", server, err)
		}
	}
}

func TestAHugeLockFileIsPassedOverAndTheNextIsRead(t *testing.T) {
	answer := func(size int) io.Reader {
		head := fmt.Sprintf("id blob %d\n", size)
		return io.MultiReader(strings.NewReader(head), bytes.NewReader(make([]byte, size+1)))
	}
	out := bufio.NewReader(io.MultiReader(answer(maxFileSize+1), answer(11), answer(10)))
	c := &commitReader{Repository: &Repository{Memory: bodymem.NewPool(slog.Default()).For("job")}}
	for _, want := range []string{"it is larger than 64 MiB", "with it, the lock files have more than 256 MiB", ""} {
		var contents Contents
		size, err := c.addBlob(t.Context(), &contents, "go.sum", out, 10)
		if err != nil || (size == 10) != (want == "") || (size == 0 && contents.Files[0].Problem != want) {
			t.Errorf("got %d bytes, %+v, %v; want %q", size, contents, err, want)
		}
	}
}
