//go:build linux

// Package bwrap makes sandboxes from the host's own system folders with bubblewrap.
//
// For an ordinary user, bubblewrap works in a user namespace. For root it needs
// none: it builds the sandbox, and the guest then becomes an unprivileged user.
package bwrap

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"jobpass/policy"
	"jobpass/sandbox"
	"jobpass/sandbox/internal/host"
	"jobpass/sandbox/internal/hostfs"
)

var diagnoses = []host.Diagnosis{
	{
		Signs: []string{"RTM_NEWADDR", "RTM_NEWLINK", "setting up uid map: Permission denied"},
		Cause: "AppArmor restricts user namespaces, as it does on Ubuntu 24.04",
		Fix: `install the per-program profile that comes with jobpass (deploy/apparmor/jobpass, ` +
			`or from the package /usr/share/jobpass/apparmor/jobpass) in /etc/apparmor.d, ` +
			`keep jobpass in /usr/bin or /usr/local/bin, ` +
			`and run "sudo apparmor_parser -r /etc/apparmor.d/jobpass"`,
	},
	{
		Signs: []string{"Can't mount proc"},
		Cause: "jobpass seems to run in a container that masks parts of /proc, " +
			"so the sandbox cannot have a process list of its own",
		Fix: `start that container with "--security-opt systempaths=unconfined" (Docker), ` +
			`"--security-opt unmask=ALL" (Podman) or "procMount: Unmasked" (Kubernetes), or run jobpass outside it`,
	},
	{
		Signs: []string{"new namespace", "Failed to make / slave", "pivot_root"},
		Cause: "this process may not create namespaces",
		Fix: "allow user namespaces (the sysctls user.max_user_namespaces and " +
			"kernel.unprivileged_userns_clone; under AppArmor, the profile deploy/apparmor/jobpass; " +
			"in a container, its seccomp profile), or use --backend container",
	},
	{
		Signs: []string{"ip_unprivileged_port_start"},
		Cause: "the sandbox cannot be allowed to listen on its own ports 53, 80 and 443",
		Fix: "if a security module confines bwrap, install the profile deploy/apparmor/jobpass; " +
			"otherwise use --backend container",
	},
}

// Backend is the "bwrap" backend.
type Backend struct{}

// Name implements [sandbox.Backend].
func (Backend) Name() string { return "bwrap" }

// Isolation implements [sandbox.Backend].
func (Backend) Isolation() policy.Isolation { return policy.IsolationProcess }

// Check implements [sandbox.Backend].
func (Backend) Check(image string) error {
	_, err := find(image, "")
	return err
}

func find(image, workspace string) (string, error) {
	if image != "" {
		return "", &sandbox.Error{
			Cause: "bwrap runs on the host's system folders, not on an image",
			Fix:   "leave out --image, or use --backend container",
		}
	}
	program, err := hostfs.LookPath("bwrap", workspace)
	if err != nil {
		return "", &sandbox.Error{
			Cause: "bwrap is not in PATH",
			Fix:   `install bubblewrap, as with "sudo apt-get install bubblewrap"`,
		}
	}
	return program, nil
}

// Run implements [sandbox.Backend].
func (Backend) Run(ctx context.Context, spec *sandbox.Spec) (sandbox.Result, error) {
	program, err := find(spec.Image, spec.Workspace)
	if err != nil {
		return sandbox.Result{}, err
	}
	box, err := host.New(spec, true)
	if err != nil {
		return sandbox.Result{}, err
	}
	defer box.Close()
	zero, err := pipeOf("0")
	if err != nil {
		return sandbox.Result{}, err
	}
	defer zero.Close()
	files, copies := []*os.File{zero}, box.TakeSmallFiles()
	for _, small := range copies {
		defer small.Close()
		files = append(files, small.File)
	}
	return box.Run(ctx, &host.Engine{
		Args: append([]string{program}, arguments(box, copies, takesSize(program))...), Files: files,
		Limits: box.Limits, OwnUsers: os.Geteuid() != 0, Diagnoses: diagnoses,
	})
}

// takesSize reports whether bubblewrap has the option --size, which came with version 0.7.
// Looking for its name is quicker than running the program. Without it, the kernel's bound holds.
func takesSize(program string) bool {
	binary, _ := os.ReadFile(program)
	return bytes.Contains(binary, []byte("--size\x00"))
}

// arguments expects the text "0" at descriptor 3, and the copies at those that follow.
func arguments(box *host.Sandbox, copies []host.SmallFile, sized bool) []string {
	args := append(Isolate(),
		"--proc", "/proc", "--dev", "/dev",
		// This setting is the new network namespace's own. It lets the guest listen on
		// low ports without a capability.
		"--file", "3", "/proc/sys/net/ipv4/ip_unprivileged_port_start",
	)
	for _, dir := range box.Scratch() {
		if sized {
			args = append(args, "--size", strconv.FormatInt(box.Defaults.Scratch, 10))
		}
		args = append(args, "--perms", "1777", "--tmpfs", dir)
	}
	for i, small := range copies {
		args = append(args, "--dir", filepath.Dir(small.Name()),
			"--perms", fmt.Sprintf("%04o", small.Mode), "--file", strconv.Itoa(4+i), small.Name())
	}
	args = append(args, Show(box, "")...)
	// In a writable /proc, a job could lower the score that makes it the first to be killed for memory.
	for _, dir := range []string{"/", "/dev", "/proc"} {
		args = append(args, "--remount-ro", dir)
	}
	return append(append(args, "--"), host.Guest()...)
}

// pipeOf returns a file from which text can be read.
func pipeOf(text string) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	_, err = w.WriteString(text)
	return r, err
}
