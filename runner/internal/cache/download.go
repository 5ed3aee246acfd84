package cache

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"jobpass/internal/gitcmd"
	"jobpass/internal/gitwire"
	"jobpass/internal/retry"
	"jobpass/internal/safetext"
)

const (
	// maxHaves is how many tips are offered to the forge as known, and how many commits at or behind
	// those that moved. One that is left out can only make the download larger.
	maxHaves = 1000
	// maxReason bounds what is read of a refusal.
	maxReason = 2000
)

// fetch downloads what the tips has reach and the tips had do not. Left are those of had that no ref names now.
func (u *updater) fetch(ctx context.Context, had, has, left []string) error {
	tip := u.defaultTip()
	if len(had) == 0 && tip != "" {
		pack, err := u.download(ctx, []string{tip}, nil)
		if err != nil {
			return err
		}
		u.next.Trunk, had = trunk{Commit: tip, Pack: pack}, []string{tip}
	}
	wants := without(has, had)
	if len(wants) == 0 {
		return nil
	}
	haves := slices.Clone(had[:min(len(had), maxHaves)])
	if slices.Contains(had, tip) {
		haves = append(haves, tip)
	}
	if trunk := u.next.Trunk.Commit; trunk != "" {
		haves = append(haves, trunk)
	}
	// The forge may have forgotten an old tip, and still know the commits behind it.
	if len(left) > 0 {
		behind, err := u.bare(ctx, revisions(left, nil), "rev-list", "--max-count="+strconv.Itoa(maxHaves), "--stdin")
		if err != nil {
			return err
		}
		haves = append(haves, strings.Fields(behind)...)
	}
	_, err := u.download(ctx, wants, haves)
	return err
}

// download adds a pack in one request, where "git fetch" takes three or more, and returns its name.
func (u *updater) download(ctx context.Context, wants, haves []string) (string, error) {
	reply, err := u.src.post(ctx, "", gitwire.PackRequest(wants, haves))
	if err != nil {
		return "", err
	}
	defer reply.Close()
	// As in a clone, git fails if an object names one that neither this pack nor an older one has.
	cmd := u.command(ctx, "--git-dir="+bareDir, "index-pack", "--stdin", "--check-self-contained-and-connected")
	var printed, complaint strings.Builder
	cmd.Stdout, cmd.Stderr = &printed, &complaint
	pack, err := cmd.StdinPipe()
	if err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	readErr := gitwire.CopyPack(pack, reply)
	pack.Close()
	err = cmd.Wait()

	if gitGaveUp := errors.As(readErr, new(*fs.PathError)); readErr != nil && !gitGaveUp {
		return "", classify(readErr)
	}
	// The status 1 says only that the pack builds on older ones.
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != 1) {
		return "", &gitcmd.Error{Err: err, Complaint: complaint.String()}
	}
	return u.add(strings.TrimSpace(strings.TrimPrefix(printed.String(), "pack\t"))), nil
}

// post sends a request to upload-pack in a version of git's protocol, and follows no redirect.
func (src Source) post(ctx context.Context, version string, body []byte) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, src.URL+"/git-upload-pack", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+src.Pass.Reveal())
	req.Header.Set("Content-Type", "application/x-git-upload-pack-request")
	if version != "" {
		req.Header.Set("Git-Protocol", version)
	}
	req.Close = true
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return nil, classify(err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	reason, _ := io.ReadAll(io.LimitReader(resp.Body, maxReason)) // A part of the reason is better than none.
	refusal := errors.New(safetext.Line(resp.Status + ": " + strings.TrimSpace(string(reason))))
	return nil, retry.Reply(refusal, resp, string(reason))
}

// classify marks a request's failure if it may pass.
func classify(err error) error {
	movedAgain := strings.Contains(err.Error(), "not our ref")
	if movedAgain || retry.IsCut(err) || errors.Is(err, syscall.ECONNREFUSED) {
		return retry.Passing(err, 0)
	}
	return retry.Git(err, err.Error())
}
