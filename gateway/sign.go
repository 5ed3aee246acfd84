package gateway

import (
	"io"
	"net/http"

	"jobpass/internal/bodymem"
	"jobpass/policy"
)

// serveSign answers POST /sign, whose body is a commit, with its signature.
func (req *request) serveSign(w http.ResponseWriter, r *http.Request) {
	hold := req.job.Memory().Hold(r.Context(), 2*policy.MaxSignedCommit)
	defer hold.Release()
	// One byte more lets the policy see that it is too long.
	text, err := io.ReadAll(hold.Reader(io.LimitReader(r.Body, policy.MaxSignedCommit+1)))
	if bodymem.IsOverload(err) {
		fail(w, r, err)
		return
	}
	if err != nil {
		writeError(w, r, http.StatusBadRequest, "jobpass: the commit was cut off")
		return
	}
	signature, err := req.job.Sign(r.Context(), string(text))
	if err != nil {
		fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, signature)
}
