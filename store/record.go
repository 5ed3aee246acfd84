package store

import (
	"context"
	"crypto/sha256"
	"time"

	"jobpass/policy"
	"jobpass/store/backend"
)

// maxPageBytes is the size of events past which a page of records ends.
const maxPageBytes = 2 << 20

// A Record is the whole story of one job. It is read from the job's events, so it
// says what the audit log proves, and holds no token and no secret reference.
type Record struct {
	ID      string    `json:"id"`
	Created time.Time `json:"created_at"`
	Expires time.Time `json:"expires_at"`
	Terms
	Ended *Ending `json:"ended,omitzero"`

	// Additions widened the job, whose Grant here is the one that it began with.
	Additions []RecordedAddition `json:"additions,omitzero"`
	// Active is about when a live job last made a request. It is not in the log.
	Active time.Time `json:"active_at,omitzero"`
	// Inherited is what the job was handed of earlier work.
	Inherited policy.Holdings `json:"inherited,omitzero"`
	// LockFiles are those that its installs were compared with. Counts has the packages that they lack.
	LockFiles policy.LockFiles `json:"lock_files,omitzero"`
	// Branches are those that the job changed, with the last commit that it pushed to each.
	Branches []PushedBranch `json:"branches,omitzero"`
	// Commits are the new ones of the pushes that succeeded.
	Commits []string `json:"commits,omitzero"`
	// UnlistedCommits counts those of very large pushes that are not in Commits.
	UnlistedCommits int                 `json:"unlisted_commits,omitzero"`
	PullRequests    []OpenedPullRequest `json:"pull_requests,omitzero"`

	// FoundCommits are those of Commits that the job took from another branch of the forge.
	FoundCommits []string `json:"found_commits,omitzero"`
	// CIFiles are the first files that Commits change and CI runs.
	CIFiles []string `json:"ci_files,omitzero"`
	// SignedCommits are all that the broker signed, pushed or not.
	SignedCommits []string                `json:"signed_commits,omitzero"`
	Evidence      []policy.PostedEvidence `json:"evidence,omitzero"`

	Writes []RecordedWrite `json:"writes,omitzero"`
	// Refusals are the listed ones; Counts counts them all.
	Refusals    []RecordedRefusal `json:"refusals,omitzero"`
	Credentials []Credential      `json:"credentials,omitzero"`
	Counts      Counts            `json:"tally"`
	// CountsMayBeShort is set if a process that served the job never gave its last
	// counts, as when it was killed. What the job used at all is in Counts regardless.
	CountsMayBeShort bool `json:"counts_may_be_short,omitzero"`

	// Altered is set when the job's events or its row are not what was written.
	Altered bool `json:"altered,omitzero"`
	// LastEvent and LastHash tie the record to the log.
	LastEvent uint64 `json:"last_event"`
	LastHash  Hash   `json:"last_hash"`

	// unlistedTips are the last commits of very large pushes, where those are known to be the job's own.
	unlistedTips []string
}

// A PushedBranch is where a job left a branch.
type PushedBranch struct {
	Name string `json:"name"`
	// Tip is empty for a branch that the job deleted.
	Tip string `json:"tip,omitzero"`
}

// An OpenedPullRequest is one that a job opened.
type OpenedPullRequest struct {
	policy.PullRequest
	Base  string `json:"base"`
	Title string `json:"title"`
}

// A RecordedWrite is a write's intent and outcome.
type RecordedWrite struct {
	Time   time.Time `json:"time"`
	Kind   string    `json:"kind"`
	Target string    `json:"target"`
	// Result is Unknown also where no outcome is on record, and Finished is then zero.
	Result   policy.Result `json:"result"`
	Finished time.Time     `json:"finished_at,omitzero"`
	Detail   string        `json:"detail,omitzero"`
	// Base and Labels are those that the write named for a pull request.
	Base   string   `json:"base,omitzero"`
	Labels []string `json:"labels,omitzero"`
}

// A RecordedRefusal is a refusal and the time when it was first given.
type RecordedRefusal struct {
	Time time.Time `json:"time"`
	policy.Refusal
	// Repeats is how often it is known to have been given again.
	Repeats int64 `json:"repeats,omitzero"`

	key string
}

// A RecordPage is part of a list, as a JobPage is.
type RecordPage struct {
	Records []*Record `json:"records"`
	Next    string    `json:"next,omitzero"`
}

// Record returns one job's record.
func (s *Store) Record(ctx context.Context, id string) (*Record, error) {
	if !validID(id) {
		return nil, ErrNotFound
	}
	records, err := s.records(ctx, []string{id})
	if err != nil {
		return nil, err
	}
	if len(records) == 0 {
		return nil, ErrNotFound
	}
	return records[0], nil
}

// Records lists records as Jobs lists jobs, but shows a damaged one as Altered.
func (s *Store) Records(ctx context.Context, f Filter) (RecordPage, error) {
	page := RecordPage{Records: []*Record{}}
	var ids []string
	var size int64
	var err error
	page.Next, err = s.scan(ctx, f, func(row scanned) bool {
		if ids = append(ids, row.id); row.state == nil {
			return false // its size is not known
		}
		size += row.state.EventBytes
		return size < maxPageBytes
	})
	if err == nil && len(ids) > 0 {
		page.Records, err = s.records(ctx, ids)
	}
	return page, err
}

func (s *Store) records(ctx context.Context, ids []string) ([]*Record, error) {
	var jobs []backend.Job
	var events []backend.Event
	var keys *keyring
	// Read together, so that each job's digest is that of exactly these events.
	err := s.viewReading(ctx, backend.Reads{Jobs: ids, JobEvents: ids, Last: true}, func(v snapshot) (err error) {
		keys = v.keys
		if jobs, err = v.JobsByID(ids); err == nil {
			events, err = v.JobEvents(ids)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	byJob := make(map[string][]Event, len(ids))
	for _, row := range events {
		byJob[row.Job] = append(byJob[row.Job], s.event(row))
	}
	records := make([]*Record, len(jobs))
	for i, row := range jobs {
		records[i] = s.record(keys, row, byJob[row.ID])
		records[i].assignRepeats()
	}
	return records, nil
}

func (s *Store) record(keys *keyring, row backend.Job, events []Event) *Record {
	r := replay(row.ID, events)
	if r.Created.IsZero() {
		r.Created, r.Expires, r.Altered = idTime(row.ID), idTime(row.ID), true
	}
	st, err := keys.decodeState(row.ID, row.State)
	if err != nil {
		r.Altered = true
		return r
	}
	r.Altered = r.Altered || sha256.Sum256(row.Terms) != st.Terms || !keys.intact(events, st)
	if r.Ended == nil {
		// Counts enter the log only with the job's end.
		r.Counts, r.Active = st.Counts, st.Active
		s.counts.addTo(&r.Counts, row.ID)
		r.CountsMayBeShort = !st.live(s.now()) && len(st.Counters) > 0
	}
	return r
}

// assignRepeats moves the counts of repeats from the counts to their refusals.
func (r *Record) assignRepeats() {
	for i := range r.Refusals {
		refusal := &r.Refusals[i]
		refusal.Repeats, refusal.key = r.Counts.Repeats[refusal.key], ""
	}
	r.Counts.Repeats = nil
}

// intact checks each event's hash and, unless k is nil, the job's digest.
func (k *keyring) intact(events []Event, st *state) bool {
	var digest Hash
	for i := range events {
		if events[i].Sum() != events[i].Hash {
			return false
		}
		if k != nil {
			digest = k.generation(st.Generation).digest(digest, events[i].Hash)
		}
	}
	return k == nil || digest == st.Digest
}
