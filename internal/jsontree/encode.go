package jsontree

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"
)

// pieceSize is how much of a string is encoded at a time, since the standard encoder copies what it is given.
const pieceSize = 32 << 10

// Encode returns v as compact JSON.
func (v *Value) Encode() []byte { return v.EncodeLike(nil) }

// EncodeLike is Encode for a tree that was parsed from original. It starts with a buffer of that size and a little
// more, which saves growing one.
func (v *Value) EncodeLike(original []byte) []byte {
	const roomForChanges = 256
	var e encoder
	if len(original) > 0 {
		e.out.Grow(len(original) + roomForChanges)
	}
	e.scalars = json.NewEncoder(&e.scratch)
	e.scalars.SetEscapeHTML(false)
	e.value(v)
	if wasPadded := e.out.Len() < len(original)*7/8; wasPadded {
		return bytes.Clone(e.out.Bytes()) // Otherwise the result would keep more memory than its length tells.
	}
	return e.out.Bytes()
}

type encoder struct {
	out, scratch bytes.Buffer
	scalars      *json.Encoder // writes to scratch
}

// spell returns a scalar as JSON, in bytes that are good until the next call.
func (e *encoder) spell(token json.Token) []byte {
	e.scratch.Reset()
	_ = e.scalars.Encode(token) // It cannot fail for what the parser produced.
	return bytes.TrimSuffix(e.scratch.Bytes(), []byte("\n"))
}

func (e *encoder) text(text string) {
	e.out.WriteByte('"')
	for text != "" {
		size := min(len(text), pieceSize)
		for size < len(text) && !utf8.RuneStart(text[size]) {
			size++
		}
		quoted := e.spell(text[:size])
		e.out.Write(quoted[1 : len(quoted)-1])
		text = text[size:]
	}
	e.out.WriteByte('"')
}

func (e *encoder) value(v *Value) {
	if text, isText := v.Token.(string); isText {
		e.text(text)
		return
	}
	if v.isScalar() {
		e.out.Write(e.spell(v.Token))
		return
	}
	brackets := "[]"
	if v.Token == Object {
		brackets = "{}"
	}
	e.out.WriteByte(brackets[0])
	for i, item := range v.Items {
		if i > 0 {
			e.out.WriteByte(',')
		}
		if v.Token == Object {
			e.text(item.Key)
			e.out.WriteByte(':')
		}
		e.value(item)
	}
	e.out.WriteByte(brackets[1])
}
