//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"jobpass/internal/safetext"
)

// The statuses that a shell gives.
const (
	cannotRun = 126
	notFound  = 127
	signalled = 128
)

var errNotFound = errors.New("command not found")

// A command is one that the guest starts, in a session of its own.
type command struct {
	args, env []string
	files     [3]*os.File
	// terminal, unless it is negative, is the index of the file that becomes the controlling terminal.
	terminal int
	// needsLeader has a [Lead] process start the command, so that Ctrl-Z can stop it.
	needsLeader bool

	// child is the guest's own child, and group the command's process group. Both are zero unless it runs.
	child, group atomic.Int32
	// started is closed once a command that joins the job has been started. stopped says that
	// the command has stopped, and ended takes its status.
	started, stopped chan struct{}
	ended            chan int
}

func newCommand(args []string, files [3]*os.File, terminal int) *command {
	return &command{
		args: args, files: files, terminal: terminal,
		started: make(chan struct{}), stopped: make(chan struct{}, 1), ended: make(chan int, 1),
	}
}

// start returns the guest's new child, or zero if the command has ended already.
func (c *command) start() int {
	session := &syscall.SysProcAttr{Setsid: true, Setctty: c.terminal >= 0, Ctty: max(c.terminal, 0)}
	var child, group, status int
	if c.needsLeader {
		child, group, status = c.startLeader(session)
	} else {
		child, status = spawn(c.args, c.env, c.files, session)
		group = child
	}
	if child == 0 {
		c.ended <- status
	}
	c.child.Store(int32(child))
	c.group.Store(int32(group))
	return child
}

// note takes what wait said of the child, and reports whether that has ended.
func (c *command) note(ws syscall.WaitStatus) bool {
	if ws.Stopped() {
		select {
		case c.stopped <- struct{}{}:
		default:
		}
		return false
	}
	c.child.Store(0)
	c.group.Store(0)
	c.ended <- statusOf(ws)
	return true
}

func statusOf(ws syscall.WaitStatus) int {
	if ws.Signaled() {
		return signalled + int(ws.Signal())
	}
	return ws.ExitStatus()
}

// signal signals the command's process group, if the command runs.
func (c *command) signal(sig syscall.Signal) {
	if group := int(c.group.Load()); group > 1 {
		_ = syscall.Kill(-group, sig)
	}
}

// signalTerminal signals the terminal's foreground group or, if that is not known, the command's.
func (c *command) signalTerminal(group int, sig syscall.Signal) {
	own := int(c.group.Load())
	isOwn := group <= 1 || group == own
	switch {
	case isOwn && sig == syscall.SIGTSTP:
		// No shell would continue the command's own group, and so Linux too would not stop it.
	case group > 1 && own != 0:
		_ = syscall.Kill(-group, sig)
	default:
		c.signal(sig)
	}
}

// resume continues a command that has stopped, and then its leader.
func (c *command) resume() {
	c.signal(syscall.SIGCONT)
	if child := int(c.child.Load()); c.needsLeader && child > 1 {
		_ = syscall.Kill(child, syscall.SIGCONT)
	}
}

// spawn starts a program as a shell would. It returns the process, or else says why not and returns a status.
func spawn(args, env []string, files [3]*os.File, sys *syscall.SysProcAttr) (pid, status int) {
	attr := &syscall.ProcAttr{Env: env, Files: []uintptr{files[0].Fd(), files[1].Fd(), files[2].Fd()}, Sys: sys}
	path, err := lookPath(args[0], env)
	if err == nil {
		pid, err = syscall.ForkExec(path, args, attr)
	}
	if errors.Is(err, syscall.ENOEXEC) {
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attr)
	}
	switch name := safetext.Line(args[0]); {
	case err == nil:
		return pid, 0
	case errors.Is(err, errNotFound) && len(args) == 1 && strings.Contains(name, " "):
		fmt.Fprintf(files[2], "jobpass: %s: command not found in the sandbox; "+
			"give a command and its arguments as separate words, or put sh -c before the quoted line\n", name)
		return 0, notFound
	case errors.Is(err, errNotFound) && strings.Contains(name, "/") && !filepath.IsAbs(name):
		fmt.Fprintf(files[2], "jobpass: %s: command not found in the job's workspace; "+
			"add it to the repository, or give its absolute path\n", name)
		return 0, notFound
	case errors.Is(err, errNotFound):
		fmt.Fprintf(files[2], "jobpass: %s: command not found in the sandbox; "+
			"install it, or show its folder with --mount\n", name)
		if slices.Contains(args, "--") {
			fmt.Fprintf(files[2], "jobpass: if %q is part of a flag's value, put that whole value in quotes\n", name)
		}
		return 0, notFound
	case errors.Is(err, syscall.ENOENT):
		fmt.Fprintf(files[2], "jobpass: %s: its interpreter was not found in the sandbox; show it with --mount\n", name)
		return 0, notFound
	default:
		fmt.Fprintf(files[2], "jobpass: %s: cannot be run by the sandbox's user (%d): %v\n", name, os.Getuid(), err)
		return 0, cannotRun
	}
}

func lookPath(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		if _, err := os.Stat(name); errors.Is(err, os.ErrNotExist) {
			return "", errNotFound
		}
		return name, nil
	}
	err := errNotFound
	for _, dir := range filepath.SplitList(variable(env, "PATH")) {
		file := filepath.Join(dir, name)
		if info, statErr := os.Stat(file); statErr != nil || info.IsDir() {
			continue
		}
		if err = unix.Access(file, unix.X_OK); err == nil {
			return file, nil
		}
	}
	return "", err
}
