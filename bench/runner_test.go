//go:build bench

package bench

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

// BenchmarkWholeJob times "jobpass run -- true" in a small checkout: the grant, the
// clone, the sandbox, the check for unpushed work and the end. Srt only sandboxes.
func BenchmarkWholeJob(b *testing.B) {
	r := rig.New(b, rig.Options{})
	r.Setenv("JOBPASS_CONFIG")
	files := testbed.Files{}
	for i := range 20 {
		files[fmt.Sprintf("src/%d.txt", i)] = rand.Text()
	}
	r.Dir = testbed.NewRepo(b, files)
	testbed.WriteFiles(b, r.Home, testbed.Files{"srt.json": `{"network": {"allowedDomains": [], "deniedDomains": []},
		"filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`})
	node, srt := testbed.Tool(b, "node"), testbed.NPM(b, ".bin/srt")
	run := func(command func() *exec.Cmd) func() time.Duration {
		return func() time.Duration { return timed(func() { testbed.Output(b, command()) }) }
	}
	times := sideBySide(scale(21, 3),
		run(func() *exec.Cmd { return r.Command("run", "--", "true") }),
		run(func() *exec.Cmd { return r.Program(node, srt, "--settings", r.Home+"/srt.json", "true") }))
	ratio("a whole job on a small repository, beside srt", times[0], times[1], 0.15)
}

// BenchmarkSecondWorkspace times a job from its start until its command runs in a
// filled workspace, beside "git clone" straight from the forge.
func BenchmarkSecondWorkspace(b *testing.B) {
	r := rig.New(b, rig.Options{})
	r.Hub.StopLogging()
	source := testbed.NewRepo(b, nil)
	for i := range scale(2000, 100) {
		data := make([]byte, 50_000)
		_, _ = rand.Read(data)
		testbed.WriteFiles(b, source, testbed.Files{fmt.Sprintf("%d/%d.bin", i%20, i): string(data)})
	}
	testbed.Git(b, source, "-c", "core.compression=1", "add", ".")
	testbed.Commit(b, source, "Data", nil)
	repo := r.Hub.ImportRepo("acme/large", source)
	testbed.Git(b, repo.Dir, "repack", "-adq", "--window=0")
	scratch, address := testbed.TempDir(b), repo.URLWith(r.Hub.UserToken())

	job := func() time.Duration { return untilOutput(b, r.Command("run", "--repo", "acme/large", "--", "echo")) }
	direct := func() time.Duration {
		defer os.RemoveAll(filepath.Join(scratch, "clone"))
		return timed(func() { testbed.Git(b, scratch, "clone", "-q", address, "clone") })
	}
	times := sideBySide(scale(5, 1), job, direct)
	ratio("a second job's workspace on a 100 MB repository, beside a direct clone", times[0], times[1], 0.3)
}
