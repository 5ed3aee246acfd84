package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"jobpass/policy/egress"
)

// An Exposure is one way in which data can still leave a job.
type Exposure struct {
	// Kind is a fixed word: output, repository, read_repos, unprotect, secret_fixtures,
	// tunnel, wildcard, write, websocket, read, registry, on_demand, model, feature, aws,
	// mcp, lease, private_to_public or visibility.
	Kind string `json:"kind"`
	// Where is the host, address, repository or path that gets the data.
	Where string `json:"where"`
	// How says what leaves, and who can then read it.
	How string `json:"how"`
}

// onDemand says, for each kind of registry, how a read can reach a third party.
var onDemand = map[string]string{
	egress.RegistryGo: "a module proxy fetches any module on demand, " +
		"so a module path can carry data to a host that the job chooses",
}

// alsoSeen says what else leaves under each kind of registry rule.
var alsoSeen = map[string]string{
	egress.RegistryNPM:   ", and the registry an audit's JSON" + linked,
	egress.RegistryPyPI:  linked,
	egress.RegistryCargo: "; the download host that its index names sees the paths asked for",
}

const linked = "; any host to which its index links sees which files are fetched"

const mirrored = "a registry that mirrors another passes on the names asked for, " +
	"and whoever owns a package may see its download counts"

// Exposures lists every way in which data can leave a job under the policy.
func (p *Policy) Exposures() []Exposure {
	var list []Exposure
	add := func(kind, where, how string) { list = append(list, Exposure{kind, where, how}) }
	add("output", "the runner",
		"whatever the command prints reaches a terminal or a CI log, and its files the workspace")
	if len(p.ReadRepos) > 0 {
		add("read_repos", strings.Join(p.ReadRepos, ", "),
			"what the job reads there can leave in each of these ways, and the forge sees the names asked for")
	}
	if p.ReadOnly {
		add("repository", strings.Join(p.Repos, ", "), "the forge sees the paths, searches and queries that are sent")
	} else {
		add("repository", strings.Join(p.Repos, ", "),
			"branches, pull requests and comments are seen by the repository's CI "+
				"and by all who can read it: everyone, if it is public")
		for _, name := range p.Unprotect {
			add("unprotect", name, "the job can change this path; "+
				"what a CI definition says runs with the repository's secrets and CI's own network")
		}
		for _, path := range p.SecretFixtures {
			add("secret_fixtures", path, "pushes are not searched for credentials there")
		}
	}
	sent := p.Budget.WithDefaults().Sent
	for _, rule := range p.Egress {
		where := rule.Base().String()
		switch {
		case rule.Tunnel != "":
			const how = "an uninspected tunnel carries anything, " +
				"with any credential and to any site behind that address"
			add("tunnel", rule.Tunnel, fmt.Sprintf("%s, up to %s", how, sent))
		case rule.AWS != "":
			list = append(list, awsExposure(rule))
			continue // The gateway moves a bucket from the host into the path, so its wildcard reaches nobody.
		case rule.Locked:
			add("registry", where, "the registry and its file hosts see which locked packages are fetched, and when")
		case rule.Registry != "":
			const how = "the registry and the hosts to which it redirects " +
				"see the names, searches and headers that are sent"
			add("registry", where, how+alsoSeen[rule.Registry])
			add("on_demand", where, cmp.Or(onDemand[rule.Registry], mirrored))
			for _, at := range rule.DownloadPrefixes() {
				add("read", at.String(), "the host sees the paths and queries asked for")
			}
		case rule.Model != "":
			add("model", where, "the model's operator sees every prompt")
			for _, feature := range rule.Features {
				add("feature", where, feature+" lets the vendor fetch, run or keep something on the job's behalf")
			}
		case rule.MCP != "":
			add("mcp", where, "the server gets the arguments, and does with them what these do: "+rule.DescribeMCP())
		default:
			writes := slices.DeleteFunc(rule.AllowedMethods(), egress.IsReadMethod)
			if rule.Paths != nil {
				writes = slices.DeleteFunc(rule.AsPaths(), func(entry string) bool {
					return egress.IsReadMethod(strings.ToUpper(strings.Fields(entry)[0]))
				})
			}
			if len(writes) > 0 {
				add("write", where, fmt.Sprintf("%s can carry any body, up to %s", strings.Join(writes, ", "), sent))
			}
			if rule.WebSocket {
				add("websocket", where, fmt.Sprintf("a WebSocket's messages are not inspected, up to %s", sent))
			}
			if len(rule.AllowedMethods()) > 0 {
				add("read", where, "the host sees the paths, queries and headers that are sent")
			}
		}
		for _, host := range rule.Hosts() {
			if egress.IsWildcard(host) {
				add("wildcard", host, "whoever controls a name under it, or its DNS server, "+
					"receives what the job puts in a request or a name")
			}
		}
	}
	for _, entry := range p.MayAllow {
		add("may_allow", entry, "a person can let a live job read it, and its host then sees what is asked for")
	}
	for _, lease := range p.Leases {
		how := "the secret itself is in the sandbox until the job ends"
		if lease.TCP != "" {
			how += ", and the connection to " + lease.TCP + " is not inspected"
		}
		add("lease", lease.Vault, how)
	}
	return list
}
