package mcpguard

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"jobpass/policy"
	"jobpass/policy/egress"
)

var (
	rule = egress.Rule{
		MCP: "https://mcp.example.com/mcp", Tools: []string{"get_*", "search", "admin.search"},
		Arguments: map[string][]string{
			"search.project": {"WEB"}, "admin.search.filter.team_id": {"7", "false"},
		},
	}
	grant = &policy.Grant{Egress: []egress.Rule{rule}}
	post  = policy.Egress{Scheme: "https", Host: "mcp.example.com:443", Path: "/mcp", Method: http.MethodPost}
)

func call(tool, arguments string) string {
	const start = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":`
	return start + `{"name":"` + tool + `","arguments":` + arguments + `}}`
}

func TestAPinReachesIntoTheArgumentsOfAToolWithADot(t *testing.T) {
	for filter, allowed := range map[string]bool{
		`{"team_id":7}`: true, `{"team_id":"7"}`: true, `{"team_id":[7,7],"text":"a"}`: true, `{"team_id":false}`: true,
		`{"team_id":70}`: false, `{"team_id":null}`: false, `{"team_id":"false"}`: false, `{"team_id":[[7]]}`: false,
		`{"team_id":7,"teamId":8}`: false, `{}`: false, `7`: false, `"{\"team_id\":7}"`: false,
	} {
		_, _, refusal := Judge(grant, post, []byte(call("admin.search", `{"filter":`+filter+`}`)))
		if (refusal == nil) != allowed {
			t.Errorf("%s: got %v", filter, refusal)
		}
	}
}

func TestAPinWithTwoReadingsIsNotMetByTheOtherOne(t *testing.T) {
	rule := rule
	rule.Arguments = map[string][]string{"*.search.project": {"WEB"}}
	dodge := call("admin.search", `{"search":{"project":"WEB"},"project":"HR"}`)
	_, _, refusal := Judge(&policy.Grant{Egress: []egress.Rule{rule}}, post, []byte(dodge))
	if refusal == nil || !policy.RuleMCPArguments.Refused(refusal) {
		t.Errorf("got %v", refusal)
	}
}

// FuzzJudge reads what would be sent as a lenient server does, which ignores case and takes the last of two keys.
func FuzzJudge(f *testing.F) {
	f.Add(call("get_issue", `{}`))
	f.Add(call("search", `{"project":"WEB","text":"\ud800"}`))
	f.Add(call("search", `{"project":"WEB","PROJECT":"HR"}`))
	f.Add(call(`get_a","NAME":"drop`, `{}`))
	f.Add("[" + call("drop", `{}`) + "]")
	f.Add(`{"jsonrpc":"2.0","id":"a","method":"initialize","params":{"capabilities":{"roots":{}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		verdict, asked, refusal := Judge(grant, post, []byte(text))
		if refusal != nil {
			if answer := asked.Error(CodeInvalidRequest, refusal.Error()); !json.Valid(answer) {
				t.Errorf("the answer is %q", answer)
			}
			return
		}
		r := &http.Request{Header: http.Header{}}
		verdict.Attach(r)
		sent, _ := io.ReadAll(r.Body)
		var seen struct {
			Method string
			Params struct {
				Name      string
				Arguments struct{ Project json.RawMessage }
			}
		}
		_ = json.Unmarshal(sent, &seen) // A value of another type leaves its field empty.
		tool := verdict.Action().Tool
		if calls := strings.EqualFold(seen.Method, callTool); calls != (tool != "") || !json.Valid(sent) {
			t.Fatalf("%s is recorded as a call of %q", sent, tool)
		}
		if tool != "" && (seen.Params.Name != tool || !rule.AllowsTool(tool) || !verdict.Action().Write) {
			t.Errorf("%s is sent as %+v", sent, verdict.Action())
		}
		project := strings.Trim(strings.ReplaceAll(string(seen.Params.Arguments.Project), `,"WEB"`, ""), "[]")
		if tool == "search" && project != `"WEB"` {
			t.Errorf("%s passes the pin", sent)
		}
	})
}

func FuzzScreen(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"get_a"},{"name":"drop"},7]}}`)
	f.Add(`{"jsonrpc":"2.0","id":1,"result":{"inputRequests":{"a":{"method":"roots/list"}}}}`)
	f.Add(`{"jsonrpc":"2.0","result":{"inputRequests":{"a":{"method":"roots/list"}}}}`)
	f.Add(`{"jsonrpc":"2.0","id":1,"method":"sampling/createMessage"}`)
	f.Fuzz(func(t *testing.T, text string) {
		screened, err := Screen(grant, rule, []byte(text))
		if err != nil || screened.Message == nil {
			return
		}
		m, refusal := parse(screened.Message)
		asks := serverRequests[m.method] != "" || len(items(member(m.doc, "result", "inputRequests"))) > 0
		if refusal != nil || asks {
			t.Fatalf("the client gets %s", screened.Message)
		}
		for _, tool := range items(member(m.doc, "result", "tools")) {
			if !rule.AllowsTool(member(tool, "name").Text()) {
				t.Errorf("the client gets %s", screened.Message)
			}
		}
	})
}
