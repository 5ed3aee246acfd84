//go:build bench

package bench

import (
	"fmt"
	"net/http"
	"testing"

	"jobpass/internal/testbed/rig"
)

// BenchmarkRequestsBeforeStart counts what the forge is asked before the command of a second job without a server
// runs. The command asks nothing, so that is all but the revocation of the job's token.
func BenchmarkRequestsBeforeStart(b *testing.B) {
	const target = 2
	count := func(what string, r *rig.Rig) {
		r.Job("true").OK()
		r.Hub.ClearRequests()
		r.Job("true").OK()
		requests := r.Hub.Requests()
		n := len(requests)
		if revoked := requests[n-1].Method == http.MethodDelete; revoked {
			n--
		}
		figure("requests in sequence before a warm embedded job starts, with "+what,
			fmt.Sprint(n), fmt.Sprint("at most ", target), n <= target)
	}
	r := rig.New(b, rig.Options{})
	count("a GitHub App", r)
	r.Configure(rig.Options{Credential: "token: " + r.Secret("token", r.Hub.UserToken())})
	count("a standing token", r)
}
