// Package backend is the boundary between a store's rules and its database. A
// backend keeps rows and indexes them; it decides nothing, so the rules are
// written once and hold on every database.
package backend

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"
)

// ErrDamaged is wrapped by the error for stored data that cannot be what jobpass wrote.
var ErrDamaged = errors.New("the store is damaged")

// Explain names the store in an error and, for damage, says what to do.
func Explain(store string, err error) error {
	if errors.Is(err, ErrDamaged) {
		return fmt.Errorf("%s: %w; it is left as it is: "+
			"restore it from a backup, or move it aside to start a new one", store, err)
	}
	return fmt.Errorf("%s: %w", store, err)
}

// NewerFormat is the error for a store that this release must not touch.
func NewerFormat(format, known int64) error {
	return fmt.Errorf("a newer release wrote this store (format %d, and this one knows up to %d); upgrade jobpass",
		format, known)
}

// The types of the events that every process must hear of at once.
const (
	EndedType   = "job.ended"
	WidenedType = "job.widened"
)

// IsAnnounced reports whether an event's type is one of those.
func IsAnnounced(eventType string) bool { return eventType == EndedType || eventType == WidenedType }

// A Backend is a database. Each call is one transaction, and no two updates
// overlap, in any process.
type Backend interface {
	// Name says where the data is, for messages. It holds no password.
	Name() string
	View(ctx context.Context, read func(Rows) error) error
	// Update returns once the changes are durable. Its turn has come when its first read returns.
	Update(ctx context.Context, write func(Tx) error) error
	// Watch calls wake whenever another process may have ended or widened a job, until ctx ends.
	Watch(ctx context.Context, wake func())
	Close() error
}

// Rows reads one consistent state. What is missing is a zero value and no error.
// What is returned stays valid after the transaction.
type Rows interface {
	// Expect names rows that are about to be read, so that a distant database can send them
	// along with the next read. It reports whether they are all at hand without one.
	Expect(reads Reads) (atHand bool)

	Head() ([]byte, error)

	Job(id string) (Job, error)
	// State reads a job without its terms.
	State(id string) ([]byte, error)
	// JobsByID returns those of the jobs that exist, in the order given.
	JobsByID(ids []string) ([]Job, error)
	Jobs(r Range) ([]Job, error)

	Live(id string) (Live, error)
	LiveByPass(pass Hash) (id string, err error)
	AllLive() ([]Live, error)
	CountLive(identity string) (int, error)

	// Claim returns the job that last took a branch.
	Claim(key Hash) (job string, err error)
	TokenUses(key Hash) (int, error)

	// Locks returns them all, in any order.
	Locks() ([]Lock, error)

	Credential(id uint64) (Credential, error)
	// AllCredentials leaves out one whose row cannot be read.
	AllCredentials() ([]Credential, error)
	// Queue returns the credentials that have a due time, earliest first. One whose
	// row cannot be read comes without data, so that it hides none behind it.
	Queue(limit int) ([]Credential, error)

	// Events returns those numbered above after, in order. It may stop short of
	// limit to bound its memory, but returns one if there is one.
	Events(after uint64, limit int) ([]Event, error)
	// Announced returns every event of EndedType or WidenedType numbered above after.
	Announced(after uint64) ([]Event, error)
	// JobEvents returns the events of the jobs, those of each job in order.
	JobEvents(ids []string) ([]Event, error)
	// JoblessEvents returns events of no job, ordered by time and number, from
	// the first that follows (since, after) to the last before until.
	JoblessEvents(since time.Time, after uint64, until time.Time, limit int) ([]Event, error)
}

// Reads name rows by the arguments of the methods of Rows that return them.
type Reads struct {
	States, Jobs, JobEvents, Live []string
	LiveCounts                    []string
	Claims, TokenUses             []Hash
	Credentials                   []uint64
	// Last promises that a view reads nothing else but the head, and that first.
	Last bool
}

// A Tx reads its own changes.
type Tx interface {
	Rows
	// Apply fails the transaction, at once or at its end, if a new job's id or pass is taken.
	Apply(change *Change) error
}

// A Source is a backend whose every row can be copied.
type Source interface {
	Backend
	// Dump passes one consistent state to each, a part at a time.
	Dump(ctx context.Context, each func(*Change) error) error
}

// A Change is a set of writes.
type Change struct {
	Head []byte
	// Jobs without terms keep the ones that they have.
	Jobs     []Job
	DropJobs []string

	// Beats move the Beat and the Expires of live jobs.
	NewLive, Beats, DropLive []Live

	// A claim without a job is removed.
	Claims []Claim

	TokenUses []TokenUse
	// ForgetTokens, if set, removes some of the uses of tokens that expired before it.
	ForgetTokens time.Time

	Locks     []Lock
	DropLocks []string

	Credentials     []Credential
	DropCredentials []uint64

	Events, DropEvents []Event
}

// A Job is two JSON documents: what never changes, and what does. Ids sort by time.
type Job struct {
	ID           string
	Terms, State []byte
}

// A Range picks jobs with From <= id < To.
type Range struct {
	From, To         string
	LiveOnly, Newest bool
	Limit            int
}

// Live is the part of a job that exists until it ends.
type Live struct {
	ID, Identity, Owner string
	Pass                Hash
	Expires             time.Time
	// Beat is when the next heartbeat is overdue, and Timeout how far each one
	// moves that. Both are zero for a job without heartbeats.
	Beat    time.Time
	Timeout time.Duration
}

// A Claim gives a branch to a job.
type Claim struct {
	Key Hash
	Job string
}

// A TokenUse counts the jobs that one identity token has started.
type TokenUse struct {
	Key     Hash
	Uses    int
	Expires time.Time
}

// A Lock is a JSON document that never changes.
type Lock struct {
	ID   string
	Data []byte
}

// A Credential is one whose fate is still open. Due is zero while it is in use.
type Credential struct {
	ID           uint64
	Due          time.Time
	Data, Sealed []byte
}

// An Event is one link of the chain.
type Event struct {
	Seq        uint64
	Time       time.Time
	Job, Type  string
	Data       []byte
	Prev, Hash Hash
}

// A Hash is a SHA-256 sum. Its text is hexadecimal.
type Hash [32]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return errors.New("a hash is 64 hexadecimal digits")
	}
	_, err := hex.Decode(h[:], text)
	return err
}
