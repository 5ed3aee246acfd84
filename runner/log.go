package runner

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/term"

	"jobpass/internal/safetext"
)

// sayf writes one of the runner's own lines, much of which a job can choose.
func (j *job) sayf(format string, args ...any) {
	fmt.Fprintln(j.Log, "jobpass:", safetext.Line(fmt.Sprintf(format, args...)))
}

// sayOverJob is sayf at a time when the job may have the terminal, in raw mode.
func (j *job) sayOverJob(format string, args ...any) {
	line := "jobpass: " + safetext.Line(fmt.Sprintf(format, args...))
	if file, ok := j.Log.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		line = "\r" + line + "\r"
	}
	fmt.Fprintln(j.Log, line)
}

// slowStep is how long a person waits before wondering what is going on.
const slowStep = 3 * time.Second

// sayIfSlow says something unless the function that it returns is called soon.
func (j *job) sayIfSlow(format string, args ...any) (done func()) {
	said := make(chan struct{})
	timer := time.AfterFunc(slowStep, func() {
		defer close(said)
		j.sayf(format, args...)
	})
	return func() {
		if !timer.Stop() {
			<-said
		}
	}
}

// displayReset ends an open control string, and turns off what can hide text or
// make the terminal send some: the alternate screen, a scrolling region, colours
// and concealment, other character sets, a held frame, and mouse, focus, paste and
// key reports. It turns on line wrap and the cursor.
const displayReset = "\x1b\\" + "\x1b[?1047l" + "\x1b7\x1b[r\x1b8" + "\x1b[0m" + "\x1b(B\x0f" + "\x1b[?2026l" +
	"\x1b[?1000;1002;1003;1004;1006;2004l\x1b[<u" + "\x1b[?7;25h"

// resetDisplay makes the closing lines legible after a program that was killed, or
// that would rather have them unread.
func resetDisplay(log io.Writer) {
	if file, ok := log.(*os.File); ok && os.Getenv("TERM") != "dumb" && term.IsTerminal(int(file.Fd())) {
		_, _ = file.WriteString(displayReset)
	}
}

func (j *job) repoName() string {
	grant := &j.issued.Grant
	if grant.Forge.Local() {
		return strings.TrimPrefix(grant.Forge.URL, "file://") + "/" + grant.Repo.Name
	}
	return grant.Repo.Name
}

func countPaths(n int) string { return english.Plural(n, "path", "") }
