package main

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func execute(args ...string) (status int, stderr string) {
	var out strings.Builder
	root := newRoot(args)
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

func TestAFlagDoesNotTakeTheNextFlagAsItsValue(t *testing.T) {
	// Each line would otherwise fail at its empty --config, so none does anything.
	for args, want := range map[string]string{
		"run --pr|--mount|/opt|--|true":    `--pr needs a value before "--mount": write --pr TITLE, or --pr="--mount"`,
		"run --pr|--|true":                 `--pr needs a value before "--"`,
		"run --pr|--body=a b|--|true":      "--pr needs a value",
		"run --env|A|--env|-p|80|--|true":  "--env needs a value",
		"run --state-dir|--fresh|--|true":  "--state-dir needs a value",
		"lock --reason|--subject=someone":  "--reason needs a value",
		"pr create|-t|--draft":             "--title needs a value",
		"run --pr=--mount|--mount|/|true":  "--config is empty",
		"run --pr|--force is broken|true":  "--config is empty",
		"run --pr|T|--body|- a list|true":  "--config is empty",
		"run --pr|T|--|tool|--pr|--mount":  "--config is empty",
		"run --fresh|--draft|tool|--fresh": "--config is empty",
		"pr create|--body-file|-":          "--config is empty",
	} {
		command, rest, _ := strings.Cut(args, " ")
		_, stderr := execute(append([]string{"--config=", command}, strings.Split(rest, "|")...)...)
		if !strings.Contains(stderr, want) {
			t.Errorf("%s: %q", args, stderr)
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
