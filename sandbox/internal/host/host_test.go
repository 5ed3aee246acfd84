//go:build linux

package host

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/policy"
	"jobpass/sandbox"
	"jobpass/sandbox/internal/mux"
	"jobpass/sandbox/internal/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestHandingOverFollowsNoLink(t *testing.T) {
	dir := t.TempDir()
	testbed.WriteFiles(t, dir, testbed.Files{"outside/file": "", "shared": "", "work/deep/file": ""})
	must(t, os.Symlink("../outside", dir+"/work/link"))
	must(t, os.Link(dir+"/shared", dir+"/work/second-name"))
	me, other := os.Geteuid(), os.Geteuid()
	if me == 0 {
		other = sandbox.UnprivilegedID
	}
	must(t, chownAll(dir+"/work", other, -1))
	for name, want := range map[string]int{
		"work": other, "work/deep/file": other, "work/link": other, "outside": me, "outside/file": me, "shared": me,
	} {
		var stat syscall.Stat_t
		if err := syscall.Lstat(filepath.Join(dir, name), &stat); err != nil || int(stat.Uid) != want {
			t.Errorf("%s belongs to %d, want %d (%v)", name, stat.Uid, want, err)
		}
	}
}

func TestLinkIsBounded(t *testing.T) {
	hostEnd, guestEnd := net.Pipe()
	s, guest := newLink(func(conn net.Conn) { _, _ = io.Copy(conn, conn) }), mux.NewGuest(guestEnd)
	s.carry(hostEnd)
	defer s.close()
	dial := func(kind wire.Stream) net.Conn {
		conn, err := guest.Open()
		must(t, err)
		_, _ = conn.Write([]byte{byte(kind), '!'})
		return conn
	}
	answers := func(conn net.Conn) bool {
		_, err := conn.Read(make([]byte, 1))
		return err == nil
	}

	dial(wire.Control)
	<-s.once[wire.Control]
	// A stream that exists once cannot be opened again and again to use up memory.
	if answers(dial(wire.Control)) || answers(dial('?')) {
		t.Error("a second control stream, or one of no known kind, is answered")
	}
	var open []net.Conn
	testbed.Eventually(t, "every connection that is allowed", func() bool {
		for len(open) < maxConnections {
			conn := dial(wire.Gateway)
			if !answers(conn) {
				return false
			}
			open = append(open, conn)
		}
		return true
	})
	if answers(dial(wire.Gateway)) {
		t.Error("a connection past the limit is served")
	}
	s.close()
	if answers(open[0]) {
		t.Error("a connection outlives the link")
	}
}

func TestOnlySmallPublicFilesAreCopied(t *testing.T) {
	dir := t.TempDir()
	testbed.WriteFiles(t, dir, testbed.Files{
		"public": "text", "private": "text", "large": strings.Repeat("x", maxCopy+1), "folder/file": "",
	})
	must(t, os.Chmod(dir+"/public", 0o644))
	must(t, os.Chmod(dir+"/private", 0o640))
	for name, want := range map[string]bool{"public": true, "private": false, "large": false, "folder": false} {
		info, err := os.Stat(dir + "/" + name)
		must(t, err)
		if got := isSmallAndPublic(info); got != want {
			t.Errorf("%s: copied is %t", name, got)
		}
	}
}

func TestEnginesOutputIsCutAndMadeSafe(t *testing.T) {
	p := &process{Engine: &Engine{Args: []string{"engine"}}}
	for range 2 * maxComplaint {
		_, _ = io.WriteString(&p.output, "\x1b[2J text ")
	}
	text := p.explain(true, policy.Limits{}).Error()
	tooLong := len(p.output) > maxComplaint || len(text) > 2*maxQuote
	if tooLong || strings.Contains(text, "\x1b") || !strings.Contains(text, "text") {
		t.Errorf("%d bytes are kept, and explained as %q", len(p.output), text)
	}
}
