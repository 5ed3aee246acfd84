package server

import (
	"context"
	_ "embed" // for the OpenAPI file
	"net/http"
	"time"

	"jobpass/client"
	"jobpass/policy"
	"jobpass/store"
	"jobpass/store/remote"
)

// maxWait keeps a long poll shorter than load balancers let a request be silent.
const maxWait = 25 * time.Second

//go:embed openapi.yaml
var openAPI string

func (s *Server) createJob(c *request) error {
	req, err := parseRequest(c.body)
	if err != nil {
		return err
	}
	issued, err := s.broker.Issue(c.Context(), c.who, req, c.origin())
	if err != nil {
		return err
	}
	c.w.Header().Set("Location", "/v1/jobs/"+issued.ID)
	return c.reply(http.StatusCreated, issued)
}

func (s *Server) heartbeat(c *request) error {
	err := s.broker.Heartbeat(c.Context(), c.PathValue("id"))
	if err == nil {
		c.send(http.StatusNoContent, "", nil)
	} else if s.problemOf(err).Status == http.StatusServiceUnavailable {
		// A balancer of connections can then send the next one to another replica.
		c.w.Header().Set("Connection", "close")
	}
	return err
}

// waitForJob answers with the record when the job ends, or with nothing after a while.
func (s *Server) waitForJob(c *request) error {
	record, err := s.broker.WaitForEnd(c.Context(), c.PathValue("id"), maxWait)
	switch {
	case err != nil:
		return err
	case record == nil:
		c.send(http.StatusNoContent, "", nil)
		return nil
	}
	return c.reply(http.StatusOK, remote.Describe(record))
}

func (s *Server) widenJob(c *request) error {
	var addition policy.Addition
	if err := decodeJSON(c.body, &addition); err != nil {
		return err
	}
	id, by := c.PathValue("id"), "handle"
	if c.who != nil {
		by = c.who.Actor()
	}
	if err := s.broker.Widen(c.Context(), id, addition, by); err != nil {
		return err
	}
	record, err := s.broker.Store().Record(c.Context(), id)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, remote.Describe(record))
}

func (s *Server) endJob(c *request) error {
	how := store.Ending{Reason: policy.Finished, By: "handle"}
	if c.who != nil {
		how = store.Ending{Reason: policy.Revoked, By: c.who.Actor()}
	}
	if c.ownOnly {
		if _, err := s.logFor(c).Record(c.Context(), c.PathValue("id")); err != nil {
			return err
		}
	}
	if err := s.broker.End(c.Context(), c.PathValue("id"), how); err != nil {
		return err
	}
	record, err := s.broker.SettledRecord(c.Context(), c.PathValue("id"))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, remote.Describe(record))
}

func (s *Server) revokeJobs(c *request) error {
	var which client.Selection
	if err := decodeJSON(c.body, &which); err != nil {
		return err
	}
	ended, err := s.broker.RevokeJobs(c.Context(), which, c.who.Actor())
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, client.Revocation{Jobs: ended})
}

func (s *Server) publicKeys(c *request) error {
	return c.reply(http.StatusOK, s.broker.Store().KeySet())
}

func (s *Server) openAPI(c *request) error {
	c.send(http.StatusOK, "application/yaml", []byte(openAPI))
	return nil
}

func (s *Server) healthy(c *request) error {
	c.send(http.StatusOK, "text/plain; charset=utf-8", []byte("ok\n"))
	return nil
}

// ready asks nothing of the forge or Vault: their outage is no reason to take every
// replica out of service, when passes must still be checked and jobs ended. Nor is overload,
// so a balancer that would then have no replica left asks with ?exclude=overload.
func (s *Server) ready(c *request) error {
	ctx, cancel := context.WithTimeout(c.Context(), probeTimeout)
	defer cancel()
	err := s.broker.CheckReady()
	if err == nil && c.URL.Query().Get("exclude") != "overload" {
		if err := s.broker.CheckLoad(); err != nil {
			return err
		}
	}
	if err == nil {
		err = s.broker.CheckWritable(ctx)
	}
	if err != nil {
		return problemWith(http.StatusServiceUnavailable, err)
	}
	return s.healthy(c)
}
