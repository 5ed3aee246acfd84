package store

import (
	"context"
	"slices"

	"jobpass/policy"
)

// evidenceIntended is "evidence.intended". It is stored before a token is minted for the post.
type evidenceIntended struct {
	Repo   string `json:"repo"`
	Commit string `json:"commit"`
}

// evidenceFinished is "evidence.finished".
type evidenceFinished struct{ policy.PostedEvidence }

func (evidenceIntended) eventType() string { return "evidence.intended" }
func (evidenceFinished) eventType() string { return "evidence.finished" }

// IntendEvidence records that an ended job's evidence is about to be posted on a commit. Of all the processes that
// ask, only one is told that it is the first, and so is to post. For a live job the error is ErrLive.
func (s *Store) IntendEvidence(ctx context.Context, id, repo, commit string) (first bool, err error) {
	err = s.updateJob(ctx, id, func(t *txn) error {
		st, err := t.job(id)
		if err != nil {
			return err
		}
		if st.Ended == nil {
			return ErrLive
		}
		place := repo + " " + commit
		if first = !slices.Contains(st.Attested, place); first {
			st.Attested = append(st.Attested, place)
			t.record(st, evidenceIntended{repo, commit})
		}
		return nil
	})
	return first && err == nil, err
}

// FinishEvidence records how a post ended.
func (s *Store) FinishEvidence(ctx context.Context, id string, posted policy.PostedEvidence) error {
	posted.Detail = s.quote(posted.Detail)
	return s.updateJob(context.WithoutCancel(ctx), id, func(t *txn) error {
		st, err := t.job(id)
		if err == nil {
			t.record(st, evidenceFinished{posted})
		}
		return err
	})
}

func (r *Record) noteEvidence(posted policy.PostedEvidence) {
	samePlace := func(e policy.PostedEvidence) bool { return e.Repo == posted.Repo && e.Commit == posted.Commit }
	r.Evidence = upsert(r.Evidence, posted, samePlace)
}
