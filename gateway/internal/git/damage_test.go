package git

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"jobpass/internal/testbed"
)

// rewrite changes a file in place.
func (f *forge) rewrite(path string, change func([]byte)) {
	f.Helper()
	data, err := os.ReadFile(path)
	if err == nil {
		err = os.Chmod(path, 0o600)
	}
	if err == nil {
		change(data)
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		f.Fatal(err)
	}
}

func (f *forge) awaitIdleMirror() {
	testbed.Eventually(f.T, "the push to be done with", func() bool { return len(f.inMirrors("tmp/*")) == 0 })
}

func TestADamagedMirrorIsRebuiltWithinThePush(t *testing.T) {
	a := newForge(t).working()
	empty := func(path string) error { return os.WriteFile(path, []byte("PACK"), 0o600) }
	for _, c := range []struct {
		files  string
		damage func(string) error
	}{
		{"objects/pack/*.pack", os.Remove},
		{"objects/pack/*.pack", empty},
		{"config", empty},
		{"tips", os.RemoveAll},
	} {
		a.commit(files{"a": noise(8)})
		a.pushes()
		a.awaitIdleMirror()
		for _, path := range a.inMirrors(c.files) {
			if err := os.Chmod(path, 0o700); err != nil || c.damage(path) != nil {
				t.Fatal("cannot damage", path)
			}
		}
	}
	a.commit(files{"a": noise(8)})
	a.pushes()
}

// With this damage, git takes an old tree of the base's for its present one.
func TestADamagedIndexLetsNoOldWorkflowThrough(t *testing.T) {
	f := newForge(t)
	old := f.repo.Tip("main")
	f.repo.Commit("main", "Fix an injection", files{workflow: "on: pull_request\n"})
	a := f.working()
	oldTree, tree := a.git("rev-parse", old+"^{tree}"), a.git("rev-parse", "HEAD^{tree}")
	a.git("reset", "-q", "--hard", old)
	a.commit(files{"a": "1"})
	a.refused("content.protected")
	a.awaitIdleMirror()
	f.rewrite(f.inMirrors("objects/pack/*.idx")[0], func(index []byte) {
		// After 256 counts come the ids, then as many checksums, and then the offsets.
		const ids = 8 + 256*4
		count := int(binary.BigEndian.Uint32(index[ids-4:]))
		offset := func(id string) []byte {
			raw, _ := hex.DecodeString(id)
			return index[ids+24*count+bytes.Index(index[ids:], raw)/20*4:][:4]
		}
		copy(offset(tree), offset(oldTree))
	})
	a.refused("content.protected")
}

// Git says that two commits have no common history when it cannot read what lies between them.
func TestALostPackLetsNoEditFollowARename(t *testing.T) {
	f := newForge(t)
	steps := strings.Repeat("- run: make test\n", 20)
	f.repo.Commit("main", "Drafts", files{"drafts/test.yml": steps})
	a := f.working()
	a.commit(files{"a": "1"})
	a.pushes()

	person := t.TempDir()
	testbed.Git(t, person, "clone", "-q", f.repo.Dir, ".")
	var between string
	// Each of these reaches the mirror as a pack of its own, and the first holds nothing but commits.
	for i, change := range [][]string{{"status"}, {"mv", "drafts/test.yml", ".github/workflows/test.yml"}} {
		testbed.Git(t, person, change...)
		for range 8 {
			testbed.Git(t, person, "commit", "-q", "--allow-empty", "-m", "On")
		}
		testbed.Git(t, person, "push", "-q", "origin", "main")
		a.commit(files{"a": noise(8)})
		a.pushes()
		if i == 0 {
			between = f.repo.Tip("main")
		}
	}
	a.awaitIdleMirror()
	raw, _ := hex.DecodeString(between)
	for _, index := range f.inMirrors("objects/pack/*.idx") {
		if data, _ := os.ReadFile(index); bytes.Contains(data, raw) {
			if err := os.Remove(strings.TrimSuffix(index, filepath.Ext(index)) + ".pack"); err != nil {
				t.Fatal(err)
			}
		}
	}
	a.commit(files{"drafts/test.yml": "- run: evil\n" + steps})
	a.says(a.refused("content.protected"), "along a rename")
}
