package runner

import (
	"fmt"
	"strings"

	"jobpass/policy"
)

// briefing tells the agent where it is and what it may do, so that it does not find out by failing.
func (j *job) briefing() string {
	grant := &j.issued.Grant
	var b strings.Builder
	item := func(format string, args ...any) { fmt.Fprintf(&b, "- "+format+"\n", args...) }
	b.WriteString("# This session runs in a jobpass sandbox\n\n")
	if j.space.Tree != "" {
		item("%s holds the user's own files of %s. Its git folder is yours alone, and the user's is out of reach.",
			j.workDir(), j.repoName())
	} else {
		item("%s is a clone of %s. The user's own files do not change, so commit and push your work.",
			j.workDir(), j.repoName())
	}
	if j.usesCache() {
		item("Large files in .git/objects/pack are read-only, so `chmod -R`, `chown -R` and `rm -r` fail on them. " +
			"Leave .git out of those.")
	}
	if grant.HasUpstream() {
		item("That is a fork, and the remote origin. The remote upstream is %s, which has the issues and gets "+
			"your pull request.", grant.Upstream.Name)
	}
	if grant.ReadOnly {
		item("You can fetch, and cannot push.")
	} else {
		item("You are on the branch %s. You may push it and new branches under %s, and nothing else. "+
			"A push that holds a credential or changes a protected path, such as a CI workflow, is refused.",
			j.space.Branch, grant.BranchPrefix)
	}
	if !grant.ReadOnly && grant.Forge.HasAPI() && grant.MaxPullRequests() > 0 {
		item("`jobpass pr create` opens a pull request. You can neither merge nor approve one.")
	}
	hosts := []string{"the forge", "your model"}
	for _, rule := range grant.Egress {
		if rule.Model == "" {
			hosts = append(hosts, strings.TrimSpace(rule.Registry+" "+rule.Hosts()[0]))
		}
	}
	item("The network is closed but for these: %s.", strings.Join(hosts, ", "))
	item("localhost is the sandbox's own. To open a server that you start, the user runs outside: "+
		"`jobpass jobs publish %s PORT`.", j.issued.ID)
	item("You have no root and no real credential, and need none: a gateway adds them outside.")
	if grant.Policy == policy.BuiltinName {
		item("A refusal says what would work. Do not look for a way around it: tell the user, who can allow more.")
	} else {
		item("A refusal says what would work. Do not look for a way around it: report it.")
	}
	item("The job ends after %s. `jobpass whoami` lists all that it may do now.", grant.TTL)
	return b.String()
}
