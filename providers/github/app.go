package github

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	gh "github.com/google/go-github/v93/github"
	lru "github.com/hashicorp/golang-lru/v2"

	"jobpass/internal/secret"
	"jobpass/policy"
	"jobpass/providers"
	"jobpass/providers/internal/forgehttp"
)

const (
	// tokenLife is fixed by GitHub.
	tokenLife        = time.Hour
	remembered       = 4096
	installationLife = 10 * time.Minute
)

// WithApp returns the provider for a GitHub App with the given id or client id.
func WithApp(forge policy.Forge, network http.RoundTripper, id string, sign providers.Signer) providers.Forge {
	// New fails only for a size below one.
	installations, _ := lru.New[string, installation](remembered)
	young, _ := lru.New[[sha256.Size]byte, time.Time](remembered)
	return &app{
		api: api{forgehttp.Standing{Forge: forge, Network: network}},
		id:  id, sign: sign, installations: installations, young: young,
	}
}

type app struct {
	api
	id   string
	sign providers.Signer

	installations *lru.Cache[string, installation] // by lower-case repository name
	// young says until when a 401 for a token may only mean that it is too new.
	young *lru.Cache[[sha256.Size]byte, time.Time]

	mu       sync.Mutex
	jwt      secret.Value
	jwtUntil time.Time
	skew     time.Duration // GitHub's clock less ours
}

type installation struct {
	id          int64
	permissions map[string]string
	// repoID is known when the name was an old one, which GitHub redirects to the id.
	repoID int64
	until  time.Time
}

func (*app) Mints() bool { return true }

func (a *app) Mint(ctx context.Context, scope providers.Scope) (providers.Credential, error) {
	name := strings.ToLower(scope.Repo.Name)
	if err := a.Forge.CheckRepo(name); err != nil {
		return providers.Credential{}, err
	}
	if scope.Remembered {
		return a.mintRemembered(ctx, scope)
	}
	if known, ok := a.installations.Get(name); ok && time.Now().Before(known.until) {
		cred, err := a.mint(ctx, known, scope)
		_, limited := errors.AsType[*providers.RateLimitError](err)
		mayHaveMinted := providers.IsOutage(err) || !cred.Token.IsZero()
		if err == nil || limited || mayHaveMinted {
			return cred, err
		}
		// The App may have been installed anew, or given other permissions.
		a.installations.Remove(name)
	}
	found, err := a.installation(ctx, scope.Repo)
	if err != nil {
		return providers.Credential{}, err
	}
	a.installations.Add(name, found)
	return a.mint(ctx, found, scope)
}

// mintRemembered adds nothing to the known installations: the one that it uses may no longer be the name's.
func (a *app) mintRemembered(ctx context.Context, scope providers.Scope) (providers.Credential, error) {
	// GitHub refuses the mint if the installation has lost one of the permissions that are asked for.
	if id, err := strconv.ParseInt(scope.Installation, 10, 64); err == nil {
		return a.mint(ctx, installation{id: id, permissions: everyPermission}, scope)
	}
	found, err := a.installation(ctx, policy.Repository{Name: scope.Repo.Name})
	if err != nil {
		return providers.Credential{}, err
	}
	return a.mint(ctx, found, scope)
}

// installation goes by the repository's id where that is known: its name may have
// passed to another.
func (a *app) installation(ctx context.Context, repo policy.Repository) (installation, error) {
	name := repo.Name
	find := func(c *gh.Client) (*gh.Installation, *gh.Response, error) {
		if id, err := strconv.ParseInt(repo.ID, 10, 64); err == nil {
			return c.Apps.GetRepositoryInstallationByID(ctx, id)
		}
		owner, short, _ := strings.Cut(name, "/")
		return c.Apps.GetRepositoryInstallation(ctx, owner, short)
	}
	var found installation
	err := a.asApp(ctx, readAttempts, "the App's installation on "+name, func(c *gh.Client) (*gh.Response, error) {
		reply, resp, err := find(c)
		if err != nil {
			return resp, err
		}
		found = installation{id: reply.GetID(), until: time.Now().Add(installationLife)}
		if _, id, renamed := strings.Cut(resp.Request.URL.Path, "/repositories/"); renamed && repo.ID == "" {
			found.repoID, _ = strconv.ParseInt(strings.TrimSuffix(id, "/installation"), 10, 64)
		}
		return resp, recode(reply.GetPermissions(), &found.permissions)
	})
	if errors.Is(err, providers.ErrNotFound) {
		err = fmt.Errorf("repository %s: %w on %s; check the name, and that the App is installed on it",
			name, providers.ErrNotFound, a.Forge.URL)
	}
	return found, err
}

// A mintReply is decoded here because go-github's type drops the permissions that
// it has not heard of, and those must be seen to be refused.
type mintReply struct {
	Token        string            `json:"token"`
	ExpiresAt    time.Time         `json:"expires_at"`
	Permissions  map[string]string `json:"permissions"`
	Selection    string            `json:"repository_selection"`
	Repositories []*gh.Repository  `json:"repositories"`
}

// A mintRequest always has permissions and exactly one repository: what a request
// leaves out, GitHub grants in full.
type mintRequest struct {
	IDs         []int64           `json:"repository_ids,omitempty"`
	Names       []string          `json:"repositories,omitempty"`
	Permissions map[string]string `json:"permissions"`
}

func (a *app) mint(ctx context.Context, inst installation, scope providers.Scope) (providers.Credential, error) {
	permissions, err := leastPermissions(scope, inst.permissions)
	if err != nil {
		return providers.Credential{}, err
	}
	request := mintRequest{Permissions: permissions}
	if id, err := strconv.ParseInt(scope.Repo.ID, 10, 64); err == nil {
		request.IDs = []int64{id}
	} else if inst.repoID != 0 {
		request.IDs = []int64{inst.repoID}
	} else {
		request.Names = []string{scope.Repo.Name[strings.IndexByte(scope.Repo.Name, '/')+1:]}
	}
	var reply mintReply
	// One attempt, since each mint needs a record of its own.
	err = a.asApp(ctx, 1, "minting a token for "+scope.Repo.Name, func(c *gh.Client) (*gh.Response, error) {
		path := fmt.Sprintf("app/installations/%d/access_tokens", inst.id)
		req, err := c.NewRequest(ctx, http.MethodPost, path, request)
		if err != nil {
			return nil, err
		}
		return c.Do(req, &reply)
	})
	if err != nil && reply.Token == "" {
		return providers.Credential{}, err
	}
	if err != nil {
		// A reply that is not understood may still hold a token, which must be revoked.
		now := time.Now()
		return providers.Credential{Token: secret.New(reply.Token), Minted: now, Expires: now.Add(tokenLife)}, err
	}
	a.mu.Lock()
	cred := providers.Credential{
		Token: secret.New(reply.Token), Permissions: reply.Permissions,
		Minted: time.Now(), Expires: reply.ExpiresAt.Add(-a.skew), Covers: a.coverage(inst, reply),
	}
	a.mu.Unlock()
	a.young.Add(sha256.Sum256([]byte(reply.Token)), cred.Minted.Add(min(replication, time.Until(cred.Expires))))
	return cred, reply.within(request)
}

func (a *app) coverage(inst installation, reply mintReply) (covers providers.Coverage) {
	// One that lacks a permission may be given it any day, and only a look-up would show that.
	if hasOptionalReads(inst.permissions) {
		covers.Installation = strconv.FormatInt(inst.id, 10)
	}
	// A repository that is not called private would pass for public.
	if len(reply.Repositories) == 1 && reply.Repositories[0] != nil && reply.Repositories[0].Private != nil {
		covers.Repo, _ = a.describe(reply.Repositories[0])
		covers.Repo.Writable, covers.Repo.PushDenied = false, false
	}
	return covers
}

func (a *app) Revoke(ctx context.Context, token secret.Value) error {
	key := sha256.Sum256([]byte(token.Reveal()))
	unknown, err := a.revoke(ctx, token)
	if until, ok := a.young.Get(key); unknown && ok && time.Now().Before(until) {
		return errors.New("revoking a token: GitHub does not know it yet, so it may still come alive")
	}
	if err == nil {
		a.young.Remove(key)
	}
	return err
}

// recode copies between two types with the same JSON.
func recode(from *gh.InstallationPermissions, to *map[string]string) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, to)
}
