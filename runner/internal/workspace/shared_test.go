package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"jobpass/internal/testbed"
)

func TestASharedFileIsFoundUnderAnyName(t *testing.T) {
	t.Parallel()
	w, err := Store{testbed.TempDir(t)}.Create("job")
	if err != nil {
		t.Fatal(err)
	}
	defer w.Keep()
	outside := filepath.Join(w.Dir, "outside")
	pack, renamed := filepath.Join(w.Work(), "pack"), filepath.Join(w.Work(), "renamed")
	err = errors.Join(os.WriteFile(outside, []byte("x"), 0o500), os.Link(outside, pack), w.Share("pack"))
	if err != nil {
		t.Fatal(err)
	}
	if readOnly, err := w.GuardShared(); err != nil || !slices.Equal(readOnly, []string{"pack"}) {
		t.Errorf("in its place, %v are read-only, and the error is %v", readOnly, err)
	}
	if err := os.Rename(pack, renamed); err != nil {
		t.Fatal(err)
	}
	if _, err := w.GuardShared(); err != nil {
		t.Fatal(err)
	}
	shared, _ := os.Stat(outside)
	own, err := os.Stat(renamed)
	if err != nil || os.SameFile(shared, own) || own.Size() != shared.Size() || own.Mode() != shared.Mode() {
		t.Errorf("the renamed file is no copy: %v", err)
	}
}
