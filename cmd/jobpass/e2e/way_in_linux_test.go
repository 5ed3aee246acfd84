package e2e

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/outside"
	"jobpass/internal/testbed/rig"
	"jobpass/internal/testbed/terminal"
)

var publishedAddress = regexp.MustCompile(`http://localhost:\d+`)

// serveFiles is a job that serves its files on port 8000, and logs each request.
const serveFiles = `echo page >index.html; exec python3 -u -m http.server --bind 127.0.0.1 8000`

func TestOwnerAloneGetsIntoARunningJob(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{OrdinaryUser: true})
	job := r.StartJob(serveFiles, "-p", "0:8000", "--env", "GIVEN=yes")
	job.AwaitOutput(t, "Serving HTTP")
	id, first := announcedID(t, job.Stderr()), publishedAddress.FindString(job.Stderr())
	curl := func(url string) rig.Result { return r.Wait(testbed.Start(t, r.Program("curl", "-sS", url))) }

	curl(first).OK("page")
	second := strings.TrimPrefix(testbed.FreeAddr(t), "127.0.0.1:")
	r.Jobpass("jobs", "publish", id, second+":8000").OK("http://localhost:" + second)
	r.Jobpass("exec", "last", "--", "sh", "-c", `echo "edited $GIVEN" >index.html; git push -q; exit 7`).Want(7)
	curl("http://localhost:" + second).OK("edited yes")
	curl(strings.TrimSpace(r.Jobpass("jobs", "publish", id, "0:9").OK().Stdout)).OK("nothing in the job listens")
	r.Jobpass("exec", id, "no-such-command").Want(127, "command not found in the sandbox")
	r.Jobpass("exec", id, "--", "echo a; echo b").Want(127, "put sh -c before")

	// A command does not outlive the one who started it.
	joined := r.Start("exec", id, "--", "sh", "-c", "trap '' HUP; echo $$ >/tmp/pid; echo in; exec sleep 600")
	joined.AwaitOutput(t, "in")
	joined.Kill()
	r.Jobpass("exec", id, "--", "sh", "-c", `while kill -0 "$(cat /tmp/pid)"; do sleep 0.05; done`).OK()

	if os.Geteuid() != 0 {
		testbed.LeaveOutPart(t, "root, to be a second user")
	}
	// Root gets past the modes of the folders, and so reaches the checks behind them.
	for _, uid := range []uint32{0, 4242} {
		asOther := func(name string, args ...string) rig.Result {
			cmd := r.Program(name, args...)
			cmd.Dir, cmd.SysProcAttr.Credential = "/", &syscall.Credential{Uid: uid, Gid: uid}
			return r.Wait(testbed.Start(t, cmd))
		}
		if os.Geteuid() == 0 {
			asOther("curl", "-sS", first+"/intruder").OK("only for the user who started its job")
			asOther(r.Binary, "exec", id, "--", "touch", "intruder").Want(125, "another user")
			asOther(r.Binary, "jobs", "publish", id, "0:8000").Want(1, "another user")
		}
	}
	r.Jobpass("exec", id, "--", "test", "!", "-e", "intruder").OK()

	joined = r.Start("exec", id, "--", "sh", "-c", "echo in; exec sleep 600")
	joined.AwaitOutput(t, "in")
	job.Signal(t, syscall.SIGTERM)
	r.Wait(job).Lacks("intruder")
	r.Wait(joined).Want(125, "has ended")
	r.Jobpass("exec", id).Want(125, "has ended", "--resume "+id)
	r.Jobpass("jobs", "publish", id, "8000").Want(1, "has ended", "--resume "+id)
	curl(first).Want(7)
}

func TestPortThatCannotBePublishedStartsNoJob(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()
	port := fmt.Sprint(busy.Addr().(*net.TCPAddr).Port)
	r.Job("true", "--publish", port).Want(125, "another program or job listens on it", "0:"+port)
	r.Job("true", "-p", "0.0.0.0:80:80").Want(125, "write PORT or HOSTPORT:PORT")
	r.Jobpass("jobs", "list").OK("There are no jobs")
	r.Jobpass("exec").Want(125, "there is no job")
	r.Jobpass("jobs", "publish", "last", "http").Want(2, "write PORT or HOSTPORT:PORT")
}

// usersShell is an interactive shell on the host, with job control.
func usersShell(t *testing.T, r *rig.Rig) *terminal.Terminal {
	r.Setenv("PS1=host> ")
	term := terminal.Start(t, r.Program("/bin/bash", "--norc", "-i"))
	term.Await("host>")
	return term
}

// enter types a line, and waits for the screen to show one more of text.
func enter(term *terminal.Terminal, line, text string) {
	press(term, text, func() { term.Type(line + "\r") })
}

func press(term *terminal.Terminal, text string, keys func()) {
	before := strings.Count(term.Screen(), text)
	keys()
	term.AwaitScreen(text, func(screen string) bool { return strings.Count(screen, text) > before })
}

func TestSecondShellAndCtrlZ(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{OrdinaryUser: true})
	first, second := usersShell(t, r), usersShell(t, r)
	const script = `echo "<$((1+1))>"; until [ -e go ]; do sleep 0.05; done; echo "<$((1+2))>"; read a; echo "<$a>"`
	enter(first, "jobpass run --repo "+rig.RepoName+" -- sh -c '"+script+"'", "<2>")

	enter(second, "jobpass exec last", "$")
	enter(second, `echo "<$JOBPASS_REPO>"; sleep 600`, "<"+rig.RepoName+">")
	press(second, "Stopped", func() { second.Press("C-z") })
	enter(second, `kill -9 %1; echo "<still $JOBPASS_REPO>"`, "<still "+rig.RepoName+">")

	press(first, "Stopped", func() { first.Press("C-z") })
	// The store is free, and the keyboard stays the shell's while the job goes on in the background.
	enter(first, "jobpass jobs list", " live ")
	enter(first, "bg", "&\n")
	press(first, "<3>", func() { enter(second, ": >go; exit 5", "host>") })
	enter(second, `echo "<$?>"`, "<5>")
	enter(first, `echo "<$((1+3))>"`, "<4>")
	enter(first, "fg", "read a")
	// A line that the terminal has taken in before the job does may be lost, as it is to any program that turns it raw.
	first.AwaitScreen("the answer", func(screen string) bool {
		if !strings.Contains(screen, "<typed>") {
			first.Type("typed\r")
		}
		return strings.Contains(screen, "<typed>")
	})
}

func TestSuspendedRunKeepsItsJobAtAServer(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{OrdinaryUser: true})
	server := r.Serve()
	flags := append(server.As("runner"), "--heartbeat", "5s")
	term := usersShell(t, r)
	enter(term, "jobpass run --repo "+rig.RepoName+" "+strings.Join(flags, " ")+
		` -- sh -c 'echo "<$((1+1))>"; read a; git push -q && echo "<$((1+2))>"'`, "<2>")
	press(term, "Stopped", func() { term.Press("C-z") })

	// A job that fell silent later is given up, so the suspended one would have been.
	silent := r.StartJob("echo in; exec sleep 600", flags...)
	silent.AwaitOutput(t, "in")
	silent.Kill()
	list := func() rig.Result { return r.Jobpass(append([]string{"jobs", "list"}, server.As("admin")...)...) }
	testbed.Eventually(t, "the silent job's end", func() bool { return strings.Contains(list().Stdout, "abandoned") })
	list().OK(" live ")
	enter(term, "fg", "read a")
	enter(term, "", "<3>")
}

func TestCtrlZAndFgInClaudeCode(t *testing.T) {
	t.Parallel()
	r, model := newLaptop(t, nil), outside.ObedientModel(t, egressKey)
	giveAgents(t, r, model)
	claude := terminal.Claude{Terminal: usersShell(t, r)}
	enter(claude.Terminal, "jobpass run -- claude", "❯")
	press(claude.Terminal, "Stopped", func() { claude.Press("C-z") })
	enter(claude.Terminal, `echo "<$((1+1))>"`, "<2>")
	claude.Type("fg\r")
	claude.AwaitScreen("the prompt again", func(screen string) bool {
		return strings.Contains(screen[strings.LastIndex(screen, "<2>")+1:], "❯")
	})
	claude.Say("run: echo continued")
	claude.Await(outside.Reported)
}
