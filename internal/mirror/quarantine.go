package mirror

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// maxStderr is how much of git's complaints is kept.
const maxStderr = 4 << 10

// Limits bound each git process. Its context bounds the time that it waits.
type Limits struct {
	Memory int64
	CPU    time.Duration
}

// upstreamLimits are for a process that handles upstream's objects, not a job's.
var upstreamLimits = Limits{Memory: 8 << 30, CPU: 2 * time.Hour}

// settings keep git's memory flat, and keep it from reaching or running anything.
var settings = []string{
	"protocol.allow=never", "core.hooksPath=" + os.DevNull, "core.useReplaceRefs=false", "core.warnAmbiguousRefs=false",
	"core.bigFileThreshold=8m", "core.packedGitWindowSize=8m", "core.packedGitLimit=32m",
	"core.deltaBaseCacheLimit=32m",
	"pack.threads=2", "pack.writeReverseIndex=false", "pack.indexVersion=2",
}

// A Quarantine is a private place for objects, from which git also sees the mirror's.
type Quarantine struct {
	mirror *Mirror
	dir    string
	limits Limits
}

// Quarantine returns an empty quarantine.
func (m *Mirror) Quarantine(limits Limits) (*Quarantine, error) {
	dir, err := os.MkdirTemp(filepath.Join(m.dir, "tmp"), "")
	if err != nil {
		return nil, err
	}
	return &Quarantine{m, dir, limits}, os.Mkdir(filepath.Join(dir, "pack"), 0o700)
}

// Dir returns the quarantine's folder, which Close removes.
func (q *Quarantine) Dir() string { return q.dir }

// Close removes whatever was not adopted.
func (q *Quarantine) Close() { _ = os.RemoveAll(q.dir) } // tidying removes what is left

// A GitError is git failing on what it was given, or on one of its limits.
type GitError struct {
	Command string
	// Status is the exit status, or -1 after a signal.
	Status int
	// Stderr may quote what a job sent.
	Stderr string
	// unaided says that git was given the mirror's objects alone.
	unaided bool
}

// Says reports whether git's complaint has any of the phrases.
func (e *GitError) Says(phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(e.Stderr, p) })
}

// OverLimit reports whether git ran out of the memory or time that it was given.
func (e *GitError) OverLimit() bool {
	return e.Status < 0 || e.Says("ut of memory", "over limit", "annot allocate memory")
}

func (e *GitError) Error() string {
	return fmt.Sprintf("git %s ended with status %d: %s", e.Command, e.Status, e.Stderr)
}

// Git runs git with an environment of its own, under limits. If stdout fails,
// git is stopped and that error is returned.
func (q *Quarantine) Git(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	return q.run(ctx, func(w io.Writer) error {
		if stdin != nil {
			_, _ = io.Copy(w, stdin) // a git that stops reading says why itself
		}
		return nil
	}, stdout, args)
}

// Index stores and indexes the pack that write produces, and returns its file. An
// error of write comes before git's, unless it is only that git stopped reading.
func (q *Quarantine) Index(ctx context.Context, write func(io.Writer) error, options ...string) (string, error) {
	var out bytes.Buffer
	if err := q.run(ctx, write, &out, append([]string{"index-pack", "--stdin"}, options...)); err != nil {
		return "", err
	}
	_, name, _ := strings.Cut(strings.TrimSpace(out.String()), "\t")
	return filepath.Join(q.dir, "pack", "pack-"+name+".pack"), nil
}

func (q *Quarantine) run(ctx context.Context, feed func(io.Writer) error, stdout io.Writer, args []string) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	cmd := exec.CommandContext(running, "git", args...)
	cmd.Dir, cmd.Env = q.mirror.dir, q.environment()
	// In a group of its own, git is out of reach of a terminal's Ctrl-C, and its
	// children can be stopped with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	out, stderr := &watched{w: stdout, failed: stop}, &clipped{}
	cmd.Stdout, cmd.Stderr = out, stderr
	pipe, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("cannot run git, which the content guard needs: %w", err)
	}
	// All that a job controls arrives on standard input, so the limits are in time.
	in := &watched{w: pipe, failed: func() {}}
	fed := q.limits.impose(cmd.Process.Pid)
	if fed == nil {
		fed = feed(in)
	}
	if fed != nil && in.err == nil {
		stop()
	}
	_ = pipe.Close()
	err = cmd.Wait()
	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case out.err != nil:
		return out.err
	case fed != nil && (in.err == nil || err == nil):
		return fed
	case errors.As(err, &exit):
		// Paths are cut to start at the mirror's own folder.
		complaint := strings.ReplaceAll(strings.TrimSpace(string(stderr.text)), q.mirror.dir+"/", "")
		return &GitError{Command: args[0], Status: exit.ExitCode(), Stderr: complaint, unaided: q.isWhole()}
	}
	return err
}

func (q *Quarantine) isWhole() bool { return q.dir == filepath.Join(q.mirror.dir, "objects") }

func (q *Quarantine) environment() []string {
	// Relative paths cannot hold the colon that separates alternates.
	objects, _ := filepath.Rel(q.mirror.dir, q.dir)
	env := []string{
		"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "GIT_DIR=.", "GIT_OBJECT_DIRECTORY=" + objects,
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_ATTR_NOSYSTEM=1", "GIT_FLUSH=0",
		"GIT_ALLOC_LIMIT=" + strconv.FormatInt(q.limits.Memory, 10),
	}
	config := settings
	if !q.isWhole() {
		// Adopt syncs the few files that leave a quarantine.
		env = append(env, "GIT_ALTERNATE_OBJECT_DIRECTORIES=objects")
		config = append([]string{"core.fsync=none"}, config...)
	}
	for i, setting := range config {
		key, value, _ := strings.Cut(setting, "=")
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, key), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, value))
	}
	return append(env, "GIT_CONFIG_COUNT="+strconv.Itoa(len(config)))
}

// A watched writer remembers its failure.
type watched struct {
	w      io.Writer
	failed func()
	err    error
}

func (w *watched) Write(p []byte) (int, error) {
	n, err := w.w.Write(p)
	if err != nil {
		w.err = err
		w.failed()
	}
	return n, err
}

// A clipped writer keeps the first maxStderr bytes.
type clipped struct{ text []byte }

func (c *clipped) Write(p []byte) (int, error) {
	c.text = append(c.text, p[:min(len(p), maxStderr-len(c.text))]...)
	return len(p), nil
}
