package egressfilter

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"jobpass/internal/mcpguard"
	"jobpass/internal/safetext"
	"jobpass/policy"
)

var mcpHeaders = []string{"Accept", "Last-Event-Id", "Mcp-Protocol-Version", "User-Agent"}

// mcp serves a request to an MCP server: a message, the opening of a stream, or the end of a session.
func (x *exchange) mcp() error {
	if x.r.URL.RawQuery != "" {
		return x.malformed("the address of an MCP server takes no query")
	}
	if _, own := x.session(); !own {
		return x.malformed("the MCP session is not one that this job started; initialize another")
	}
	if x.action.Method != http.MethodPost {
		if x.r.ContentLength != 0 {
			return x.malformed("an MCP message is sent with POST")
		}
		reply, err := x.send(x.action, x.mcpRequest())
		if err != nil {
			return err
		}
		return x.relayMCP(reply)
	}
	if err := x.judgeClientsMessage(); err != nil {
		return err
	}
	reply, err := x.postMessage()
	if err != nil {
		return err
	}
	return x.relayMCP(reply)
}

func (x *exchange) mcpRequest() *http.Request {
	out := x.request("", mcpHeaders)
	if id, _ := x.session(); id != "" {
		out.Header.Set(sessionHeader, id)
	}
	for name, values := range x.r.Header {
		// These repeat a call's arguments, and a server must refuse one that differs from the message.
		if strings.HasPrefix(name, "Mcp-Param-") && x.asked.Tool != "" {
			out.Header[name] = values
		}
	}
	x.setHeaders(out)
	return out
}

// judgeClientsMessage reads the request's body, and leaves in x.message what is to be posted.
func (x *exchange) judgeClientsMessage() error {
	body, err := x.readBody(maxMCPMessage)
	if err != nil {
		return err
	}
	var refusal *policy.Refusal
	var tool string
	err = x.inspectJSON(body, func() {
		if refusal = x.judgeMessage(body); refusal == nil {
			return
		}
		tool = x.asked.Tool
		// The server's list becomes the refusal, which then says what there is to choose from.
		listsInstead := policy.RuleMCPTools.Refused(refusal) && x.rule.ListsNothing()
		if listsInstead && x.judgeMessage(x.asked.AsListing()) == nil {
			refusal = nil
		}
	})
	if err != nil {
		return err
	}
	if refusal != nil {
		x.action.Tool = tool
		return x.refuse(refusal)
	}
	// A reply can take hours, so nothing else of the message is kept for it.
	x.asked = mcpguard.Request{ID: x.asked.ID, Tool: x.asked.Tool}
	x.message.Body().HoldUntilSent(x.hold)
	return nil
}

func (x *exchange) judgeMessage(body []byte) (refusal *policy.Refusal) {
	x.message, x.asked, refusal = mcpguard.Judge(x.job.Grant(), x.action, body)
	return refusal
}

func (x *exchange) postMessage() (upstreamReply, error) {
	out := x.mcpRequest()
	x.message.Attach(out)
	if len(x.asked.ID)+len(out.Header.Get("Mcp-Name")) > maxMCPNames {
		x.asked.ID = nil
		reason := "an MCP message's id and the name of its subject are limited to " + policy.Size(maxMCPNames).String()
		return upstreamReply{}, x.refuse(policy.RuleEgressSize.Refuse(reason, ""))
	}
	return x.send(x.message.Action(), out)
}

// relayMCP passes on a reply, each of whose messages the guard screens.
func (x *exchange) relayMCP(reply upstreamReply) error {
	x.sealSession(reply.Header)
	if reply.StatusCode != http.StatusOK || x.action.Method == http.MethodDelete {
		defer reply.finish()
		if err := x.explainStatus(reply); err != nil {
			return err
		}
		if reply.StatusCode < http.StatusBadRequest {
			reply.Header.Del("Content-Length")
			x.writeHead(reply) // Such a reply has no message, so a body could only be an unscreened one.
		} else {
			x.relay(reply, reply.Body)
		}
		return nil
	}
	x.outcome = policy.Outcome{Detail: "no answer"}
	defer func() {
		reply.Body.Close()
		reply.permit.Done(x.outcome)
	}()
	hold := x.job.Memory().Hold(x.r.Context(), messageCopies*maxMCPMessage)
	body := &messageReader{from: receivedCounter{reply.Body, reply.permit}, hold: hold}
	defer body.passedOn()
	if IsEventStream(reply.Header) {
		x.relayEvents(reply, body)
		return nil
	}
	text, err := io.ReadAll(body)
	body.arrived()
	if err == nil && len(bytes.TrimSpace(text)) > 0 {
		text, err = x.screen(text)
	}
	if err != nil {
		return &unreachableError{x.action.Host, err}
	}
	reply.ContentLength = int64(len(text))
	reply.Header.Set("Content-Length", strconv.Itoa(len(text)))
	_, _ = x.writeHead(reply).Write(text) // A client that has left needs no telling.
	return nil
}

// explainStatus words the replies on which a client would start a login or follow a redirect. Neither can work.
func (x *exchange) explainStatus(reply upstreamReply) error {
	var why string
	switch status := reply.StatusCode; {
	case status == http.StatusUnauthorized && x.rule.Key == "":
		why = "the MCP server wants a key, and its rule has none; a login in a browser cannot stay outside the sandbox"
	case status == http.StatusUnauthorized:
		why = "the MCP server does not accept its rule's key"
	case status >= http.StatusMultipleChoices && status < http.StatusBadRequest:
		why = fmt.Sprintf("the MCP server redirects to %.200q; give that as its address", reply.Header.Get("Location"))
	default:
		return nil
	}
	return &unreachableError{x.action.Host, errors.New(why)}
}

// screen returns what the client gets for one message of the server's, which may be nothing.
func (x *exchange) screen(text []byte) ([]byte, error) {
	var screened mcpguard.Screened
	var err error
	busy := x.inspectJSON(text, func() { screened, err = mcpguard.Screen(x.job.Grant(), x.rule, text) })
	if busy != nil {
		return nil, busy
	}
	if screened.Outcome != nil {
		x.outcome = *screened.Outcome
	}
	if screened.Refusal != nil {
		_ = x.refuse(screened.Refusal) // The message, or the answer, tells of it.
	}
	if screened.Answer != nil {
		x.answerServer(screened.Answer)
	}
	return screened.Message, err
}

// answerServer posts a message of the gateway's own. If that fails, the server's request times out instead.
func (x *exchange) answerServer(message []byte) {
	own := *x
	own.action.Method = http.MethodPost
	own.r = x.r.Clone(x.r.Context())
	own.r.Header.Set("Accept", "application/json, text/event-stream")
	own.r.Header.Del("Last-Event-Id")
	if own.judgeMessage(message) != nil {
		return
	}
	if reply, err := own.postMessage(); err == nil {
		reply.finish()
	}
}

// failMCP answers with an error of JSON-RPC. A request gets it with the status 200, since on any other a client
// shows less of the message, and may give up the session or start a login.
func (x *exchange) failMCP(err error, status int) {
	code := mcpguard.CodeInvalidRequest
	if status >= http.StatusInternalServerError {
		code = mcpguard.CodeInternal
	}
	if x.asked.ID != nil {
		status = http.StatusOK
	}
	x.w.Header().Set("Content-Type", "application/json")
	x.w.WriteHeader(status)
	_, _ = x.w.Write(x.asked.Error(code, safetext.ErrorLine(err)))
}
