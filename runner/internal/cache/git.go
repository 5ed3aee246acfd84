package cache

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"jobpass/internal/gitcmd"
	"jobpass/internal/retry"
)

// git runs the host's git in one repository's folder of the cache.
type git struct {
	dir  string
	src  Source
	lock *os.File
}

func (g git) bare(ctx context.Context, stdin string, args ...string) (string, error) {
	return g.run(ctx, stdin, append([]string{"--git-dir=" + bareDir}, args...)...)
}

// run marks a failure that may pass.
func (g git) run(ctx context.Context, stdin string, args ...string) (string, error) {
	out, err := gitcmd.Output(g.command(ctx, args...), stdin)
	switch {
	case err == nil:
		return out, nil
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	}
	return "", retry.Git(fmt.Errorf("git: %w", err), err.Error())
}

func (g git) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.Env = g.dir, g.environment()
	// A git that outlives a killed run holds the lock until it stops writing.
	cmd.ExtraFiles = []*os.File{g.lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	return cmd
}

// environment gives git none of the user's settings, and the pass where "ps" does
// not show it.
func (g git) environment() []string {
	env := []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + os.DevNull, "LC_ALL=C",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull,
		"GIT_TERMINAL_PROMPT=0", "GIT_ALLOW_PROTOCOL=http:https",
	}
	if strings.HasPrefix(g.src.URL, "https:") {
		// Git must reach the server as the client did.
		for from, to := range map[string]string{
			"HTTPS_PROXY": "HTTPS_PROXY", "https_proxy": "https_proxy", "NO_PROXY": "NO_PROXY", "no_proxy": "no_proxy",
			"SSL_CERT_FILE": "GIT_SSL_CAINFO", "SSL_CERT_DIR": "GIT_SSL_CAPATH",
		} {
			if value := os.Getenv(from); value != "" {
				env = append(env, to+"="+value)
			}
		}
	}
	settings := [][2]string{
		{"http.extraHeader", "Authorization: Bearer " + g.src.Pass.Reveal()},
		{"http.followRedirects", "false"},
		{"core.hooksPath", os.DevNull},
		{"gc.auto", "0"},
		{"maintenance.auto", "false"},
	}
	for i, s := range settings {
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, s[0]), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, s[1]))
	}
	return append(env, fmt.Sprintf("GIT_CONFIG_COUNT=%d", len(settings)))
}
