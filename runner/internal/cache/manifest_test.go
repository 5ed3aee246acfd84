package cache

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"jobpass/internal/testbed"
)

// rewrite changes a file where it lies. A disk that fails leaves the time as it was.
func rewrite(path string, keepTime bool, change func([]byte) []byte) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	text, err := os.ReadFile(path)
	written := time.Now().Add(time.Second)
	if keepTime {
		written = info.ModTime()
	}
	return errors.Join(err, os.Chmod(path, 0o600), os.WriteFile(path, change(text), 0o600),
		os.Chtimes(path, time.Time{}, written))
}

func flip(text []byte) []byte  { text[len(text)/2] ^= 1; return text }
func halve(text []byte) []byte { return text[:len(text)/2] }

func TestADamagedCacheIsRebuilt(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.addLargeFile()
	o.git("switch", "-qc", "topic")
	testbed.Commit(t, o.dir, "Topic", testbed.Files{"topic": "1"})
	o.copy()
	m := o.manifest()
	large, small := m.path(m.Trunk.Pack), m.path(packNames(m.Packs)[0])
	file := filepath.Join(m.dir, manifestFile)
	forgetSmallPack := func(text []byte) []byte {
		line, sum, _ := bytes.Cut(text, []byte("\n"))
		m, _, _ := parseManifest(line)
		delete(m.Packs, filepath.Base(small)+".pack")
		delete(m.Packs, filepath.Base(small)+".idx")
		line, _ = json.Marshal(m)
		return append(append(line, '\n'), sum...)
	}
	for name, damage := range map[string]func() error{
		"a truncated pack":      func() error { return rewrite(large+".pack", true, halve) },
		"an altered large pack": func() error { return rewrite(large+".pack", false, flip) },
		"an altered small pack": func() error { return rewrite(small+".pack", true, flip) },
		"an altered index":      func() error { return rewrite(large+".idx", true, flip) },
		"a missing index":       func() error { return os.Remove(small + ".idx") },
		"a truncated manifest":  func() error { return rewrite(file, true, halve) },
		"an altered manifest":   func() error { return rewrite(file, true, forgetSmallPack) },
	} {
		if err := damage(); err != nil {
			t.Fatalf("cannot make %s: %v", name, err)
		}
		if said, err := testbed.TryGit(t, o.check(name), "fsck"); err != nil {
			t.Errorf("after %s: %s", name, said)
		}
	}
}

// The first release wrote a bare clone, and a manifest with neither times nor a checksum.
func TestACacheOfTheFirstReleaseIsUsed(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	o.git("tag", "-am", "Note", "v1")
	dir := o.cache.folderOf(o.source.Key)
	o.git("clone", "-q", "--bare", "--no-local", "--template=", o.dir, filepath.Join(dir, bareDir))
	text, _ := json.Marshal(map[string]any{
		"format": "sha1", "refs": testbed.Refs(t, o.dir), "packs": packsIn(packDir(dir)),
	})
	testbed.WriteFiles(t, dir, testbed.Files{manifestFile: string(text)})
	o.check("an upgrade")
	o.git("tag", "-d", "v1")
	o.check("an upgrade and a purge")
	if n := o.requests.Load(); n != 2 {
		t.Errorf("two jobs took %d requests", n)
	}
}

func FuzzParseManifest(f *testing.F) {
	line := `{"format":"sha1","packs":{"pack-0123456789012345678901234567890123456789.idx":1}}`
	f.Add(line)
	f.Add(line + "\n" + checksum([]byte(line)))
	f.Add(`{"format":"sha1","packs":{"../x":1}}`)
	f.Fuzz(func(t *testing.T, text string) {
		m, _, err := parseManifest([]byte(text))
		if err != nil {
			return
		}
		for name := range m.Packs {
			if filepath.Base(name) != name || !filepath.IsLocal(name) {
				t.Errorf("%q leads out of the folder", name)
			}
		}
	})
}
