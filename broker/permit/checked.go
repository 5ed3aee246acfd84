package permit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"jobpass/internal/lockfile"
	"jobpass/policy"
)

const (
	// maxLockedFile is above the largest wheels, which have 3 GiB.
	maxLockedFile = 8 << 30
	// maxFileInMemory is the size up to which a file waits for its check in memory, and not on disk.
	maxFileInMemory = 512 << 10
	// maxFilesOnDisk is how many larger files and index pages one job has held back at once. Further ones wait.
	maxFilesOnDisk = 8
)

// checkFile reads a locked file to its end, and returns it only if it has the lock's hash.
func (p *Permit) checkFile(ctx context.Context, action policy.Egress, resp *http.Response) (*http.Response, error) {
	file, release, err := p.holdBack(ctx, resp.Body)
	if err != nil {
		return nil, err
	}
	refusal := p.job.Grant().DecideHash(action, *p.locked, lockfile.Hashes(*p.locked, file))
	if refusal != nil {
		release()
		return nil, p.job.enforce(ctx, refusal)
	}
	return withBody(resp, &replyBody{io.NopCloser(file), release}, file.Size()), nil
}

// holdBack keeps all of a body until release is called.
func (p *Permit) holdBack(ctx context.Context, body io.Reader) (_ *io.SectionReader, release func(), err error) {
	j := p.job
	hold := j.Memory().Hold(ctx, maxFileInMemory)
	start, err := io.ReadAll(hold.Reader(io.LimitReader(body, maxFileInMemory+1)))
	if err == nil && len(start) <= maxFileInMemory {
		return io.NewSectionReader(bytes.NewReader(start), 0, int64(len(start))), hold.Release, nil
	}
	defer hold.Release()
	if err != nil {
		return nil, nil, err
	}
	if err := j.lock().filesOnDisk.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	file, err := j.opts.Mirrors.Scratch()
	if err != nil {
		j.lock().filesOnDisk.Release(1)
		return nil, nil, j.cannotHoldBack(err)
	}
	release = func() {
		if !errors.Is(file.Close(), os.ErrClosed) {
			j.lock().filesOnDisk.Release(1)
		}
	}
	size, err := io.Copy(file, io.LimitReader(io.MultiReader(bytes.NewReader(start), body), maxLockedFile+1))
	if size > maxLockedFile {
		reason := "a locked file is limited to " + policy.Size(maxLockedFile).String()
		err = j.enforce(ctx, policy.RuleEgressSize.Refuse(reason, "").Of(p.action))
	}
	if err != nil {
		release()
		return nil, nil, j.cannotHoldBack(err)
	}
	return io.NewSectionReader(file, 0, size), release, nil
}

// cannotHoldBack keeps the names of the broker's files from the job.
func (j *Job) cannotHoldBack(err error) error {
	onDisk, ok := errors.AsType[*os.PathError](err)
	if !ok {
		return err
	}
	j.opts.Log.Failures.Error("cannot keep a locked file for its check", "job", j.id, "error", err)
	return fmt.Errorf("the broker cannot keep the file in its folder of mirrors to check it: %w", onDisk.Err)
}
