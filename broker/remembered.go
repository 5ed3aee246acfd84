package broker

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"jobpass/broker/credential"
	"jobpass/client"
	"jobpass/policy"
	"jobpass/providers"
)

// An embedded broker starts with an empty repoCache, and filling it through a GitHub App takes a token and four
// requests. So it leaves what it learns in the state folder. That is only ever a guess, by which the next command
// mints its job's token at once. The forge's reply then says whether the guess was right.

// rememberedPath names the file that holds the providers.Coverage of a repository.
func (b *Broker) rememberedPath(key repoKey) string {
	name := hash(key.forge.Name + " " + key.forge.URL + " " + strings.ToLower(key.name))
	return filepath.Join(b.stateDir, "repositories", fmt.Sprintf("%x.json", name[:16]))
}

// remember passes over what the reply to a mint could not confirm: where a former name leads, a fork's
// parent, and a repository of which that reply says less than the forge does when it is asked.
func (b *Broker) remember(key repoKey, repo policy.Repository, learnt providers.Coverage) {
	repo.Writable = false // That is said of the token that asked.
	canConfirm := key.forge.SameRepo(key.name, repo.Name) && !repo.Fork && learnt.Repo == repo
	if !b.embedded || !canConfirm {
		return
	}
	path := b.rememberedPath(key)
	unfinished := path + "." + rand.Text()
	text, _ := json.Marshal(learnt) // It holds only strings and booleans.
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(unfinished, text, 0o600))
	if err != nil || os.Rename(unfinished, path) != nil {
		os.Remove(unfinished) // The next command asks the forge.
	}
}

// recall returns what is remembered of a name. A damaged file counts as none.
func (b *Broker) recall(key repoKey) (guess providers.Coverage, found bool) {
	if !b.embedded {
		return guess, false
	}
	text, err := os.ReadFile(b.rememberedPath(key))
	if err != nil || json.Unmarshal(text, &guess) != nil {
		return guess, false
	}
	return guess, guess.Repo.ID != "" && key.forge.SameRepo(key.name, guess.Repo.Name)
}

// isPlain reports whether a request depends on nothing but its repository. An earlier job, a branch or an upstream
// can still get it refused, or narrow its token, so then that token waits for the grant.
func isPlain(
	req client.Request, chosen *policy.Policy, ask policy.Request, forge policy.Forge, repo policy.Repository,
) bool {
	upstream, refusal := chosen.UpstreamOf(ask, forge, repo)
	namesNoOtherWork := req.Resume == "" && req.Branch == "" && req.Name == ""
	hasNoUpstream := upstream == "" && refusal == nil
	return namesNoOtherWork && hasNoUpstream
}

// confirm mints the token of a draft grant for the remembered repository into the advance, and reports whether the
// forge says that the repository is just as remembered. If not, the forge must be asked as if nothing were
// remembered: a guess is never the ground for a refusal or a failure.
func (b *Broker) confirm(
	ctx context.Context, key repoKey, guess providers.Coverage, draft *policy.Grant, advance *credential.Advance,
) bool {
	// The token is minted by id and the reply has the name, so a name that has passed to another is noticed.
	now, err := b.credentials.MintAhead(ctx, advance, draft, guess.Installation)
	if err != nil || now.Repo != guess.Repo {
		b.credentials.Revoke(advance)
		os.Remove(b.rememberedPath(key))
		return false
	}
	if now != guess {
		b.remember(key, now.Repo, now)
	}
	return true
}
