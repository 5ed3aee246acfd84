package config

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"jobpass/policy"
)

// localForgeName is the name of the forge that holds every folder of this machine. It
// exists only where a policy names it.
const localForgeName = "local"

// BuiltinPolicy is the name of the policy that applies when none is configured.
const BuiltinPolicy = policy.BuiltinName

func localForge() Forge { return Forge{Name: localForgeName, Kind: policy.PlainGit, URL: "file://"} }

// RepoArg prepares what a user typed for a request: a local path is made absolute,
// and a URL loses its user and password, which would otherwise be recorded.
// owner/name never means a folder, since an agent could make one of that name.
func RepoArg(arg string) (string, error) {
	if u, err := url.Parse(arg); err == nil && (u.Scheme == "https" || u.Scheme == "http") {
		u.User = nil
		return u.String(), nil
	}
	arg = expandHome(arg)
	first, _, _ := strings.Cut(arg, "/")
	if first == "." || first == ".." || filepath.IsAbs(arg) {
		return filepath.Abs(arg)
	}
	if info, err := os.Stat(arg); err == nil && info.IsDir() && first == strings.TrimSuffix(arg, "/") {
		return filepath.Abs(arg)
	}
	return arg, nil
}

// A location is a repository as it was spelt.
type location struct {
	scheme string // file, ssh, http, https, or none for a bare name
	host   string // with no port for ssh, whose port says nothing of the web's
	path   string // without slashes at its ends
}

func locate(spec string) (location, error) {
	spec = strings.TrimSpace(spec)
	if folder := strings.TrimPrefix(spec, "file://"); filepath.IsAbs(folder) {
		folder = strings.TrimSuffix(filepath.Clean(folder), "/.git")
		return location{scheme: "file", path: strings.Trim(folder, "/")}, nil
	}
	if strings.HasPrefix(strings.ToLower(spec), "file://") {
		return location{}, errors.New("a file:// URL takes an absolute path and no host, as in file:///srv/app.git")
	}
	host, path, hasColon := strings.Cut(spec, ":")
	if likeSCP := hasColon && !strings.HasPrefix(path, "//") && !strings.Contains(host, "/"); likeSCP {
		spec = "ssh://" + host + "/" + path
	}
	if !strings.Contains(spec, "://") {
		return location{path: strings.Trim(spec, "/")}, nil
	}
	u, err := url.Parse(spec)
	if err != nil || u.Host == "" {
		return location{}, errors.New("the repository is not owner/name, a clone URL or a path")
	}
	at := location{u.Scheme, strings.TrimSuffix(strings.ToLower(u.Host), ":443"), strings.Trim(u.Path, "/")}
	if u.Scheme != "https" && u.Scheme != "http" {
		at.scheme, at.host = "ssh", strings.ToLower(u.Hostname())
	}
	at.host, _ = policy.PublicForgeHost(at.host)
	return at, nil
}

// under returns the repository's name on f, if it is there.
func (at location) under(f Forge) (string, bool) {
	if f.Public().Local() {
		name, ok := strings.CutPrefix("/"+at.path, strings.TrimPrefix(f.URL, "file://")+"/")
		return name, ok && at.scheme == "file"
	}
	u, err := url.Parse(f.URL)
	if err != nil {
		return "", false
	}
	name, ok := strings.CutPrefix("/"+at.path, u.Path+"/")
	if at.scheme == "ssh" {
		// SSH does not repeat the path under which a forge's web pages are served.
		return strings.TrimSuffix(strings.TrimPrefix(name, "/"), ".git"), at.host == u.Hostname()
	}
	return strings.TrimSuffix(name, ".git"), ok && at.host == u.Host
}

// ResolveRepo reads owner/name, a clone URL in any spelling or an absolute path.
// The forge is empty for owner/name, which leaves it to the policy.
func (c *Config) ResolveRepo(spec string) (forge, name string, err error) {
	at, err := locate(spec)
	if err != nil {
		return "", "", err
	}
	if at.scheme == "" {
		return "", strings.TrimSuffix(at.path, ".git"), nil
	}
	for _, f := range c.Forges {
		if n, ok := at.under(f); ok && (forge == "" || len(n) < len(name)) {
			forge, name = f.Name, n
		}
	}
	switch {
	case forge != "":
		return forge, name, nil
	case at.scheme == "file":
		return "", "", fmt.Errorf("no policy covers local folders such as %q; add one with forge: %s",
			"/"+at.path, localForgeName)
	default:
		return "", "", fmt.Errorf("%q is on no configured forge; add its host under forges", at.host+"/"+at.path)
	}
}

// Builtin adds the built-in policy for one repository, given as RepoArg returns
// it, and the repository's forge unless that is configured. The caller may widen
// the policy that is returned. It is nil if the file lists policies, even none.
func (c *Config) Builtin(repo string, ttl policy.Duration) (*policy.Policy, error) {
	if c.Policies != nil {
		return nil, nil
	}
	at, err := locate(repo)
	if err != nil {
		return nil, err
	}
	forge, name, err := c.ResolveRepo(repo)
	if at.scheme == "" && len(c.Forges) > 0 {
		forge = c.Forges[0].Name
	}
	if forge == "" {
		f := personalForge(at)
		if err := checkURL(f.URL); err != nil && at.scheme != "file" {
			return nil, fmt.Errorf("the repository's address %w", err)
		}
		for _, taken := c.Forge(f.Name); taken; _, taken = c.Forge(f.Name) {
			f.Name += "-2"
		}
		c.Forges = append(c.Forges, f)
		_, name, err = c.ResolveRepo(repo)
		forge = f.Name
	}
	if err != nil {
		return nil, err
	}
	f, _ := c.Forge(forge)
	if err := f.Public().CheckRepo(name); err != nil {
		return nil, fmt.Errorf("%w, or a folder as ./PATH", err)
	}
	c.Policies = []policy.Policy{{
		Name: BuiltinPolicy, Identity: policy.LocalIdentity, TTL: ttl, KeepHome: true,
		Forge: forge, Repos: []string{policy.Literal(name)},
		PullRequests: policy.PullRequests{Upstream: policy.UpstreamParent},
		MayAllowAny:  true,
	}}
	return &c.Policies[0], nil
}
