package mirror

import (
	"bytes"
	"compress/zlib"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"jobpass/internal/testbed"
)

func open(t *testing.T, c *Cache, id string) *Mirror {
	t.Helper()
	m, err := c.Open(t.Context(), Source{RepoID: id, Format: "sha1"})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func newCache(t *testing.T, size int64) *Cache {
	c := NewCache(t.TempDir(), size, slog.New(slog.DiscardHandler))
	t.Cleanup(c.Close)
	return c
}

// source returns a repository's tip, and a Fetch of all that it has.
func source(t *testing.T, content string) (string, Fetch) {
	repo := testbed.NewRepo(t, testbed.Files{"file": content})
	pack, err := testbed.GitCommand(t, repo, "pack-objects", "--all", "--stdout").Output()
	if err != nil {
		t.Fatal(err)
	}
	return testbed.Git(t, repo, "rev-parse", "HEAD"), func(_ context.Context, _ Request, w io.Writer) error {
		_, err := w.Write(pack)
		return err
	}
}

func TestGitRunsWithACleanEnvironmentUnderLimits(t *testing.T) {
	t.Setenv("GH_TOKEN", "planted")
	t.Setenv("GIT_CONFIG_PARAMETERS", "'alias.planted=x'")
	m := open(t, newCache(t, 0), "1")
	defer m.Close()
	q, err := m.Quarantine(Limits{Memory: 64 << 20, CPU: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	// The limits are in place by the time that git has any input.
	err = q.Git(t.Context(), strings.NewReader("\n"), &out, "-c",
		"alias.show-all=!read line; env; cat /proc/$PPID/limits", "show-all")
	shown := strings.Join(strings.Fields(out.String()), " ")
	inherited := strings.Contains(shown, "planted") || strings.Contains(shown, "HOME=")
	if err != nil || inherited ||
		!strings.Contains(shown, "Max data size 67108864 67108864") || !strings.Contains(shown, "Max cpu time 60 60") {
		t.Errorf("%v\n%s", err, out.String())
	}
}

func TestEachSourceHasItsOwnMirror(t *testing.T) {
	seen := map[string]bool{}
	for _, s := range []Source{{}, {Forge: "a"}, {RepoID: "a"}, {Format: "a"}, {Shallow: []string{"a"}}} {
		if seen[s.key()] {
			t.Errorf("%+v shares a mirror", s)
		}
		seen[s.key()] = true
	}
}

func TestAFailedFetchLeavesNothing(t *testing.T) {
	m := open(t, newCache(t, 0), "1")
	defer m.Close()
	tip, fetch := source(t, "text")
	cut := errors.New("cut")
	err := m.Sync(t.Context(), []string{tip}, func(_ context.Context, _ Request, w io.Writer) error {
		fmt.Fprint(w, "PACK\x00\x00\x00\x02\x00\x00\x00\x03")
		return cut
	})
	if size, litter := survey(m.dir); !errors.Is(err, cut) || m.HasTip(tip) || size > 0 || len(litter) > 0 {
		t.Errorf("%v left %d bytes and %v", err, size, litter)
	}
	if err := m.Sync(t.Context(), []string{tip}, fetch); err != nil || !m.HasTip(tip) {
		t.Errorf("the next fetch: %v", err)
	}
}

func TestEvictionSparesWhatIsInUseAndWhatIsNoMirror(t *testing.T) {
	c := newCache(t, 1)
	tip, fetch := source(t, "text")
	stranger := filepath.Join(c.dir, "notes")
	testbed.WriteFiles(t, stranger, testbed.Files{"objects/pack/pack-1.pack": "a person's"})
	var mirrors []*Mirror
	for _, id := range []string{"in use", "idle", "latest"} {
		m := open(t, c, id)
		if err := m.Sync(t.Context(), []string{tip}, fetch); err != nil {
			t.Fatal(err)
		}
		// As a killed process would leave it.
		if _, err := m.Quarantine(Limits{}); err != nil {
			t.Fatal(err)
		}
		mirrors = append(mirrors, m)
	}
	defer mirrors[0].Close()
	mirrors[1].Close()
	mirrors[2].Close()
	testbed.Eventually(t, "the idle mirror and the litter to go", func() bool {
		_, litter := survey(mirrors[2].dir)
		return !exists(mirrors[1].dir) && len(litter) == 0
	})
	if _, litter := survey(mirrors[0].dir); !mirrors[0].HasTip(tip) || len(litter) != 1 || !mirrors[2].HasTip(tip) {
		t.Error("a mirror that is in use, or the latest, was touched")
	}
	if _, err := os.Stat(stranger); err != nil {
		t.Error(err)
	}
}

// On a broker that serves one repository, its mirror is always the latest.
func TestTheLatestMirrorIsEvictedOnceItHasDoubled(t *testing.T) {
	c := newCache(t, 1)
	m := open(t, c, "only")
	for i := range 4 {
		tip, fetch := source(t, fmt.Sprint(i))
		if err := m.Sync(t.Context(), []string{tip}, fetch); err != nil {
			t.Fatal(err)
		}
	}
	m.Close()
	testbed.Eventually(t, "the mirror to go", func() bool { return !exists(m.dir) })
}

// A mirror has no refs, so to git every object in it is garbage.
func TestMergingSmallPacksLosesNoObject(t *testing.T) {
	c := newCache(t, 0)
	m := open(t, c, "1")
	var blobs []string
	for i := range maxPacks + 1 {
		content := fmt.Sprint(i)
		blobs = append(blobs, fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
		err := m.Sync(t.Context(), blobs, func(_ context.Context, _ Request, w io.Writer) error {
			pack := bytes.NewBuffer(append([]byte("PACK\x00\x00\x00\x02\x00\x00\x00\x01"), 0x30|byte(len(content))))
			deflater := zlib.NewWriter(pack)
			fmt.Fprint(deflater, content)
			deflater.Close()
			_, err := fmt.Fprintf(w, "%s%s", pack, sha1.Sum(pack.Bytes()))
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	m.Close()
	testbed.Eventually(t, "the packs to be merged", func() bool {
		packs, _ := filepath.Glob(filepath.Join(m.dir, "objects", "pack", "*.pack"))
		return len(packs) == 1
	})
	listed := testbed.Git(t, m.dir, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
	if slices.Sort(blobs); !slices.Equal(strings.Fields(listed), blobs) {
		t.Errorf("the mirror holds:\n%s", listed)
	}
}
