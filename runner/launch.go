package runner

import (
	"cmp"
	"context"
	"fmt"

	"jobpass/policy"
	"jobpass/sandbox"
)

const clipboardNotice = "the job tried to use your clipboard, which no job can; " +
	"select the text in your terminal instead"

// launch runs one sandbox, and notes whether it left work behind. In doubt, it did.
func (j *job) launch(ctx context.Context, spec *sandbox.Spec) (int, error) {
	var err error
	if spec.Shared, err = j.space.GuardShared(); err != nil {
		return 0, fmt.Errorf("cannot use the workspace: %w", err)
	}
	contents, err := j.space.Use()
	if err != nil {
		return 0, fmt.Errorf("cannot use the workspace: %w", err)
	}
	var release func() error
	spec.Signals, release = j.passSignals()
	result, err := j.backend.Run(ctx, spec)
	if j.signalled = release(); result.Started {
		resetDisplay(j.Log)
		j.noteLeftover(result)
	} else {
		j.space.SetContents(contents)
		if err != nil && j.signalled == nil && !j.started {
			err = j.blameCache(ctx, err)
		}
		err = cmp.Or(j.signalled, err)
	}
	j.sayWhatWasStopped(result, spec.Limits)
	return result.Status, err
}

func (j *job) sayWhatWasStopped(result sandbox.Result, limits policy.Limits) {
	switch {
	case result.OutOfMemory && limits.Memory > 0:
		j.sayf("a process was killed for passing the job's memory limit of %s; the policy's limits.memory sets it",
			limits.Memory)
	case result.OutOfMemory:
		j.sayf("the machine ran out of memory, and a job is the first to be killed then; have it do less at once")
	}
	if result.ClipboardDropped {
		j.sayf(clipboardNotice)
	}
}

func (j *job) noteLeftover(result sandbox.Result) {
	// Only the command's writes are the job's. Those of a later sandbox count if they leave work.
	if !j.started {
		j.started, j.written = true, !result.Untouched
	}
	if !result.Untouched {
		j.keep = describeLeftover(result.After)
	}
}
