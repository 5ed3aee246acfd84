package permit

import (
	"time"

	"jobpass/policy"
	"jobpass/store"
)

// terms are what a job may do, and until when. An addition replaces them whole.
type terms struct {
	grant   *policy.Grant
	expires time.Time
}

// Grant returns what the job may do now. It must not be changed.
func (j *Job) Grant() *policy.Grant { return j.terms.Load().grant }

// Expires returns when the job ends, unless it is extended.
func (j *Job) Expires() time.Time { return j.terms.Load().expires }

// Latest returns the time beyond which the job cannot be extended.
func (j *Job) Latest() time.Time { return j.created.Add(j.Grant().LongestTTL().Std()) }

// Update takes the terms of the job as it is stored, unless it has newer ones. The gateway cannot
// name the store, and so has nothing to call it with.
func (j *Job) Update(stored *store.Job) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.Grant().Additions >= stored.Grant.Additions {
		return
	}
	grant := stored.Grant
	grant.Job = stored.ID
	j.terms.Store(&terms{&grant, stored.Expires})
}
