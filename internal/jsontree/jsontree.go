// Package jsontree reads a JSON object into a tree, and writes the tree out again.
//
// It is for a body that is inspected and then sent on. The reader refuses what two
// parsers could read differently, and what is sent is written from the tree, so the
// receiver gets exactly what was inspected. Members keep their order, which a model
// sees and which prompt caches depend on, and numbers keep their digits.
//
// [Parse] is for a body whose shape is open, and [Unmarshal] for one that must fit a struct.
package jsontree

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// limits bound how deep objects and arrays nest, and how many values there are.
type limits struct{ depth, values int }

// treeLimits leave room for a long conversation with a model.
var treeLimits = limits{depth: 100, values: 500_000}

var (
	errTooDeep  = errors.New("the JSON is nested too deep")
	errTooMany  = errors.New("the JSON has too many values")
	errTrailing = errors.New("it is not one JSON object")
)

type repeatedKeyError struct{ key string }

func (e repeatedKeyError) Error() string {
	return fmt.Sprintf("the key %.100q appears twice in one object", e.key)
}

// The tokens of the values that have items.
const (
	Object = json.Delim('{')
	Array  = json.Delim('[')
)

// A Value is a piece of JSON.
type Value struct {
	// Key is set on a member of an object.
	Key string
	// Token is a scalar, Object or Array.
	Token json.Token
	Items []*Value
}

// Parse accepts one JSON object that has no key twice and nothing after it.
func Parse(text []byte) (*Value, error) {
	doc, err := parse(text, treeLimits)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("the JSON ends too soon")
	case errors.Is(err, errTooDeep), errors.Is(err, errTooMany):
		return nil, fmt.Errorf("JSON is limited to %d values and %d levels", treeLimits.values, treeLimits.depth)
	case err != nil:
		return nil, err
	case doc.Token != Object:
		return nil, errors.New("it is not one JSON object")
	}
	return doc, nil
}

func (v *Value) isScalar() bool { return v.Token != Object && v.Token != Array }

// Fold returns the form in which a parser that ignores case, as Go's does, compares a key.
func Fold(key string) string { return strings.ToLower(strings.ToUpper(key)) }

// AmbiguousKey finds two keys of an object that only their case tells apart. Parse
// accepts them, since a schema or a tool's input may well have both.
func (v *Value) AmbiguousKey() (folded string, found bool) { return v.repeatedKey(Fold) }

func (v *Value) repeatedKey(form func(string) string) (key string, found bool) {
	if v.Token != Object {
		return "", false
	}
	seen := make(map[string]bool, len(v.Items))
	for _, item := range v.Items {
		if key = form(item.Key); seen[key] {
			return key, true
		}
		seen[key] = true
	}
	return "", false
}

// Get returns the member whose folded key is key, or nil. V may be nil.
func (v *Value) Get(key string) *Value {
	if v == nil {
		return nil
	}
	if i := slices.IndexFunc(v.Items, func(item *Value) bool { return Fold(item.Key) == key }); i >= 0 {
		return v.Items[i]
	}
	return nil
}

// Text returns v if it is a string, and otherwise "". V may be nil.
func (v *Value) Text() string {
	if v == nil {
		return ""
	}
	text, _ := v.Token.(string)
	return text
}

// Unset reports whether v is absent, null, false or an empty list.
func (v *Value) Unset() bool {
	if v == nil {
		return true
	}
	emptyList := v.Token == Array && len(v.Items) == 0
	return v.Token == nil || v.Token == false || emptyList
}

// Set replaces or adds the member with a key in lower case, and returns it.
func (v *Value) Set(key string, token json.Token) *Value {
	item := v.Get(key)
	if item == nil {
		item = new(Value)
		v.Items = append(v.Items, item)
	}
	*item = Value{Key: key, Token: token}
	return item
}
