package egressfilter

import (
	"bytes"
	"encoding/json"
	"io"

	"jobpass/internal/bodymem"
	"jobpass/policy"
)

const (
	// maxUsageText bounds the event, or the whole JSON reply, in which usage is looked for.
	maxUsageText = 16 << 20
	// bytesPerToken estimates what a reply cost when it does not say.
	bytesPerToken = 4
	// bytesPerEvent is the framing around the few characters that an event carries.
	bytesPerEvent = 120
)

// A spender is the part of a permit that counts usage.
type spender interface{ Spend(policy.Usage) error }

// A tokenCounter counts the tokens that a model's reply reports, as the reply passes.
type tokenCounter struct {
	from   io.Reader
	permit spender
	// The reply is lines of events, frames of events, or else one JSON value.
	events, frames bool

	// pending is the line, or the reply, that is not yet whole.
	pending  []byte
	overflow bool
	// hold is the memory for pending while that is large. It may be nil.
	hold *bodymem.Hold
	// text estimates the bytes that the model wrote.
	text int64
	// final is set once the reply has reported its output.
	final   bool
	counted policy.Usage
}

// usage is what Anthropic and OpenAI report. Anthropic's input_tokens leaves cached tokens out.
type usage struct {
	Input      int64 `json:"input_tokens"`
	CacheWrite int64 `json:"cache_creation_input_tokens"`
	CacheRead  int64 `json:"cache_read_input_tokens"`
	Output     int64 `json:"output_tokens"`
	Prompt     int64 `json:"prompt_tokens"`
	Completion int64 `json:"completion_tokens"`
	// Iterations lists every inference behind one reply. Those of an advisor and of a
	// compaction are billed, but are in none of the fields above.
	Iterations []usage `json:"iterations"`
}

// tokens returns what the reply has cost so far.
func (u *usage) tokens() (input, output int64) {
	for _, iteration := range u.Iterations {
		in, out := iteration.tokens()
		input, output = input+in, output+out
	}
	return max(input, u.Input+u.CacheWrite+u.CacheRead, u.Prompt), max(output, u.Output, u.Completion)
}

func (c *tokenCounter) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	if c.frames {
		c.gatherFrames(p[:n])
		return n, err
	}
	if !c.events {
		c.gather(p[:n])
		return n, err
	}
	for line := range bytes.Lines(p[:n]) {
		piece, whole := bytes.CutSuffix(line, []byte("\n"))
		c.gather(piece)
		if whole {
			c.flush()
		}
	}
	return n, err
}

// gather adds a piece to what is pending. Past the limit, or with no memory for it, only its size counts.
func (c *tokenCounter) gather(piece []byte) {
	size := len(c.pending) + len(piece)
	c.overflow = c.overflow || size > maxUsageText
	if needsHold := size > bodymem.Small && c.hold != nil; needsHold && !c.overflow {
		c.overflow = c.hold.Take() != nil
	}
	if c.overflow {
		c.text += int64(len(piece))
	} else {
		c.pending = append(c.pending, piece...)
	}
}

// flush counts the pending line or reply.
func (c *tokenCounter) flush() {
	text, isData := bytes.CutPrefix(c.pending, []byte("data:"))
	if isData || !c.events {
		c.count(text)
	}
	c.overflow = false
	c.keep(nil)
}

// keep leaves only rest pending, and gives back the memory of a large event that has passed.
func (c *tokenCounter) keep(rest []byte) {
	isSmall := len(rest) <= bodymem.Small
	if isSmall && cap(c.pending) > bodymem.Small {
		c.pending = nil
	}
	if isSmall && c.hold != nil {
		c.hold.Release()
	}
	c.pending = append(c.pending[:0], rest...)
}

// count counts one event or reply.
func (c *tokenCounter) count(text []byte) {
	c.text += int64(max(len(text)-bytesPerEvent, bytesPerToken))
	if !c.overflow && bytes.Contains(text, []byte(`"usage"`)) {
		c.report(text)
	}
	if !c.overflow && bytes.Contains(text, []byte(`"usageMetadata"`)) {
		c.reportGemini(text)
	}
}

func (c *tokenCounter) report(text []byte) {
	var reply struct {
		Usage             *usage
		Message, Response struct{ Usage *usage }
	}
	_ = json.Unmarshal(text, &reply) // a field of another type leaves the rest read
	c.final = c.final || reply.Usage != nil || reply.Response.Usage != nil
	for _, u := range []*usage{reply.Usage, reply.Message.Usage, reply.Response.Usage} {
		if u != nil {
			c.countUpTo(u.tokens())
		}
	}
}

// A geminiChunk is a reply of Gemini's, or a part of a streamed one. Its thoughts and the
// prompts of its hosted tools are billed, but are in neither of the two main counts.
type geminiChunk struct {
	Candidates    []struct{ FinishReason string }
	UsageMetadata struct {
		PromptTokenCount, ToolUsePromptTokenCount, CandidatesTokenCount, ThoughtsTokenCount int64
	}
}

func (c *tokenCounter) reportGemini(text []byte) {
	// A stream that is not events is one list of chunks. A field of another type leaves the rest read.
	chunks := make([]geminiChunk, 1)
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("[")) {
		_ = json.Unmarshal(text, &chunks)
	} else {
		_ = json.Unmarshal(text, &chunks[0])
	}
	for _, chunk := range chunks {
		u := chunk.UsageMetadata
		c.countUpTo(u.PromptTokenCount+u.ToolUsePromptTokenCount, u.CandidatesTokenCount+u.ThoughtsTokenCount)
		// Every chunk has counts, but only the last has the whole of them.
		finished := len(chunk.Candidates) > 0 && chunk.Candidates[0].FinishReason != ""
		c.final = c.final || (finished && u.PromptTokenCount > 0)
	}
}

// countUpTo counts up to the totals given. Events repeat totals rather than add to them.
func (c *tokenCounter) countUpTo(input, output int64) {
	more := policy.Usage{
		InputTokens:  max(input-c.counted.InputTokens, 0),
		OutputTokens: max(output-c.counted.OutputTokens, 0),
	}
	if more != (policy.Usage{}) {
		c.counted.InputTokens += more.InputTokens
		c.counted.OutputTokens += more.OutputTokens
		_ = c.permit.Spend(more) // these are spent; the cap stops the next request
	}
}

// finish ends the count. A reply that never gave its usage is estimated, so that
// hanging up before the last event is no way around the cap.
func (c *tokenCounter) finish(requestBytes int64) {
	c.flush()
	if c.final {
		return
	}
	input := c.counted.InputTokens
	if input == 0 {
		input = requestBytes / bytesPerToken
	}
	c.countUpTo(input, c.text/bytesPerToken)
}
