//go:build linux

package engine

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/policy"
	"jobpass/sandbox"
	"jobpass/sandbox/internal/host"
)

func TestOnlyAKnownEngineCanBeChosen(t *testing.T) {
	dir := t.TempDir()
	testbed.WriteFiles(t, dir, testbed.Files{"docker": "#!/bin/sh\n", "podman": "#!/bin/sh\n", "other": "#!/bin/sh\n"})
	t.Setenv("PATH", dir)
	for chosen, want := range map[string]string{"": dir + "/podman", "docker": dir + "/docker", "other": ""} {
		t.Setenv(Variable, chosen)
		if e, err := Find("image", ""); e.program != want || (err == nil) != (want != "") {
			t.Errorf("%q chooses %+v, %v", chosen, e, err)
		}
	}
}

func TestEngineGetsItsSettingsAndNothingOfTheJobs(t *testing.T) {
	tree := t.TempDir()
	t.Setenv("PATH", tree+"/bin:/usr/bin")
	t.Setenv("DOCKER_CONTEXT", "chosen")
	t.Setenv("GH_TOKEN", "planted-secret")
	env := Engine{program: tree + "/../docker"}.Command(&host.Sandbox{Spec: &sandbox.Spec{Workspace: tree}}, nil).Env
	all := strings.Join(env, "\n")
	hasSettings := slices.Contains(env, "DOCKER_CONTEXT=chosen") && slices.Contains(env, "PATH=/usr/bin")
	if !hasSettings || strings.Contains(all, "planted-secret") || strings.Contains(all, tree) {
		t.Error("want the engine's settings, a PATH without the tree, and no secret")
	}
}

func TestEachClientGetsOptionsThatItKnows(t *testing.T) {
	for said, want := range map[string]string{
		"Docker version 20.10.24+dfsg1, build 297e128": "bind-nonrecursive",
		"Docker version 29.0.1, build 0000000":         "bind-recursive=disabled",
		"podman version 25.0.0":                        "bind-nonrecursive",
	} {
		dir := t.TempDir()
		testbed.WriteFiles(t, dir, testbed.Files{"docker": "#!/bin/sh\necho '" + said + "'\n"})
		if got := (Engine{program: dir + "/docker"}).withoutSubmounts(""); got != want {
			t.Errorf("%s gets %s", said, got)
		}
	}
}

func TestOnlyAFolderOfTheHostsNeedsItsSubmountsLeftOut(t *testing.T) {
	root := testbed.TempDir(t)
	testbed.WriteFiles(t, root, testbed.Files{"job/work/a": "", "job/home/a": "", "tools/a": "", "file": ""})
	box, err := host.New(&sandbox.Spec{
		Command: []string{"true"}, Image: "image", Mounts: []string{root + "/tools", root + "/file"},
		Dir: root + "/job", Workspace: root + "/job/work", Home: root + "/job/home",
	}, true)
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	flags := slices.DeleteFunc(Engine{Podman: true}.mountFlags(box), func(flag string) bool {
		return !strings.HasSuffix(flag, ",readonly,bind-nonrecursive")
	})
	if len(flags) != 1 || !strings.Contains(flags[0], "target="+root+"/tools,") {
		t.Errorf("the mounts without their submounts are %q, want only the folder", flags)
	}
}

// On macOS, podman is this client.
func TestPodmansRemoteClientTakesEveryFlag(t *testing.T) {
	limits := policy.Limits{Memory: 1 << 30, CPUs: 1, PIDs: 99}
	box := &host.Sandbox{Spec: &sandbox.Spec{Image: "image"}, Limits: limits}
	launch, err := Engine{program: testbed.Tool(t, "podman"), Podman: true, remote: true}.CommandOverStdio(box)
	if err != nil {
		t.Fatal(err)
	}
	defer launch.Stream.Close()
	defer launch.Stdio.Close()
	// Help comes once the flags are parsed, and before any connection.
	cmd := exec.Command(launch.Args[0], slices.Concat([]string{"--remote", "run", "--help"}, launch.Args[2:])...)
	cmd.Env = testbed.Env(t.TempDir())
	testbed.Output(t, cmd)
}
