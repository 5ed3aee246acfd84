package store_test

import (
	"testing"

	. "jobpass/internal/testbed/storetest"
	"jobpass/policy"
	"jobpass/store"
)

func TestAnAbortedResumeTakesNoBranchFromTheNext(t *testing.T) {
	w := InFile(t)
	old := w.Work("a")
	resumes := func(n *store.NewJob) { n.Resumes = old.ID }
	abort := func(job *store.Job) { Must(w.End(t.Context(), job.ID, store.Ending{Reason: policy.Aborted}))(t) }
	abort(w.Grant(resumes))
	abort(w.Grant(resumes))
	heir := w.Grant(resumes)
	Equal(t, heir.Holdings.Branches, Must(w.Job(t.Context(), old.ID))(t).Holdings.Branches)
	Equal(t, len(heir.Holdings.PullRequests), 1)

	// Once a job has run with the branch, an aborted one does not bring it back.
	w.Stop(heir)
	abort(w.Grant(resumes, func(n *store.NewJob) {
		n.Grant.Continues.Branch, n.Grant.Continues.Tip = "agent/a", Commit("a")
	}))
	Equal(t, len(w.Grant(resumes).Holdings.Branches), 0)
}
