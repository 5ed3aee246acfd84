package egressfilter

import (
	"crypto/subtle"
	"net/http"
	"slices"
	"strings"

	"jobpass/internal/modelguard"
	"jobpass/internal/token"
	"jobpass/policy"
	"jobpass/policy/egress"
)

// maxModelBody is the larger vendor's own limit.
const maxModelBody = 32 << 20

// keyHeaders are where the vendors' clients put a key.
var keyHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"}

func (x *exchange) model(pass string) error {
	signed := x.rule.Model == egress.ModelBedrock && signedWithPass(x.r.Header, pass)
	if !signed && !onlyPass(x.r.Header, pass) && !onlyPass(x.r.Header, token.SandboxPass(pass)) {
		reason := "the request carries a key other than this job's pass"
		hint := "use $JOBPASS_PASS as the API key; the gateway adds the real one"
		return x.refuse(policy.RuleEgressKey.Refuse(reason, hint))
	}
	out := x.request(modelQuery(x.r.URL), modelHeaders)
	for name, value := range x.rule.Account {
		out.Header.Set(name, value)
	}
	switch x.purpose {
	case egress.Settings:
		return x.orgSettings(out)
	case egress.Inference:
		return x.infer(out)
	case egress.Files:
		out.Header["Content-Type"] = x.r.Header["Content-Type"]
		return x.forwardBody(out)
	}
	return x.forward(out)
}

// onlyPass reports whether every key in the request is the pass. Another would be
// dropped like any credential, but a job that brings one is worth a refusal on record.
func onlyPass(header http.Header, pass string) bool {
	for _, name := range keyHeaders {
		for _, value := range header[name] {
			key := value[strings.LastIndexByte(value, ' ')+1:]
			if key != "" && subtle.ConstantTimeCompare([]byte(key), []byte(pass)) != 1 {
				return false
			}
		}
	}
	return true
}

// costsTokens is false for the routes that only count them.
func (x *exchange) costsTokens() bool {
	endsPath := func(end string) bool { return strings.HasSuffix(x.action.Path, end) }
	counting := []string{"_tokens", ":countTokens", "/count-tokens", "/count-tokens:rawPredict"}
	return x.purpose == egress.Inference && !slices.ContainsFunc(counting, endsPath)
}

// judge reads the body of an inference, and gets the guard's verdict on it.
func (x *exchange) judge() error {
	body, err := x.readBody(maxModelBody)
	if err != nil {
		return err
	}
	var refusal *policy.Refusal
	err = x.inspectJSON(body, func() { x.verdict, refusal = modelguard.Judge(x.job.Grant(), x.action, body) })
	if err != nil {
		return err
	}
	if refusal != nil {
		return x.refuse(refusal)
	}
	x.verdict.Body().HoldUntilSent(x.hold)
	return nil
}

func (x *exchange) infer(out *http.Request) error {
	if err := x.judge(); err != nil {
		return err
	}
	x.verdict.Attach(out)
	reply, err := x.send(x.action, out)
	if err != nil {
		return err
	}
	defer reply.finish()
	if !x.costsTokens() || reply.StatusCode != http.StatusOK {
		x.relay(reply, reply.Body)
		return nil
	}
	// Without a length the reply ends only once its usage is counted, so the next
	// request meets the cap.
	reply.Header.Del("Content-Length")
	counter := &tokenCounter{from: reply.Body, permit: reply.permit, events: IsEventStream(reply.Header)}
	counter.frames = isFrameStream(reply.Header)
	counter.hold = x.job.Memory().Hold(x.r.Context(), maxUsageText)
	defer counter.finish(out.ContentLength)
	x.relay(reply, counter)
	return nil
}
