//go:build bench

package bench

import (
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

// storedOnce returns the bytes of the files below some folders. A file with several names counts once.
func storedOnce(dirs ...string) (size int64) {
	seen := map[uint64]bool{}
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return nil // What has gone takes no room.
			}
			if info, err := entry.Info(); err == nil && !seen[info.Sys().(*syscall.Stat_t).Ino] {
				seen[info.Sys().(*syscall.Stat_t).Ino] = true
				size += info.Size()
			}
			return nil
		})
	}
	return size
}

// shareOfRepository prints a number of bytes as a share of the repository's, which should be at most limit.
func shareOfRepository(what string, bytes, repository int64, limit float64) {
	share := float64(bytes) / float64(repository)
	result := fmt.Sprintf("%.5f (%d bytes beside %d)", share, bytes, repository)
	figure(what, result, fmt.Sprintf("at most %.2f", limit), share <= limit)
}

// BenchmarkFirstPush counts all that the forge sends during a job without a server, which starts from a warm cache
// and pushes one line after the base has moved on. It measures the disk as the push reaches the forge.
func BenchmarkFirstPush(b *testing.B) {
	for _, megabytes := range []int{scale(20, 2), scale(200, 20)} {
		r := rig.New(b, rig.Options{})
		g := &gitBench{B: b, rig: r}
		repo := r.Hub.ImportRepo(g.name(), g.history(megabytes, 20, 50_000))
		g.storeAsIs(repo.Dir)
		size := storedOnce(filepath.Join(repo.Dir, "objects"))
		r.Job("true", "--repo", repo.Name()).OK()

		moveBase := sync.OnceFunc(func() { repo.Commit("main", "Later", testbed.Files{"later": "1"}) })
		var stored atomic.Int64
		r.Hub.Intercept(".git/", func(_ http.ResponseWriter, req *http.Request) bool {
			if req.URL.Query().Get("service") == "git-receive-pack" {
				moveBase()
			} else if strings.HasSuffix(req.URL.Path, "/git-receive-pack") {
				stored.Store(storedOnce(filepath.Join(r.StateDir, "clones"), filepath.Join(r.StateDir, "mirrors")))
			}
			return false
		})
		meter := r.Hub.Meter(".git/")
		r.Job("echo line >line; git add line; git commit -qm Line; git push -q", "--repo", repo.Name()).OK()
		of := fmt.Sprintf(", of a repository of %d MB", megabytes)
		shareOfRepository("bytes fetched by a warm job with a one-line push"+of, meter.Take(), size, 0.01)
		shareOfRepository("disk for the cache and the mirror during that push"+of, stored.Load(), size, 1.02)
	}
}
