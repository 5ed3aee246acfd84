package mirror

import (
	"bytes"
	"context"
	"crypto/sha1"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"jobpass/internal/testbed"
)

// deltaPack returns a pack in which some entries build on others, and its commit.
func deltaPack(t testing.TB) (pack []byte, tip string) {
	text := strings.Repeat("a line that stays\n", 50)
	repo := testbed.NewRepo(t, testbed.Files{"a": text, "b": text + "b", "c": text + "c"})
	pack, err := testbed.GitCommand(t, repo, "pack-objects", "--all", "--stdout", "--delta-base-offset").Output()
	if err != nil {
		t.Fatal(err)
	}
	return pack, testbed.Git(t, repo, "rev-parse", "HEAD")
}

func TestAPackThatIsCutAnywhereKeepsItsWholeEntries(t *testing.T) {
	pack, _ := deltaPack(t)
	m := open(t, newCache(t, 0), "1")
	defer m.Close()
	ends := map[uint32]int{}
	for size := range len(pack) + 1 {
		count, _ := wholeEntries(bytes.NewReader(pack[:size]), sha1.Size)
		ends[count] = size
	}
	if len(ends) != 1+5 {
		t.Fatalf("the counts of entries and the last sizes that give them are %v", ends)
	}
	for count, size := range ends {
		file, err := m.part().begin(nil)
		if err != nil {
			t.Fatal(err)
		}
		_, err = file.Write(pack[:size])
		// A second seal is what follows a kill.
		err = errors.Join(err, file.Close(), seal(file.Name(), sha1.New()), seal(file.Name(), sha1.New()))
		var listed strings.Builder
		err = errors.Join(err, m.part().index(t.Context()),
			m.part().objects.Git(t.Context(), nil, &listed, "cat-file", "--batch-all-objects", "--batch-check"))
		if err != nil || strings.Count(listed.String(), "\n") != int(count) {
			t.Errorf("%d bytes should hold %d objects: %v\n%s", size, count, err, listed.String())
		}
	}
}

func FuzzWholeEntries(f *testing.F) {
	pack, _ := deltaPack(f)
	f.Add(pack)
	f.Fuzz(func(t *testing.T, pack []byte) {
		count, end := wholeEntries(bytes.NewReader(pack), sha1.Size)
		if count == 0 {
			return
		}
		if again, endAgain := wholeEntries(bytes.NewReader(pack[:end]), sha1.Size); again != count || endAgain != end {
			t.Errorf("%d entries end at %d, but of those %d end at %d", count, end, again, endAgain)
		}
	})
}

func TestAPackThatHasArrivedIsKeptThoughItsJobHasEnded(t *testing.T) {
	m := open(t, newCache(t, 0), "1")
	defer m.Close()
	tip, fetch := source(t, "text")
	job, end := context.WithCancel(t.Context())
	err := m.Sync(job, []string{tip}, func(ctx context.Context, request Request, w io.Writer) error {
		defer end()
		return fetch(ctx, request, w)
	})
	if err != nil && !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	testbed.Eventually(t, "the pack to be indexed", func() bool { return m.HasTip(tip) })
}

func TestWaitersShareOneFetch(t *testing.T) {
	c := newCache(t, 0)
	tip, fetch := source(t, "text")
	var fetches atomic.Int32
	var waiters sync.WaitGroup
	for range 10 {
		m := open(t, c, "1")
		waiters.Go(func() {
			defer m.Close()
			err := m.Sync(t.Context(), []string{tip}, func(ctx context.Context, request Request, w io.Writer) error {
				fetches.Add(1)
				return fetch(ctx, request, w)
			})
			if err != nil || !m.HasTip(tip) {
				t.Error(err)
			}
		})
	}
	if waiters.Wait(); fetches.Load() != 1 {
		t.Errorf("there were %d fetches", fetches.Load())
	}
}

func TestAnOutageLeavesThePartAsItIs(t *testing.T) {
	m := open(t, newCache(t, 0), "1")
	defer m.Close()
	pack, tip := deltaPack(t)
	file, err := m.part().begin([]string{tip})
	if err == nil {
		err = errors.Join(file.Close(), os.WriteFile(file.Name(), pack[:len(pack)-sha1.Size-1], 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	down := errors.New("down")
	var asked []Request
	err = m.Sync(t.Context(), []string{tip}, func(_ context.Context, request Request, _ io.Writer) error {
		asked = append(asked, request)
		return down
	})
	if !errors.Is(err, down) || len(asked) != maxRefusals+1 || !asked[0].Rest || len(asked[0].Wants) != 1 {
		t.Errorf("%v after %+v", err, asked)
	}
	if seen := packsIn(filepath.Join(m.dir, "objects", "pack")); len(m.part().packs()) != 1 || len(seen) > 0 {
		t.Errorf("the part has %v, and the mirror %v", m.part().packs(), seen)
	}
}
