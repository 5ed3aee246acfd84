package jsontree

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

func TestTheValuesOfABodyAreLimited(t *testing.T) {
	// The object and the array are two of the values.
	parseNumbers := func(n int) error {
		_, err := Parse([]byte(`{"a":[0` + strings.Repeat(",0", n-1) + `]}`))
		return err
	}
	if err := parseNumbers(treeLimits.values - 2); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if err := parseNumbers(treeLimits.values - 1); err == nil || !strings.Contains(err.Error(), "500000 values") {
		t.Errorf("over the limit: got %v", err)
	}
}

func TestALongStringKeepsItsCharacters(t *testing.T) {
	text := []byte(`{"a":"` + strings.Repeat("é€𝄞x", 200_000) + `"}`)
	doc, err := Parse(text)
	if err != nil || !bytes.Equal(doc.EncodeLike(text), text) {
		t.Fatalf("the text has changed: %v", err)
	}
}

func TestKeysThatAreSpelledDifferentlyAndReadTheSameAreRefused(t *testing.T) {
	for _, keys := range [][2]string{
		{`a`, `\u0061`}, {`\n`, `\u000a`}, {`/`, `\/`}, {`𝄞`, `\ud834\udd1e`}, {`\ud800`, `\udc00`},
		{"\xff", "\xfe"}, {"\xff", `\ufffd`},
	} {
		text := `{"x":[{"` + keys[0] + `":1,"` + keys[1] + `":2}]}`
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), "twice") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestATreeSharesNoMemoryWithItsText(t *testing.T) {
	const original = `{"plain":"text","escaped\n":["é\u0001",1.50,true]}`
	text := []byte(original)
	doc, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	first := doc.EncodeLike(text)
	clear(text)
	if second := doc.Encode(); string(first) != original || string(second) != original {
		t.Errorf("got %q and %q", first, second)
	}
}

// What is written means what was read, and can be read again.
func FuzzParse(f *testing.F) {
	f.Add(`{"top_p":1e400,"messages":[{"url":"\ud800\u2028<"}]}`)
	f.Add(`{"a":1,"\u0061":2}`)
	f.Add(`{"a":"\"\\\n\r\t\\n","b":"\n\/\b"}`)
	f.Add("{\"input\":[{\"type\":\"x\xff\",\"TYPE\":{}}]} ")
	f.Add(`{ "a" : [ 1.50 , true,false ,null,[ ],{ } ] , "b\\\"" : "\\" , "" : -0}`)
	f.Fuzz(func(t *testing.T, text string) {
		doc, err := Parse([]byte(text))
		if err != nil {
			return
		}
		decode := func(text []byte) (v any) {
			d := json.NewDecoder(bytes.NewReader(text))
			if d.UseNumber(); d.Decode(&v) != nil {
				t.Fatalf("%q is not JSON", text)
			}
			return v
		}
		written := doc.Encode()
		again, err := Parse(written)
		if err != nil || !reflect.DeepEqual(doc, again) || !reflect.DeepEqual(decode([]byte(text)), decode(written)) {
			t.Fatalf("%q was written as %q: %v", text, written, err)
		}
	})
}
