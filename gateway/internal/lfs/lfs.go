// Package lfs filters Git LFS.
//
// A forge answers a batch with addresses and headers that are credentials in their
// own right. None of them reaches the job: it is given the gateway's own address
// for each object, and the gateway makes the transfer.
package lfs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"jobpass/broker/permit"
	"jobpass/gateway/internal/remote"
	"jobpass/internal/bodymem"
	"jobpass/policy"
)

const (
	mediaType = "application/vnd.git-lfs+json"

	// maxBatch bounds the objects of a batch. Git LFS sends 100 at a time.
	maxBatch = 1000
	// maxRequest and maxReply bound a JSON message from the job and from the forge.
	maxRequest = 1 << 20
	maxReply   = 16 << 20
)

// A Session serves one job. What it remembers only saves requests, so a transfer
// may go to another replica than its batch did.
type Session struct {
	spoolDir string
	log      *slog.Logger

	mu     sync.Mutex
	listed map[listing]action
	// refused holds the verdicts on uploads. Git LFS retries a failed upload eight
	// times, each with a new batch, and gives up at once when a batch refuses it.
	refused map[object]*policy.Refusal
}

// NewSession returns a Session that holds uploads in spoolDir while it checks them.
func NewSession(spoolDir string, log *slog.Logger) *Session {
	return &Session{spoolDir: spoolDir, log: log, listed: map[listing]action{}, refused: map[object]*policy.Refusal{}}
}

type clientRequest struct {
	*Session
	w    http.ResponseWriter
	r    *http.Request
	ctx  context.Context
	repo *remote.Repo
	self string
}

// Serve answers a request for a route below self, the repository's LFS address as
// the client spells it.
func (s *Session) Serve(w http.ResponseWriter, r *http.Request, repo *remote.Repo, self, route string) {
	c := &clientRequest{s, w, r, r.Context(), repo, self}
	var err error
	switch obj, isObject := parseObject(route); {
	case r.Method == http.MethodPost && route == "/objects/batch":
		err = c.batch()
	case r.Method == http.MethodGet && isObject:
		err = c.download(obj)
	case r.Method == http.MethodPut && isObject:
		if err = c.upload(obj); err != nil {
			c.refusedUpload(obj, err)
		}
	case r.Method == http.MethodGet && route == "/locks":
		err = c.listLocks()
	case r.Method == http.MethodPost && route == "/locks/verify":
		err = c.verifyLocks()
	case strings.HasPrefix(route, "/locks"):
		reason := "a job neither takes nor breaks locks, which would outlive it"
		err = c.refuse(policy.RuleLFSLocks.Refuse(reason, "ask a person to"))
	default:
		err = c.refuse(policy.RuleGitRoute.Refuse("this is no route of Git LFS", "").At(r.Method + " " + route))
	}
	if err != nil {
		Fail(w, err)
	}
}

// Fail answers with an error that Git LFS prints.
func Fail(w http.ResponseWriter, err error) {
	answer(w, policy.Status(err, w.Header()), map[string]string{"message": remote.Message(err)})
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", mediaType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only when the client has gone
}

func (c *clientRequest) refuse(refusal *policy.Refusal) error {
	if refusal.Target == "" {
		refusal.Target = c.repo.Name
	}
	return remote.Refuse(c.ctx, c.repo.Job, "lfs", refusal)
}

func (c *clientRequest) malformed(why string) error {
	return c.refuse(policy.RuleMalformed.Refuse("the Git LFS request is malformed: "+why, ""))
}

func (c *clientRequest) decode(into any) error {
	hold := c.repo.Job.Memory().Hold(c.ctx, 2*maxRequest)
	defer hold.Release()
	text, err := io.ReadAll(hold.Reader(http.MaxBytesReader(nil, c.r.Body, maxRequest)))
	if bodymem.IsOverload(err) {
		return err
	}
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return c.malformed(err.Error())
	}
	return nil
}

// An object is a large file, as a pointer names it.
type object struct {
	OID  string `json:"oid"`
	Size int64  `json:"size"`
}

func (o object) valid() bool {
	return len(o.OID) == 64 && strings.Trim(o.OID, "0123456789abcdef") == "" && o.Size >= 0
}

func (o object) route() string { return fmt.Sprintf("/objects/%s/%d", o.OID, o.Size) }

func parseObject(route string) (object, bool) {
	oid, size, _ := strings.Cut(strings.TrimPrefix(route, "/objects/"), "/")
	o := object{OID: oid}
	o.Size, _ = strconv.ParseInt(size, 10, 64)
	return o, o.valid() && o.route() == route
}

// ask sends a request to the forge's LFS API: a GET if request is nil.
func (c *clientRequest) ask(permit *permit.Permit, route string, request, reply any) error {
	out := remote.Request{Route: "/info/lfs" + route, Header: http.Header{"Accept": {mediaType}}}
	if request != nil {
		out.Body = encode(request)
		out.Header.Set("Content-Type", mediaType)
	}
	resp, err := c.repo.Do(c.ctx, permit, out)
	if failed, ok := errors.AsType[*policy.UpstreamError](err); ok && failed.Status == http.StatusNotFound {
		text := "the forge does not offer this part of Git LFS for " + c.repo.Name
		return &policy.UpstreamError{Status: failed.Status, Text: text}
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	body := io.LimitReader(resp.Body, maxReply)
	if heldByPermit := route == "/objects/batch"; !heldByPermit {
		hold := c.repo.Job.Memory().Hold(c.ctx, maxReply)
		defer hold.Release()
		body = hold.Reader(body)
	}
	text, err := io.ReadAll(body)
	if bodymem.IsOverload(err) {
		return err
	}
	if err != nil || json.Unmarshal(text, reply) != nil {
		return errors.New("the forge's reply is not the JSON of Git LFS")
	}
	return nil
}

func encode(value any) *io.SectionReader {
	text, _ := json.Marshal(value) // the values are plain structs of text and numbers
	return io.NewSectionReader(bytes.NewReader(text), 0, int64(len(text)))
}
