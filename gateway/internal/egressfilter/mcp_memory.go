package egressfilter

import (
	"errors"
	"io"

	"jobpass/internal/bodymem"
	"jobpass/policy"
)

const (
	// maxMCPMessage bounds one message in either direction.
	maxMCPMessage = 16 << 20
	// messageCopies is for a server's message as it came and as it is passed on.
	messageCopies = 2
	// maxMCPNames bounds a message's id and the name of its subject together. They are kept until the reply ends.
	maxMCPNames = bodymem.Small
)

var errLongMessage = errors.New("an MCP message is limited to " + policy.Size(maxMCPMessage).String())

// A messageReader reads a server's reply, and bounds the memory that its messages take. Without it, a job could ask
// for large results on all its connections, and read none.
type messageReader struct {
	from io.Reader
	hold *bodymem.Hold
	// read counts the bytes since the last message was passed on.
	read int
}

func (m *messageReader) Read(p []byte) (int, error) {
	if m.read > maxMCPMessage {
		return 0, errLongMessage
	}
	if m.read > bodymem.Small {
		if err := m.hold.Take(); err != nil {
			return 0, err
		}
	}
	n, err := m.from.Read(p)
	m.read += n
	return n, err
}

// arrived says that a message is whole, and so needs no more memory than its size asks.
func (m *messageReader) arrived() { m.hold.Resize(messageCopies * int64(m.read)) }

// passedOn says that the message which was read is no longer in memory.
func (m *messageReader) passedOn() {
	m.hold.Release()
	m.read = 0
}
