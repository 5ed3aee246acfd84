package broker

import (
	"context"
	"sync"
	"time"

	"jobpass/broker/internal/detached"
	"jobpass/broker/internal/problem"
	"jobpass/policy"
	"jobpass/providers"
)

const (
	// repoMemory is how long a repository's id, name and default branch are believed.
	repoMemory = 5 * time.Minute
	maxRepos   = 10_000
)

type repoKey struct {
	forge policy.Forge
	name  string
}

type knownRepo struct {
	policy.Repository
	until time.Time
}

// A repoCache spares the forge a token and two requests for each job.
type repoCache struct {
	mu    sync.Mutex
	known map[repoKey]knownRepo
}

// get returns only the name of a repository that it does not know.
func (c *repoCache) get(key repoKey, now time.Time) (policy.Repository, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.known[key]; now.Before(known.until) {
		return known.Repository, true
	}
	return policy.Repository{Name: key.name}, false
}

func (c *repoCache) put(key repoKey, repo policy.Repository, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil || len(c.known) >= maxRepos {
		c.known = map[repoKey]knownRepo{}
	}
	c.known[key] = knownRepo{repo, now.Add(repoMemory)}
}

func (c *repoCache) forget(key repoKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.known, key)
}

func (c *repoCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known = nil
}

// repository asks the forge about the repository that a draft grant names.
func (b *Broker) repository(ctx context.Context, draft *policy.Grant) (policy.Repository, error) {
	key := repoKey{draft.Forge, draft.Repo.Name}
	work := "repository " + key.forge.Name + " " + key.forge.URL + " " + key.name
	return detached.Do(ctx, &b.work, work, func(ctx context.Context) (repo policy.Repository, err error) {
		if repo, ok := b.repos.get(key, b.Now()); ok {
			return repo, nil
		}
		ask := func(forge providers.Forge, cred providers.Credential) (err error) {
			repo, err = forge.Repository(ctx, cred, key.name)
			// A token that was minted for this question says nothing of the job's.
			repo.PushDenied = repo.PushDenied && !forge.Mints()
			if err == nil {
				b.remember(key, repo, cred.Covers)
			}
			return err
		}
		err = b.credentials.Ask(ctx, draft, providers.Metadata, ask)
		if err == nil && !key.forge.Local() {
			b.repos.put(key, repo, b.Now())
		}
		return repo, err
	})
}

// branch returns the state of the branch that a follow-up job asks for.
func (b *Broker) branch(ctx context.Context, g *policy.Grant) (providers.Branch, error) {
	key := "branch " + g.Forge.Name + " " + g.Forge.URL + " " + g.Repo.ID + " " + g.Upstream.ID + " " +
		g.Continues.Branch
	return detached.Do(ctx, &b.work, key, func(ctx context.Context) (branch providers.Branch, err error) {
		err = b.credentials.Ask(ctx, g, providers.Read, func(forge providers.Forge, cred providers.Credential) error {
			branch, err = forge.Branch(ctx, cred, g.Repo, g.Continues.Branch)
			if err != nil || !g.Forge.HasAPI() {
				return err
			}
			// Each push is checked too. This spares a job that could push nothing.
			pull, err := forge.AutoMerge(ctx, cred, g.Repo, g.Continues.Branch, nil)
			if err == nil && pull.Number != 0 {
				return g.RefuseAutoMerge("grant", g.Continues.Branch, pull)
			}
			return err
		})
		if err == nil && g.HasUpstream() {
			branch.PullRequest, err = b.proposed(ctx, g)
		}
		return branch, err
	})
}

// RepoName returns the name under which a repository is on record. One that cannot
// be placed is an error, since it would match no job and so pass for success.
func (b *Broker) RepoName(spec string) (string, error) {
	_, name, err := b.settings.Load().ResolveRepo(spec)
	if unplaced := name == "" && spec != ""; err != nil || unplaced {
		return "", problem.BadRequest("repo is owner/name, or a clone URL on a configured forge")
	}
	return name, nil
}
