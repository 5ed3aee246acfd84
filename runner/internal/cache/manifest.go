package cache

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"jobpass/policy/lazy"
)

const (
	manifestFile = "manifest.json"
	bareDir      = "bare.git"
	// maxAlwaysRead is the size up to which a pack is held to its checksum for every job.
	maxAlwaysRead = 1 << 20
)

var (
	// packFile matches a pack's files. The hash in their name is the pack's checksum.
	packFile   = lazy.Regexp(`^pack-([0-9a-f]{40}|[0-9a-f]{64})\.(pack|idx|rev)$`)
	extensions = []string{".pack", ".idx", ".rev"}
)

// A manifest says which packs hold a repository. Its file is a line of JSON, and that line's SHA-256.
type manifest struct {
	Contents
	// Packs maps each of their files to its size, and Written to its time in Unix nanoseconds.
	Packs   map[string]int64 `json:"packs"`
	Written map[string]int64 `json:"written"`
	Trunk   trunk            `json:"trunk,omitzero"`
	// Asked is when the forge was asked for the refs.
	Asked time.Time `json:"asked"`

	dir string
}

// A trunk is a pack that holds exactly the history of one commit of the default branch. That is
// most of a repository, and needs no look for as long as a ref leads to the commit.
type trunk struct {
	Commit string `json:"commit"`
	Pack   string `json:"pack"`
}

func packDir(dir string) string { return filepath.Join(dir, bareDir, "objects", "pack") }

func (m *manifest) path(name string) string { return filepath.Join(packDir(m.dir), name) }

func readManifest(dir string) (*manifest, error) {
	text, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return nil, err
	}
	m, hasSum, err := parseManifest(text)
	if err != nil {
		return nil, err
	}
	m.dir = dir
	// Without its checksum, only the folder can show that the list of packs is whole.
	if !hasSum && !maps.Equal(packsIn(packDir(dir)), m.Packs) {
		return nil, errors.New("the packs are not those of the manifest")
	}
	return m, nil
}

func parseManifest(text []byte) (m *manifest, hasSum bool, err error) {
	line, sum, hasSum := bytes.Cut(text, []byte("\n"))
	if hasSum && string(sum) != checksum(line) {
		return nil, false, errors.New("the manifest does not match its checksum")
	}
	m = new(manifest)
	if err := json.Unmarshal(line, m); err != nil {
		return nil, false, err
	}
	if m.Format != "sha1" && m.Format != "sha256" {
		return nil, false, errors.New("the manifest names no object format")
	}
	for name := range m.Packs {
		if !packFile().MatchString(name) {
			return nil, false, fmt.Errorf("the manifest takes %q for a pack", name)
		}
	}
	return m, hasSum, nil
}

func checksum(line []byte) string { return fmt.Sprintf("%x\n", sha256.Sum256(line)) }

// packsIn returns the size of each pack's files in a folder, which may be missing.
func packsIn(dir string) map[string]int64 {
	entries, _ := os.ReadDir(dir)
	sizes := map[string]int64{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && packFile().MatchString(entry.Name()) {
			sizes[entry.Name()] = info.Size()
		}
	}
	return sizes
}

// packNames returns the packs' names without an extension, smallest pack first.
func packNames(sizes map[string]int64) []string {
	var names []string
	for _, file := range smallestFirst(sizes) {
		if name, ok := strings.CutSuffix(file, ".pack"); ok {
			names = append(names, name)
		}
	}
	return names
}

// commit makes the packs of those names the repository, and removes all others. Git has synced
// them, and the manifest needs no sync: a torn one fails its checksum, and costs one download.
func (m *manifest) commit(packs []string) error {
	m.Packs, m.Written = map[string]int64{}, map[string]int64{}
	for _, pack := range packs {
		for _, extension := range extensions {
			name := pack + extension
			info, err := os.Lstat(m.path(name))
			if extension == ".rev" && os.IsNotExist(err) {
				continue // Older versions of git make none.
			} else if err != nil {
				return err
			}
			// A sandbox may be another user, whatever the umask. The folders above keep all others out.
			if err := os.Chmod(m.path(name), 0o444); err != nil {
				return err
			}
			m.Packs[name], m.Written[name] = info.Size(), info.ModTime().UnixNano()
		}
	}
	line, err := json.Marshal(m)
	if err != nil {
		return err
	}
	file := filepath.Join(m.dir, manifestFile)
	if err := os.WriteFile(file+".new", slices.Concat(line, []byte("\n"+checksum(line))), 0o600); err != nil {
		return err
	}
	if err := os.Rename(file+".new", file); err != nil {
		return err
	}
	return m.sweep()
}

// sweep removes all from the repository's folder but the manifest, the files that it names and the bookmark.
func (m *manifest) sweep() error {
	var err error
	keepOnly := func(dir string, names ...string) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if !slices.Contains(names, entry.Name()) {
				err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
			}
		}
	}
	keepOnly(m.dir, manifestFile, bookmarkFile, bareDir)
	keepOnly(filepath.Join(m.dir, bareDir), "objects")
	keepOnly(filepath.Join(m.dir, bareDir, "objects"), "pack")
	keepOnly(packDir(m.dir), slices.Collect(maps.Keys(m.Packs))...)
	return err
}

// touched reports whether any file may have been written since the manifest.
func (m *manifest) touched() bool {
	for name := range m.Packs {
		if info, err := os.Lstat(m.path(name)); err != nil || info.ModTime().UnixNano() != m.Written[name] {
			return true
		}
	}
	return false
}

// check fails if a file is not as git wrote it. Git believes an index, so a wrong one could give a
// file another's content, and each is read. A large pack is read only if its time has changed:
// each object in it has a checksum of its own, which git does check.
func (m *manifest) check() error {
	for name, size := range m.Packs {
		info, err := os.Lstat(m.path(name))
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() || info.Size() != size {
			return fmt.Errorf("%s has changed its size", name)
		}
		if m.isLargePack(name) && info.ModTime().UnixNano() == m.Written[name] {
			continue
		}
		if err := checkTrailer(m.path(name), size); err != nil {
			return err
		}
	}
	return nil
}

func (m *manifest) isLargePack(name string) bool {
	return filepath.Ext(name) == ".pack" && m.Packs[name] > maxAlwaysRead
}

// checksumIn returns the pack's checksum, which is in the name of each of its files.
func checksumIn(name string) []byte {
	sum, _ := hex.DecodeString(packFile().FindStringSubmatch(name)[1])
	return sum
}

// newHash returns the kind of hash that a pack's file of that name ends with.
func newHash(name string) hash.Hash {
	if len(checksumIn(name)) == sha256.Size {
		return sha256.New()
	}
	return sha1.New()
}

// checkTrailer reads all of one of a pack's files.
func checkTrailer(path string, size int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := newHash(filepath.Base(path))
	if _, err := io.CopyN(sum, file, size-int64(sum.Size())); err != nil {
		return err
	}
	return matchTrailer(file, size, sum)
}

// matchTrailer fails unless the file ends with sum, the hash of all before. In an index, the pack's
// own checksum comes just before that.
func matchTrailer(file *os.File, size int64, sum hash.Hash) error {
	name := filepath.Base(file.Name())
	packSum, want := checksumIn(name), sum.Sum(nil)
	if filepath.Ext(name) != ".pack" {
		want = slices.Concat(packSum, want)
	}
	trailer := make([]byte, len(want))
	if _, err := file.ReadAt(trailer, size-int64(len(want))); err != nil {
		return err
	}
	if !bytes.Equal(trailer, want) || !bytes.HasPrefix(trailer, packSum) {
		return fmt.Errorf("%s does not match its checksum", name)
	}
	return nil
}
