package mcpguard

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"jobpass/internal/jsontree"
	"jobpass/policy"
	"jobpass/policy/egress"
)

// serverRequests gives, for each request that a server can make, the word by which a rule lists it.
var serverRequests = map[string]string{
	"sampling/createMessage": egress.AskSampling,
	"elicitation/create":     egress.AskElicitation,
	"roots/list":             egress.AskRoots,
}

// A Screened is what becomes of one message of the server's.
type Screened struct {
	// Message is for the client, and nil if that is to see nothing.
	Message []byte
	// Refusal is for the record, and nil if there is none.
	Refusal *policy.Refusal
	// Answer is for a server whose request was refused, and which would otherwise wait.
	Answer []byte
	// Outcome is set if the message is a response.
	Outcome *policy.Outcome
}

// Screen reads one message of the rule's server. It goes by the message's own shape and not by what was asked, since
// a response can also arrive on a stream that the client opens later.
func Screen(grant *policy.Grant, rule egress.Rule, text []byte) (Screened, error) {
	in := inspection{grant, rule}
	m, refusal := parse(text)
	switch {
	case refusal != nil:
		return Screened{}, errors.New(refusal.Reason)
	case m.method == "":
		return in.response(m), nil
	case m.id == nil && !in.passesNotification(m):
		return Screened{}, nil
	case m.id != nil && m.method != "ping":
		if refusal := in.serverRequest(m.method); refusal != nil {
			const text = "jobpass: this client takes no such request"
			return Screened{Refusal: refusal, Answer: m.request().Error(CodeInvalidRequest, text)}, nil
		}
	}
	return Screened{Message: m.doc.Encode()}, nil
}

func (in inspection) serverRequest(method string) *policy.Refusal {
	word, known := serverRequests[method]
	switch {
	case !known:
		reason := fmt.Sprintf("the gateway does not pass a server's request %.100q", method)
		return policy.RuleMCPMethod.Refuse(reason, "")
	case !slices.Contains(in.rule.ServerRequests, word):
		return in.grant.RefuseUnlistedMCP(in.rule, "server_requests", word)
	}
	return nil
}

// passesNotification holds back news of what the client cannot use.
func (in inspection) passesNotification(m message) bool {
	switch m.method {
	case "notifications/progress", "notifications/message", "notifications/cancelled",
		"notifications/tools/list_changed", "notifications/subscriptions/acknowledged":
		return true
	case "notifications/prompts/list_changed":
		return len(in.rule.Prompts) > 0
	case "notifications/resources/list_changed":
		return len(in.rule.Resources) > 0
	case "notifications/resources/updated":
		return in.resource(m.params) == nil
	case "notifications/elicitation/complete":
		return slices.Contains(in.rule.ServerRequests, egress.AskElicitation)
	}
	return false
}

func (in inspection) response(m message) Screened {
	result := member(m.doc, "result")
	if refusal := in.refuseResult(result); refusal != nil {
		if m.id == nil {
			// It answers no request, so no error can take its place.
			return Screened{Refusal: refusal}
		}
		answer := Request{ID: m.id.Encode()}.Error(CodeInvalidRequest, refusal.Error())
		return Screened{Message: answer, Refusal: refusal, Outcome: &policy.Outcome{Detail: "its reply was refused"}}
	}
	narrow := func(list, key string, allows func(string) bool) {
		keep(member(result, list), func(item *jsontree.Value) bool { return allows(member(item, key).Text()) })
	}
	narrow("tools", "name", in.rule.AllowsTool)
	narrow("prompts", "name", in.rule.AllowsPrompt)
	narrow("resources", "uri", in.rule.AllowsResource)
	narrow("resourceTemplates", "uriTemplate", in.rule.AllowsResource)
	keep(member(result, "capabilities"), in.passesCapability)
	return Screened{Message: m.doc.Encode(), Outcome: outcomeOf(m)}
}

// refuseResult judges the requests that a server makes within a result. It also turns the list of tools under a rule
// that lists nothing into a refusal, from which the rule's author learns their names.
func (in inspection) refuseResult(result *jsontree.Value) *policy.Refusal {
	for _, request := range items(member(result, "inputRequests")) {
		if refusal := in.serverRequest(member(request, "method").Text()); refusal != nil {
			return refusal
		}
	}
	tools := member(result, "tools")
	if tools == nil || !in.rule.ListsNothing() {
		return nil
	}
	var offered []string
	for _, tool := range tools.Items {
		offered = append(offered, member(tool, "name").Text())
	}
	return in.grant.RefuseAllTools(in.rule, offered)
}

// passesCapability keeps a client from trying what would be refused.
func (in inspection) passesCapability(capability *jsontree.Value) bool {
	switch capability.Key {
	case "tools", "logging":
		return true
	case "prompts":
		return len(in.rule.Prompts) > 0
	case "resources":
		return len(in.rule.Resources) > 0
	case "completions":
		return len(in.rule.Prompts)+len(in.rule.Resources) > 0
	}
	return false
}

// outcomeOf says Failed only where the server has not run the tool. One that reports an error may have done a part.
func outcomeOf(m message) *policy.Outcome {
	if code := member(m.doc, "error", "code"); code != nil {
		number, _ := code.Token.(json.Number)
		n, _ := number.Int64()
		outcome := &policy.Outcome{Detail: fmt.Sprint("MCP error ", n)}
		if n == CodeInvalidRequest || n == CodeNoSuchMethod || n == CodeInvalidParams {
			outcome.Result = policy.Failed
		}
		return outcome
	}
	if !member(m.doc, "result", "isError").Unset() {
		return &policy.Outcome{Result: policy.Succeeded, Detail: "the tool ran, and reported an error"}
	}
	return &policy.Outcome{Result: policy.Succeeded, Detail: "answered"}
}
