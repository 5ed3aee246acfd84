//go:build linux

package host

import (
	"io/fs"
	"slices"
	"testing"
)

func TestASmallFileIsCopiedUnlessItIsACover(t *testing.T) {
	file := Bind{Source: "/etc/passwd", Target: "/etc/passwd"}
	others := []Bind{
		{Source: "/etc", Target: "/etc"}, {Source: "/etc/passwd", Target: "/etc/elsewhere"},
		{Source: "/bin/sh", Target: "/bin/sh"},
	}
	box := &Sandbox{binds: append([]Bind{file}, others...)}
	taken := box.TakeSmallFiles()
	if len(taken) != 1 || taken[0].Name() != file.Target || !slices.Equal(box.binds, others) {
		t.Fatalf("took %v, and left %v", taken, box.binds)
	}
	must(t, taken[0].Close())

	box = &Sandbox{binds: []Bind{file}, covered: map[string]fs.FileMode{file.Target: 0o644}}
	if taken := box.TakeSmallFiles(); len(taken) > 0 || len(box.binds) != 1 {
		t.Errorf("a read-only cover became a copy, which the tree's own file would hide")
	}
}
