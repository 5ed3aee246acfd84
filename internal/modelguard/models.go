package modelguard

import (
	"cmp"
	"encoding/base64"
	"strings"

	"jobpass/internal/bodymem"
	"jobpass/internal/jsontree"
	"jobpass/policy"
	"jobpass/policy/egress"
)

// models refuses each model that the request could run and the rule does not list. A tool's own is judged with
// the tool.
func (in inspection) models(doc *jsontree.Value) *policy.Refusal {
	rule := ruleOf(in.grant, in.action)
	if rule.Models == nil {
		return nil
	}
	if r := in.grant.Model(in.action, cmp.Or(rule.ModelIn(in.action.Path), doc.Get("model").Text())); r != nil {
		return r
	}
	return cmp.Or(in.modelOf(doc), each(doc, func(field *jsontree.Value) *policy.Refusal {
		switch key := strings.ReplaceAll(jsontree.Fold(field.Key), "_", ""); {
		case field.Unset():
			return nil
		case key == "fallbacks" && field.Token != jsontree.Array:
			return in.grant.Model(in.action, "") // The vendor would choose.
		case key == "fallbacks":
			return each(field, func(fallback *jsontree.Value) *policy.Refusal {
				name := cmp.Or(fallback.Get("model").Text(), fallback.Text())
				return cmp.Or(in.modelOf(fallback), in.grant.Model(in.action, name))
			})
		case key == "requests":
			return each(field, in.modelOf)
		case key == "generatecontentrequest" || key == "moderation":
			return in.modelOf(field)
		}
		return nil
	}))
}

// modelOf judges the model that v names, if it names one.
func (in inspection) modelOf(v *jsontree.Value) *policy.Refusal {
	isGemini := ruleOf(in.grant, in.action).Model == egress.ModelGemini
	return each(v, func(field *jsontree.Value) *policy.Refusal {
		name := field.Text()
		if jsontree.Fold(field.Key) != "model" || field.Unset() {
			return nil
		}
		if isGemini {
			name = strings.TrimPrefix(name, "models/")
		}
		return in.grant.Model(in.action, name)
	})
}

// judgeBedrockCount judges the request whose tokens Bedrock is asked to count, which comes in base 64.
func judgeBedrockCount(in inspection, doc *jsontree.Value) (*Verdict, *policy.Refusal) {
	text, err := base64.StdEncoding.DecodeString(doc.Get("input").Get("invokemodel").Get("body").Text())
	var request *jsontree.Value
	if err == nil {
		request, err = jsontree.Parse(text)
	}
	if err != nil {
		return nil, malformed("input.invokeModel.body cannot be inspected: " + err.Error())
	}
	if refusal := cmp.Or(in.models(request), in.request(request)); refusal != nil {
		return nil, refusal
	}
	out := &jsontree.Value{Token: jsontree.Object}
	out.Set("input", jsontree.Object).Set("invokeModel", jsontree.Object).
		Set("body", base64.StdEncoding.EncodeToString(request.Encode()))
	return &Verdict{in.grant, in.action, bodymem.Seal(out.Encode())}, nil
}
