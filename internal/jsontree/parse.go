package jsontree

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// bytesPerValue is what a Value takes, with its place in its parent and the header of its text.
const bytesPerValue = 100

// Cost estimates the memory, besides text itself, that it takes to parse text and to encode the tree.
func Cost(text []byte) int64 {
	// Each value but the first follows one of these.
	values := bytes.Count(text, []byte(",")) + bytes.Count(text, []byte("[")) + bytes.Count(text, []byte("{"))
	copies := 2 * len(text)
	if !utf8.Valid(text) {
		copies *= len(string(utf8.RuneError))
	}
	return int64(copies + bytesPerValue*min(values, treeLimits.values))
}

// parse accepts one value of any type. The standard library says what is JSON, and what an escape means. Its Decoder
// is not used for the rest, since that copies a long string several times over.
func parse(text []byte, within limits) (*Value, error) {
	if !json.Valid(text) {
		return nil, firstFault(text, within)
	}
	p := parser{rest: text, limits: within}
	return p.value(0)
}

// firstFault says what is wrong with text, which is not valid.
func firstFault(text []byte, within limits) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	// Keys count as values here, which is near enough to bound the work.
	for depth, values := 0, 0; values <= within.values; values++ {
		token, err := decoder.Token()
		switch token {
		case Object, Array:
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth, values = depth-1, values-1
		}
		switch {
		case err != nil:
			return err
		case depth > within.depth:
			return errTooDeep
		case depth == 0:
			return errTrailing
		}
	}
	return errTooMany
}

// A parser takes valid JSON apart.
type parser struct {
	rest   []byte
	limits limits
	values int
}

// peek skips what stands between two tokens, and returns the first byte of the next.
func (p *parser) peek() byte {
	p.rest = bytes.TrimLeft(p.rest, " \t\r\n,:")
	return p.rest[0]
}

func (p *parser) cut(size int) []byte {
	token := p.rest[:size]
	p.rest = p.rest[size:]
	return token
}

func (p *parser) value(depth int) (*Value, error) {
	if p.values++; p.values > p.limits.values {
		return nil, errTooMany
	}
	switch p.peek() {
	case '"':
		return &Value{Token: p.text()}, nil
	case '{', '[':
		return p.items(depth)
	}
	return &Value{Token: p.word()}, nil
}

func (p *parser) items(depth int) (*Value, error) {
	if depth == p.limits.depth {
		return nil, errTooDeep
	}
	v := &Value{Token: json.Delim(p.cut(1)[0])}
	for next := p.peek(); next != '}' && next != ']'; next = p.peek() {
		key := ""
		if v.Token == Object {
			key = p.text()
		}
		item, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		item.Key = key
		v.Items = append(v.Items, item)
	}
	p.cut(1)
	if key, twice := v.repeatedKey(func(key string) string { return key }); twice {
		return nil, repeatedKeyError{key}
	}
	return v, nil
}

func (p *parser) text() string {
	quoted := p.cut(stringSize(p.rest))
	if text, ok := unescapeCommon(quoted[1 : len(quoted)-1]); ok {
		return text
	}
	var text string
	_ = json.Unmarshal(quoted, &text) // It is a valid string.
	return text
}

// unescapeCommon reads a string's content if that has only the escapes of source code and prose, in one pass and
// with one copy.
func unescapeCommon(content []byte) (_ string, ok bool) {
	const escapes, meanings = `"\nrt`, "\"\\\n\r\t"
	if !utf8.Valid(content) {
		return "", false
	}
	var text strings.Builder
	text.Grow(len(content))
	for {
		plain, rest, hasEscape := bytes.Cut(content, []byte(`\`))
		if text.Write(plain); !hasEscape {
			return text.String(), true
		}
		i := strings.IndexByte(escapes, rest[0])
		if i < 0 {
			return "", false
		}
		text.WriteByte(meanings[i])
		content = rest[1:]
	}
}

// word reads a number, a boolean or null.
func (p *parser) word() json.Token {
	size := bytes.IndexAny(p.rest, " \t\r\n,]}")
	if size < 0 {
		size = len(p.rest)
	}
	switch word := string(p.cut(size)); word {
	case "null":
		return nil
	case "true", "false":
		return word == "true"
	default:
		return json.Number(word)
	}
}
