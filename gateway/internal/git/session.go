package git

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"jobpass/broker/permit"
	"jobpass/gateway/internal/lfs"
	"jobpass/gateway/internal/remote"
	"jobpass/internal/gitwire"
)

const (
	// advertLifetime is how long the refs that a client was shown stand in for
	// upstream's. Upstream checks each old id again as it moves the ref.
	advertLifetime = 10 * time.Second
	// maxBaseTips bounds the tips of bases that a session remembers.
	maxBaseTips = 1024
)

// A Session is what this process remembers of a live job. It saves work and bounds
// what the job takes here. Nothing in it allows anything, so any replica can serve
// any request.
type Session struct {
	job  *permit.Job
	repo *remote.Repo
	lfs  *lfs.Session
	// A job has one push at a time, which bounds the disk and memory that it takes.
	pushing  *semaphore.Weighted
	pushed   int64 // bytes sent upstream; guarded by pushing
	fetching atomic.Int32

	mu       sync.Mutex
	refs     *permit.Refs // the latest that the job was shown
	expiry   *time.Timer
	baseTips map[string]bool
}

// NewSession returns the session of a job, which the caller keeps until the job ends.
func (f *Filter) NewSession(job *permit.Job) *Session {
	return &Session{
		job:      job,
		repo:     remote.Own(job),
		lfs:      lfs.NewSession(f.spoolDir, f.log),
		pushing:  semaphore.NewWeighted(1),
		baseTips: map[string]bool{},
	}
}

// busy counts a fetch until the function that it returns is called.
func (s *Session) busy() (done func()) {
	s.fetching.Add(1)
	return func() { s.fetching.Add(-1) }
}

func (s *Session) idle() bool { return s.fetching.Load() == 0 }

// keepRefs saves the push that follows an advertisement a request upstream.
func (s *Session) keepRefs(refs *permit.Refs) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.refs, s.expiry = refs, time.AfterFunc(advertLifetime, func() { s.takeRefs() })
}

func (s *Session) takeRefs() *permit.Refs {
	s.mu.Lock()
	defer s.mu.Unlock()
	refs := s.refs
	s.refs = nil
	return refs
}

// noteBaseTip remembers where a fetch showed a base to be.
func (s *Session) noteBaseTip(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.baseTips) < maxBaseTips {
		s.baseTips[id] = true
	}
}

// formerBaseTips returns the tips that the job fetched and that the bases have since
// moved on from. Git leaves out of a push only what an advertised id reaches, and
// ignores an id that it lacks. Without these, one commit on the base has it send the
// whole history, or from a shallow clone every file.
func (s *Session) formerBaseTips(advert *gitwire.PushAdvert) []string {
	s.mu.Lock()
	former := maps.Clone(s.baseTips)
	s.mu.Unlock()
	for _, ref := range advert.Refs {
		delete(former, ref.ID)
	}
	return slices.Sorted(maps.Keys(former))
}

// forgetBaseTips is for a base that was rewritten, and so lost a former tip.
func (s *Session) forgetBaseTips() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.baseTips)
}
