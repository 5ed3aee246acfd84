package git

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"syscall"
	"time"

	"jobpass/broker/permit"
	"jobpass/gateway/internal/remote"
	"jobpass/internal/gitwire"
	"jobpass/internal/guard"
	"jobpass/internal/mirror"
)

const (
	// warmDelay spares a short job the cost of a mirror, and lets any job's clone go first.
	warmDelay = 3 * time.Second
	// maxWarming is how many mirrors a process warms at once.
	maxWarming = 2

	heads = "refs/heads/"
)

// Warm has the mirror of the job's repository brought up to date in the background,
// once the job has lived a while and is not fetching. A push does not depend on it.
func (f *Filter) Warm(s *Session) {
	job := s.job
	f.mu.Lock()
	defer f.mu.Unlock()
	if job.Grant().ReadOnly || f.mirrors == nil || f.ctx.Err() != nil {
		return
	}
	f.warming.Go(func() {
		ctx, cancel := context.WithCancel(job.Context())
		defer cancel()
		defer context.AfterFunc(f.ctx, cancel)()
		if err := f.warm(ctx, s); err != nil && ctx.Err() == nil {
			f.log.Info("cannot warm a mirror", "job", job.ID(), "error", err)
		}
	})
}

func (f *Filter) warm(ctx context.Context, s *Session) error {
	for idle := false; !idle; idle = s.idle() {
		select {
		case <-time.After(f.warmDelay):
		case <-ctx.Done():
			return nil
		}
	}
	if err := f.warmSlots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.warmSlots.Release(1)
	repo := s.repo
	refs, err := lookAtRefs(ctx, repo)
	if err != nil {
		return err
	}
	return guard.Warm(ctx, refs, f.mirrors, fetcher(repo))
}

// broken logs a failure of the broker's own, whose text may name its files, and
// returns what the job is told.
func (f *Filter) broken(err error) error {
	f.log.Error("cannot judge a push", "error", err)
	cause := "the broker's log has the cause"
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		cause = "in the folder of mirrors: " + errno.Error()
	} else if errors.Is(err, exec.ErrNotFound) {
		cause = "git is not installed where the broker runs"
	}
	return errors.New("the push could not be judged, so it was not sent (" + cause + ")")
}

// A fetchError is a failure to fetch for the mirror. It is no verdict on a push.
type fetchError struct{ error }

// fetcher fetches for the mirror as the job itself would.
func fetcher(repo *remote.Repo) mirror.Fetch {
	return func(ctx context.Context, asked mirror.Request, pack io.Writer) error {
		fetch := fetchTips
		if asked.Rest {
			fetch = fetchRest
		}
		if err := fetch(ctx, repo, asked, pack); err != nil {
			return fetchError{err}
		}
		return nil
	}
}

// fetchTips takes one request, in the version of the protocol that every forge speaks.
func fetchTips(ctx context.Context, repo *remote.Repo, asked mirror.Request, pack io.Writer) error {
	request := section(gitwire.PackRequest(asked.Wants, asked.Haves))
	return askUploadPack(ctx, repo, "", request, func(reply io.Reader) error { return gitwire.CopyPack(pack, reply) })
}

// fetchRest asks for objects by their ids, as a partial clone does.
func fetchRest(ctx context.Context, repo *remote.Repo, asked mirror.Request, pack io.Writer) error {
	var server *gitwire.Server
	err := askUploadPack(ctx, repo, version2, nil, func(reply io.Reader) (err error) {
		server, err = gitwire.ReadServer(reply, nil)
		return err
	})
	if err != nil {
		return err
	}
	if !server.Version2 {
		return errors.New("the forge does not speak version 2 of git's protocol")
	}
	copyPack := func(reply io.Reader) error { return server.CopyPack(pack, reply) }
	return askUploadPack(ctx, repo, version2, section(server.ObjectsRequest(asked.Wants, asked.Haves)), copyPack)
}

// askUploadPack has read parse the reply to a request, or the advertisement if that is nil.
func askUploadPack(
	ctx context.Context, repo *remote.Repo, protocol string, request *io.SectionReader, read func(io.Reader) error,
) error {
	return repo.Reading(ctx, func(permit *permit.Permit) error {
		reply, err := ask(ctx, repo, permit, gitwire.UploadPack, protocol, request)
		if err != nil {
			return err
		}
		defer reply.Close()
		if err = read(reply); err == nil {
			finish(reply)
		}
		return err
	})
}
