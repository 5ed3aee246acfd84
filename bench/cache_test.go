//go:build bench

package bench

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

// BenchmarkBorrowedWorkspace times a warm job from its start until its command runs, beside
// "git worktree add" on the same packs, and measures what one more job takes of the disk.
func BenchmarkBorrowedWorkspace(b *testing.B) {
	megabytes, files := scale(1000, 100), scale(20_000, 2000)
	tenth, whole := borrowedWorkspace(b, megabytes/10, files/10), borrowedWorkspace(b, megabytes, files)
	ratio(fmt.Sprintf("a warm job's start on %d MB of packs and %d files, beside git worktree add", megabytes, files),
		whole[0], whole[1], 1)
	ratio("that start, beside ten at a tenth of the size, where git worktree add takes "+short(tenth[1]).String(),
		whole[0], 10*tenth[0], 1)
}

// borrowedWorkspace returns the time of the job, and that of git.
func borrowedWorkspace(b *testing.B, megabytes, files int) []time.Duration {
	r := rig.New(b, rig.Options{})
	r.Hub.StopLogging()
	repo := r.Hub.NewEmptyRepo("acme/history")
	importHistory(b, repo.Dir, megabytes, files)
	tree := filepath.Join(testbed.TempDir(b), "tree")
	job := func() time.Duration { return untilOutput(b, r.Command("run", "--repo", repo.Name(), "--", "echo")) }
	worktree := func() time.Duration {
		defer testbed.Git(b, repo.Dir, "worktree", "remove", "--force", tree)
		return timed(func() { testbed.Git(b, repo.Dir, "worktree", "add", "-q", "--detach", tree, "main") })
	}
	times := sideBySide(scale(5, 1), job, worktree)
	size := fmt.Sprintf("%d MB of packs and %d files", megabytes, files)

	// A job that leaves work keeps its workspace.
	before := diskUse(b, r.StateDir)
	r.Job("echo draft >draft", "--repo", repo.Name()).OK("is kept")
	checkedOut, _ := filepath.Glob(r.StateDir + "/workspaces/*/work/src")
	own, packs := diskUse(b, r.StateDir)-before-diskUse(b, checkedOut[0]), diskUse(b, repo.Dir)
	share := float64(own) / float64(packs)
	figure("disk for a job on "+size+", besides its files, beside the repository",
		fmt.Sprintf("%.3f (%d KiB beside %d MiB)", share, own>>10, packs>>20), "at most 0.02", share <= 0.02)
	return times
}

// importHistory makes a main whose older commits each had a megabyte of their own, and whose last has
// that many files of about 4 KB of text.
func importHistory(b *testing.B, dir string, megabytes, files int) {
	const commit = "commit refs/heads/main\ncommitter Test <test@example.com> 1 +0000\ndata 0\n"
	const file = "M 644 inline %s\ndata %d\n%s\n"
	random := rand.NewChaCha8([32]byte{})
	fastImport(b, dir, "pack.compression=0", func(script io.Writer) {
		data := make([]byte, 1e6)
		for range megabytes {
			_, _ = random.Read(data)
			fmt.Fprintf(script, commit+file, "old.bin", len(data), data)
		}
	})
	fastImport(b, dir, "pack.compression=-1", func(script io.Writer) {
		fmt.Fprint(script, commit+"from refs/heads/main^0\ndeleteall\n")
		for i := range files {
			var text []byte
			for line := range 100 {
				text = fmt.Appendf(text, "\tif value%d > %d {\n\t\treturn nil\n\t}\n", line, random.Uint64()%1e6)
			}
			fmt.Fprintf(script, file, fmt.Sprintf("src/%d/%d.go", i/20, i), len(text), text)
		}
	})
}

func fastImport(b *testing.B, dir, setting string, write func(script io.Writer)) {
	from, to := io.Pipe()
	go func() {
		script := bufio.NewWriter(to)
		write(script)
		_ = to.CloseWithError(script.Flush())
	}()
	cmd := testbed.GitCommand(b, dir, "-c", setting, "-c", "fastimport.unpackLimit=0",
		"fast-import", "--quiet", "--depth=0")
	cmd.Stdin = from
	testbed.Output(b, cmd)
}

// diskUse counts a file with several names once.
func diskUse(b *testing.B, dir string) (bytes int64) {
	seen := map[uint64]bool{}
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		var stat syscall.Stat_t
		if err == nil && syscall.Lstat(path, &stat) == nil && !seen[stat.Ino] {
			bytes, seen[stat.Ino] = bytes+stat.Blocks*512, true
		}
		return err
	})
	if err != nil {
		b.Fatal(err)
	}
	return bytes
}

// BenchmarkStartsAfterAPush times jobs that start at once on one state folder, until the last command runs.
func BenchmarkStartsAfterAPush(b *testing.B) {
	const jobs = 20
	r := rig.New(b, rig.Options{})
	r.Hub.StopLogging()
	config, err := os.ReadFile(r.ConfigFile)
	if err != nil {
		b.Fatal(err)
	}
	near := strings.TrimPrefix(r.Hub.URL, "http://")
	r.WriteConfig(strings.ReplaceAll(string(config), near, testbed.Distant(b, near, 100*time.Millisecond)))
	r.Job("true").OK()

	crowd := func() time.Duration {
		var started []*testbed.Process
		took := timed(func() {
			for range jobs {
				started = append(started, r.StartJob("echo started"))
			}
			for _, job := range started {
				job.AwaitOutput(b, "started\n")
			}
		})
		for _, job := range started {
			r.Wait(job).OK()
		}
		return took
	}
	pushes := 0
	afterPush := func() time.Duration {
		pushes++
		r.Repo.Commit("main", "A change", testbed.Files{"count": strconv.Itoa(pushes)})
		return crowd()
	}
	times := sideBySide(scale(7, 1), afterPush, crowd)
	ratio("20 jobs that start after a ref moved, with the forge 100 ms away, beside nothing moved",
		times[0], times[1], 1.5)
}
