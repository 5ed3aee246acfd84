package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"jobpass/client"
	"jobpass/policy"
	"jobpass/sandbox"
)

// issue gets the job. It declares the lightest sandbox, and a stronger one each time
// that the policy says no, so the record names the isolation that was really there.
func (j *job) issue(ctx context.Context) (err error) {
	ctx, release := j.untilSignal(ctx)
	defer release()
	need := sandbox.Need{Backend: j.Backend, Image: j.Image}
	if j.backend, err = sandbox.Choose(j.Backends, need); err != nil {
		return err
	}
	if j.Request.Resume != "" {
		if j.space, err = workspaces(j.StateDir).Open(j.Request.Resume); err != nil {
			return err
		}
		j.keep = "the job did not start"
		defer func() {
			if err != nil {
				j.space.Keep()
			}
		}()
	}
	j.Request.Ref = j.startOnForge(ctx)
	for {
		j.Request.Isolation = j.backend.Isolation()
		if err = j.create(ctx); err == nil {
			return j.accept(ctx)
		}
		problem, ok := errors.AsType[*client.Problem](err)
		tooWeak := ok && problem.Refusal != nil && policy.RuleIsolation.Refused(problem.Refusal)
		canBeStronger := j.Backend == "" && j.Request.Isolation != policy.IsolationKernel
		if weakness := sandbox.Weakness(j.backend); tooWeak && !canBeStronger && weakness != nil {
			return fmt.Errorf("%s, and %w", problem.Refusal.Reason, weakness)
		}
		if !tooWeak || !canBeStronger {
			return cmp.Or(context.Cause(ctx), err)
		}
		need.Isolation = policy.IsolationKernel
		if j.Request.Isolation == policy.IsolationProcess {
			need.Isolation = policy.IsolationContainer
		}
		if j.backend, err = sandbox.Choose(j.Backends, need); err != nil {
			return fmt.Errorf("%s, and %w", problem.Refusal.Reason, err)
		}
	}
}

// accept gives back a job that has no sandbox pass. Its sandbox would need the pass
// proper, which works from anywhere.
func (j *job) accept(ctx context.Context) error {
	var failure error
	if j.issued.SandboxPass == "" {
		failure = errors.New("the server cannot tie a pass to its sandbox; upgrade jobpass there")
	} else if j.Granted != nil {
		failure = j.Granted()
	}
	if failure != nil {
		_, err := j.Client.End(ctx, j.issued.ID, j.issued.Handle)
		return errors.Join(failure, err)
	}
	j.writeNote()
	j.standInForKeys()
	j.sayWithheld()
	return nil
}
