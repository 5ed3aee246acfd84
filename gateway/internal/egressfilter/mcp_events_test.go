package egressfilter

import (
	"strings"
	"testing"
)

// FuzzEvents checks that no id of a server's can add a line of its own to the event that the client gets.
func FuzzEvents(f *testing.F) {
	f.Add("id: 1\r\nretry: 5\ndata: a\ndata: b\n\n: comment\n")
	f.Add("id: 1\rdata: unscreened\n\n")
	f.Fuzz(func(t *testing.T, stream string) {
		_ = readEvents(strings.NewReader(stream), func(e event) error { // Reading a string cannot fail.
			endsLine := func(r rune) bool { return r == '\r' || r == '\n' }
			for _, line := range strings.FieldsFunc(string(e.position), endsLine) {
				if !strings.HasPrefix(line, "id: ") && !strings.HasPrefix(line, "retry: ") {
					t.Errorf("the client gets the line %q", line)
				}
			}
			return nil
		})
	})
}
