package store

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"strings"
	"time"

	"jobpass/policy"
	"jobpass/store/backend"
)

// tokenMemory is how long past its expiry a used identity token is remembered. It
// covers any leeway and any difference between the clocks of replicas.
const tokenMemory = time.Hour

// processGone is the detail of the ending of a job whose owner was killed.
const processGone = "the process that ran it is gone"

// A NewJob is a job to be created.
type NewJob struct {
	Terms
	PassHash, HandleHash Hash
	// PullRequest is the open one of Grant.Continues, if it has one.
	PullRequest policy.PullRequest
	// MaxLive caps the live jobs of the person or, if there is none, of the identity. Zero means no cap.
	MaxLive int
	Token   TokenUse
}

// capped names those whose live jobs count together. An identity's name holds no slash.
func (n *NewJob) capped() string {
	if n.Subject == "" {
		return n.Identity
	}
	return n.Identity + "/" + strings.ToLower(n.Subject)
}

// reads are those that Create needs for a job that takes over no branch.
func (n *NewJob) reads() (reads backend.Reads) {
	if n.MaxLive > 0 {
		reads.LiveCounts = []string{n.capped()}
	}
	if n.Token.ID != "" {
		reads.TokenUses = []Hash{n.Token.key()}
	}
	return reads
}

// A TokenUse limits the jobs that one identity token starts.
type TokenUse struct {
	// ID is the same for every presentation of the token. Empty means no limit.
	ID      string
	Max     int
	Expires time.Time
}

func (u TokenUse) key() Hash { return sha256.Sum256([]byte(u.ID)) }

// Create stores a job, which expires after its grant's TTL. The job takes over the
// branch of Grant.Continues and inherits those of Resumes; where it cannot, or a lock holds
// against it, the error is a *policy.Refusal. See also ErrTooManyJobs and ErrTokenUsed.
func (s *Store) Create(ctx context.Context, n NewJob) (*Job, error) {
	if err := s.checkBranchName("grant", n.Grant.Continues.Branch); err != nil {
		return nil, err
	}
	n.Terms = s.maskTerms(n.Terms)
	// The large documents are encoded here, so that the committer does not wait for them.
	terms, err := json.Marshal(storedTerms{n.Terms, n.PassHash, n.HandleHash})
	if err != nil {
		return nil, err
	}
	termsHash, public := sha256.Sum256(terms), n.Terms
	public.Grant = n.Grant.Redacted()
	granted, err := s.encodeDetail(jobGranted{public})
	if err != nil {
		return nil, err
	}
	var st *state
	err = s.updateReading(ctx, n.reads(), func(t *txn) error {
		st = &state{id: newID(t.now), newTerms: terms, Terms: termsHash, Generation: len(t.keys.retired),
			Created: t.now, Expires: t.now.Add(n.Grant.TTL.Std()).Truncate(time.Microsecond)}
		if err := t.checkLocks(&n.Terms); err != nil {
			return err
		}
		if err := t.checkLimits(&n); err != nil {
			return err
		}
		if err := t.handOver(st, &n); err != nil {
			return err
		}
		live := backend.Live{
			ID: st.id, Identity: n.capped(), Owner: s.opts.Owner, Pass: n.PassHash, Expires: st.Expires,
		}
		if n.Heartbeat > 0 {
			live.Timeout, live.Beat = n.Heartbeat.Std(), t.now.Add(n.Heartbeat.Std())
		}
		t.edit().NewLive = []backend.Live{live}
		if s.opts.Owner != "" { // and so this process serves the job
			t.startCounting(st)
		}
		t.recordEncoded(st, GrantedType, granted)
		if len(st.Holdings.Branches) > 0 {
			t.record(st, jobInherited{st.Holdings})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &Job{ID: st.id, Created: st.Created, Expires: st.Expires, Terms: n.Terms,
		PassHash: n.PassHash, HandleHash: n.HandleHash, Holdings: st.Holdings, Generation: st.Generation}, nil
}

// checkLimits refuses a job that would pass a cap of its identity or token. It counts the use
// of the token. The broker sets the caps, which only a transaction can hold across replicas.
func (t *txn) checkLimits(n *NewJob) error {
	if n.MaxLive > 0 {
		live, err := t.CountLive(n.capped())
		if err != nil {
			return err
		}
		if live >= n.MaxLive {
			return ErrTooManyJobs
		}
	}
	if n.Token.ID == "" {
		return nil
	}
	key := n.Token.key()
	uses, err := t.TokenUses(key)
	if err != nil {
		return err
	}
	if uses >= max(n.Token.Max, 1) {
		return ErrTokenUsed
	}
	t.edit().TokenUses = []backend.TokenUse{{Key: key, Uses: uses + 1, Expires: n.Token.Expires}}
	t.change.ForgetTokens = t.now.Add(-tokenMemory)
	return nil
}
