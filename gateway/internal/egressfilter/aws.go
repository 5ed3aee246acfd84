package egressfilter

import (
	"crypto/subtle"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"jobpass/internal/token"
	"jobpass/policy"
	"jobpass/policy/egress"
)

// maxAWSBody bounds a request to any service but S3, whose body must be hashed before it is sent.
const maxAWSBody = 64 << 20

var (
	awsHeaders = append([]string{
		"Content-Disposition", "Content-Language", "Content-Md5", "Content-Type", "Expires", "Smithy-Protocol",
	}, readHeaders...)
	// awsTokenHeaders hold the rest of a key, and the stand-in has none.
	awsTokenHeaders = []string{"X-Amz-Security-Token", "X-Amz-S3session-Token", "X-Amzn-Authorization"}
	// awsKeyParameters put a key or a signature into an address or a form. They are in lower case.
	awsKeyParameters = []string{
		"awsaccesskeyid", "signature", "x-amz-algorithm", "x-amz-credential", "x-amz-signature", "x-amz-security-token",
	}
)

// formCopies is how many times its size a form takes while it is parsed.
const formCopies = 2

const signingHint = "sign with the stand-in keys that the job's variables hold; " +
	"the gateway signs anew with the real ones"

// maxOperation bounds the name of an operation that goes on record.
const maxOperation = 100

// signatureOf returns the id of the key and the service that a request is signed with, or two empty strings.
func signatureOf(header http.Header) (id, service string) {
	credential, signed := strings.CutPrefix(header.Get("Authorization"), "AWS4-HMAC-SHA256 Credential=")
	credential, _, _ = strings.Cut(credential, ",")
	// The parts are the id, the date, the region, the service and a fixed word.
	if parts := strings.Split(credential, "/"); signed && len(parts) == 5 {
		return parts[0], parts[3]
	}
	return "", ""
}

// signedWithPass reports whether the job's stand-in is the only key in the headers. The signature is not checked:
// the pass has been, and the gateway makes a new one.
func signedWithPass(header http.Header, pass string) bool {
	id, _ := signatureOf(header)
	is := func(pass string) bool { return subtle.ConstantTimeCompare([]byte(id), []byte(pass)) == 1 }
	hasToken := slices.ContainsFunc(awsTokenHeaders, func(name string) bool { return header.Get(name) != "" })
	return len(header["Authorization"]) == 1 && !hasToken && (is(pass) || is(token.SandboxPass(pass)))
}

func hasAWSKey(query string) bool {
	return cleanQuery(query, func(name string) bool {
		return slices.Contains(awsKeyParameters, strings.ToLower(name))
	}) != ""
}

// routeAWS takes a request for the address of an AWS rule, and leaves its verdict to aws. One with no signature is
// left to another rule that allows it, as one for a public bucket may.
func (x *exchange) routeAWS(asked policy.Egress) bool {
	grant := x.job.Grant()
	_, service := signatureOf(x.r.Header)
	path, rule, found := grant.AWSPath(asked.Location(), service)
	if !found {
		return false
	}
	if service == "" {
		_, _, refusal := grant.Route(asked)
		if refusal == nil {
			return false
		}
		if _, linked := x.findListing(asked); linked {
			return false
		}
	}
	asked.Path = path
	x.action, x.rule = asked, rule
	return true
}

// aws sends a request on for the broker to sign. Its rule is so far the one whose address the client used.
func (x *exchange) aws(pass string) error {
	const hint = signingHint
	switch {
	case hasAWSKey(x.r.URL.RawQuery):
		return x.refuse(policy.RuleEgressKey.Refuse("a presigned address carries a key of its own", hint))
	case x.r.Header.Get("Authorization") == "":
		return x.refuse(policy.RuleEgressKey.Refuse("an anonymous request to AWS never leaves", hint))
	case !signedWithPass(x.r.Header, pass):
		return x.refuse(policy.RuleEgressKey.Refuse("the request is signed with a key other than this job's", hint))
	}
	query := cleanQuery(x.r.URL.RawQuery, anyParameter)
	if x.rule.AWS == egress.ServiceS3 {
		return x.s3(query)
	}
	out, err := x.awsCall(query)
	if err != nil {
		return err
	}
	return x.forward(out)
}

// awsCall reads the body of a request to any service but S3, and returns the request to send.
func (x *exchange) awsCall(query string) (*http.Request, error) {
	body, err := x.readBody(maxAWSBody)
	if err != nil {
		return nil, err
	}
	var form []byte
	if isForm(x.r.Header) || x.rule.AWS == egress.ServiceSTS { // which takes nothing else
		form = body
	}
	var operation string
	var refusal *policy.Refusal
	err = x.job.Memory().Inspect(x.r.Context(), formCopies*int64(len(form)), func() {
		if parameters := query + "&" + string(form); hasAWSKey(parameters) {
			refusal = policy.RuleEgressKey.Refuse("the request's form carries a key of its own", signingHint)
		} else {
			operation, refusal = x.operationIn(parameters)
		}
	})
	if err != nil {
		return nil, err
	}
	if refusal != nil {
		return nil, x.refuse(refusal)
	}
	out, err := x.awsRequest(egress.Call{Service: x.rule.AWS, Action: operation}, query)
	if err != nil {
		return nil, err
	}
	out.Header.Del("X-Amz-Content-Sha256") // The body may have been inflated.
	if len(body) > 0 {
		x.attach(out, body)
	}
	return out, nil
}

func isForm(header http.Header) bool {
	return strings.HasPrefix(strings.ToLower(header.Get("Content-Type")), "application/x-www-form-urlencoded")
}

// operationIn names the request's operation for the record. A service in the style of REST has it in the method and
// the path, and would ignore a name. Each of the others looks in one place, so a request may have only one name.
func (x *exchange) operationIn(form string) (string, *policy.Refusal) {
	if x.action.Path != "/" {
		return "", nil
	}
	values, err := url.ParseQuery(form)
	if err != nil {
		return "", policy.RuleMalformed.Refuse("the request's form cannot be read: "+err.Error(), "")
	}
	var names []string
	for _, target := range x.r.Header.Values("X-Amz-Target") {
		names = append(names, target[strings.LastIndexByte(target, '.')+1:])
	}
	for key, given := range values {
		if strings.EqualFold(key, "Action") {
			names = append(names, given...)
		}
	}
	switch {
	case len(names) > 1:
		return "", policy.RuleMalformed.Refuse("the request names its operation more than once", "")
	case len(names) == 0 || names[0] == "" || len(names[0]) > maxOperation:
		return "", nil
	}
	return x.rule.AWS + ":" + names[0], nil
}

func (x *exchange) s3(query string) error {
	if strings.HasPrefix(x.r.Header.Get("X-Amz-Content-Sha256"), "STREAMING-AWS4-") {
		const reason = "each chunk of the upload is signed, and the gateway cannot sign those anew"
		return x.refuse(policy.RuleMalformed.Refuse(reason, "turn the client's payload signing off, or use https://"))
	}
	call, err := egress.S3Call(x.r.Method, x.action.Path, query, x.r.Header.Values("X-Amz-Copy-Source"))
	if err != nil {
		return x.malformed(err.Error())
	}
	out, err := x.awsRequest(call, query)
	if err != nil {
		return err
	}
	if coding := x.r.Header["Content-Encoding"]; coding != nil {
		out.Header["Content-Encoding"] = coding
	}
	return x.forwardBody(out)
}

// awsRequest finds the rule that allows a call, and starts its request. The arguments of AWS's operations are in
// headers of many names, which all pass.
func (x *exchange) awsRequest(call egress.Call, query string) (*http.Request, error) {
	grant := x.job.Grant()
	x.action.Call = call
	action, refusal := grant.RouteAWS(x.action, x.rule)
	if refusal != nil {
		return nil, x.refuse(refusal)
	}
	x.action, x.rule = action, grant.Egress[action.Rule]
	out := x.request(query, awsHeaders)
	for name, values := range x.r.Header {
		isArgument := strings.HasPrefix(name, "X-Amz-") || strings.HasPrefix(name, "X-Amzn-")
		if isArgument && name != "X-Amzn-Trace-Id" && !slices.Contains(awsTokenHeaders, name) {
			out.Header[name] = values
		}
	}
	return out, nil
}

// failAWS answers in the protocol of the request. The code of a refusal is one that no SDK tries again.
func (x *exchange) failAWS(status int, line string) {
	code := "AccessDenied"
	switch {
	case status >= http.StatusInternalServerError:
		code = "ServiceUnavailable"
	case status != http.StatusForbidden:
		code = "InvalidRequest"
	}
	var message strings.Builder
	_ = xml.EscapeText(&message, []byte(line))
	body := fmt.Sprintf("<Error><Code>%s</Code><Message>%s</Message></Error>", code, &message)
	kind := "application/xml"
	switch {
	case x.rule.AWS == egress.ServiceS3:
	case x.rule.AWS == "ec2":
		body = "<Response><Errors>" + body + "</Errors></Response>"
	case isForm(x.r.Header) || x.rule.AWS == "route53" || x.rule.AWS == "cloudfront":
		body = "<ErrorResponse>" + body + "</ErrorResponse>"
	default:
		text, _ := json.Marshal(map[string]string{"__type": code, "message": line})
		body, kind = string(text), "application/json"
	}
	x.w.Header().Set("Content-Type", kind)
	x.w.Header().Set("X-Amzn-Errortype", code)
	x.w.WriteHeader(status)
	_, _ = io.WriteString(x.w, body)
}
