package gitwire

import (
	"bufio"
	"io"
	"slices"
	"strings"
)

// This file is the client's side of reading one commit without its history.

// A Server is what upload-pack says of itself when it is asked for protocol version 2.
type Server struct {
	Format Format
	// Version2 is false for a server that answered in version 0, and so with its Refs.
	Version2 bool
	// Refs holds those that were wanted, by name. A tag leads to its commit.
	Refs map[string]string
	// Filters is set if a pack can leave files out, and those can be asked for later.
	Filters bool
}

// ReadServer parses upload-pack's advertisement.
func ReadServer(from io.Reader, wanted []string) (*Server, error) {
	r := reader{in: bufio.NewReader(from)}
	version, k, line, err := r.opening(UploadPack)
	s := &Server{Format: SHA1, Version2: version == "version 2", Refs: map[string]string{}}
	for ; err == nil && k == data; k, line, err = r.line() {
		ref, _, _ := strings.Cut(line, "\x00")
		id, name, _ := strings.Cut(ref, " ")
		features, fetches := strings.CutPrefix(line, "fetch=")
		switch {
		case fetches:
			s.Filters = slices.Contains(strings.Fields(features), "filter")
		case line == "object-format="+string(SHA256):
			s.Format = SHA256
		case IsID(id):
			s.Format = formatOf(id)
			if name = strings.TrimSuffix(name, "^{}"); slices.Contains(wanted, name) {
				s.Refs[name] = id
			}
		}
	}
	return s, midMessage(err)
}

func (s *Server) command(name string, arguments []string) []byte {
	out := appendLine(nil, name)
	if s.Format == SHA256 {
		out = appendLine(out, "object-format="+string(SHA256))
	}
	out = append(out, delimPacket...)
	for _, argument := range arguments {
		out = appendLine(out, argument)
	}
	return append(out, flushPacket...)
}

// RefsRequest asks a server of version 2 for the refs of these names.
func (s *Server) RefsRequest(wanted []string) []byte {
	arguments := []string{"peel"}
	for _, name := range wanted {
		arguments = append(arguments, "ref-prefix "+name)
	}
	return s.command(lsRefs, arguments)
}

// ReadRefs fills Refs from the reply to a RefsRequest.
func (s *Server) ReadRefs(reply io.Reader, wanted []string) error {
	r := reader{in: bufio.NewReader(reply)}
	return r.list(func(line string) error {
		id, rest, _ := strings.Cut(line, " ")
		name, attributes, _ := strings.Cut(rest, " ")
		if _, peeled, isTag := strings.Cut(attributes, "peeled:"); isTag {
			id = peeled
		}
		if !IsID(id) {
			return unexpected(line)
		}
		if slices.Contains(wanted, name) {
			s.Refs[name] = id
		}
		return nil
	})
}

// CommitRequest asks for a commit without its parents and, if the server filters, without its files.
func (s *Server) CommitRequest(id string) []byte {
	if s.Version2 {
		arguments := []string{"want " + id, "deepen 1", "no-progress", "ofs-delta"}
		if s.Filters {
			arguments = append(arguments, "filter blob:none")
		}
		return s.command("command=fetch", append(arguments, "done"))
	}
	first := "want " + id + " shallow side-band-64k ofs-delta no-progress"
	if s.Format == SHA256 {
		first += " object-format=sha256"
	}
	out := appendLine(appendLine(nil, first), "deepen 1")
	return appendLine(append(out, flushPacket...), "done")
}

// ObjectsRequest asks a server of version 2 for objects of any kind, and what they reach and haves do not. A server
// that filters sends only the files that are named.
func (s *Server) ObjectsRequest(wants, haves []string) []byte {
	arguments := []string{"no-progress", "ofs-delta"}
	if s.Filters {
		arguments = append(arguments, "filter blob:none")
	}
	for _, id := range wants {
		arguments = append(arguments, "want "+id)
	}
	for _, id := range haves {
		arguments = append(arguments, "have "+id)
	}
	return s.command("command=fetch", append(arguments, "done"))
}

// CopyPack copies the pack out of the reply to a CommitRequest or an ObjectsRequest.
func (s *Server) CopyPack(w io.Writer, reply io.Reader) error {
	r := reader{in: bufio.NewReaderSize(reply, maxPacket)}
	for {
		k, line, err := r.line()
		switch {
		case err != nil:
			return midMessage(err)
		case line == "packfile", k == flush && !s.Version2:
			return r.demultiplex(w, io.Discard)
		case k == data && !strings.HasPrefix(line, "shallow"):
			return unexpected(line)
		}
	}
}
