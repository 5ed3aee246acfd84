package retry

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"jobpass/policy/lazy"
)

// IsOutage reports whether a status is that of a server which is in trouble, or of a balancer without its server.
func IsOutage(status int) bool {
	switch status {
	case http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable,
		http.StatusGatewayTimeout:
		return true
	}
	return false
}

// IsCut reports whether a connection was made and then lost. A wrong address fails in other ways.
func IsCut(err error) bool {
	ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	return ended || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// IfCut marks err as [Passing] if it tells of a connection that was lost.
func IfCut(err error) error {
	if IsCut(err) {
		return Passing(err, 0)
	}
	return err
}

// Git has one exit status for every failure, and the gateway answers 502 to a wrong credential too. So only
// the words tell what may pass. None of those below is translated, since they are curl's, Go's or the gateway's.
var (
	askedPause = lazy.Regexp(`; try again in ([0-9hms]+)`)
	// rejection finds the reason that a push was given. Git translates no part of that line.
	rejection = lazy.Regexp(`(?m)^ ! \[remote rejected\] +\S+ -> \S+ \((.*)\)`)
	// gatewaysTrouble is how a reason begins that tells of a failure. Any other is a refusal, which may
	// quote a path or a branch with any words in it.
	gatewaysTrouble = lazy.Regexp(`^jobpass: (the (forge|broker)\b|the (push|repository) could not be |` +
		`(this job has )?too many |the job has just been |(dial|read|write) tcp|(unexpected )?EOF)`)
	// gatewaysHiccup is looked for where the gateway has spoken, and curlsHiccup where it has not.
	gatewaysHiccup = lazy.Regexp(`(HTTP|answered) 50[0234]\b|cannot reach its store|was cut short|` +
		`did not say what became|connection re(set|fused)|broken pipe|i/o timeout|\bEOF\b`)
	curlsHiccup = lazy.Regexp(`(returned error:|HTTP) (429|50[0234])\b|RPC failed; curl|Empty reply from server|` +
		`(Recv|Send) failure|Connection reset|transfer closed|Failed to connect|CONNECT aborted|` +
		`non-properly terminated|SSL_ERROR_SYSCALL|unexpected eof|Fatal error: Server error`)
)

// Git marks the error of a git command that went through the gateway as [Passing], if what git said shows a
// hiccup. It returns nil for nil.
func Git(err error, said string) error {
	if err == nil {
		return nil
	}
	if rejected := rejection().FindStringSubmatch(said); rejected != nil {
		if said = rejected[1]; !gatewaysTrouble().MatchString(said) {
			return err
		}
	}
	if asked := askedPause().FindStringSubmatch(said); asked != nil {
		if after, malformed := time.ParseDuration(asked[1]); malformed == nil {
			return Passing(err, after)
		}
	}
	hiccup := curlsHiccup()
	if strings.Contains(said, "jobpass: ") {
		hiccup = gatewaysHiccup()
	}
	if hiccup.MatchString(said) {
		return Passing(err, 0)
	}
	return err
}

// Reply marks the error for an unsuccessful reply of the gateway as [Passing], if the reply shows a hiccup.
func Reply(err error, resp *http.Response, body string) error {
	if seconds, malformed := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 31); malformed == nil {
		return Passing(err, time.Duration(seconds)*time.Second)
	}
	switch {
	case !IsOutage(resp.StatusCode):
		return err
	case strings.Contains(body, "jobpass: "):
		return Git(err, body)
	}
	return Passing(err, 0)
}
