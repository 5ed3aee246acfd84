// Package modelguard judges the body of a request to a model server.
//
// A model's vendor will fetch an address, run code or keep data if a request asks it
// to, and each of those is a way out of the sandbox. Judge refuses the features that
// the job's rule does not list, and returns a Verdict that holds the bytes to send.
// No other package can make a Verdict or change one, and a permit sends an inference
// only from a Verdict, so no mistake in a filter lets an unjudged body out.
package modelguard

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"jobpass/internal/bodymem"
	"jobpass/internal/jsontree"
	"jobpass/policy"
	"jobpass/policy/egress"
)

// A Verdict is a body that one grant allows for one action.
type Verdict struct {
	grant  *policy.Grant
	action policy.Egress
	body   *bodymem.Sealed
}

// Required reports whether action may be sent only with a Verdict. That is every
// request under a model rule, except a read and an upload to the vendor's file
// store, so a route that is added to the policy's table needs one by default.
func Required(grant *policy.Grant, action policy.Egress) bool {
	reads := action.Method == http.MethodGet || action.Method == http.MethodHead
	uploads := strings.HasSuffix(action.Path, "/files")
	return ruleOf(grant, action).Model != "" && !reads && !uploads
}

// Judge inspects the JSON body of an inference. The verdict holds that body encoded
// anew, with the settings that the vendor's defaults would get wrong.
func Judge(grant *policy.Grant, action policy.Egress, body []byte) (*Verdict, *policy.Refusal) {
	doc, err := jsontree.Parse(body)
	if err != nil {
		return nil, malformed("the body cannot be inspected: " + err.Error())
	}
	in, kind := inspection{grant, action}, ruleOf(grant, action).Model
	if kind == egress.ModelBedrock && strings.HasSuffix(action.Path, "/count-tokens") {
		return judgeBedrockCount(in, doc)
	}
	inspect := in.request
	if kind == egress.ModelGemini {
		inspect = in.geminiRequest
	}
	if refusal := cmp.Or(in.models(doc), inspect(doc)); refusal != nil {
		return nil, refusal
	}
	overrideDefaults(doc, grant, action)
	return &Verdict{grant, action, bodymem.Seal(doc.EncodeLike(body))}, nil
}

// Covers reports whether v was made for this very grant and action. V may be nil.
func (v *Verdict) Covers(grant *policy.Grant, action policy.Egress) bool {
	return v != nil && v.grant == grant && v.action == action
}

// Body returns the judged bytes, which nobody can change.
func (v *Verdict) Body() *bodymem.Sealed { return v.body }

// Attach makes the judged bytes the body of req, in place of any that it had.
func (v *Verdict) Attach(req *http.Request) {
	v.body.Attach(req)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Del("Content-Encoding")
}

func overrideDefaults(doc *jsontree.Value, grant *policy.Grant, action policy.Egress) {
	rule, path := ruleOf(grant, action), action.Path
	// Unless told otherwise, OpenAI keeps responses, and for newer accounts chat
	// completions too. Not every compatible server knows the field in a chat.
	openAIChat := rule.Model == egress.ModelOpenAI && strings.HasSuffix(path, "/chat/completions")
	keptByDefault := openAIChat || strings.HasSuffix(path, "/responses")
	if keptByDefault && !slices.Contains(rule.Features, egress.FeatureStore) {
		doc.Set("store", false)
	}
	// A streamed completion reports its usage only if asked to.
	streamedCompletion := strings.HasSuffix(path, "/completions") && !doc.Get("stream").Unset()
	if streamedCompletion && grant.Budget.ModelTokens > 0 {
		doc.Set("stream_options", jsontree.Object).Set("include_usage", true)
	}
}

// ruleOf returns the egress rule that action is under, or the zero rule.
func ruleOf(grant *policy.Grant, action policy.Egress) egress.Rule {
	if action.Lease || action.Rule < 0 || action.Rule >= len(grant.Egress) {
		return egress.Rule{}
	}
	return grant.Egress[action.Rule]
}

func malformed(reason string) *policy.Refusal {
	return policy.RuleMalformed.Refuse(reason, "")
}
