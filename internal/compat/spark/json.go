package spark

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/allot/allot/internal/base/lazy"
)

// firstValue returns the JSON value that text starts with. Like Spark it ignores what follows, but it
// refuses a second listing, whose addresses would be lost.
func (l *Listing) firstValue(text []byte) (json.RawMessage, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	var first, second json.RawMessage
	if err := decoder.Decode(&first); err != nil {
		if errors.Is(err, io.EOF) {
			return nil, errors.New("it is empty, not JSON")
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line := 1 + bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n"))
			return nil, fmt.Errorf("it is not JSON: line %d: %w", line, err)
		}
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	rest := bytes.TrimSpace(text[decoder.InputOffset():])
	if decoder.Decode(&second) == nil && second[0] == first[0] {
		return nil, errors.New("it holds two JSON values: put all addresses in one")
	}
	if len(rest) > 0 {
		l.warn("the text after the JSON value is ignored: %.80q", rest)
	}
	return first, nil
}

// object is a JSON object. Unlike a struct, it matches field names exactly.
type object map[string]json.RawMessage

func parseObject(value json.RawMessage) (object, error) {
	var fields object
	if json.Unmarshal(value, &fields) != nil || fields == nil {
		return nil, errors.New("it is not a JSON object")
	}
	return fields, nil
}

func (o object) text(field string) (string, error) {
	var text *string
	if json.Unmarshal(o[field], &text) != nil || text == nil {
		return "", fmt.Errorf("it has no string %q", field)
	}
	return *text, nil
}

var integerPattern = lazy.Regexp(`^-?\d+$`)

// addresses returns the field "addresses", which lists none if absent or null.
func (o object) addresses() ([]string, error) {
	var values []json.RawMessage
	if list, ok := o["addresses"]; ok && json.Unmarshal(list, &values) != nil {
		return nil, fmt.Errorf("%q is not a list", "addresses")
	}
	addresses := make([]string, len(values))
	for i, value := range values {
		if integerPattern().Match(value) {
			addresses[i] = string(value)
		} else if value[0] != '"' || json.Unmarshal(value, &addresses[i]) != nil {
			return nil, fmt.Errorf("the address %.40q is neither a string nor an integer", value)
		}
	}
	return addresses, checkAddresses(addresses)
}
