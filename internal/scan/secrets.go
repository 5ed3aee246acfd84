package scan

import (
	"iter"
	"net/url"
	"strings"
	"sync"
	"time"

	"jobpass/internal/secret"
)

const (
	// minSecret is the length of the shortest value that is looked for, and longestWord
	// that of the longest which is passed over for being only letters.
	// A value such as "5432" or "postgres" is all over ordinary text.
	minSecret   = 8
	longestWord = 11
	// enough is how much of a long value must be there for it to be found.
	enough = ahead / 2
)

// Secrets is a set of values that are known to be secret, whatever their format.
// The zero value is empty, and so is nil, to which nothing can be added. It is safe
// for concurrent use.
type Secrets struct {
	mu sync.RWMutex
	// byStart holds each spelling of each value, under its first bytes.
	byStart map[[minSecret]byte][]*spelling
	// pairs has a bit for the first two bytes of each, which spares most look-ups.
	pairs [1 << 16 / 8]byte
	// sweepAt is the size of byStart at which lapsed values are next dropped.
	sweepAt int
}

// A spelling is a secret value as it is written, escaped in a URL, or in a host's lower case.
type spelling struct {
	kind  string
	text  string
	until time.Time
}

// String keeps the values out of whatever prints the set.
func (*Secrets) String() string { return redacted }

// Add makes a value known for good. The kind completes the sentence "the text
// holds …". A value that is too short to tell from ordinary text is left out.
func (s *Secrets) Add(kind string, value secret.Value) { s.AddUntil(kind, value, time.Time{}) }

// AddUntil is Add for a value that lapses. It is forgotten some time after that.
func (s *Secrets) AddUntil(kind string, value secret.Value, until time.Time) {
	text := value.Reveal()
	isWord := len(text) <= longestWord && strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz") == ""
	if len(text) < minSecret || isWord {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.byStart) >= s.sweepAt {
		s.sweep(time.Now())
	}
	escaped := []string{url.QueryEscape(text), url.PathEscape(text), url.User(text).String()}
	for _, spelt := range append(escaped, text, strings.ToLower(text)) {
		s.insert(&spelling{kind, spelt, until})
	}
}

func (s *Secrets) insert(added *spelling) {
	if len(added.text) < minSecret {
		return // a few letters are shorter in lower case
	}
	start := [minSecret]byte([]byte(added.text[:minSecret]))
	for _, known := range s.byStart[start] {
		if known.text != added.text {
			continue
		}
		lastsLonger := added.until.IsZero() || added.until.After(known.until)
		if lastsLonger && !known.until.IsZero() {
			known.until = added.until
		}
		return
	}
	s.byStart[start] = append(s.byStart[start], added)
	s.pairs[pair(start[:])/8] |= 1 << (pair(start[:]) % 8)
}

// sweep drops the values that have lapsed. It runs each time the set has doubled.
func (s *Secrets) sweep(now time.Time) {
	old := s.byStart
	s.byStart = make(map[[minSecret]byte][]*spelling, len(old))
	clear(s.pairs[:])
	for _, spellings := range old {
		for _, known := range spellings {
			if known.until.IsZero() || known.until.After(now) {
				s.insert(known)
			}
		}
	}
	s.sweepAt = 2*len(s.byStart) + 1
}

func pair(text []byte) uint16 { return uint16(text[0])<<8 | uint16(text[1]) }

// occurrences yields the values that start in text[from:to], each with its offset. Of
// a value that is longer than least, that many bytes must be there.
func (s *Secrets) occurrences(text []byte, from, to, least int) iter.Seq2[int, *spelling] {
	return func(yield func(int, *spelling) bool) {
		if s == nil {
			return
		}
		s.mu.RLock()
		defer s.mu.RUnlock()
		if len(s.byStart) == 0 {
			return
		}
		for i := from; i < to && i+minSecret <= len(text); i++ {
			if p := pair(text[i:]); s.pairs[p/8]&(1<<(p%8)) == 0 {
				continue
			}
			for _, known := range s.byStart[[minSecret]byte(text[i:])] {
				needed := known.text[:min(len(known.text), least)]
				if string(text[i:min(i+len(needed), len(text))]) == needed && !yield(i, known) {
					return
				}
			}
		}
	}
}
