package host

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"jobpass/sandbox"
	"jobpass/sandbox/internal/hostfs"
)

// showShared mounts each of the spec's Shared files on itself, read-only. No name can be made
// for a file on another mount than its own, so that is the sandbox's only way to it.
func (box *Sandbox) showShared() error {
	own := hostfs.Locate(cmp.Or(box.Spec.PrivateGit, box.Spec.Workspace)).Path
	inside := box.WorkDir()
	for _, bind := range box.binds {
		if box.Spec.PrivateGit != "" && bind.Source == box.Spec.PrivateGit {
			inside = bind.Target
		}
	}
	for _, name := range box.Spec.Shared {
		source := filepath.Join(own, name)
		info, err := coverable(source)
		if err == nil && (!filepath.IsLocal(name) || !info.Mode().IsRegular()) {
			err = errors.New("it is no plain file of the workspace")
		}
		if err != nil {
			return &sandbox.Error{Cause: fmt.Sprintf("cannot keep %q read-only: %v", source, err), Fix: "try again"}
		}
		target := filepath.Join(inside, name)
		box.binds, box.shared = append(box.binds, Bind{Source: source, Target: target}), append(box.shared, target)
	}
	return nil
}
