package inside

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Sign stands in for ssh-keygen and gpg, and takes the arguments that git gives those. The gateway makes a signature,
// and the real program verifies one.
func Sign(ctx context.Context, args []string) error {
	asSSH := len(args) > 1 && args[0] == "-Y"
	switch {
	case asSSH && args[1] == "sign":
		return signFile(ctx, args[len(args)-1])
	case asSSH:
		return verifyWith(ctx, "ssh-keygen", args)
	case slices.Contains(args, "-bsau"):
		return signInput(ctx)
	case slices.Contains(args, "--verify"):
		return verifyWithGPG(ctx, args)
	}
	return errors.New(`git runs this program to sign a commit; use "git commit"`)
}

func signFile(ctx context.Context, name string) error {
	commit, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	signature, err := askGateway(ctx, http.MethodPost, "/sign", commit)
	if err != nil {
		return err
	}
	return os.WriteFile(name+".sig", signature, 0o600)
}

func signInput(ctx context.Context) error {
	commit, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	signature, err := askGateway(ctx, http.MethodPost, "/sign", commit)
	if err != nil {
		return err
	}
	// Git takes no signature without this line of gpg's status.
	fmt.Fprint(os.Stderr, "\n[GNUPG:] SIG_CREATED \n")
	_, err = os.Stdout.Write(signature)
	return err
}

// verifyWithGPG gives gpg a home that holds the job's public key, and trusts it.
func verifyWithGPG(ctx context.Context, args []string) error {
	me, err := Whoami(ctx)
	if err != nil {
		return err
	}
	key, err := base64.StdEncoding.DecodeString(me.Grant.Signing.PublicKey)
	if err != nil {
		return err
	}
	home, err := os.MkdirTemp("", "jobpass-gpg-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	if err := os.WriteFile(filepath.Join(home, "pubring.gpg"), key, 0o600); err != nil {
		return err
	}
	own := []string{"--homedir", home, "--no-autostart", "--trusted-key", me.Grant.Signing.Fingerprint}
	return verifyWith(ctx, "gpg", append(own, args...))
}

// verifyWith returns an *exec.ExitError if the program ran, and has said itself what is wrong.
func verifyWith(ctx context.Context, program string, args []string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	err := cmd.Run()
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("verifying a signature takes %s, which this sandbox lacks; signing does not", program)
	}
	return err
}
