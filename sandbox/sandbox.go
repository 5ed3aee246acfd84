// Package sandbox describes the isolated place in which a job's command runs.
//
// Every [Backend] builds the same thing: a workspace, a home, a read-only system,
// a user without privileges, a system call filter, its own processes, network and
// terminal, and one socket to the host. The first process inside is the guest,
// which is this same program. It starts the command and carries its streams and
// connections over that socket.
//
// # Who owns what
//
// Started by an ordinary user, a sandbox is that user on the host. Started by
// root, it is [UnprivilegedID], and Run hands the workspace, the home, the temporary
// folders and the private git folder to that user first, following no link. A tree that
// is used in place never changes hands: what the sandbox writes there belongs to its owner.
package sandbox

import (
	"context"
	"io"
	"net"
	"os"

	"jobpass/policy"
)

// What a command finds inside every sandbox.
const (
	// WorkDir is the workspace, and the folder in which commands start by default.
	WorkDir = "/work"
	// HomeDir is the home folder.
	HomeDir = "/home/job"
	// RunDir is read-only and holds what jobpass provides.
	RunDir = "/run/jobpass"
	// BinDir holds jobpass, git-credential-jobpass and SignProgram, and comes first in PATH.
	BinDir = RunDir + "/bin"
	// SignProgram is the name under which jobpass signs commits for git.
	SignProgram = "jobpass-sign"
	// PrivateGitDir is where the private git folder goes if the .git of a tree in place is a file.
	PrivateGitDir = RunDir + "/git"
	// SystemPath is the PATH of a sandbox whose spec and image name none.
	SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// ProxyAddr is where the guest takes HTTP proxy connections. It is apart from
	// 127.0.0.1, where any port may stand for a forge on the host's loopback.
	ProxyAddr = "127.77.0.1:8471"
)

// UnprivilegedID is the user and group of a sandbox that root starts. It is not
// "nobody", whose other processes could read the sandbox's.
const UnprivilegedID = 65532

// A Backend builds sandboxes of one kind.
type Backend interface {
	// Name is what --backend calls it.
	Name() string
	Isolation() policy.Isolation
	// Check returns an [*Error] if the backend cannot run here with that image, or
	// without one if image is empty. It starts no process, so Run may still fail.
	Check(image string) error
	// Run returns when no process of the sandbox is left. Ending ctx stops the
	// command, with SIGTERM and then SIGKILL, which still yields a Result.
	// An error means that the command never ran, that the sandbox broke under it, or
	// that it was stopped because a disk that it writes to is nearly full.
	Run(ctx context.Context, spec *Spec) (Result, error)
}

// A Spec describes one sandbox.
type Spec struct {
	// Command is looked up in the sandbox's PATH.
	Command []string
	// StartDir is the folder below WorkDir in which Command starts. If the workspace lacks
	// it, it is made, and Stderr says so. Before and After run in WorkDir.
	StartDir string
	// Before lists commands, such as a clone, that run first in the same sandbox.
	// What they print goes to Stderr. If one fails, Run fails with its output
	// instead, and Command does not run. One that a signal stops is no failure.
	Before [][]string
	// After, if set, runs in the same sandbox once Command and all that it started
	// have ended, also after a cancellation. It lets the runner look at a workspace
	// without running git on the host. What it prints is the sandbox's word.
	// It has two minutes, or ten seconds from a cancellation, and a megabyte is kept.
	After []string
	// AfterOnlyIfWritten leaves After out if Command is sure to have written nothing in the
	// workspace, the home, Tmp and VarTmp. Of a tree in place, only PrivateGit counts.
	AfterOnlyIfWritten bool
	// IfUntouched, if set, runs where After is left out. What it prints is dropped.
	IfUntouched []string
	// Env holds NAME=value pairs. They travel over the socket, so that no process
	// on the host has them in its arguments or its environment. The sandbox sets
	// HOME, USER and LOGNAME unless they are here, and puts BinDir and Path before
	// the PATH given here, or else the image's or SystemPath.
	Env []string
	// Path lists folders for PATH, such as [Program.Path].
	Path []string

	// Dir is an existing folder that only the caller can enter. Run makes a folder
	// in it for the socket and the generated files, and removes that again.
	Dir string
	// Workspace and Home are the host folders shown, writable, at WorkDir and HomeDir.
	Workspace string
	Home      string
	// WorkspaceReadOnly shows Workspace and PrivateGit read-only, and leaves their owner alone, so
	// that another sandbox may be using them.
	WorkspaceReadOnly bool
	// Tmp and VarTmp are the host folders shown, writable, at /tmp and /var/tmp. Run lets
	// anyone write there, so they belong in Dir. Without one, that folder is in memory.
	// What an earlier job left in the way of a mount is renamed to NAME.moved-*.
	Tmp, VarTmp string
	// PrivateGit, if set, means that Workspace is the user's own tree. It names a
	// git folder that covers the tree's .git, be that a folder or, in a linked
	// worktree, a file. The folder needs no core.worktree, and must not be bare.
	PrivateGit string
	// TreeAt, if set, is where such a tree is shown, and WorkDir then leads there; see [TreePath].
	TreeAt string
	// Shared are files that have other names on the host, by their paths below PrivateGit or else
	// Workspace. They cannot be changed, linked, removed or renamed, though a folder above one can be moved.
	Shared []string
	// Kept are shown, writable, in KeptDir.
	Kept []KeptFolder
	// Mounts are host files and folders that are shown read-only at their own
	// paths, with the symbolic links that lead to them.
	Mounts []string
	// Forbidden are host paths, such as secrets and the state folder. Run fails if
	// a mount, a system folder or a tree used in place would show one.
	Forbidden []string
	// Hidden are real host paths, inside the workspace or a mount, that an empty and
	// read-only file or folder covers. That also puts a socket or a FIFO out of reach.
	// ReadOnly are real host paths inside the workspace that cannot be changed.
	// Neither kind can be removed or renamed, nor can a folder above one.
	Hidden, ReadOnly []string
	// Files are shown read-only. Those under RunDir cost no mount of their own.
	Files []File
	// Image is a container image to use in place of the host's system folders.
	Image string

	// Gateway serves one HTTP proxy connection from the sandbox. It is called on a
	// goroutine of its own. The connection has CloseWrite, and is closed when
	// Gateway returns or the sandbox ends.
	Gateway func(net.Conn)
	// Listen lists host:port pairs for tools that ignore proxy variables. Inside,
	// the host resolves to the guest, which opens each connection with "CONNECT
	// host:port". A host is a name, "*.suffix" or a loopback address; any other
	// address is reached through the proxy alone.
	Listen []string

	// Limits must bind, or Run fails. With or without them, the sandbox is the first to be
	// killed for memory, and its processes and its folders in memory are bounded.
	Limits policy.Limits

	// The command's streams; nil is an empty or discarding one. The sandbox never
	// holds them: for each that is a terminal it gets its own terminal, which
	// follows the window's size, and for each other a pipe. Escape sequences that reach
	// beyond the screen, as to the clipboard, are kept from a terminal.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Signals are passed on to the command's process group.
	Signals <-chan os.Signal
	// Suspend, if set, is called when the user has typed Ctrl-Z and the command has stopped. Until it
	// returns, the terminal is the user's again and every process of the sandbox is stopped.
	Suspend func()
	// Running, if set, is called with the way in once Command has started. It must not wait.
	Running func(Inside)

	// Hold, if it is a file, stays open on the host until no process of the sandbox is left,
	// even if the caller is killed. Whoever reads the other end of a pipe learns so.
	Hold io.Writer

	// Guest is the path of the jobpass binary. The default is the running program.
	Guest string
}

// A File is made for one sandbox, such as a bundle of CA certificates.
type File struct {
	// Path is absolute, and outside the workspace and the home.
	Path string
	Data []byte
}

// A Result says how a command ended.
type Result struct {
	// Started is false only if the command is known not to have run. It is valid
	// with an error too.
	Started bool
	// Status is as a shell reports it: 128 plus the number of a fatal signal, 126
	// if the command could not be run and 127 if it was not found. For those two
	// the reason is already on Stderr.
	Status int
	// OutOfMemory reports that the memory limit killed a process or, without a limit, that
	// the command was killed when the machine ran out.
	OutOfMemory bool
	// ClipboardDropped reports that a sequence for the clipboard was kept from the terminal.
	ClipboardDropped bool
	// After is nil unless Spec.After ran to its end.
	After *Output
	// Untouched reports that Spec.AfterOnlyIfWritten left Spec.After out.
	Untouched bool
}

// Output is the status and the standard output of a command.
type Output struct {
	Status int
	Stdout []byte
}

// An Error says why there is no sandbox, and what to do about it.
type Error struct {
	Cause string
	Fix   string
}

func (e *Error) Error() string { return e.Cause + "; " + e.Fix }
