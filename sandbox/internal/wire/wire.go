// Package wire is all that passes between a guest and its host.
//
// One byte stream joins the two, and no file descriptor and no shared memory crosses.
// In it, with package mux, the guest opens streams and names each one's purpose in its first byte.
package wire

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"jobpass/policy"
	"jobpass/sandbox"
)

// Where the guest finds the socket and itself.
const (
	Socket = sandbox.RunDir + "/host.sock"
	Binary = sandbox.BinDir + "/jobpass"
)

// Resolver is the address of the guest's name server.
const Resolver = "127.77.0.1"

// A Stream is the first byte of a stream.
type Stream byte

// The host takes any number of Gateway streams, one Standby at a time, and one of each other kind.
const (
	// Control carries JSON: a Start and then Orders in, and Events out.
	Control Stream = 'c'
	Gateway Stream = 'g'
	// Standby waits for one line with a Request, and answers with Agreed or Refused.
	Standby  Stream = 's'
	Terminal Stream = 't'
	Stdin    Stream = '0'
	Stdout   Stream = '1'
	Stderr   Stream = '2'
)

const (
	// StopGrace is the time between SIGTERM and SIGKILL after an order to stop.
	StopGrace = 500 * time.Millisecond
	// MaxAfterOutput is how much the guest keeps of what the command for afterwards prints.
	MaxAfterOutput = 1 << 20
	// MaxEvents is how many bytes of events the host reads from one guest.
	MaxEvents = 2 * MaxAfterOutput
)

// Start tells the guest what to run. Arguments and variables are bytes, since
// JSON would replace those that are not UTF-8.
type Start struct {
	Command Words
	Before  []Words
	After   Words
	Env     Words
	Path    Words
	// Watch, if set, lists the folders in which the command must write for After to run.
	// If it does not, IfUntouched runs.
	Watch       []string
	IfUntouched Words
	// Unwatched are files in those that no command can write, and whose times change with their links on the host.
	Unwatched Words
	// StartDir is where Command starts, below the workspace.
	StartDir []byte
	// WorkspaceReadOnly says that the workspace is not meant to be written.
	WorkspaceReadOnly bool
	// Image keeps the variables that the image gave the guest.
	Image  bool
	Listen []string

	// UID and GID are who the guest becomes if it starts as another user.
	UID, GID int
	// Filter is nil if the guest is to compile its own, with NoSetID.
	Filter  Filter
	NoSetID bool
	// Limits are those that the guest is to read back from its own cgroup, before anything else runs.
	Limits policy.Limits `json:",omitzero"`
	// Processes, if not zero, is the RLIMIT_NPROC to set.
	Processes int
	// KillAbove, if not zero, is the number of processes and threads past which the guest kills the command.
	KillAbove int
	// OwnKernel says that the sandbox runs on gVisor, where the guest stands in
	// for what that kernel lacks.
	OwnKernel bool
	// HostBootID is the host's [BootID], which the guest must not share if it has its own kernel.
	HostBootID string
	// OwnMemory says that the sandbox is a machine, so that only its kernel knows of a kill for memory.
	OwnMemory bool

	// Streams says what the command's three descriptors are: Terminal, a pipe that
	// they may share, or, if zero, the null device.
	Streams [3]Stream
	// Modes are the terminal's, or nil for the kernel's own. RawOutput turns off its changes to the output.
	Modes     *unix.Termios
	RawOutput bool
	Size      unix.Winsize
	// Suspendable asks for a report when the command stops, in place of continuing it.
	Suspendable bool
}

// A Request is what the host asks while the command runs. One field is set.
type Request struct {
	// Exec turns the stream into a link like the sandbox's own, on which one more command is started.
	Exec bool `json:",omitzero"`
	// Port joins the stream to that port on the sandbox's loopback.
	Port uint16 `json:",omitzero"`
	// Listen adds to Start.Listen.
	Listen []string `json:",omitzero"`
}

// The answers to a Request.
const (
	Agreed  = '+'
	Refused = '-'
)

// BootID tells the running kernel from any other. It is empty if the kernel has none.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
}

// OOMKills returns the kernel's count of the processes that it has killed for memory, to compare with a later one.
func OOMKills() string {
	text, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(text), "\noom_kill ")
	count, _, _ := strings.Cut(rest, "\n")
	return count
}

// Words is a list of strings that may hold any bytes.
type Words [][]byte

// Pack converts strings for the wire.
func Pack(list []string) Words {
	var words Words
	for _, s := range list {
		words = append(words, []byte(s))
	}
	return words
}

// Strings is the reverse of Pack.
func (w Words) Strings() []string {
	var list []string
	for _, word := range w {
		list = append(list, string(word))
	}
	return list
}

// An Order reaches the guest while it runs. One field is set.
type Order struct {
	Signal int           `json:",omitzero"`
	Size   *unix.Winsize `json:",omitzero"`
	// Stop ends the command, first with SIGTERM.
	Stop bool `json:",omitzero"`
	// Kill ends it at once, and leaves out the command for afterwards.
	Kill bool `json:",omitzero"`
	// Continue answers Event.Stopped.
	Continue bool `json:",omitzero"`
}

// An Event is the guest's report. One field is set. The guest sends Failed, or
// else Starting, Status and, if it was given a command for afterwards, After or Untouched.
type Event struct {
	// Stopped may come between Starting and Status. It counts the bytes that the terminal has been sent.
	Stopped   *int64          `json:",omitzero"`
	Failed    *sandbox.Error  `json:",omitzero"`
	Starting  bool            `json:",omitzero"`
	Status    *int            `json:",omitzero"`
	After     *sandbox.Output `json:",omitzero"`
	Untouched bool            `json:",omitzero"`
	// OutOfMemory may come with Status, if Start.OwnMemory or Start.Limits was set.
	OutOfMemory bool `json:",omitzero"`
}
