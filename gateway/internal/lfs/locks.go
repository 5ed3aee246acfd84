package lfs

import (
	"net/http"
	"net/url"

	"jobpass/broker/permit"
)

// maxLockField bounds each value of a query for locks.
const maxLockField = 4096

// A job reads locks, so that Git LFS can warn it off a file that a person holds.
type lock struct {
	ID       string `json:"id"`
	Path     string `json:"path"`
	LockedAt string `json:"locked_at"`
	Owner    struct {
		Name string `json:"name"`
	} `json:"owner"`
}

type locks struct {
	Locks      []lock `json:"locks,omitzero"`
	Ours       []lock `json:"ours,omitzero"`
	Theirs     []lock `json:"theirs,omitzero"`
	NextCursor string `json:"next_cursor,omitzero"`
}

func (c *clientRequest) listLocks() error {
	query := url.Values{}
	for _, name := range []string{"path", "id", "cursor", "limit", "refspec"} {
		if value := c.r.URL.Query().Get(name); len(value) > maxLockField {
			return c.malformed("its " + name + " is too long")
		} else if value != "" {
			query.Set(name, value)
		}
	}
	return c.readLocks("/locks?"+query.Encode(), nil)
}

func (c *clientRequest) verifyLocks() error {
	var request struct {
		Cursor string `json:"cursor,omitzero"`
		Limit  int    `json:"limit,omitzero"`
	}
	if err := c.decode(&request); err != nil {
		return err
	}
	if refusal := c.repo.Writable(); refusal != nil {
		return c.refuse(refusal)
	}
	c.ctx = permit.ForPush(c.ctx)
	return c.readLocks("/locks/verify", request)
}

func (c *clientRequest) readLocks(route string, request any) error {
	var reply locks
	err := c.repo.Reading(c.ctx, func(permit *permit.Permit) error { return c.ask(permit, route, request, &reply) })
	if err == nil {
		answer(c.w, http.StatusOK, reply)
	}
	return err
}
