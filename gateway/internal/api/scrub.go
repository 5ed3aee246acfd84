package api

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"
	"sync"

	"jobpass/gateway/internal/api/rawjson"
	"jobpass/internal/bodymem"
)

// scrubWindow is the longest key or address that a scrubber looks into, and how
// much it gathers before it sends.
const scrubWindow = 32 << 10

// A scrubber copies the JSON of a REST reply with these changes:
//
//   - clone tokens and signed addresses become null;
//   - addresses in the forge's API, which clients follow, point at the gateway;
//   - accounts, teams, Apps and other repositories keep only their names and ids;
//   - for a job that could publish it, what the forge marks as confidential is withheld.
//
// It goes from quote to quote, so it holds no more than one inner object, and
// leaves every other byte, people's text included, as it was.
type scrubber struct {
	in    *bufio.Reader
	dst   io.Writer
	words *vocabulary
	// hold takes memory once more than a little has to be held back. It may be nil.
	hold *bodymem.Hold
	// withholds is set when confidential objects must not pass.
	withholds bool
	// repoID is the job's repository, and repoName what the reply called it.
	repoID, repoName string

	// Addresses that start with from are made to start with to.
	from, to []byte
	// out is scrubbed and not yet sent.
	out []byte
	// open holds the objects that are being copied, outermost first.
	open []openObject
}

type openObject struct {
	// start is its place in out, and negative once a part of it has been sent.
	start int
	// account and repository are set by the keys that only such objects have.
	account, repository bool
	// confidential is set by a key that says so, if the scrubber withholds such objects.
	confidential bool
}

type keyKind int

const (
	ordinaryKey keyKind = iota
	tokenKey
	addressKey
	accountKey
	repositoryKey
	confidentialKey
)

// A vocabulary holds the keys by which a scrubber finds its way in one kind of forge's replies.
type vocabulary struct {
	// kindOf takes a string with its closing quote.
	kindOf func(quoted []byte) keyKind
	// marksConfidential is set when some key is a confidentialKey.
	marksConfidential bool
	// nameKey holds a repository's whole name.
	nameKey string
	// names are the keys that an object outside the repository keeps.
	names []string
}

// githubWords are Gitea's too.
var githubWords = vocabulary{
	kindOf: func(quoted []byte) keyKind {
		switch string(quoted) {
		case `temp_clone_token"`:
			return tokenKey
		case `url"`, `href"`:
			return addressKey
		case `login"`, `slug"`:
			return accountKey
		case `full_name"`:
			return repositoryKey
		}
		if bytes.HasSuffix(quoted, []byte(`_url"`)) {
			return addressKey
		}
		return ordinaryKey
	},
	nameKey: "full_name",
	names:   strings.Fields("id node_id type login username slug name full_name owner url html_url"),
}

// withheld stands in place of a confidential object, which is a note unless a filter has erred.
const withheld = `{"id":0,"internal":true,"body":"jobpass: this is for members only, and the job could publish it"}`

var outputs = sync.Pool{New: func() any { return new([2 * scrubWindow]byte) }}

// run copies the whole reply. root is the forge's API, and base the gateway's.
func (s *scrubber) run(root, base string) error {
	to, _ := json.Marshal(base + "/") // a string always encodes
	s.from, s.to = []byte(root+"/"), to[1:len(to)-1]
	buffer := outputs.Get().(*[2 * scrubWindow]byte)
	defer outputs.Put(buffer)
	s.out = buffer[:0]

	var last keyKind
	for {
		gap, err := s.in.ReadSlice('"')
		if err == nil {
			gap = gap[:len(gap)-1]
		}
		last = s.copyGap(gap, last)
		switch {
		case err == nil:
			last, err = s.copyString(last)
		case errors.Is(err, bufio.ErrBufferFull):
			err = s.makeRoom()
		case errors.Is(err, io.EOF) && len(s.open) > 0:
			err = io.ErrUnexpectedEOF
		case errors.Is(err, io.EOF):
			return s.send()
		}
		if err != nil {
			return err
		}
	}
}

// copyGap copies what stands between two strings, the first of the given kind. It
// returns that kind if the first is the second's key.
func (s *scrubber) copyGap(gap []byte, last keyKind) keyKind {
	rest, afterColon := bytes.CutPrefix(bytes.TrimSpace(gap), []byte(":"))
	if n := len(s.open); afterColon && n > 0 {
		s.open[n-1].account = s.open[n-1].account || last == accountKey
		s.open[n-1].repository = s.open[n-1].repository || last == repositoryKey
		if s.withholds && last == confidentialKey && bytes.HasPrefix(bytes.TrimSpace(rest), []byte("true")) {
			s.open[n-1].confidential = true
		}
	}
	for _, b := range gap {
		s.out = append(s.out, b)
		if b == '{' {
			s.open = append(s.open, openObject{start: len(s.out) - 1})
		} else if n := len(s.open); b == '}' && n > 0 {
			s.finish(s.open[n-1])
			s.open = s.open[:n-1]
		}
	}
	if !afterColon || len(rest) > 0 {
		return ordinaryKey
	}
	return last
}

// finish cuts the object that has just ended down to its names, if it lies outside
// the repository. Gitea shows an administrator's token every account's private
// address, and a fork describes its parent whoever may read that.
func (s *scrubber) finish(o openObject) {
	if o.confidential {
		s.out = append(s.out[:o.start], withheld...)
		return
	}
	mayBeOutside := o.account || o.repository
	if o.start < 0 || !mayBeOutside {
		return
	}
	members := rawjson.Split(s.out[o.start:])
	if !o.account && string(members.Get("id")) == s.repoID {
		s.repoName = members.Text(s.words.nameKey)
		return
	}
	names := append(make([]byte, 0, 512), '{')
	for _, m := range members {
		if slices.Contains(s.words.names, string(m.Key)) {
			if len(names) > 1 {
				names = append(names, ',')
			}
			names = append(append(append(append(names, '"'), m.Key...), `":`...), m.Value...)
		}
	}
	s.out = append(append(s.out[:o.start], names...), '}')
}

// copyString copies a string whose opening quote was read, and that is the value
// of a key of the given kind. It returns the string's own kind, should it be a key.
func (s *scrubber) copyString(key keyKind) (keyKind, error) {
	piece, err := s.in.ReadSlice('"')
	kind := s.words.kindOf(piece)
	// An address that was not read to its end cannot be shown to be unsigned.
	maybeSigned := key == addressKey && (err != nil || isSigned(piece))
	drop := key == tokenKey || maybeSigned
	if drop {
		s.out = append(s.out, "null"...)
	} else {
		s.out = append(s.out, '"')
		if rest, ok := bytes.CutPrefix(piece, s.from); ok && key == addressKey {
			s.out, piece = append(s.out, s.to...), rest
		}
	}
	for escaping := false; ; piece, err = s.in.ReadSlice('"') {
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return kind, io.ErrUnexpectedEOF
		}
		if !drop {
			s.out = append(s.out, piece...)
		}
		if err := s.makeRoom(); err != nil {
			return kind, err
		}
		if err == nil {
			piece = piece[:len(piece)-1]
		}
		// An odd run of backslashes, which may span pieces, escapes what follows.
		run := len(piece) - len(bytes.TrimRight(piece, `\`))
		escaping = (run%2 == 1) != (escaping && run == len(piece))
		if err == nil {
			if !escaping {
				return kind, nil
			}
			escaping = false
		}
	}
}

// makeRoom sends a full buffer. An inner object is held back until its end, which
// may cut it down. The outermost is the thing that the job asked for, and
// is held back only if it may turn out to be confidential.
func (s *scrubber) makeRoom() error {
	if len(s.out) > bodymem.Small && s.hold != nil {
		if err := s.hold.Take(); err != nil {
			return err
		}
	}
	switch {
	case len(s.out) > maxReply:
		return errTooLong
	case len(s.out) < scrubWindow || len(s.open) > 1:
		return nil
	case len(s.open) == 1 && s.withholds:
		return nil
	case len(s.open) == 1:
		s.open[0].start = -1
	}
	return s.send()
}

func (s *scrubber) send() (err error) {
	if len(s.out) > 0 {
		_, err = s.dst.Write(s.out)
	}
	s.out = s.out[:0]
	return err
}

// isSigned reports whether an address, as spelt in JSON, carries a credential.
func isSigned(address []byte) bool {
	if bytes.IndexByte(address, '@') >= 0 {
		if parsed, err := url.Parse(string(bytes.TrimSuffix(address, []byte(`"`)))); err == nil {
			if _, hasPassword := parsed.User.Password(); hasPassword {
				return true
			}
		}
	}
	_, query, ok := bytes.Cut(address, []byte("?"))
	if !ok {
		return false
	}
	values, _ := url.ParseQuery(strings.ReplaceAll(strings.ToLower(string(query)), `\u0026`, "&"))
	for key := range values {
		if key == "sig" || key == "jwt" || strings.HasSuffix(key, "token") || strings.HasSuffix(key, "signature") {
			return true
		}
	}
	return false
}
