// Package scan finds credentials in text: private keys, tokens in formats that
// their issuers made recognisable, jobpass's own passes, and the values in a set of
// [Secrets]. It also masks them, in text that is to be kept.
//
// It catches accidents and lazy theft. It does not guess from entropy, and it
// cannot see a credential that was encoded, split or compressed.
package scan

import (
	"bytes"
	"crypto/sha256"
)

const (
	// ahead and behind bound the bytes around its start on which a match depends,
	// so a verdict is the same however the text is cut into writes.
	ahead  = 1024
	behind = len("BEGIN ENCRYPTED ")

	// MaxFindings bounds what a Scanner remembers.
	MaxFindings = 1000
)

// A Finding is a credential that was seen. It never holds the credential.
type Finding struct {
	// Kind completes the sentence "the text holds …", as in "a private key".
	Kind string
	// Sum is equal for two findings of the same credential.
	Sum [sha256.Size]byte
}

// Find reports whether text holds a credential, and the kind of one if so.
func Find(text []byte) (kind string, found bool) { return (*Secrets)(nil).Find(text) }

// Find reports whether text holds one of the secrets, or a credential in a known
// format, and the kind of one if so.
func (s *Secrets) Find(text []byte) (kind string, found bool) {
	s.search(text, 0, len(text), func(k string, _ []byte) bool {
		kind, found = k, true
		return false
	})
	return kind, found
}

// A Scanner searches all that is written to it, in constant memory. The zero
// value is ready.
type Scanner struct {
	// Secrets, if set, are looked for beside the known formats.
	Secrets *Secrets

	window   []byte
	from     int // the bytes of window before this are context, already searched
	findings []Finding
}

// Write implements io.Writer. It never fails.
func (s *Scanner) Write(p []byte) (int, error) {
	const step = 64 << 10
	for rest := p; len(rest) > 0; {
		n := min(len(rest), step)
		s.window, rest = append(s.window, rest[:n]...), rest[n:]
		if to := len(s.window) - ahead; to-s.from >= step/2 {
			s.Secrets.search(s.window, s.from, to, s.add)
			s.window, s.from = s.window[:copy(s.window, s.window[to-behind:])], behind
		}
	}
	return len(p), nil
}

// Finish returns the first MaxFindings credentials of the text that was written,
// and makes the Scanner ready for another text.
func (s *Scanner) Finish() []Finding {
	s.Secrets.search(s.window, s.from, len(s.window), s.add)
	findings := s.findings
	*s = Scanner{Secrets: s.Secrets, window: s.window[:0]}
	return findings
}

func (s *Scanner) add(kind string, credential []byte) bool {
	if len(s.findings) < MaxFindings {
		s.findings = append(s.findings, Finding{kind, sha256.Sum256(credential)})
	}
	return len(s.findings) < MaxFindings
}

// search yields the credentials that start in text[from:to].
func (s *Secrets) search(text []byte, from, to int, yield func(kind string, credential []byte) bool) {
	for _, known := range s.occurrences(text, from, to, enough) {
		if !yield(known.kind, []byte(known.text)) {
			return
		}
	}
	for i := from; i < to; i++ {
		n := bytes.Index(text[i:], []byte(keyMark))
		if i += n; n < 0 || i >= to {
			break
		}
		if key := privateKey(around(text, i)); key != nil && !yield("a private key", key) {
			return
		}
	}
	// A token is a run of at least shortest token characters. Looking at the far
	// end of each possible run first skips most bytes of prose, code and binaries.
	index := formatIndex()
	for i := from; i < to && i+shortest <= len(text); {
		last := i + shortest - 1
		for last >= i && classes[text[last]] != 0 {
			last--
		}
		if last >= i {
			i = last + 1
			continue
		}
		for ; i < to && i+shortest <= len(text) && classes[text[i+shortest-1]] != 0; i++ {
			candidates := index[0][text[i]] & index[1][text[i+1]] & index[2][text[i+2]]
			if candidates == 0 {
				continue
			}
			before, rest := around(text, i)
			kind, token := match(candidates, before, rest)
			if token != nil && !yield(kind, token) {
				return
			}
		}
	}
}

func around(text []byte, i int) (before, rest []byte) {
	return text[max(i-behind, 0):i], text[i:min(i+ahead, len(text))]
}
