//go:build linux

package bwrap

import (
	"os"
	"path/filepath"
	"slices"

	"jobpass/sandbox/internal/host"
)

// The parts in this file also make the microVM's jail.

// Find returns the path of bubblewrap.
func Find(workspace string) (string, error) { return find("", workspace) }

// Diagnoses explain what bubblewrap prints when it fails.
func Diagnoses() []host.Diagnosis { return slices.Clone(diagnoses) }

// Isolate returns the arguments that give the first process namespaces of its own, and no privilege to keep.
func Isolate() []string {
	// The engine has a session of its own already, and the guest must stay in its process
	// group to be killed: root's bubblewrap cannot signal a guest that has changed user.
	args := []string{
		"--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try",
		"--hostname", host.Hostname, "--as-pid-1", "--die-with-parent", "--clearenv", "--cap-drop", "ALL",
	}
	if os.Geteuid() != 0 {
		return append(args, "--unshare-user")
	}
	// The guest needs these to give up root, which takes them from it.
	return append(args, "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP")
}

// Show returns the arguments that make the sandbox's mounts and links below root, which is empty for "/".
func Show(box *host.Sandbox, root string) (args []string) {
	// Left to itself, bubblewrap would make the folders above a mount private to root.
	var made string
	add := func(target string, option ...string) {
		if dir := filepath.Dir(root + target); dir != made {
			args, made = append(args, "--dir", dir), dir
		}
		args = append(append(args, option...), root+target)
	}
	// Linux renames no folder that is a mount point anywhere in the namespace. These
	// mounts end up beneath the workspace, so they are in the way of nothing else.
	if pins := box.Pins(); len(pins) > 0 {
		add(box.WorkDir(), "--ro-bind", box.Spec.Workspace)
		for _, dir := range pins {
			args = append(args, "--tmpfs", root+dir)
		}
	}
	for _, m := range box.Mounts() {
		switch {
		case m.Source == "":
			add(m.Target, "--tmpfs")
		case m.Writable:
			add(m.Target, "--bind", m.Source)
		default:
			add(m.Target, "--ro-bind", m.Source)
		}
	}
	for _, link := range box.Links {
		add(link.Path, "--symlink", link.Target)
	}
	for _, dir := range box.Masks {
		args = append(args, "--remount-ro", root+dir)
	}
	return args
}
