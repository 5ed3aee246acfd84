package store

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"jobpass/policy"
	"jobpass/store/backend"
)

// Terms are who got what. They never change.
type Terms struct {
	// Name is what a person called the job. Several jobs may have the same.
	Name     string `json:"name,omitzero"`
	Identity string `json:"identity"`
	// Subject names the person, where the identity says which claim does.
	Subject string            `json:"subject,omitzero"`
	Claims  policy.Claims     `json:"claims,omitzero"`
	Labels  map[string]string `json:"labels,omitzero"`
	Grant   policy.Grant      `json:"grant"`
	// Isolation is what the runner declared, which may be nothing.
	Isolation policy.Isolation `json:"isolation,omitzero"`
	// Heartbeat is the silence after which the job is reaped. Zero means none are sent.
	Heartbeat policy.Duration `json:"heartbeat,omitzero"`
	// Resumes is the ended job whose branches and pull requests this one inherits.
	Resumes string `json:"resumes,omitzero"`
	// Ref is where the job was asked to start, if not at the branch that it continues or the default one.
	Ref string `json:"ref,omitzero"`
}

// A Job is a grant and what has become of it. Its Grant and Expires include the additions.
type Job struct {
	ID      string    `json:"id"`
	Created time.Time `json:"created_at"`
	Expires time.Time `json:"expires_at"`
	Terms
	PassHash   Hash `json:"-"`
	HandleHash Hash `json:"-"`
	// Generation is how often the state key had been rotated when the job was granted.
	Generation int `json:"-"`

	Holdings policy.Holdings `json:"holdings"`
	Counts   Counts          `json:"tally"`
	// Ended is nil until the job has ended or been reaped.
	Ended *Ending `json:"ended,omitzero"`
}

// Live reports whether the job's pass is good.
func (j *Job) Live(now time.Time) bool { return j.Ended == nil && now.Before(j.Expires) }

// An Ending is how a job ended.
type Ending struct {
	// At is set by the store.
	At     time.Time        `json:"at"`
	Reason policy.EndReason `json:"reason"`
	// By is an identity's name or "PERSON (IDENTITY)", or a word such as "handle" or "pass".
	By       string `json:"by,omitzero"`
	Detail   string `json:"detail,omitzero"`
	ExitCode *int   `json:"exit_code,omitzero"`
}

// storedTerms is the half of a job's row that is written once.
type storedTerms struct {
	Terms
	PassHash   Hash `json:"pass"`
	HandleHash Hash `json:"handle"`
}

// state is the half of a job's row that changes.
type state struct {
	id       string
	newTerms []byte

	// Terms is the hash of the other half.
	Terms    Hash            `json:"terms"`
	Created  time.Time       `json:"created"`
	Expires  time.Time       `json:"expires"`
	Holdings policy.Holdings `json:"holdings,omitzero"`
	// Additions widen the grant of the terms.
	Additions []policy.Addition `json:"additions,omitempty"`
	// Active is when counts last came for the live job.
	Active time.Time `json:"active,omitzero"`
	// Unconfirmed holds, for each branch that is claimed but not known to have
	// been created, the commits that the job tried to create it at.
	Unconfirmed map[string][]string `json:"unconfirmed,omitempty"`
	// Unanswered names the pull requests that count as opened, and that the job may ask for again.
	Unanswered []string `json:"unanswered,omitempty"`
	// Credentials are those whose fate is open, and Shared the standing ones on record.
	Credentials []uint64 `json:"credentials,omitempty"`
	Shared      []string `json:"shared,omitzero"`
	// Listed holds, by rule, a short hash of each refusal that has an event.
	Listed     map[string][]uint32 `json:"listed,omitzero"`
	Writes     int                 `json:"writes,omitzero"`
	EventBytes int64               `json:"event_bytes"`
	Counts     Counts              `json:"tally,omitzero"`
	Ended      *Ending             `json:"ended,omitzero"`
	// Signatures counts the commits that were signed. Attested lists where a post of evidence has begun.
	Signatures int      `json:"signatures,omitzero"`
	Attested   []string `json:"attested,omitempty"`
	// Counters are the processes that have served the job and not given their last counts.
	Counters []string   `json:"counters,omitempty"`
	Guard    guardState `json:"guard,omitzero"`
	// Digest is the end of the keyed chain of the job's own events.
	Digest Hash `json:"digest"`
	// Generation picks the key of Digest, and that of the job's certificate authority.
	Generation int `json:"generation,omitzero"`
}

func (st *state) live(now time.Time) bool { return st.Ended == nil && now.Before(st.Expires) }

// A stored state is a JSON object whose first member authenticates the bytes that
// follow. The gateway enforces what the row says, so neither a flipped bit nor a
// writer without the key may widen a grant, put off an expiry or make up a job.
const stateMACLength = len(`{"mac":"",`) + 2*sha256.Size

func (k *keyring) withMAC(rowKey []byte, id string, members []byte) []byte {
	return fmt.Appendf(nil, `{"mac":"%s",%s`, mac(rowKey, []byte(k.log+" "+id+" "), members), members)
}

func (k *keyring) wrote(rowKey []byte, id string, data []byte) bool {
	return len(data) >= stateMACLength && hmac.Equal(data, k.withMAC(rowKey, id, data[stateMACLength:]))
}

func (k *keyring) encodeState(st *state) ([]byte, error) {
	data, err := json.Marshal(st)
	if err != nil {
		return nil, err
	}
	return k.withMAC(k.row, st.id, data[len("{"):]), nil
}

// decodeState checks the MAC unless k is nil. A retired key is good only for a job that had
// ended under it, so whoever holds one can neither make up a live job nor widen one.
func (k *keyring) decodeState(id string, data []byte) (*state, error) {
	if data == nil {
		return nil, ErrNotFound
	}
	altered := func() error { return damaged("the row of job %q is not the one that was written", id) }
	wroteInItsTime := func(g generation) bool { return id <= g.LastJob && k.wrote(g.Row, id, data) }
	current := k == nil || k.wrote(k.row, id, data)
	if !current && !slices.ContainsFunc(k.retired, wroteInItsTime) {
		return nil, altered()
	}
	st := &state{id: id}
	if err := decode(data, st, "a job's row"); err != nil {
		return nil, err
	}
	if st.Generation < 0 || (!current && st.Ended == nil) {
		return nil, altered()
	}
	return st, nil
}

func (v snapshot) readState(id string) (*state, error) {
	if !validID(id) {
		return nil, ErrNotFound
	}
	data, err := v.State(id)
	if err != nil {
		return nil, err
	}
	return v.keys.decodeState(id, data)
}

func (k *keyring) decodeJob(row backend.Job) (*Job, *state, error) {
	st, err := k.decodeState(row.ID, row.State)
	if err != nil {
		return nil, nil, err
	}
	if sha256.Sum256(row.Terms) != st.Terms {
		return nil, nil, damaged("the grant of job %q is not the one that was written", row.ID)
	}
	var terms storedTerms
	if err := decode(row.Terms, &terms, "a job's grant"); err != nil {
		return nil, nil, err
	}
	terms.Grant = *terms.Grant.With(st.Additions...)
	return &Job{
		ID: row.ID, Created: st.Created, Expires: st.Expires,
		Terms: terms.Terms, PassHash: terms.PassHash, HandleHash: terms.HandleHash,
		Holdings: st.Holdings, Counts: st.Counts, Ended: st.Ended, Generation: st.Generation,
	}, st, nil
}

// Job returns a job, live or ended, with its grant's secret references. Its Counts
// includes what this process has counted and not yet stored.
func (s *Store) Job(ctx context.Context, id string) (*Job, error) {
	if !validID(id) {
		return nil, ErrNotFound
	}
	reads := backend.Reads{Jobs: []string{id}, Last: true}
	return s.find(ctx, reads, func(backend.Rows) (string, error) { return id, nil })
}

// ByPass is Job for the job that holds a pass. Once the job has ended or expired,
// the error is ErrNotFound.
func (s *Store) ByPass(ctx context.Context, pass Hash) (*Job, error) {
	holder := func(rows backend.Rows) (string, error) { return rows.LiveByPass(pass) }
	job, err := s.find(ctx, backend.Reads{}, holder)
	if err == nil && (job.PassHash != pass || !job.Live(s.now())) {
		return nil, ErrNotFound
	}
	return job, err
}

func (s *Store) find(ctx context.Context, reads backend.Reads, pick func(backend.Rows) (string, error)) (*Job, error) {
	var row backend.Job
	var keys *keyring
	err := s.viewReading(ctx, reads, func(v snapshot) error {
		id, err := pick(v)
		if keys = v.keys; err == nil && id != "" {
			row, err = v.Job(id)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	job, _, err := keys.decodeJob(row)
	if err != nil {
		return nil, s.describe(err)
	}
	s.counts.addTo(&job.Counts, job.ID)
	return job, nil
}
