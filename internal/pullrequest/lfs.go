package pullrequest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"jobpass/internal/gitcmd"
	"jobpass/internal/retry"
	"jobpass/internal/safetext"
)

// uploadBatch is how many large files one command uploads.
const uploadBatch = 1000

// uploadLargeFiles puts on the forge each large file that the commits add. Git LFS leaves
// that to a hook, which core.hooksPath and --no-verify turn off, and which passes over
// the commits that were pushed meanwhile.
func (w *Workspace) uploadLargeFiles(ctx context.Context, commits []string) error {
	objects, err := w.feed(ctx, "", append([]string{"rev-list", "--objects"}, commits...)...)
	if err != nil {
		return err
	}
	pointers, err := gitcmd.PointersIn(w.runner(ctx), objects)
	if err != nil || len(pointers) == 0 {
		return err
	}
	var here []string
	for _, p := range pointers {
		if _, err := os.Stat(filepath.Join(filepath.Dir(w.notes), gitcmd.LargeFile(p.OID))); err == nil {
			here = append(here, p.OID)
		} else if err := w.checkDownloads(ctx, p); err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(here, uploadBatch) {
		// A large file is named by its content, so the forge takes it only once.
		upload := append([]string{"lfs", "push", "--object-id", "origin"}, batch...)
		err := w.forge.Do(ctx, func() error {
			err := w.do(ctx, upload...)
			return retry.Git(err, fmt.Sprint(err))
		})
		if err != nil {
			return fmt.Errorf("the large files could not be uploaded: %w", err)
		}
	}
	return nil
}

// checkDownloads fails unless the forge has a large file that the workspace lacks.
func (w *Workspace) checkDownloads(ctx context.Context, p gitcmd.Pointer) error {
	// Outside the filter, a pointer is a text like any other, such as a test's input.
	filter, err := w.list(ctx, "check-attr", "-z", "filter", "--", p.Path)
	if err != nil || filter[len(filter)-1] != "lfs" {
		return err
	}
	if _, err := exec.LookPath("git-lfs"); err != nil {
		return fmt.Errorf("%s points to a large file, which takes git-lfs to check; install it", safetext.Line(p.Path))
	}
	strict := w.with("GIT_LFS_SKIP_SMUDGE=0", "GIT_LFS_SKIP_DOWNLOAD_ERRORS=0")
	download := strict.command(ctx, "-c", "lfs.fetchinclude=", "-c", "lfs.fetchexclude=", "lfs", "smudge")
	download.Stdin = strings.NewReader(p.Text)
	if download.Run() != nil {
		return fmt.Errorf("%s points to a large file that is neither here nor on the forge; "+
			"resume the job, and commit the file itself in place of that pointer", safetext.Line(p.Path))
	}
	return nil
}

func (r repo) runner(ctx context.Context) gitcmd.Runner {
	return func(input string, args ...string) (string, error) { return r.feed(ctx, input, args...) }
}
