package leftover

import "context"

// DropCopies removes the clone's loose objects that one of its packs has too.
//
// Git cannot tell by their times that the files of a checkout's last second are unchanged, so "git add" stores
// them again. It would only touch the pack that has them, but a borrowed pack is read-only.
func (s Search) DropCopies(ctx context.Context) {
	if gitDir, err := gitDirOf(s.Clone); err == nil {
		_ = gitCommand(ctx, gitDir, gitDir, "prune-packed", "--quiet").Run() // A failure costs only disk.
	}
}
