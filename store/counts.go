package store

import (
	"maps"
	"slices"
	"strconv"

	"jobpass/policy"
)

// maxCountedNames is how many repositories, hosts or rules a Counts names. The rest are
// counted together under Others.
const maxCountedNames = 200

// Others is the name under which a Counts counts what it has no room to name.
const Others = "(others)"

// A Counts is what is counted rather than listed.
type Counts struct {
	// Actions counts the allowed ones by kind, writes included.
	Actions map[string]int64 `json:"actions,omitzero"`
	// Repos counts fetches by repository.
	Repos map[string]int64        `json:"repos,omitzero"`
	Hosts map[string]policy.Usage `json:"hosts,omitzero"`
	// Rules holds the same traffic by RuleName.
	Rules map[string]policy.Usage `json:"rules,omitzero"`
	// LargeFiles counts the bytes uploaded through Git LFS.
	LargeFiles int64 `json:"large_file_bytes,omitzero"`
	// NewPackages counts the downloads of packages that the job's lock files lack; see NewPackageNames.
	NewPackages map[string]int64 `json:"new_packages,omitzero"`
	// Refusals counts all of them by rule, listed or not.
	Refusals map[string]int64 `json:"refusals,omitzero"`
	// Repeats counts how often each listed refusal was given again. A Record has
	// these counts with its refusals.
	Repeats map[string]int64 `json:"repeats,omitzero"`
}

// RuleName names a grant's egress rule or lease in a Counts, as in "egress.0".
func RuleName(index int, lease bool) string {
	if lease {
		return "leases." + strconv.Itoa(index)
	}
	return "egress." + strconv.Itoa(index)
}

// Egress returns the traffic to all hosts together.
func (c *Counts) Egress() (total policy.Usage) {
	for _, used := range c.Hosts {
		total = total.Plus(used)
	}
	return total
}

// ForgeRequests returns how many of the actions went to the forge, leaving out uploads of large files.
func (c *Counts) ForgeRequests() (total int64) {
	for kind, n := range c.Actions {
		if policy.IsForgeRequest(kind) {
			total += n
		}
	}
	return total
}

// Pushed reports whether a push was allowed.
func (c *Counts) Pushed() bool { return c.Actions[policy.Push{}.Kind()] > 0 }

// Refused returns the number of refusals.
func (c *Counts) Refused() (total int64) {
	for _, n := range c.Refusals {
		total += n
	}
	return total
}

func plus(a, b int64) int64 { return a + b }

func bump[V any](m *map[string]V, name string, by V, add func(V, V) V) {
	if *m == nil {
		*m = map[string]V{}
	}
	if _, known := (*m)[name]; !known && len(*m) >= maxCountedNames {
		name = Others
	}
	(*m)[name] = add((*m)[name], by)
}

func merge[V any](into *map[string]V, from map[string]V, add func(V, V) V) {
	// In order, so that a replay of the events names the same ones.
	for _, name := range slices.Sorted(maps.Keys(from)) {
		bump(into, name, from[name], add)
	}
}

func (c *Counts) add(o *Counts) {
	merge(&c.Actions, o.Actions, plus)
	merge(&c.Repos, o.Repos, plus)
	merge(&c.Hosts, o.Hosts, policy.Usage.Plus)
	merge(&c.Rules, o.Rules, policy.Usage.Plus)
	merge(&c.Refusals, o.Refusals, plus)
	merge(&c.Repeats, o.Repeats, plus)
	c.LargeFiles += o.LargeFiles
	for _, name := range slices.Sorted(maps.Keys(o.NewPackages)) {
		c.addNewPackage(name, o.NewPackages[name])
	}
}

func (c *Counts) isEmpty() bool {
	return len(c.Actions)+len(c.Hosts)+len(c.Refusals)+len(c.NewPackages) == 0 && c.LargeFiles == 0
}

// nameOf returns the repository or the host under which an action is counted, if any.
func (s *Store) nameOf(action policy.Action) string {
	switch action := action.(type) {
	case policy.Fetch:
		return s.quote(action.Repo)
	case policy.Egress:
		return s.quote(action.Host)
	}
	return ""
}

// shows reports whether the counts name all that an action uses, or are too full to.
func (c *Counts) shows(action policy.Action, name string) bool {
	switch action := action.(type) {
	case policy.Fetch:
		return names(c.Repos, name)
	case policy.Egress:
		return names(c.Hosts, name) && names(c.Rules, RuleName(action.Rule, action.Lease))
	}
	return names(c.Actions, action.Kind())
}

func names[V any](m map[string]V, name string) bool {
	_, named := m[name]
	_, full := m[Others]
	return named || full
}

// show makes the counts name what an action uses, without counting it.
func (c *Counts) show(action policy.Action, name string) {
	bump(&c.Actions, action.Kind(), 0, plus)
	if _, fetches := action.(policy.Fetch); fetches {
		bump(&c.Repos, name, 0, plus)
	}
	c.spend(action, name, policy.Usage{})
}

func (c *Counts) count(action policy.Action, name string) {
	bump(&c.Actions, action.Kind(), 1, plus)
	switch action := action.(type) {
	case policy.Fetch:
		bump(&c.Repos, name, 1, plus)
	case policy.Egress:
		c.spend(action, name, policy.Usage{Requests: 1})
	}
}

func (c *Counts) spend(action policy.Action, name string, used policy.Usage) {
	switch action := action.(type) {
	case policy.Egress:
		bump(&c.Hosts, name, used, policy.Usage.Plus)
		bump(&c.Rules, RuleName(action.Rule, action.Lease), used, policy.Usage.Plus)
	case policy.UploadLargeFile:
		c.LargeFiles += used.Sent
	}
}
