package runner

import (
	"cmp"
	"context"
	_ "embed" // for job.sh
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"jobpass/internal/gitcmd"
	"jobpass/runner/internal/cache"
	"jobpass/sandbox"
)

//go:embed job.sh
var script []byte

const scriptPath = sandbox.RunDir + "/job.sh"

// gitFolders are those of a new git folder. The last holds the notes that job.sh describes.
var gitFolders = []string{
	"objects/pack", "refs/heads", "refs/tags", "hooks", "info", "jobpass",
}

// step returns the command that runs one function of job.sh.
func step(name string, args ...string) []string {
	return append([]string{"/bin/sh", scriptPath, name}, args...)
}

// clone fills a fresh workspace as far as the host may, and returns the steps by
// which the sandbox finishes it. The host writes a git folder and nothing else:
// the repository's own files are first touched inside.
func (j *job) clone(ctx context.Context) ([][]string, error) {
	grant := &j.issued.Grant
	base, ref := grant.BaseRepo(), cmp.Or(j.Ref, grant.Continues.Branch)
	if grant.HasUpstream() && grant.Continues.Branch != "" {
		ref = "origin/" + ref // The upstream may have a branch of that name too.
	}
	var narrow []string
	if j.Depth > 0 {
		narrow = append(narrow, "--depth="+strconv.Itoa(j.Depth))
	}
	if j.Filter != "" {
		narrow = append(narrow, "--filter="+j.Filter)
	}
	if !j.usesCache() {
		options := slices.Concat([]string{grant.BaseRemote()}, narrow, []string{"--", grant.Forge.OriginURL(base.Name)})
		steps := append([][]string{step("clone", options...)}, j.forkSteps(narrow...)...)
		if ref != "" {
			start, err := j.startSteps(ctx, ref, narrow...)
			if err != nil {
				return nil, err
			}
			steps = append(steps, start...)
		}
		return append(steps, step("checkout")), nil
	}

	gitName, last := ".git", step("checkout")
	files := map[string]string{}
	if j.InPlace {
		gitName, last = ".", step("adopt")
		var err error
		if ref, files, err = j.checkout.HandOver(ctx, j.Request.Repo, j.proposedBase()); err != nil {
			return nil, fmt.Errorf("cannot read your checkout: %w", err)
		}
	}
	gitDir := filepath.Join(j.space.Work(), gitName)
	for _, dir := range append(slices.Clip(gitFolders), "refs/remotes/"+grant.BaseRemote()) {
		if err := os.MkdirAll(filepath.Join(gitDir, dir), 0o755); err != nil {
			return nil, err
		}
	}
	contents, err := j.borrowPacks(ctx, gitName)
	if err != nil {
		return nil, fmt.Errorf("cannot clone %s: %w", j.repoName(), err)
	}
	j.start = contents.Refs["refs/heads/"+cmp.Or(ref, base.DefaultBranch)]
	// The branch may have moved since the broker read its lock files.
	if locked := j.issued.LockedCommit; locked != "" && j.start != "" && j.start != locked {
		j.start, ref = "", locked
	}
	for name, text := range j.gitFiles(contents) {
		files[name] = text + files[name]
	}
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(gitDir, name), []byte(text), 0o644))
	}
	if j.start == "" && ref != "" {
		start, startErr := j.startSteps(ctx, ref)
		return slices.Concat(j.forkSteps(), start, [][]string{last}), cmp.Or(err, startErr)
	}
	if j.start == "" && len(contents.Refs) > 0 {
		j.sayf("%s has no branch %s, so the job starts with no files; --ref starts it elsewhere",
			j.repoName(), base.DefaultBranch)
	}
	return append(j.forkSteps(), last), err
}

// proposedBase returns the branch on which the job's work must build, and "" if any will do.
func (j *job) proposedBase() string {
	if j.PullRequest == "" || j.issued.Grant.Continues.Branch != "" {
		return ""
	}
	return j.space.Base
}

// gitFiles returns what "git clone --no-checkout" would write beside the objects,
// and the notes that job.sh describes.
func (j *job) gitFiles(contents cache.Contents) map[string]string {
	grant := &j.issued.Grant
	main, remote := grant.BaseRepo().DefaultBranch, grant.BaseRemote()
	tracking := "refs/remotes/" + remote + "/"
	var config gitcmd.Config
	config.Set("core", "", "repositoryformatversion", "0")
	config.Set("core", "", "filemode", "true", "bare", "false", "logallrefupdates", "true")
	if contents.Format != "sha1" {
		config.Set("core", "", "repositoryformatversion", "1")
		config.Set("extensions", "", "objectformat", contents.Format)
	}
	address := grant.Forge.OriginURL(grant.BaseRepo().Name)
	config.Set("remote", remote, "url", address, "fetch", "+refs/heads/*:"+tracking+"*")
	if forTool := grant.Forge.Spec().Tool.OriginConfig; forTool != nil {
		config.Set("remote", remote, forTool...)
	}
	if forTool := grant.Forge.Spec().Tool.HeadConfig; forTool != nil && !grant.HasUpstream() {
		config.Set("remote", remote, forTool...)
	}

	files := map[string]string{"HEAD": "ref: refs/heads/" + j.space.Branch + "\n", "jobpass/start": ""}
	var refs, known strings.Builder
	for _, ref := range slices.Sorted(maps.Keys(contents.Refs)) {
		id := contents.Refs[ref]
		if branch, ok := strings.CutPrefix(ref, "refs/heads/"); ok {
			ref = tracking + branch
		} else {
			fmt.Fprintf(&known, "^%s\n", id)
		}
		fmt.Fprintf(&refs, "%s %s\n", id, ref)
	}
	if id, ok := contents.Refs["refs/heads/"+main]; ok {
		fmt.Fprintf(&refs, "%s refs/heads/%s\n", id, main)
		config.Set("branch", main, "remote", remote, "merge", "refs/heads/"+main)
		files[tracking+"HEAD"] = "ref: " + tracking + main + "\n"
	}
	if contents.Shallow != "" {
		files["shallow"] = contents.Shallow
	}
	if j.start != "" {
		files["jobpass/start"] = j.start + "\n"
		fmt.Fprintf(&known, "^%s\n", j.start)
	}
	files["config"], files["packed-refs"], files["jobpass/known"] = config.String(), refs.String(), known.String()
	return files
}
