// Package mcpguard judges the messages between a job and an MCP server.
//
// Judge reads one message of the job's, refuses what the rule does not list, and returns a Verdict that holds the
// message encoded anew and names the tool that it calls. No other package can make a Verdict or change one, and a
// permit sends a message only from a Verdict. So no mistake in a filter calls an unlisted tool, or one that the record
// does not name. No verdict depends on what the server has said, such as its list of tools.
//
// Screen does the like for the server's messages, so that the client sees only what it may use.
package mcpguard

import (
	"encoding/base64"
	"net/http"
	"strings"

	"jobpass/internal/bodymem"
	"jobpass/policy"
)

// A Verdict is one message that one grant allows.
type Verdict struct {
	grant  *policy.Grant
	action policy.Egress
	body   *bodymem.Sealed
	// method and name repeat the message's, for the headers.
	method, name string
}

// Required reports whether action may be sent only with a Verdict. Under an MCP rule, only a POST has a body.
func Required(grant *policy.Grant, action policy.Egress) bool {
	_, isMCP := action.MCPRule(grant)
	return isMCP && action.Method == http.MethodPost
}

// Judge inspects a message that is posted by action. The Request is what a reply needs, and is returned with a
// refusal too, as far as the message could be read.
func Judge(grant *policy.Grant, action policy.Egress, body []byte) (*Verdict, Request, *policy.Refusal) {
	rule, _ := action.MCPRule(grant)
	m, refusal := parse(body)
	if refusal == nil {
		refusal = inspection{grant, rule}.fromClient(m)
	}
	if refusal != nil {
		return nil, m.request(), refusal
	}
	action.Tool = m.tool()
	action.Write = action.Tool != ""
	if refusal := grant.Decide(action, policy.Holdings{}).Refusal; refusal != nil {
		return nil, m.request(), refusal
	}
	if refusal := (inspection{grant, rule}).pins(m); refusal != nil {
		return nil, m.request(), refusal
	}
	return &Verdict{grant, action, bodymem.Seal(m.doc.EncodeLike(body)), m.method, m.subject()}, m.request(), nil
}

// Action returns the action that sends the message. It names the tool that is called, if any.
func (v *Verdict) Action() policy.Egress { return v.action }

// Covers reports whether v was made for this very grant and action. V may be nil.
func (v *Verdict) Covers(grant *policy.Grant, action policy.Egress) bool {
	return v != nil && v.grant == grant && v.action == action && Required(grant, action)
}

// Body returns the judged bytes, which nobody can change.
func (v *Verdict) Body() *bodymem.Sealed { return v.body }

// Attach makes the judged message the body of req. It also writes the headers that repeat the message, by which
// something in front of a server may route it.
func (v *Verdict) Attach(req *http.Request) {
	v.body.Attach(req)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Del("Content-Encoding")
	for name, value := range map[string]string{"Mcp-Method": v.method, "Mcp-Name": v.name} {
		if req.Header.Del(name); value != "" {
			req.Header.Set(name, headerForm(value))
		}
	}
}

// headerForm spells a text as MCP's headers do.
func headerForm(text string) string {
	const start, end = "=?base64?", "?="
	unsafe := strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
	if unsafe || strings.HasPrefix(text, start) {
		return start + base64.StdEncoding.EncodeToString([]byte(text)) + end
	}
	return text
}
