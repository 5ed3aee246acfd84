package ceiling

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"jobpass/policy"
	"jobpass/policy/egress"
)

// policyBounds has a row for each setting of a policy. Whatever names a secret is bound by same.
var policyBounds = table{
	"name":     free,
	"identity": by(sameName),
	"when":     by(conditions),
	"forge":    by(sameName),

	"repos":             eachWithin(repoWithin),
	"read_repos":        eachWithin(repoWithin),
	"private_to_public": permission,
	"may_allow":         eachWithin(additionWithin),
	"MayAllowAny":       permission,

	"branch_prefix":  by(branchPrefix),
	"read_only":      restriction,
	"ttl":            atMost(policy.DefaultTTL),
	"follow_up":      by(followUp),
	"issue_comments": permission,

	"pull_requests.draft":    restriction,
	"pull_requests.max":      by(pullRequests),
	"pull_requests.bases":    by(bases),
	"pull_requests.upstream": by(upstream),
	"pull_requests.labels":   eachWithin(equal),

	"protect":         by(protects),
	"unprotect":       eachWithin(equal),
	"secret_fixtures": eachWithin(globWithin),
	"push.size":       atMost(policy.DefaultPushSize),
	"push.file_size":  atMost(policy.DefaultFileSize),
	"push.objects":    atMost(policy.DefaultPushObjects),

	"budget.forge_requests": atMost(policy.DefaultForgeRequests),
	"budget.paced_requests": by(onTop[int]),
	"budget.fetches":        by(onTop[int]),
	"budget.model_sent":     by(onTop[policy.Size]),
	"budget.sent":           atMost(policy.DefaultSentBytes),
	"budget.large_files":    atMost(policy.DefaultLargeFileUpload),
	"budget.branches":       atMost(policy.DefaultBranches),
	"budget.model_tokens":   atMost[int64](0),

	"keep_home":     permission,
	"isolation":     by(isolation),
	"limits.memory": atMost[policy.Size](0),
	"limits.cpus":   atMost[float64](0),
	"limits.pids":   atMost[int](0),
	"egress":        by(rules),
	"leases":        by(leases),
}

// ruleBounds has a row for each setting of an egress rule. All must hold against one rule of the ceiling,
// so a key goes only where the ceiling sends it.
var ruleBounds = table{
	"registry": same,
	"model":    same,
	// These are judged together with the rule's kind, by reaches.
	"tunnel": free,
	"url":    free,
	"mcp":    free,

	"key":         same,
	"KeyOptional": same,
	"header":      same,
	"account":     same,
	"token_url":   same,

	"methods":     by(methods),
	"paths":       by(paths),
	"headers":     eachWithin(strings.EqualFold),
	"set_headers": same,
	"env":         free,
	"websocket":   permission,
	"for":         free,
	"downloads":   eachWithin(prefixWithin),
	"locked":      restriction,
	"features":    eachWithin(equal),
	"addresses":   eachWithin(networkWithin),

	"name":            free,
	"tools":           eachWithin(egress.NameWithin),
	"prompts":         eachWithin(egress.NameWithin),
	"arguments":       by(arguments),
	"server_requests": eachWithin(equal),

	"aws":         same,
	"region":      same,
	"project":     same,
	"role":        same,
	"profile":     same,
	"credentials": same,
	"broad":       permission,
	// A * of the rule's is taken as a character, which only a * of the ceiling's can match.
	"actions":   eachWithin(func(action, offered string) bool { return egress.MatchesAction(offered, action) }),
	"resources": eachWithin(patternWithin),
	"models":    by(models),
}

func sameName(have, most string) []policy.Problem {
	return unless(have == most, "is %q, and the ceiling is for %q", have, most)
}

// conditions requires each of the ceiling's, with no value that the ceiling would not accept. A * in a value is
// taken as a character here, which only a * of the ceiling's can match.
func conditions(have, most map[string]policy.Values) (found []policy.Problem) {
	for _, claim := range slices.Sorted(maps.Keys(most)) {
		values, required := have[claim]
		found = append(found,
			unless(required, "must require the claim %q to be among %q, as the ceiling does", claim, most[claim])...)
		found = append(found, below("."+claim, outside(values, most[claim], func(value, offered string) bool {
			_, ok := policy.Accepts(map[string]policy.Values{claim: {offered}}, policy.Claims{claim: {value}})
			return ok
		}))...)
	}
	return found
}

func branchPrefix(have, most string) []policy.Problem {
	have, most = cmp.Or(have, policy.DefaultBranchPrefix), cmp.Or(most, policy.DefaultBranchPrefix)
	return unless(strings.HasPrefix(have, most), "is %q, and must start with the ceiling's %q", have, most)
}

func followUp(have, most policy.FollowUp) []policy.Problem {
	order := []policy.FollowUp{policy.FollowUpNever, policy.FollowUpFastForward, policy.FollowUpRewrite}
	have, most = cmp.Or(have, policy.FollowUpFastForward), cmp.Or(most, policy.FollowUpFastForward)
	allowed := order[:slices.Index(order, most)+1]
	return unless(slices.Contains(allowed, have), "is %s, and the ceiling allows %s", have, most)
}

func pullRequests(have, most *int) []policy.Problem {
	have, most = cmp.Or(have, new(policy.DefaultPullRequests)), cmp.Or(most, new(policy.DefaultPullRequests))
	return unless(*have <= *most, "is %d, and the ceiling allows %d", *have, *most)
}

func bases(have, most []string) []policy.Problem {
	orDefault := func(list []string) []string {
		if list == nil {
			return []string{policy.DefaultBase}
		}
		return list
	}
	return outside(orDefault(have), orDefault(most), func(base, offered string) bool {
		if base == policy.DefaultBase {
			return offered == base || offered == "**" // The default branch may have any name.
		}
		return globWithin(base, offered)
	})
}

func upstream(have, most string) []policy.Problem {
	return unless(have == "" || have == most, "is %q, and the ceiling allows %s", have, cmp.Or(most, "none"))
}

func protects(have, most []string) (found []policy.Problem) {
	for _, glob := range most {
		found = append(found, unless(slices.Contains(have, glob),
			"lacks %q, which the ceiling protects; list it, or add to the defaults with protect+", glob)...)
	}
	return found
}

func isolation(have, most policy.Isolation) []policy.Problem {
	have = cmp.Or(have, policy.IsolationProcess)
	return unless(have.AtLeast(most), "is %s, and the ceiling needs at least %s", have, most)
}

func leases(have, most []policy.Lease) (found []policy.Problem) {
	for i, lease := range have {
		listed := slices.ContainsFunc(most, func(l policy.Lease) bool { return reflect.DeepEqual(lease, l) })
		found = append(found, below(fmt.Sprintf("[%d]", i),
			unless(listed, "is not one of the ceiling's leases; copy one of those unchanged"))...)
	}
	return found
}

func rules(have, most []egress.Rule) (found []policy.Problem) {
	for i, rule := range have {
		found = append(found, below(fmt.Sprintf("[%d]", i), ruleExceeds(rule, most))...)
	}
	return found
}

// ruleExceeds returns nothing if one offered rule covers the rule, and otherwise what is wrong under the one that
// was most likely meant.
func ruleExceeds(rule egress.Rule, offers []egress.Rule) []policy.Problem {
	var closest []policy.Problem
	for _, offered := range offers {
		if !reaches(offered, rule) {
			continue
		}
		have, most := spelledOut(rule, offered)
		found := ruleBounds.compare("", reflect.ValueOf(have), reflect.ValueOf(most))
		if len(found) == 0 {
			return nil
		}
		if closest == nil || offered.Key == rule.Key {
			closest = found
		}
	}
	if closest == nil {
		where := cmp.Or(rule.Tunnel, rule.Base().String())
		return []policy.Problem{{Err: errors.New("the ceiling has no rule of this kind for " + where)}}
	}
	return below(".", closest)
}

// reaches reports whether offered is of the rule's kind, and covers its address.
func reaches(offered, rule egress.Rule) bool {
	switch {
	case offered.Registry != rule.Registry || offered.Model != rule.Model || offered.AWS != rule.AWS:
		return false
	case offered.Tunnel != "" || rule.Tunnel != "":
		return offered.Tunnel != "" && rule.Tunnel != "" && offered.Names(rule.Hosts()[0])
	case offered.MCP != "" || rule.MCP != "":
		return offered.MCP != "" && rule.MCP != "" && offered.Base() == rule.Base()
	case rule.HasRoutes():
		return offered.Base() == rule.Base() // Routes below another root are other requests.
	}
	_, covered := offered.Base().Below(rule.Base())
	return covered
}

func methods(have, most []string) []policy.Problem {
	return outside(egress.Rule{Methods: have}.AllowedMethods(), egress.Rule{Methods: most}.AllowedMethods(), equal)
}

func patternWithin(pattern, offered string) bool { return egress.Matches(offered, pattern) }

// models takes no list for every model.
func models(have, most []string) []policy.Problem {
	if most == nil {
		return nil
	}
	return append(outside(have, most, patternWithin), unless(have != nil, "must be among the ceiling's %q", most)...)
}

func prefixWithin(address, offered string) bool {
	inner, innerErr := egress.ParsePrefix(address)
	outer, outerErr := egress.ParsePrefix(offered)
	_, covered := outer.Below(inner)
	return innerErr == nil && outerErr == nil && covered
}

func networkWithin(network, offered string) bool {
	inner, outer := egress.ParseNetwork(network), egress.ParseNetwork(offered)
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// additionWithin compares two entries of may_allow. A registry must be the same.
func additionWithin(entry, offered string) bool {
	repo, isRepo := strings.CutPrefix(entry, "repo:")
	if repos, offersRepos := strings.CutPrefix(offered, "repo:"); isRepo && offersRepos {
		return repoWithin(repo, repos)
	}
	return entry == offered || prefixWithin(entry, offered)
}
