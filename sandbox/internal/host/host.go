// Package host is the host's side of every sandbox. It works out what the sandbox
// shows and who it runs as, and it serves the guest. A backend adds only the
// command that isolates it.
//
// [New] refuses what must not show and writes the generated files. [Sandbox.Run] then
// launches the engine, waits for the guest, asks the kernel
// whether the limits bind, and only then tells the guest what to run.
package host

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"jobpass/internal/self"
	"jobpass/policy"
	"jobpass/sandbox"
	"jobpass/sandbox/internal/hostfs"
	"jobpass/sandbox/internal/wire"
)

// Hostname is the name of every sandbox.
const Hostname = "jobpass"

// A Sandbox is the host's side of one sandbox: a spec made ready to launch.
type Sandbox struct {
	Spec *sandbox.Spec
	// Dir is a folder of this launch alone, which the sandbox does not see.
	Dir string
	// UID and GID are the sandbox's user, inside and on the host.
	UID, GID int
	// Limits are those that must bind on the host. They start as the spec's.
	Limits   policy.Limits
	Defaults Defaults
	// Links and Masks are for a sandbox without an image. A mask is a folder that an
	// empty one covers.
	Links []Link
	Masks []string

	binds []Bind
	// pins are the folders above the covers in the workspace, outermost first.
	pins []Bind
	// shared are the paths inside of the spec's Shared.
	shared []string
	// covered says what kind of file lies under the cover at each path inside.
	covered map[string]fs.FileMode
	// placeholders were made in the temporary folders on disk, outermost first.
	placeholders []placeholder
	// hidden says where each path is that must not show.
	hidden map[string]hostfs.Place
	// tree is the owner of a workspace that is used in place.
	tree *syscall.Stat_t
	// mapped is set if the tree is root's and the sandbox's user is not.
	mapped bool
}

// A Bind shows a host path inside or, if Source is empty, an empty folder.
type Bind struct {
	Source, Target string
	Writable       bool
}

// A Link is a symbolic link inside.
type Link struct{ Path, Target string }

// New prepares a sandbox, which the caller must close. A backend that starts the
// sandbox as its own child can show a tree of root's through a mount that maps its
// owner, and says so with canMap. With any other, such a sandbox is user 0.
func New(spec *sandbox.Spec, canMap bool) (*Sandbox, error) {
	if err := validate(spec); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(spec.Dir, "sandbox-")
	if err != nil {
		return nil, fmt.Errorf("making the sandbox's folder: %w", err)
	}
	box := &Sandbox{Spec: spec, Dir: dir, UID: os.Geteuid(), GID: os.Getegid(), Limits: spec.Limits}
	box.Defaults = defaults(spec.Limits.PIDs > 0)
	if err := box.prepare(canMap); err != nil {
		box.Close()
		return nil, err
	}
	return box, nil
}

// Scratch returns the folders that are empty, writable and in memory.
func (box *Sandbox) Scratch() []string {
	dirs := []string{"/tmp", "/var/tmp", "/dev/shm"}
	for _, tmp := range box.tmpOnDisk() {
		dirs = slices.DeleteFunc(dirs, func(dir string) bool { return dir == tmp.Target })
	}
	return dirs
}

// Mounts returns what is mounted after the scratch folders, outermost first.
func (box *Sandbox) Mounts() []Bind {
	var mounts []Bind
	for _, dir := range box.Masks {
		mounts = append(mounts, Bind{Target: dir})
	}
	mounts = slices.Concat(mounts, box.binds, box.pins)
	slices.SortStableFunc(mounts, func(a, b Bind) int { return strings.Compare(a.Target, b.Target) })
	return mounts
}

// Close removes what New made.
func (box *Sandbox) Close() {
	box.removePlaceholders()
	os.RemoveAll(box.Dir)
}

func validate(spec *sandbox.Spec) error {
	if len(spec.Command) == 0 || slices.ContainsFunc(spec.Before, func(c []string) bool { return len(c) == 0 }) {
		return errors.New("the sandbox was given an empty command")
	}
	optional := slices.DeleteFunc([]string{spec.Tmp, spec.VarTmp}, func(dir string) bool { return dir == "" })
	for _, dir := range append(optional, spec.Dir, spec.Workspace, spec.Home) {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() || !filepath.IsAbs(dir) {
			return fmt.Errorf("the sandbox was given %q, which is not the absolute path of a folder", dir)
		}
	}
	for _, pair := range spec.Env {
		if name, _, ok := strings.Cut(pair, "="); !ok || name == "" || strings.Contains(pair, "\x00") {
			return errors.New("the sandbox was given a variable that is not NAME=value")
		}
	}
	return nil
}

func (box *Sandbox) prepare(canMap bool) error {
	if err := box.chooseUser(canMap); err != nil {
		return err
	}
	if err := box.showHost(); err != nil {
		return err
	}
	if err := box.generate(); err != nil {
		return err
	}
	if err := box.showWorkspace(); err != nil {
		return err
	}
	if err := box.cover(); err != nil {
		return err
	}
	if err := box.showShared(); err != nil {
		return err
	}
	if err := box.showTmp(); err != nil {
		return err
	}
	if err := box.showKept(); err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return nil
	}
	own := []string{box.Spec.Home}
	if !box.Spec.WorkspaceReadOnly {
		own = append(own, cmp.Or(box.Spec.PrivateGit, box.Spec.Workspace))
	}
	for _, tmp := range box.tmpOnDisk() {
		own = append(own, tmp.Source)
	}
	for _, dir := range own {
		if err := chownAll(dir, box.UID, box.GID); err != nil {
			return &sandbox.Error{
				Cause: fmt.Sprintf("cannot give the sandbox's folders to user %d: %v", box.UID, err),
				Fix:   "use a state folder on a local file system, or run jobpass as an ordinary user",
			}
		}
	}
	return nil
}

func (box *Sandbox) chooseUser(canMap bool) error {
	if box.Spec.PrivateGit != "" {
		box.tree = new(syscall.Stat_t)
		if err := syscall.Stat(box.Spec.Workspace, box.tree); err != nil {
			return fmt.Errorf("reading the owner of %s: %w", box.Spec.Workspace, err)
		}
	}
	switch {
	case box.UID != 0:
	case box.tree != nil && (box.tree.Uid != 0 || !canMap):
		box.UID, box.GID = int(box.tree.Uid), int(box.tree.Gid)
	default:
		box.UID, box.GID, box.mapped = sandbox.UnprivilegedID, sandbox.UnprivilegedID, box.tree != nil
	}
	return nil
}

// generate writes the files that exist for this sandbox alone.
func (box *Sandbox) generate() error {
	box.binds = append(box.binds, Bind{Source: box.hostPath(sandbox.RunDir), Target: sandbox.RunDir})
	if err := box.showGuest(); err != nil {
		return fmt.Errorf("putting jobpass into the sandbox: %w", err)
	}
	passwd := fmt.Sprintf("job:x:%d:%d::%s:/bin/sh\n", box.UID, box.GID, sandbox.HomeDir) +
		"root:x:0:0::/root:/bin/false\nnobody:x:65534:65534::/:/bin/false\n"
	files := append([]sandbox.File{
		{Path: "/etc/passwd", Data: []byte(passwd)},
		{Path: "/etc/group", Data: fmt.Appendf(nil, "job:x:%d:\nroot:x:0:\nnogroup:x:65534:\n", box.GID)},
		{Path: "/etc/hosts", Data: []byte("127.0.0.1 localhost " + Hostname + "\n::1 localhost\n")},
		{Path: "/etc/resolv.conf", Data: []byte("nameserver " + wire.Resolver + "\n")},
		{Path: "/etc/nsswitch.conf", Data: []byte("passwd: files\ngroup: files\nhosts: files dns\n")},
	}, box.Spec.Files...)
	for _, file := range files {
		var err error
		switch path := filepath.Clean(file.Path); {
		case sandbox.Within(path, sandbox.RunDir):
			err = writeFile(box.hostPath(path), file.Data, 0o644)
		case !filepath.IsAbs(path) || sandbox.Reserved(path) != "":
			err = errors.New("that is no place for one")
		case box.Spec.Image != "" || box.shows(path):
			err = box.bindFile(path, file.Data)
		default:
			// A link costs less than a mount.
			target := sandbox.RunDir + "/etc/" + flatName(path)
			box.Links = append(box.Links, Link{path, target})
			err = writeFile(box.hostPath(target), file.Data, 0o644)
		}
		if err != nil {
			return fmt.Errorf("making the sandbox's file %s: %w", file.Path, err)
		}
	}
	return nil
}

func (box *Sandbox) showGuest() error {
	source := cmp.Or(box.Spec.Guest, self.Path())
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	// The binary has to be copied if only its owner may run it, or if another file has
	// taken its name: an upgrade, or the work of a job in the tree that it lies in.
	// An engine on macOS sees the state folder, but not where programs are installed.
	binary, _ := filepath.EvalSymlinks(source)
	named, _ := os.Stat(binary)
	runnable := info.Mode()&0o005 == 0o005 || box.UID == int(info.Sys().(*syscall.Stat_t).Uid)
	var content []byte
	if runnable && os.SameFile(info, named) && runtime.GOOS == "linux" {
		box.binds = append(box.binds, Bind{Source: binary, Target: wire.Binary})
	} else if content, err = os.ReadFile(source); err != nil {
		return err
	}
	if err := writeFile(box.hostPath(wire.Binary), content, 0o755); err != nil {
		return err
	}
	link := func(name string) error { return os.Symlink("jobpass", box.hostPath(sandbox.BinDir+"/"+name)) }
	return cmp.Or(link("git-credential-jobpass"), link(sandbox.SignProgram))
}

// hostPath returns where the generated file with that path inside is kept.
func (box *Sandbox) hostPath(path string) string {
	if sandbox.Within(path, sandbox.RunDir) {
		return filepath.Join(box.Dir, "run", strings.TrimPrefix(path, sandbox.RunDir))
	}
	return filepath.Join(box.Dir, flatName(path))
}

// flatName gives a path a name of its own that needs no folders, which are slow to make and to remove.
func flatName(path string) string {
	sum := sha256.Sum256([]byte(path))
	return fmt.Sprintf("%x-%.40s", sum[:8], filepath.Base(path))
}

func (box *Sandbox) bindFile(path string, data []byte) error {
	box.binds = append(box.binds, Bind{Source: box.hostPath(path), Target: path})
	return writeFile(box.hostPath(path), data, 0o644)
}

// writeFile and mkdirAll override the umask, since another user reads what they make.
func writeFile(path string, data []byte, mode fs.FileMode) error {
	if err := mkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(path, data, mode), os.Chmod(path, mode))
}

func mkdirAll(dir string) error {
	if _, err := os.Lstat(dir); err == nil {
		return nil
	}
	return errors.Join(mkdirAll(filepath.Dir(dir)), os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755))
}
