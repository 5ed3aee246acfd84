package guard

import (
	"context"
	"fmt"
	"strings"

	"jobpass/internal/gitwire"
	"jobpass/internal/mirror"
	"jobpass/internal/scan"
	"jobpass/policy"
)

const heads = "refs/heads/"

// judgeRefs decides on the refs alone, as the forge listed them, before any of the pack is read.
func judgeRefs(
	target Target, push *gitwire.Push, held policy.Holdings, secrets *scan.Secrets,
) ([]policy.RefUpdate, *policy.Refusal) {
	advert := target.Advert()
	updates := make([]policy.RefUpdate, len(push.Commands))
	for i, c := range push.Commands {
		updates[i] = policy.RefUpdate{Ref: c.Ref, Old: advert.Tip(c.Ref), New: c.New}
	}
	if refusal := target.Grant().Decide(policy.Push{Updates: updates}, held).Refusal; refusal != nil {
		return nil, refusal
	}
	for i, c := range push.Commands {
		if refusal := checkCommand(c, push.Format, advert, secrets); refusal != nil {
			return nil, refusal.At(c.Ref)
		}
		if refusal := updates[i].DecideUpstream(c.Old, advert.Names()); refusal != nil {
			return nil, refusal
		}
	}
	return updates, nil
}

func checkCommand(
	c gitwire.Command, format gitwire.Format, advert *gitwire.PushAdvert, secrets *scan.Secrets,
) *policy.Refusal {
	if kind, found := secrets.Find([]byte(c.Ref)); found {
		return policy.RuleContentCredential.Refuse("the branch's name holds "+kind, "choose another")
	}
	switch {
	case format != advert.Format:
		return malformed(fmt.Sprintf("the push has %s ids, and the repository %s", format, advert.Format), "")
	case c.New != "" && !gitwire.IsID(c.New):
		// The id goes to git as a revision, where other text could exclude commits from the judging.
		return malformed("a branch's new value is not an object id", "")
	}
	return nil
}

// IsBase reports whether ref is the default branch or an allowed base. No job can write to those, so the guard
// trusts them.
func IsBase(g *policy.Grant, ref string) bool {
	name, isBranch := strings.CutPrefix(ref, heads)
	return isBranch && (name == g.BaseRepo().DefaultBranch || g.AllowsBase(name))
}

// splitTrusted separates the tips of the bases from all others. A job with an upstream has no base in its fork.
func splitTrusted(target Target) (trusted, others []string) {
	for _, ref := range target.Advert().Refs {
		if g := target.Grant(); IsBase(g, ref.Name) && !g.HasUpstream() {
			trusted = append(trusted, ref.ID)
		} else {
			others = append(others, ref.ID)
		}
	}
	return trusted, others
}

// earlierTips returns the tips that the job has pushed. A branch that was deleted upstream may have taken its objects
// with it, so it does not count.
func earlierTips(held policy.Holdings, advert *gitwire.PushAdvert) (tips []string) {
	for _, branch := range held.Branches {
		if gitwire.IsID(branch.Tip) && advert.Tip(branch.Ref) != "" {
			tips = append(tips, branch.Tip)
		}
	}
	return tips
}

func openMirror(ctx context.Context, mirrors *mirror.Cache, target Target) (*mirror.Mirror, error) {
	if mirrors == nil {
		return nil, ErrNoMirrors
	}
	g, advert := target.Grant(), target.Advert()
	base := g.BaseRepo()
	return mirrors.Open(ctx, mirror.Source{
		Forge: g.Forge.URL, RepoID: g.Repo.ID, Format: string(advert.Format), Shallow: advert.Shallow,
		CloneID: base.ID, Branch: base.DefaultBranch,
	})
}

// Warm fetches what the job's first push will be judged against, so that the push need not wait for it.
func Warm(ctx context.Context, target Target, mirrors *mirror.Cache, fetch mirror.Fetch) error {
	m, err := openMirror(ctx, mirrors, target)
	if err != nil {
		return err
	}
	defer m.Close()
	tips, _ := splitTrusted(target)
	tips = append(tips, forkGroundwork(target)...)
	if tip := target.Advert().Tip(heads + target.Grant().Continues.Branch); tip != "" {
		tips = append(tips, tip)
	}
	return m.Sync(ctx, tips, fetch)
}
