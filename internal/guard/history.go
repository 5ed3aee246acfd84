package guard

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"jobpass/internal/mirror"
	"jobpass/internal/scan"
	"jobpass/policy"
)

// history is what the new tips reach and the trusted ones do not.
type history struct {
	objects map[string]*object
	order   []string // every object; commits come first, parents before children
	commits []string
}

type object struct {
	parents []string
	kind    string
	size    int64
	// sent says that it came in the client's pack, and not from the mirror.
	sent bool
	// credential is the kind of the first one that the object holds, or of a leased one.
	credential string
}

// read runs git and has parse consume its output. If parse fails, git is stopped.
func (in *inspection) read(ctx context.Context, input []string, parse func(*bufio.Reader) error, args ...string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r, w := io.Pipe()
	ran := make(chan error, 1)
	go func() {
		err := in.Git(ctx, lines(input), w, args...)
		w.CloseWithError(err)
		ran <- err
	}()
	err := parse(bufio.NewReaderSize(r, maxHeader))
	r.Close()
	if err != nil {
		cancel()
		<-ran
		return err
	}
	return <-ran
}

// list fills in the history. Git fails if any object of it is missing.
func (in *inspection) list(ctx context.Context) error {
	revisions := slices.Concat(in.tips, negated(in.trusted), negated(in.judged))
	in.history = history{objects: map[string]*object{}}
	return in.read(ctx, revisions, func(r *bufio.Reader) error {
		for {
			line, err := r.ReadSlice('\n')
			ids := strings.Fields(string(line))
			switch {
			case len(ids) > 1+maxParents:
				return tooMuch(fmt.Sprintf("has a commit, %s, with more than %d parents", short(ids[0]), maxParents))
			case errors.Is(err, io.EOF):
				return nil
			case err != nil:
				return err
			case len(in.order) == in.grant.Push.Objects:
				return tooMany(in.grant)
			}
			in.objects[ids[0]], in.order = &object{parents: ids[1:]}, append(in.order, ids[0])
		}
	}, "rev-list", "--objects", "--no-object-names", "--parents", "--topo-order", "--reverse", "--stdin")
}

// commitsAmong returns the ids that q has as commits.
func commitsAmong(ctx context.Context, q *mirror.Quarantine, ids []string) ([]string, error) {
	kinds, err := kindsIn(ctx, q, ids)
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return kinds[id] != "commit" }), err
}

// kindsIn returns the type of each object, or "missing".
func kindsIn(ctx context.Context, q *mirror.Quarantine, ids []string) (map[string]string, error) {
	var out bytes.Buffer
	err := q.Git(ctx, lines(ids), &out, "cat-file", "--batch-check=%(objectname) %(objecttype)")
	kinds := map[string]string{}
	for line := range strings.Lines(out.String()) {
		id, kind, _ := strings.Cut(strings.TrimSpace(line), " ")
		kinds[id] = kind
	}
	return kinds, err
}

// scanObjects reads objects in order. Each is offered to admit before its content
// is read (a commit with its start), and then to found with the credentials that it holds.
func (in *inspection) scanObjects(ctx context.Context, ids []string,
	admit func(id, kind string, size int64, start []byte) error, found func(id string, findings []scan.Finding)) error {
	if len(ids) == 0 {
		return nil
	}
	return in.read(ctx, ids, func(r *bufio.Reader) error {
		scanner := scan.Scanner{Secrets: in.secrets}
		buffer := make([]byte, 64<<10)
		for _, id := range ids {
			line, err := r.ReadString('\n')
			if err != nil {
				return err
			}
			kind, number, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), id+" "), " ")
			size, err := strconv.ParseInt(number, 10, 64)
			if err != nil {
				return &mirror.GitError{Command: "cat-file", Status: 1, Stderr: "bad object " + id}
			}
			var start []byte
			if kind == "commit" {
				if start, err = r.Peek(int(min(size, maxHeader))); err != nil {
					return err
				}
			}
			if err := admit(id, kind, size, start); err != nil {
				return err
			}
			if _, err := io.CopyBuffer(&scanner, io.LimitReader(r, size), buffer); err != nil {
				return err
			}
			if _, err := r.Discard(len("\n")); err != nil {
				return err
			}
			found(id, scanner.Finish())
		}
		return nil
	}, "cat-file", "--batch", "--buffer")
}

// readObjects learns each new object's type and size, and whether it holds a credential.
func (in *inspection) readObjects(ctx context.Context) error {
	var total int64
	err := in.scanObjects(ctx, in.order, func(id, kind string, size int64, start []byte) error {
		in.objects[id].kind, in.objects[id].size = kind, size
		if kind == "commit" {
			if err := checkHeader(id, start); err != nil {
				return err
			}
			in.commits = append(in.commits, id)
		}
		if total += size; total > int64(in.grant.Push.Size) {
			return tooLarge(in.grant)
		}
		if len(in.commits) > maxCommits {
			return tooMuch(fmt.Sprintf("has more than %d new commits", maxCommits))
		}
		return nil
	}, func(id string, findings []scan.Finding) {
		for i, f := range findings {
			if i == 0 || f.Kind == policy.LeasedSecret {
				in.objects[id].credential = f.Kind
			}
		}
	})
	if err != nil {
		return err
	}
	isNewCommit := func(id string) bool { return in.objects[id] != nil && in.objects[id].kind == "commit" }
	unsure := slices.DeleteFunc(slices.Clone(in.tips), isNewCommit)
	if len(unsure) == 0 {
		return nil
	}
	kinds, err := kindsIn(ctx, in.Quarantine, unsure)
	for _, id := range unsure {
		if err == nil && kinds[id] != "commit" {
			return malformed(fmt.Sprintf("%s is a %s, and a branch must point at a commit", short(id), kinds[id]), "")
		}
	}
	return err
}

// action describes the push for the policy and the record.
func (in *inspection) action(ctx context.Context) (policy.Push, error) {
	updates := slices.Clone(in.updates)
	for i, u := range updates {
		if u.Old == "" || u.New == "" || in.reachedFrom(u.New)[u.Old] {
			continue
		}
		err := in.Git(ctx, nil, io.Discard, "merge-base", "--is-ancestor", u.Old, u.New)
		if updates[i].Rewrite = err != nil; err != nil && !saysNo(err) {
			return policy.Push{}, err
		}
	}
	return policy.Push{Updates: updates, Commits: in.commits, Found: in.found(), CIFiles: in.ciFiles}, nil
}

// found returns the new commits that the forge had already. The client chooses what it sends, so a commit that one of
// the forge's refs reaches counts even if it came in the pack.
func (in *inspection) found() (commits []string) {
	listed := in.reachedFrom(in.others...)
	for _, id := range in.commits {
		if listed[id] || !in.objects[id].sent {
			commits = append(commits, id)
		}
	}
	return commits
}

// saysNo reports whether err is git answering no to a question. Git gives the same status, with a complaint, when
// it cannot read a commit.
func saysNo(err error) bool {
	failed, ok := errors.AsType[*mirror.GitError](err)
	return ok && failed.Status == 1 && failed.Stderr == ""
}

// reachedFrom returns the tips, and the commits to which the new commits alone lead from them.
func (h *history) reachedFrom(tips ...string) map[string]bool {
	reached := map[string]bool{}
	for _, tip := range tips {
		reached[tip] = true
	}
	for _, id := range slices.Backward(h.commits) {
		if reached[id] {
			for _, parent := range h.objects[id].parents {
				reached[parent] = true
			}
		}
	}
	return reached
}
