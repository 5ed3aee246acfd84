package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"jobpass/broker/permit"
)

// maxRedirects bounds the way to a download.
const maxRedirects = 3

// A content says what a successful read returns.
type content int

const (
	// description is the forge's JSON, or a diff.
	description content = iota
	// fileOrFolder is a file of the repository if the client asks for it raw. A folder is
	// described all the same.
	fileOrFolder
	// blob is a file of the repository if the client asks for it raw, and never a folder.
	blob
	// file is a log, an archive or a file, perhaps behind a signed address.
	file
)

func read(area string) func(*clientRequest) error     { return reader(area, description) }
func readFile(area string) func(*clientRequest) error { return reader(area, fileOrFolder) }
func readBlob(area string) func(*clientRequest) error { return reader(area, blob) }
func download(area string) func(*clientRequest) error { return reader(area, file) }

func reader(area string, kind content) func(*clientRequest) error {
	return func(c *clientRequest) error {
		return c.reading(area, func(permit *permit.Permit) error {
			resp, err := c.get(permit, c.forwardedHeader(kind))
			if err == nil && kind == file {
				resp, err = c.follow(permit, resp)
			}
			if err != nil {
				return err
			}
			return c.relay(resp, kind)
		})
	}
}

func (c *clientRequest) get(permit *permit.Permit, header http.Header) (*http.Response, error) {
	path := c.path + queryString(c.query)
	if c.inRepo {
		return c.doInRepo(permit, http.MethodGet, path, header, nil)
	}
	return c.do(permit, http.MethodGet, c.grant.Forge.APIURL+path, header, nil)
}

// follow fetches a download from where the forge points. Such an address is a
// credential that would outlive the job, so the client never sees it.
func (c *clientRequest) follow(permit *permit.Permit, resp *http.Response) (*http.Response, error) {
	for hops := 0; ; hops++ {
		next := redirection(resp)
		if _, internal := c.belowAPI(next); next == nil || internal {
			if hops > 0 && resp.StatusCode != http.StatusOK {
				// A storage service's error page may quote the signature.
				resp.Body.Close()
				return nil, fmt.Errorf("the forge's download failed with HTTP %d", resp.StatusCode)
			}
			return resp, nil
		}
		resp.Body.Close()
		if hops == maxRedirects {
			return nil, fmt.Errorf("the forge's download is more than %d redirects away", maxRedirects)
		}
		var err error
		if resp, err = c.do(permit, http.MethodGet, next.String(), http.Header{}, nil); err != nil {
			return nil, err
		}
	}
}

// apiRoot answers for the forge. gh reads a token's scopes here, and takes a
// reply without any for a token that has none to list.
func apiRoot(c *clientRequest) error {
	return c.reading("meta", func(*permit.Permit) error {
		c.answer(http.StatusOK, map[string]string{"repository_url": c.base + "/repos/{owner}/{repo}"})
		return nil
	})
}

// currentUser gives the name under which the job acts, and no more of a profile
// that may be a person's.
func currentUser(c *clientRequest) error {
	return c.reading("user", func(permit *permit.Permit) error {
		answer, err := c.readWhole(c.get(permit, plainJSON()))
		if err != nil {
			return err
		}
		var user struct {
			Login  string `json:"login"`
			ID     int64  `json:"id,omitzero"`
			NodeID string `json:"node_id,omitzero"`
			Type   string `json:"type,omitzero"`
		}
		switch {
		case answer.StatusCode == http.StatusForbidden && c.grant.Forge.GraphQLURL() != "":
			// An App's installation is no user in REST, but has a name in GraphQL.
			var data struct{ Viewer struct{ Login string } }
			if err := c.ask(permit, "{viewer{login}}", nil, &data); err != nil {
				return err
			}
			user.Login, user.Type = data.Viewer.Login, "Bot"
		case answer.StatusCode != http.StatusOK:
			return c.relay(answer.Response, description)
		case json.Unmarshal(answer.body, &user) != nil:
			return errGarbled
		}
		if user.Login == "" {
			return errors.New("the forge has no name for the broker's credential")
		}
		c.answer(http.StatusOK, user)
		return nil
	})
}
