//go:build install

// These tests need the output of "make dist", which is slow to build for every
// architecture. "make test-install" builds it and runs them.

package deploy

import (
	"debug/elf"
	"debug/macho"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

// runFirstJob is a new user's first job: an ordinary user, no configuration, and a
// checkout with no remote.
func runFirstJob(t *testing.T, binary string) {
	t.Helper()
	home, checkout := testbed.TempDir(t), testbed.NewRepo(t, nil)
	testbed.GiveToOrdinaryUser(t, home)
	testbed.GiveToOrdinaryUser(t, checkout)
	cmd := exec.Command(binary, "run", "--", "sh", "-ec", `
		echo work >file; git add file; git commit -qm Work; git push -q
		if git push origin HEAD:main; then exit 1; fi
		printf %s "$JOBPASS_BRANCH"`)
	cmd.Dir, cmd.Env = checkout, testbed.Env(home)
	branch := testbed.Output(t, testbed.AsOrdinaryUser(cmd))
	if got := testbed.Git(t, checkout, "diff", "--name-only", "main", branch); got != "file" {
		t.Errorf("%s differs from main in %q", branch, got)
	}
}

func TestInstallFromTheDeb(t *testing.T) {
	t.Parallel()
	root := testbed.TempDir(t)
	testbed.Output(t, exec.Command("dpkg-deb", "--extract", glob(t, "../dist/*_"+runtime.GOARCH+".deb")[0], root))
	for _, pattern := range []string{
		"usr/bin/git-credential-jobpass", "usr/share/jobpass/apparmor/jobpass", "usr/share/man/man1/jobpass-run.1.gz",
		"usr/share/bash-completion/completions/jobpass", "usr/share/zsh/*/_jobpass", "usr/share/fish/*/jobpass.fish",
		"usr/share/doc/jobpass/copyright", "usr/share/doc/jobpass/install.md",
	} {
		glob(t, filepath.Join(root, pattern))
	}
	if _, err := os.Stat(root + "/usr/share/man/man1/jobpass-guest.1.gz"); err == nil {
		t.Error("a hidden command has a manual page")
	}
	if files, _ := os.ReadDir(root + "/etc/jobpass"); len(files) > 0 {
		t.Errorf("the package brings a configuration, %s, which would replace the built-in policy", files[0].Name())
	}
	runFirstJob(t, root+"/usr/bin/jobpass")

	_, line, _ := strings.Cut(read(t, root+"/usr/lib/systemd/system/jobpass.service"), "\nExecStart=")
	line, _, _ = strings.Cut(line, "\n")
	serveAJob(t, root, line)
}

// serveAJob runs a service's command line, with its paths moved under root, and
// has a runner open a pull request through it.
func serveAJob(t *testing.T, root, line string) {
	t.Helper()
	args := strings.Fields(strings.ReplaceAll(" "+line, " /", " "+root+"/"))
	r, addr := rig.New(t, rig.Options{OrdinaryUser: true}), testbed.FreeAddr(t)
	settings := "listen: " + addr + "\n" + read(t, r.ConfigFile)
	testbed.WriteFiles(t, root, testbed.Files{"etc/jobpass/server.yaml": settings})
	testbed.GiveToOrdinaryUser(t, root)
	r.Binary = args[0]
	r.Setenv("JOBPASS_CONFIG")
	ready := func() bool { return testbed.StatusOf("http://"+addr+"/readyz") == http.StatusOK }
	r.Start(args[1:]...).Await(t, "/readyz", ready)
	r.Job("echo work >file", "--pr", "Work", "--server", "http://"+addr, "--identity", r.KeyRef("runner")).OK("/pull/1")
}

// The Dockerfile's build step and its command, on this machine in place of the images.
func TestInstallAsTheDockerfileDoes(t *testing.T) {
	t.Parallel()
	root := testbed.TempDir(t)
	script := strings.Replace(instruction(t, "RUN CGO_ENABLED=0"), "-o /jobpass", `-o "$0/usr/bin/jobpass"`, 1)
	build := exec.Command("sh", "-ec", script, root)
	build.Dir, build.Env = testbed.Root(), append(os.Environ(), "CGO_ENABLED=0", "VERSION=devel")
	testbed.Output(t, build)
	var entry, args []string
	decode(t, instruction(t, "ENTRYPOINT"), &entry)
	decode(t, instruction(t, "CMD"), &args)
	serveAJob(t, root, entry[len(entry)-1]+" "+strings.Join(args, " "))
}

func TestInstallWithGo(t *testing.T) {
	t.Parallel()
	clone, bin := testbed.TempDir(t), testbed.TempDir(t)
	testbed.Git(t, clone, "clone", "-q", "file://"+testbed.Root(), ".")
	cmd := exec.Command("go", "install", "./cmd/jobpass")
	cmd.Dir, cmd.Env = clone, append(os.Environ(), "GOBIN="+bin)
	testbed.Output(t, cmd)
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	runFirstJob(t, bin+"/jobpass")
}

func TestInstallablesForMacOSHoldTheirGuest(t *testing.T) {
	t.Parallel()
	for arch, cpu := range map[string]macho.Cpu{"amd64": macho.CpuAmd64, "arm64": macho.CpuArm64} {
		dir := t.TempDir()
		testbed.Output(t, exec.Command("tar", "xf", glob(t, "../dist/*_darwin_"+arch+".tar.gz")[0], "-C", dir))
		program, err := macho.Open(dir + "/jobpass")
		if err != nil {
			t.Fatal(err)
		}
		if program.Close(); program.Cpu != cpu {
			t.Errorf("the %s program is for %s", arch, program.Cpu)
		}
		testbed.Output(t, exec.Command("cmp", dir+"/jobpass-guest", glob(t, "../dist/*_linux_"+arch)[0]))
	}
}

func TestInstallablesAreStaticAndSummed(t *testing.T) {
	t.Parallel()
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		binary, err := elf.Open(glob(t, "../dist/*_linux_"+arch)[0])
		if err != nil {
			t.Fatal(err)
		}
		if binary.Machine != machine || binary.Section(".interp") != nil {
			t.Errorf("the %s binary is for %s, or is not static", arch, binary.Machine)
		}
		binary.Close()
		deb := glob(t, "../dist/*_"+arch+".deb")[0]
		if got := testbed.Output(t, exec.Command("dpkg-deb", "--field", deb, "Architecture")); got != arch {
			t.Errorf("the %s package is for %s", arch, got)
		}
	}
	cmd := exec.Command("sha256sum", "--check", "SHA256SUMS")
	cmd.Dir = "../dist"
	if out := testbed.Output(t, cmd); strings.Count(out, ": OK") != len(glob(t, "../dist/jobpass_*")) {
		t.Errorf("the checksums cover only:\n%s", out)
	}
}
