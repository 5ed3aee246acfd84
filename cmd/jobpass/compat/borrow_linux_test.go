//go:build compat

package compat

import (
	"crypto/rand"
	"testing"

	"jobpass/internal/testbed"
	"jobpass/internal/testbed/rig"
)

// To push, each client must read the history that the new commit builds on.
func TestOtherGitToolsReadABorrowedPack(t *testing.T) {
	t.Parallel()
	r := newMachine(t)
	large := make([]byte, 1200_000)
	_, _ = rand.Read(large)
	r.Repo.Commit("main", "Large", testbed.Files{
		"large":          string(large),
		".gitattributes": "*.bin filter=lfs -text\n", "model.bin": r.Repo.AddLFS("stored weights\n"),
	})
	goGit, dir := testbed.Tool(t, "go-git"), testbed.TempDir(t)
	testbed.WriteFiles(t, dir, testbed.Files{"libgit2": libgit2})
	r.Jobpass("run", "--repo", rig.RepoName, "--mount", goGit, "--mount", dir, "--", "sh", "-ec", `
		test -f .git/objects/pack/*.keep
		cat model.bin; echo tuned >tuned.bin; git add .; git commit -qm Tuned; git push -q; git lfs fsck
		git clone -q . /tmp/parent; git -C /tmp/parent -c protocol.file.allow=always submodule -q add /work part
		git -C /tmp/parent/part fsck
		git worktree add -q /tmp/tree; git maintenance run --task=gc --task=incremental-repack
		git remote set-url origin $JOBPASS_GIT_URL
		for client in "$@"; do
			echo $client >>README.md; git commit -qam $client
			$client push refs/heads/$JOBPASS_BRANCH:refs/heads/$JOBPASS_BRANCH
			test "$(git ls-remote origin $JOBPASS_BRANCH | cut -f1)" = "$(git rev-parse HEAD)"
		done`, "sh", goGit, dir+"/libgit2").OK("stored weights")
}
