package egressfilter

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"jobpass/internal/bodymem"
	"jobpass/internal/mcpguard"
	"jobpass/internal/safetext"
)

// An event is one of a stream of server-sent events.
type event struct {
	kind string
	// position holds its id and retry lines, by which a client resumes the stream.
	position, data []byte
}

// readEvents calls each for every event, and with an empty one for a comment between two, which is a sign of life.
func readEvents(from io.Reader, each func(event) error) error {
	lines := bufio.NewReader(from)
	var e event
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // An event that has not ended counts for nothing.
		}
		if err != nil {
			return err
		}
		line = bytes.TrimPrefix(bytes.TrimRight(line, "\r\n"), []byte("\ufeff"))
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch name := string(field); {
		case len(line) == 0:
			err, e = each(e), event{}
		case name == "" && e.data == nil && e.position == nil:
			err = each(event{})
		case name == "event":
			e.kind = string(value)
		case name == "data":
			e.data = append(append(e.data, value...), '\n')
		case (name == "id" || name == "retry") && !bytes.ContainsRune(value, '\r'): // which ends a line for a client
			e.position = fmt.Appendf(e.position, "%s: %s\n", name, value)
		}
		if err != nil {
			return err
		}
	}
}

// encode writes an event whose data is one line.
func (e event) encode() []byte {
	switch {
	case len(e.data) > 0:
		return fmt.Appendf(nil, "event: message\n%sdata: %s\n\n", e.position, e.data)
	case e.position != nil:
		return append(e.position, "data: \n\n"...)
	}
	return []byte(":\n\n")
}

var errOldTransport = errors.New("it speaks MCP's old HTTP+SSE; give the address of its Streamable HTTP, often /mcp")

// relayEvents writes each event anew, as it arrives.
func (x *exchange) relayEvents(reply upstreamReply, body *messageReader) {
	reply.ContentLength = -1
	reply.Header.Del("Content-Length")
	to := x.writeHead(reply)
	var unusable error
	err := readEvents(body, func(e event) error {
		body.arrived()
		defer body.passedOn()
		switch e.data = bytes.TrimSpace(e.data); {
		case e.kind == "endpoint":
			unusable = errOldTransport
		case e.kind != "" && !strings.EqualFold(e.kind, "message"):
			e.data = nil // Clients ignore it.
		case len(e.data) > 0:
			e.data, unusable = x.screen(e.data)
		}
		if unusable != nil {
			return unusable
		}
		_, err := to.Write(e.encode())
		return err
	})
	switch {
	case unusable != nil || errors.Is(err, errLongMessage) || bodymem.IsOverload(err):
		line := safetext.ErrorLine(&unreachableError{x.action.Host, err})
		_, _ = to.Write(event{data: x.asked.Error(mcpguard.CodeInternal, line)}.encode())
	case err != nil:
		panic(http.ErrAbortHandler) // A client resumes a stream that breaks.
	}
}
