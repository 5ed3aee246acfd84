package lfs

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"jobpass/broker/permit"
	"jobpass/gateway/internal/remote"
	"jobpass/policy"
)

const (
	download = "download"
	upload   = "upload"

	// maxListed bounds the downloads that a session remembers, and listedTime how long.
	maxListed  = 2 * maxBatch
	listedTime = 10 * time.Minute
	// maxDrain bounds what is read of a refused upload, so that the client hears why.
	maxDrain = 8 << 30
)

type batch struct {
	Operation string   `json:"operation"`
	Transfers []string `json:"transfers,omitzero"`
	HashAlgo  string   `json:"hash_algo,omitzero"`
	Objects   []object `json:"objects"`
}

type batchReply struct {
	Transfer string  `json:"transfer"`
	Objects  []entry `json:"objects"`
}

type entry struct {
	object
	Actions map[string]action `json:"actions,omitzero"`
	Error   *entryError       `json:"error,omitzero"`
}

type entryError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// An action says where and how one transfer is made.
type action struct {
	Href   string            `json:"href"`
	Header map[string]string `json:"header,omitzero"`

	listedAt time.Time
}

type listing struct {
	repo string
	object
}

func (b *batch) check() error {
	switch {
	case b.Operation != download && b.Operation != upload:
		return errors.New(`its operation is neither "download" nor "upload"`)
	case len(b.Transfers) > 0 && !slices.Contains(b.Transfers, "basic"):
		return errors.New(`it does not offer the "basic" transfer`)
	case b.HashAlgo != "" && b.HashAlgo != "sha256":
		return errors.New("its hash is not sha256")
	case len(b.Objects) > maxBatch:
		return fmt.Errorf("it lists more than %d objects; lower lfs.transfer.batchSize", maxBatch)
	case slices.ContainsFunc(b.Objects, func(o object) bool { return !o.valid() }):
		return errors.New("an object's oid or size is not valid")
	}
	return nil
}

func (c *clientRequest) batch() error {
	var b batch
	if err := c.decode(&b); err != nil {
		return err
	}
	if err := b.check(); err != nil {
		return c.malformed(err.Error())
	}
	if refusal := c.repo.Writable(); refusal != nil && b.Operation == upload {
		return c.refuse(refusal)
	}
	if b.Operation == upload {
		c.ctx = permit.ForPush(c.ctx)
	}
	// Asking to download also tells which uploads are needed, and writes nothing.
	var found map[string]entry
	err := c.repo.Reading(c.ctx, func(permit *permit.Permit) (err error) {
		found, err = c.askBatch(permit, download, b.Objects...)
		return err
	})
	if err != nil {
		return err
	}
	reply := batchReply{Transfer: "basic", Objects: make([]entry, len(b.Objects))}
	for i, o := range b.Objects {
		reply.Objects[i].object = o
		theirs, err := found[o.OID].action(download)
		switch stored, refusal := err == nil, c.verdict(o); {
		case b.Operation == upload && !stored && refusal != nil:
			reply.Objects[i].Error = &entryError{http.StatusForbidden, remote.Message(refusal)}
		case b.Operation == download && !stored:
			reply.Objects[i].Error = &entryError{policy.Status(err, http.Header{}), remote.Message(err)}
		case b.Operation == download:
			c.remember(o, theirs)
			fallthrough
		case !stored:
			reply.Objects[i].Actions = map[string]action{b.Operation: {Href: c.self + o.route()}}
		}
	}
	answer(c.w, http.StatusOK, reply)
	return nil
}

// askBatch returns the forge's entries by oid. The client's "ref" is only a claim,
// and is left out.
func (c *clientRequest) askBatch(permit *permit.Permit, operation string, objects ...object) (map[string]entry, error) {
	found := map[string]entry{}
	if len(objects) == 0 {
		return found, nil
	}
	var reply batchReply
	request := batch{Operation: operation, Transfers: []string{"basic"}, Objects: objects}
	err := c.ask(permit, "/objects/batch", request, &reply)
	for _, e := range reply.Objects {
		found[e.OID] = e
	}
	return found, err
}

// action returns one of the entry's actions. The forge's own message is left out,
// since it may hold an address.
func (e entry) action(name string) (action, error) {
	switch a := e.Actions[name]; {
	case e.Error != nil && e.Error.Code != http.StatusNotFound:
		text := fmt.Sprintf("the forge refuses this large file with the code %d", e.Error.Code)
		return a, &policy.UpstreamError{Status: e.Error.Code, Text: text}
	case e.Error != nil || a.Href == "":
		return a, &policy.UpstreamError{Status: http.StatusNotFound, Text: "the forge does not have this large file"}
	default:
		return a, nil
	}
}

func (c *clientRequest) remember(o object, a action) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.listed) >= maxListed {
		maps.DeleteFunc(c.listed, func(_ listing, a action) bool { return time.Since(a.listedAt) > listedTime })
	}
	if a.listedAt = time.Now(); len(c.listed) < maxListed {
		c.listed[listing{c.repo.Name, o}] = a
	}
}

// recall gives out a remembered download once.
func (c *clientRequest) recall(o object) (action, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := listing{c.repo.Name, o}
	a, ok := c.listed[key]
	delete(c.listed, key)
	return a, ok && time.Since(a.listedAt) < listedTime
}

// refusedUpload keeps a verdict that another try cannot change.
func (c *clientRequest) refusedUpload(o object, err error) {
	_, _ = io.CopyN(io.Discard, c.r.Body, min(o.Size, maxDrain))
	c.mu.Lock()
	defer c.mu.Unlock()
	refusal, refused := errors.AsType[*policy.Refusal](err)
	final := refused && !policy.RuleMalformed.Refused(err)
	if final && c.repo.IsOwn() && len(c.refused) < maxListed {
		c.refused[o] = refusal
	}
}

func (s *Session) verdict(o object) *policy.Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refused[o]
}
