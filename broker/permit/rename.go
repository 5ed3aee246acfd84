package permit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"jobpass/policy"
)

// A grant is for a repository's id. Its name can change and then pass to another repository, which a standing token
// would reach. So a name is believed only for a while, and a new one is found by the id, never taken from a redirect.
const (
	// nameLifetime is for git, and for an API that is addressed by id.
	nameLifetime = time.Minute
	// apiNameLifetime is for reads from an API that is addressed by name. Before a write, the permit asks.
	apiNameLifetime = time.Second
	// maxLookup bounds the reply to a question of the permit's own.
	maxLookup = 1 << 20
)

// A cachedName is what the forge called the job's repository at some time. It is zero until the forge has been asked.
type cachedName struct {
	name string
	at   time.Time
}

// nameOf returns where the name of the action's repository is kept.
func (j *Job) nameOf(action policy.Action) *atomic.Pointer[cachedName] {
	if j.Grant().OnUpstream(action) {
		return &j.upstreamName
	}
	return &j.repoName
}

// LastRepoName returns the latest name of the action's repository that this process knows. It may be out of date.
func (j *Job) LastRepoName(action policy.Action) string {
	if seen := j.nameOf(action).Load(); seen != nil {
		return seen.name
	}
	return j.Grant().RepoOf(action).Name
}

// fixedName returns the name of the action's repository if there is no id to follow it by.
func (j *Job) fixedName(action policy.Action) (name string, fixed bool) {
	if name, other := j.Grant().FetchesOther(action); other {
		return name, true
	}
	return j.Grant().Repo.Name, !j.Grant().Forge.HasAPI()
}

// believedName returns the name of the action's repository, or "" if the forge must be asked first.
func (j *Job) believedName(action policy.Action) string {
	if name, fixed := j.fixedName(action); fixed {
		return name
	}
	seen, lifetime := j.nameOf(action).Load(), nameLifetime
	if !usesGit(action) && !j.Grant().Forge.Spec().API.RoutesByID {
		// The grant's name does not count here, since the broker may have had it from a cache.
		if seen == nil || action.Writes() {
			return ""
		}
		lifetime = apiNameLifetime
	}
	if seen == nil {
		seen = &cachedName{j.Grant().RepoOf(action).Name, j.created}
	}
	if j.opts.Now().Sub(seen.at) >= lifetime {
		return ""
	}
	return seen.name
}

func usesGit(action policy.Action) bool {
	switch action.(type) {
	case policy.Fetch, policy.Push, policy.UploadLargeFile:
		return true
	}
	return false
}

// RepoName returns the name by which the permit addresses the action's repository. It asks the forge if need be.
func (p *Permit) RepoName(ctx context.Context) (string, error) {
	p.mu.Lock()
	name := p.repoName
	p.mu.Unlock()
	if name != "" {
		return name, nil
	}
	return p.FindRepoName(ctx)
}

// FindRepoName is RepoName for a caller who has reason to doubt the name: it always asks. If the repository is gone,
// the error is a *policy.UpstreamError with the status 404.
func (p *Permit) FindRepoName(ctx context.Context) (string, error) {
	j := p.job
	if name, fixed := j.fixedName(p.action); fixed {
		return name, nil
	}
	name, err := p.askName(ctx)
	status := http.StatusOK
	if failed, ok := errors.AsType[*policy.UpstreamError](err); ok {
		status = failed.Status
	}
	switch {
	case name != "":
		j.nameOf(p.action).Store(&cachedName{name, j.opts.Now()})
	case usesGit(p.action) && status != http.StatusNotFound:
		// Git goes on working while the forge's API is away.
		name = j.LastRepoName(p.action)
	case err == nil || status == http.StatusNotFound || status/100 == 3:
		const gone = "the repository that was %s when this job began is deleted or out of reach"
		text := fmt.Sprintf(gone, j.Grant().RepoOf(p.action).Name)
		return "", &policy.UpstreamError{Status: http.StatusNotFound, Text: text}
	default:
		return "", err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.repoName = name
	return name, nil
}

// askName returns "" and no error if the forge describes something else than the repository.
func (p *Permit) askName(ctx context.Context) (string, error) {
	if err := p.chargeLookUp(ctx); err != nil {
		return "", err
	}
	g := p.job.Grant()
	reply, err := p.lookUp(ctx, g.Forge.RepoURLByID(g.RepoOf(p.action).ID), nil)
	if err != nil {
		return "", err
	}
	var (
		fields map[string]json.RawMessage
		id     json.Number
		name   string
	)
	if json.Unmarshal(reply, &fields) != nil {
		return "", errors.New("the forge's reply is not the JSON that its API describes")
	}
	err = errors.Join(json.Unmarshal(fields["id"], &id), json.Unmarshal(fields[g.Forge.Spec().API.NameField], &name))
	if err != nil || id.String() != g.RepoOf(p.action).ID || g.Forge.CheckRepo(name) != nil {
		return "", nil
	}
	return name, nil
}

// lookUp asks the forge's API a question of the permit's own: a GET, or a POST if there is a GraphQL query.
func (p *Permit) lookUp(ctx context.Context, address string, query []byte) ([]byte, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || !onForge(p.action) {
		return nil, errors.New("jobpass: this permit cannot ask the forge")
	}
	r.Header = http.Header{"Accept": {"application/json"}, "User-Agent": {"jobpass"}}
	if query != nil {
		r.Method = http.MethodPost
		r.Header.Set("Content-Type", "application/json")
		setBody(r, query)
	}
	action := policy.ReadAPI{Area: "lookup", OfFork: !p.job.Grant().OnUpstream(p.action)}
	credentials := p.job.credentials
	if err := credentials.CheckPause(action); err != nil {
		return nil, err
	}
	send := func(r *http.Request) (*http.Response, error) { return credentials.SendToForge(action, r) }
	resp, err := p.whileLive(r, send)
	if err != nil {
		return nil, fmt.Errorf("the forge was not reached: %w", err)
	}
	defer resp.Body.Close()
	if status := resp.StatusCode; status != http.StatusOK {
		text := fmt.Sprintf("the forge answered a look-up with HTTP %d", status)
		return nil, &policy.UpstreamError{Status: status, Text: text}
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxLookup))
}
