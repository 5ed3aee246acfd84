package host

import (
	"context"
	"errors"
	"net"
	"slices"
	"syscall"
	"time"

	"jobpass/policy"
	"jobpass/sandbox"
	"jobpass/sandbox/internal/cgroup"
	"jobpass/sandbox/internal/wire"
)

// startTimeout bounds the time from launching an engine to hearing from the guest.
const startTimeout = 2 * time.Minute

var errGarbled = &sandbox.Error{
	Cause: "the sandbox was destroyed, since it sent the host what is no part of their protocol",
	Fix:   `if the job is not to blame, run "jobpass doctor"`,
}

// An instance is a sandbox while it runs.
type instance struct {
	*Sandbox
	link   *link
	stdio  *stdio
	engine *process
	// guestPID returns the host's number for the guest or, if that is out of sight, for a process in its cgroup.
	guestPID func() (int, error)
	// place is the guest's cgroup, if there are limits.
	place cgroup.Place
	disks *diskWatch
}

// Run launches the engine and serves the guest until the sandbox is gone.
func (box *Sandbox) Run(ctx context.Context, e *Engine) (result sandbox.Result, err error) {
	inst := &instance{Sandbox: box, link: newLink(box.Spec.Gateway)}
	defer inst.link.close()
	if err := inst.connect(e); err != nil {
		return result, err
	}
	defer e.Stdio.Close()
	if inst.stdio, err = newStdio(box.Spec); err != nil {
		return result, err
	}
	killsBefore := wire.OOMKills()
	if inst.engine, err = box.launch(e); err != nil {
		inst.disconnect()
		return result, err
	}
	defer inst.engine.group.Remove()
	e.Stdio.Close()

	inst.disks = box.watchDisks()
	result, err = inst.serve(ctx)
	// An engine removes its cgroup as it exits.
	if e.OutOfMemoryStatus == 0 && !e.Apart {
		result.OutOfMemory, _ = inst.place.Killed()
	}
	switch {
	case errors.Is(err, errOverdue):
		inst.engine.destroy()
		err = nil
	case errors.Is(err, errLost) && inst.link.garbled():
		inst.engine.destroy()
		err = errGarbled
	}
	inst.disconnect()
	inst.engine.wait()
	result.ClipboardDropped = inst.stdio.clipboardDropped()
	if full := inst.disks.end(); full != nil {
		result.After, result.Untouched = nil, false
		return result, full
	}
	// Without a cgroup there is only the machine's count, so it takes a death that nobody ordered as well.
	machineRanOut := func() bool {
		return box.Spec.Limits.Memory == 0 && ctx.Err() == nil && wire.OOMKills() != killsBefore
	}
	if !errors.Is(err, errLost) {
		result.OutOfMemory = result.OutOfMemory || (result.Status == signalled(syscall.SIGKILL) && machineRanOut())
		return result, err
	}
	killed, known := inst.place.Killed()
	perhapsKilled := !known && inst.engine.killed()
	passedLimit := box.Spec.Limits.Memory > 0 && (result.OutOfMemory || killed || perhapsKilled)
	if passedLimit || inst.engine.ranOutOfMemory() || (inst.engine.killed() && machineRanOut()) {
		result.Status, result.OutOfMemory = signalled(syscall.SIGKILL), true
		return result, nil
	}
	return result, inst.engine.explain(result.Started, box.Spec.Limits)
}

// disconnect closes every connection, on which the guest exits, and gives the streams back.
func (inst *instance) disconnect() {
	inst.link.close()
	inst.stdio.close()
}

func (inst *instance) serve(ctx context.Context) (sandbox.Result, error) {
	start, err := inst.instructions()
	if err != nil {
		return sandbox.Result{}, err
	}
	var control net.Conn
	select {
	case control = <-inst.link.once[wire.Control]:
	case <-inst.link.lost:
		return sandbox.Result{}, errLost
	case <-inst.engine.exited:
		return sandbox.Result{}, errLost
	case <-time.After(startTimeout):
		return sandbox.Result{}, errLost
	case <-ctx.Done():
		return sandbox.Result{Status: signalled(syscall.SIGTERM)}, nil
	case sig := <-inst.Spec.Signals:
		return sandbox.Result{Status: signalled(sig)}, nil
	}
	if err := inst.checkLimits(); err != nil {
		return sandbox.Result{}, err
	}
	// A container engine and runsc set the score themselves.
	if pid, err := inst.guestPID(); err == nil && inst.Spec.Image == "" && !inst.engine.OwnKernel {
		raiseOOMScore(pid)
	}
	s := &session{spec: inst.Spec, control: control, diskFull: inst.disks.full.Done()}
	if running := inst.Spec.Running; running != nil {
		s.running = func() { running(inst.link) }
	}
	return s.run(ctx, inst.link, inst.stdio, start)
}

func (inst *instance) instructions() (_ *wire.Start, err error) {
	spec := inst.Spec
	start := &wire.Start{
		Command: wire.Pack(spec.Command), After: wire.Pack(spec.After), Env: wire.Pack(spec.Env),
		IfUntouched: wire.Pack(spec.IfUntouched), Unwatched: wire.Pack(inst.shared),
		StartDir: []byte(spec.StartDir), WorkspaceReadOnly: spec.WorkspaceReadOnly,
		Path: wire.Pack(spec.Path), Image: spec.Image != "", Listen: spec.Listen,
		UID: inst.UID, GID: inst.GID, Processes: inst.processRlimit(), OwnKernel: inst.engine.OwnKernel,
		OwnMemory: inst.engine.OutOfMemoryStatus != 0,
	}
	if inst.engine.Apart {
		start.NoSetID, start.Limits = inst.WritesAsRoot(), inst.Limits
	} else if start.Filter, err = compileFilter(inst.WritesAsRoot()); err != nil {
		return nil, err
	}
	if start.OwnKernel {
		start.HostBootID = wire.BootID()
	} else if start.Processes > inst.Defaults.Processes {
		start.KillAbove = inst.Defaults.Processes
	}
	for _, bind := range inst.binds {
		clone := spec.PrivateGit == "" && bind.Target == sandbox.WorkDir
		own := slices.Contains([]string{spec.PrivateGit, spec.Home, spec.Tmp, spec.VarTmp}, bind.Source)
		if spec.AfterOnlyIfWritten && bind.Writable && (clone || own) {
			start.Watch = append(start.Watch, bind.Target)
		}
	}
	for _, command := range spec.Before {
		start.Before = append(start.Before, wire.Pack(command))
	}
	return start, nil
}

// checkLimits asks the kernel whether the limits bind, before anything runs inside.
func (inst *instance) checkLimits() error {
	if inst.Limits == (policy.Limits{}) || inst.engine.Apart {
		return nil
	}
	pid, err := inst.guestPID()
	if err == nil {
		inst.place, err = cgroup.Of(pid)
	}
	return inst.place.Check(inst.Limits, err)
}
