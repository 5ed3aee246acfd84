package engine

import (
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"

	"jobpass/sandbox"
	"jobpass/sandbox/internal/host"
)

// dockerWithBindRecursive is the first version of Docker's client that has that option. Version 29 has no other.
const dockerWithBindRecursive = 25

func (e Engine) mountFlags(box *host.Sandbox) []string {
	var flags []string
	// Most sandboxes need no such option, and are spared a start of Docker's client.
	alone := sync.OnceValue(func() string { return e.withoutSubmounts(box.Spec.Workspace) })
	for _, dir := range box.Scratch() {
		options := fmt.Sprintf("rw,exec,nosuid,nodev,mode=1777,size=%d", box.Defaults.Scratch)
		flags = append(flags, "--tmpfs", dir+":"+options)
	}
	for _, m := range box.Mounts() {
		fields := []string{"type=bind", "source=" + m.Source, "target=" + m.Target}
		if !m.Writable {
			fields = append(fields, "readonly")
		}
		// Engines leave the mounts below a read-only one writable, so those stay out.
		if !m.Writable && mayHoldMounts(box, m.Source) {
			fields = append(fields, alone())
		}
		// The flag is a line of CSV, in which a path must not turn into options.
		var line strings.Builder
		_ = csv.NewWriter(&line).WriteAll([][]string{fields})
		flags = append(flags, "--mount", strings.TrimSuffix(line.String(), "\n"))
	}
	return flags
}

// mayHoldMounts is false for a plain file, and for what was made for this launch.
func mayHoldMounts(box *host.Sandbox, source string) bool {
	info, err := os.Lstat(source)
	isFile := err == nil && info.Mode().IsRegular()
	return !isFile && !sandbox.Within(source, box.Dir)
}

// withoutSubmounts returns this engine's option for a mount that leaves out those below it.
func (e Engine) withoutSubmounts(workspace string) string {
	var major int
	if !e.Podman {
		ask := exec.Command(e.program, "--version")
		ask.Env, ask.Dir = clientEnv(workspace), "/"
		said, _ := ask.Output() // The launch reports a client that does not work.
		_, _ = fmt.Sscanf(string(said), "Docker version %d.", &major)
	}
	if major >= dockerWithBindRecursive {
		return "bind-recursive=disabled"
	}
	return "bind-nonrecursive"
}
