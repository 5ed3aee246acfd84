package egressfilter

import (
	"encoding/binary"
	"encoding/json"
	"net/http"
	"strings"
)

// A frame of AWS's event stream starts with its own length, that of its headers and a checksum, and ends with
// another checksum.
const (
	framePrelude = 12
	frameTrailer = 4
)

// isFrameStream reports whether a reply with the header h is Bedrock's stream, which has events in binary frames.
func isFrameStream(h http.Header) bool {
	return strings.HasPrefix(strings.ToLower(h.Get("Content-Type")), "application/vnd.amazon.eventstream")
}

// gatherFrames counts the event in each frame that piece completes. After a frame that cannot be one, only the
// size of the rest counts.
func (c *tokenCounter) gatherFrames(piece []byte) {
	c.gather(piece)
	rest := c.pending
	for !c.overflow && len(rest) >= framePrelude {
		size, headers := int64(binary.BigEndian.Uint32(rest)), int64(binary.BigEndian.Uint32(rest[4:]))
		if c.overflow = size < framePrelude+headers+frameTrailer; c.overflow || size > int64(len(rest)) {
			break
		}
		var chunk struct{ Bytes []byte }
		_ = json.Unmarshal(rest[framePrelude+headers:size-frameTrailer], &chunk) // An exception has no event.
		c.count(chunk.Bytes)
		rest = rest[size:]
	}
	c.keep(rest)
}
