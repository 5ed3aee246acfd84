package main

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func execute(args ...string) (status int, stderr string) {
	var out strings.Builder
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(io.Discard)
	cmd, err := root.ExecuteC()
	return conclude(cmd, err, &out), out.String()
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	for args, want := range map[string]struct {
		status int
		text   string
	}{
		"completion csh":     {statusUsage, "bash, zsh"},
		"version --config=":  {statusUsage, "--config is empty"},
		"run --server= true": {125, "--server is empty"},
		"verson":             {statusUsage, `did you mean "version"?`},
		"jobs prnue":         {statusUsage, `did you mean "prune"?`},
		"version extra":      {statusUsage, "takes no arguments"},
		"version --jsno":     {statusUsage, `See "jobpass version --help".`},
		"run --jsno":         {125, "unknown flag"},
	} {
		status, stderr := execute(strings.Fields(args)...)
		if status != want.status || !strings.Contains(stderr, want.text) {
			t.Errorf("%s: status %d, %q", args, status, stderr)
		}
	}
}

func TestErrorsAndTablesAreSafeForATerminal(t *testing.T) {
	var out strings.Builder
	printError(&out, errors.New("jobpass: a\x1b[2Jb"))
	table := newTable(&out)
	table.row("c\td\n", "e")
	if err := table.flush(); err != nil || out.String() != "jobpass: a\\x1b[2Jb\nc\\td\\n  e\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

func TestJSONIsSafeForATerminal(t *testing.T) {
	var out strings.Builder
	if err := printJSON(&out, "a\u009b2J"); err != nil || out.String() != `"a\u009b2J"`+"\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
