//go:build linux

package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"jobpass/internal/duplex"
	"jobpass/sandbox"
	"jobpass/sandbox/internal/cgroup"
	"jobpass/sandbox/internal/mux"
	"jobpass/sandbox/internal/wire"
)

// maxSetupOutput is how much of a failed set-up command's output is reported.
const maxSetupOutput = 16 << 10

// Run is [Serve] over the sandbox's socket.
func Run() error {
	return Serve(func() (io.ReadWriteCloser, error) { return net.Dial("unix", wire.Socket) })
}

// Serve serves the host over the byte stream that connect returns, until the host hangs up,
// and then exits the process. It returns only if there is no host to report to.
func Serve(connect func() (io.ReadWriteCloser, error)) error {
	// The guest signals every process that it can see, which only a sandbox's
	// first process may do.
	if os.Getpid() != 1 {
		return errors.New(`the guest runs only as the first process of a sandbox; use "jobpass run"`)
	}
	// Capabilities belong to a thread, so one thread drops them and starts every command.
	runtime.LockOSThread()
	runtime.GOMAXPROCS(2)
	// Caught, not ignored: a command would inherit the ignoring.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)

	carrier, err := connect()
	if err != nil {
		return fmt.Errorf("the guest cannot reach its host: %w", err)
	}
	g := &guest{host: host{mux.NewGuest(carrier)}, shell: newShell()}
	orders, report, err := g.host.greet(&g.start)
	if err != nil {
		return err
	}
	g.report = report

	err = g.prepare()
	go g.obey(orders)
	if err == nil {
		err = g.work()
	}
	if err != nil {
		failure, ok := errors.AsType[*sandbox.Error](err)
		if !ok {
			failure = &sandbox.Error{
				Cause: "the sandbox could not be set up: " + err.Error(),
				Fix:   `run "jobpass doctor"`,
			}
		}
		g.report(wire.Event{Failed: failure})
	}
	select {}
}

type guest struct {
	host    host
	start   wire.Start
	report  func(wire.Event)
	network *network
	// place is the cgroup of a guest that reads its own limits back.
	place cgroup.Place
	// job is the job's own command.
	job     *attended
	streams *streams
	// killed is set once the host wants nothing more to run.
	killed atomic.Bool
	// crowded is set once the command has been killed for the number of its processes.
	crowded atomic.Bool
	*shell
}

// A host is the other end of the guest's one byte stream.
type host struct{ *mux.Guest }

func (h host) dial(kind wire.Stream) (*mux.Stream, error) {
	stream, err := h.Open()
	if err != nil {
		return nil, err
	}
	if _, err := stream.Write([]byte{byte(kind)}); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

// greet opens the control stream, and reads what the host wants to run.
func (h host) greet(start *wire.Start) (orders *json.Decoder, report func(wire.Event), _ error) {
	control, err := h.dial(wire.Control)
	if err != nil {
		return nil, nil, fmt.Errorf("the guest cannot reach its host: %w", err)
	}
	orders, events := json.NewDecoder(control), json.NewEncoder(control)
	if err := orders.Decode(start); err != nil {
		return nil, nil, fmt.Errorf("the guest got no command from its host: %w", err)
	}
	// Whoever reads the orders notices a host that is gone.
	return orders, func(e wire.Event) { _ = events.Encode(e) }, nil
}

func (g *guest) prepare() error {
	// An engine runs whatever is installed under the name runsc, and the record says "kernel".
	if id := g.start.HostBootID; id != "" && id == wire.BootID() {
		return &sandbox.Error{
			Cause: "the sandbox runs on the host's kernel, and not on gVisor's",
			Fix:   "check that the runtime called runsc is gVisor",
		}
	}
	if err := g.checkLimits(); err != nil {
		return err
	}
	if err := confine(&g.start); err != nil {
		return err
	}
	writable := []string{sandbox.HomeDir}
	if !g.start.WorkspaceReadOnly {
		writable = append(writable, sandbox.WorkDir)
	}
	for _, dir := range writable {
		if err := unix.Access(dir, unix.W_OK|unix.X_OK); err != nil {
			return &sandbox.Error{
				Cause: fmt.Sprintf("user %d cannot write to %s in the sandbox (%v)", os.Getuid(), dir, err),
				Fix: "make the folder writable for its owner, " +
					"and use an engine that does not remap users, as rootless Docker does",
			}
		}
	}
	if err := os.Chdir(sandbox.WorkDir); err != nil {
		return err
	}
	g.env = environment(&g.start, os.Environ())
	if _, err := lookPath("git", g.env); err != nil {
		if g.start.Image {
			return &sandbox.Error{
				Cause: "the image has no git in its PATH",
				Fix:   "install git in the image, or name another with --image",
			}
		}
		return &sandbox.Error{Cause: "there is no git in the sandbox's PATH", Fix: "install git"}
	}
	var err error
	toGateway := func() (duplex.Conn, error) { return g.host.dial(wire.Gateway) }
	if g.network, err = listen(g.start.Listen, toGateway); err != nil {
		return err
	}
	if g.job, err = attend(g.host, &g.start, g.report); err == nil {
		g.streams = g.job.streams
	}
	return err
}

func (g *guest) obey(orders *json.Decoder) {
	for {
		var order wire.Order
		switch err := orders.Decode(&order); {
		case err != nil:
			os.Exit(0)
		case order.Stop:
			g.stop()
		case order.Kill:
			g.killed.Store(true)
			g.signalEveryone(syscall.SIGKILL)
		case order.Signal != 0:
			g.signal(syscall.Signal(order.Signal))
		case g.job == nil:
		case order.Continue:
			g.wake()
			g.job.resume()
		case order.Size != nil:
			g.job.resize(order.Size)
		}
	}
}

func (g *guest) work() error {
	for _, words := range g.start.Before {
		out, err := g.capture(words.Strings(), maxSetupOutput, true)
		if err != nil {
			return err
		}
		if out.Status != 0 {
			silent := fmt.Sprintf("%s ended with status %d while setting up the sandbox", words[0], out.Status)
			said := strings.TrimSpace(string(out.Stdout))
			return &sandbox.Error{Cause: cmp.Or(said, silent), Fix: "the command did not run"}
		}
		_, _ = g.streams.files[2].Write(out.Stdout)
	}
	if err := g.enterStartDir(); err != nil {
		return err
	}
	var mark *writeMark
	if len(g.start.Watch) > 0 {
		mark = markWrites(g.start.Unwatched.Strings())
	}
	g.report(wire.Event{Starting: true})
	if g.start.KillAbove > 0 {
		go g.killIfCrowded(g.start.KillAbove)
	}
	go g.takeRequests()
	stopWatching := g.job.watchStops(func() bool { return !g.job.suspendable || g.sleep() })
	status := g.run(g.job.command, g.joining)
	stopWatching()
	g.finish()
	if g.crowded.Load() {
		fmt.Fprintf(g.streams.files[2],
			"jobpass: the command was killed for having more than %d processes and threads; "+
				"if it needs them, set the policy's limits.pids\n", g.start.KillAbove)
	}
	g.job.finish()
	g.report(wire.Event{Status: &status, OutOfMemory: g.ranOutOfMemory()})
	if err := g.changeDir(sandbox.WorkDir); err != nil {
		return err
	}

	if len(g.start.After) == 0 || g.killed.Load() {
		return nil
	}
	if mark.untouched(g.start.Watch) {
		if len(g.start.IfUntouched) > 0 {
			if _, err := g.capture(g.start.IfUntouched.Strings(), 0, false); err != nil {
				return err
			}
		}
		g.report(wire.Event{Untouched: true})
		return nil
	}
	out, err := g.capture(g.start.After.Strings(), wire.MaxAfterOutput, false)
	if err == nil {
		g.report(wire.Event{After: out})
	}
	return err
}

// environment returns the command's variables. Of the guest's own, only an image's count.
func environment(start *wire.Start, own []string) []string {
	values := map[string]string{"PATH": sandbox.SystemPath}
	for _, pair := range own {
		if name, value, _ := strings.Cut(pair, "="); start.Image && value != "" {
			values[name] = value
		}
	}
	values["HOME"], values["USER"], values["LOGNAME"], values["PWD"] = sandbox.HomeDir, "job", "job", sandbox.WorkDir
	for _, pair := range start.Env.Strings() {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	folders := slices.Concat([]string{sandbox.BinDir}, start.Path.Strings(), []string{values["PATH"]})
	values["PATH"] = strings.Join(folders, ":")
	var env []string
	for name, value := range values {
		env = append(env, name+"="+value)
	}
	slices.Sort(env)
	return env
}
