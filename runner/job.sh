# The runner's steps inside the sandbox: sh job.sh STEP [ARG...]
#
# They run here, and not on the host, because git obeys the hooks, filters and
# settings of the folder that it works in, and those are the job's.
set -eu

# "start" holds the commit that the job began at, and is empty in a repository
# without one. "known" lists commits that need no keeping, each after a ^. "held"
# lists the files that a job in place must not commit. "published" lists the commits
# of the forge on which a start builds that only the user had.
notes=.git/jobpass
# In a linked worktree, .git is a file that names the private git folder.
if [ -f .git ]; then
	read -r _ notes <.git
	notes=$notes/jobpass
fi

die() {
	printf '%s\n' "$*" >&2
	exit 1
}

# online ARG... runs a git command that fetches, and again after a hiccup of the broker or the forge.
online() { jobpass guest git "$@"; }

# mark REMOTE ROLE tells the forge's own tool that the remote has the pull requests (base) or the branches (head).
mark() {
	git config --get-all "jobpass.$2Mark" | while read -r key value; do
		git config "remote.$1.$key" "$value"
	done
}

# clone REMOTE OPTION... URL fetches a shallow or partial clone, which the cache does not hold.
clone() {
	remote=$1
	shift
	online clone --quiet --no-checkout --origin "$remote" "$@" .
	[ "$remote" != origin ] ||
		git config --add remote.origin.fetch "+refs/heads/$JOBPASS_BRANCH*:refs/remotes/origin/$JOBPASS_BRANCH*"
	mark "$remote" base
	[ "$remote" != origin ] || mark origin head
	mkdir "$notes"
	git for-each-ref --format='^%(objectname)' refs/tags >"$notes/known"
	git rev-parse --quiet --verify 'HEAD^{commit}' >"$notes/start" || true
}

# add_fork URL [OPTION...] makes the fork the origin of a clone of its upstream.
add_fork() {
	git remote add origin "$1"
	shift
	mark origin head
	git config jobpass.baseRemote upstream
	git config remote.pushDefault origin
	git config checkout.defaultRemote upstream
	git config remote.lfsdefault upstream
	git config remote.lfspushdefault origin
	git config lfs.remote.searchall true
	online fetch --quiet --no-tags "$@" origin || die "the fork $JOBPASS_REPO could not be fetched"
}

commit_of() { git rev-parse --quiet --verify "$1^{commit}"; }

# find_in REMOTE [OPTION...] prints the commit that $ref is there, and fetches it if need be.
find_in() {
	remote=$1
	shift
	commit_of "refs/remotes/$remote/$ref" || commit_of "$ref" ||
		{ online fetch --quiet "$@" "$remote" "$ref" && commit_of FETCH_HEAD; }
}

# start_at REF [OPTION...] makes REF the start, and fetches it if no branch or tag leads there.
start_at() {
	ref=$1
	shift
	start=$({ base=$(git config jobpass.baseRemote) && find_in "$base" "$@" 2>/dev/null; } || find_in origin "$@") || return
	echo "$start" >"$notes/start" && echo "^$start" >>"$notes/known"
}

# locate REF [OPTION...] starts where the user said.
locate() {
	start_at "$@" || die "$JOBPASS_REPO has no branch, tag or commit $1; give another --ref, or check it out and give --ref HEAD"
}

# rejoin COMMIT starts where the user's checkout believes that it leaves the forge's history.
rejoin() {
	start_at "$1" || die "your branch builds on the commit $1, which $JOBPASS_REPO does not have; run \"git fetch --prune\", or check --repo"
	echo "$start" >>"$notes/rejoined"
}

# bring FOLDER COMMIT starts at a commit of the user's, whose objects the runner left in the folder.
bring() {
	git index-pack --stdin <"$1/pack" >/dev/null
	mkdir -p .git/lfs
	cp -R "$1/lfs/." .git/lfs
	rm -r "$1"
	[ ! -f "$notes/rejoined" ] || mv "$notes/rejoined" "$notes/published"
	start_at "$2"
}

# An image may lack git-lfs, and git fails on a required filter that is missing.
use_lfs() {
	if command -v git-lfs >/dev/null; then
		printf '[filter "lfs"]\n\tclean = git-lfs clean -- %%f\n\tsmudge = git-lfs smudge -- %%f\n' >>"$HOME/.gitconfig"
		printf '\tprocess = git-lfs filter-process\n\trequired = true\n' >>"$HOME/.gitconfig"
	fi
}

submodules() {
	git -c core.quotePath=false ls-files --stage | sed -n 's/^160000 [0-9a-f]* 0.//p'
}

# checkout fills the workspace. A large file or a submodule that cannot be had is
# reported, and the job goes on without it.
checkout() {
	use_lfs
	if ! read -r start <"$notes/start"; then
		exec git symbolic-ref HEAD "refs/heads/$JOBPASS_BRANCH"
	fi
	GIT_LFS_SKIP_DOWNLOAD_ERRORS=1 git -c checkout.workers=0 checkout --quiet --force -B "$JOBPASS_BRANCH" "$start"
	[ -f .gitmodules ] || return 0
	# One at a time, since git gives up on them all when one is refused.
	submodules | while read -r path; do
		git submodule --quiet update --init --recursive -- "$path" </dev/null 2>/dev/null ||
			printf 'the submodule %s stays empty: it could not be fetched\n' "$path" >&2
	done
}

# adopt puts the job's branch under the user's own files, and changes none of them.
adopt() {
	use_lfs
	if read -r start <"$notes/start"; then
		git update-ref HEAD "$start"
		git reset --quiet
	fi
	[ ! -s "$notes/held" ] || git update-index -z --skip-worktree --stdin <"$notes/held"
	# The user's submodules keep their git folders in the one that is covered, and
	# git stops at each that it cannot open.
	[ -f .gitmodules ] || return 0
	submodules | git update-index --assume-unchanged --stdin
}

# note_end COMMAND... notes how a job in place left the tree, and goes on to the command.
# Without that note, a later job takes none of the changes for this one's.
note_end() {
	jobpass proposal end >&2 || true
	exec "$@"
}

"$@"
