package numbers

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
)

var (
	errNotObject = errors.New(`it is not a JSON object on one line, such as {"loss": 0.31}`)
	errLongLine  = fmt.Errorf("it is longer than %d KiB", MaxLineBytes>>10)

	// decimal leaves out leading zeros, which make an id of the digits.
	decimal = lazy.Regexp(`^[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?$`)
	// stringOrWord finds the bare words for NaN and infinity, which Python writes and JSON lacks. It
	// matches strings too, so as to pass over what is within them.
	stringOrWord = lazy.Regexp(`"(?:[^"\\]|\\.)*"|[-+]?(?i:nan|inf(?:inity)?)\b`)
)

// ParseNumber reads a decimal number, NaN or an infinity, as people and programs write them. A whole
// number that is too long for a float64 to hold exactly, such as a seed, is not taken for one.
func ParseNumber(text string) (number float64, ok bool) {
	if number, ok := parseNonFinite(text); ok {
		return number, true
	}
	if !decimal().MatchString(text) {
		return 0, false
	}
	return parseDecimal(text)
}

func parseDecimal(text string) (number float64, ok bool) {
	number, err := strconv.ParseFloat(text, 64)
	return number, err == nil && (math.Abs(number) < 1<<53 || strings.ContainsAny(text, ".eE"))
}

func parseNonFinite(text string) (number float64, ok bool) {
	switch strings.ToLower(text) {
	case "nan", "-nan", "+nan":
		return math.NaN(), true
	case "inf", "+inf", "infinity", "+infinity":
		return math.Inf(1), true
	case "-inf", "-infinity":
		return math.Inf(-1), true
	}
	return 0, false
}

// Format returns a value as text. A number has the fewest digits that give it back exactly.
func Format(value *allotv1.Value) string {
	switch size := math.Abs(value.Number); {
	case value.Text != nil:
		return *value.Text
	case math.IsInf(value.Number, 1):
		return "Infinity"
	case math.IsInf(value.Number, -1):
		return "-Infinity"
	case size == 0 || size >= 1e-4 && size < 1<<53:
		return strconv.FormatFloat(value.Number, 'f', -1, 64)
	}
	return strconv.FormatFloat(value.Number, 'e', -1, 64)
}

// JSON returns a value as JSON: a string if it is text, NaN or infinite, and otherwise a number.
func JSON(value *allotv1.Value) json.RawMessage {
	if value.Text == nil && Finite(value.Number) {
		return json.RawMessage(Format(value))
	}
	return quote(Format(value))
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return quoted
}

// ParsePair reads NAME=VALUE. The value is a number if it looks like one, and text otherwise.
func ParsePair(pair string) (*allotv1.Value, error) {
	name, text, found := strings.Cut(pair, "=")
	if !found || text == "" {
		return nil, fmt.Errorf("%.40q is not NAME=VALUE, such as loss=0.31", pair)
	}
	value := &allotv1.Value{Name: name}
	setValue(value, strings.TrimSpace(text), ParseNumber)
	return value, check(value)
}

func check(value *allotv1.Value) error {
	switch {
	case value.Name == "":
		return errors.New("a value has no name")
	case len(value.Name) > MaxNameBytes:
		return fmt.Errorf("the name %.40q... is longer than %d bytes", value.Name, MaxNameBytes)
	case len(value.GetText()) > MaxTextBytes:
		return fmt.Errorf("the text of %q is longer than %d bytes", value.Name, MaxTextBytes)
	}
	return nil
}

// Line returns the line that reports some values.
func Line(values []*allotv1.Value) []byte {
	members := make([][]byte, len(values))
	for i, value := range values {
		members[i] = fmt.Appendf(nil, "%s: %s", quote(value.Name), JSON(value))
	}
	return fmt.Appendf(nil, "{%s}\n", bytes.Join(members, []byte(", ")))
}

// report is what one JSON object says.
type report struct {
	values  []*allotv1.Value
	skipped error // why the first member that cannot be kept was left out
}

// parseLine returns a report for each JSON object on a line. There are several if their writer leaves out
// the newlines.
func parseLine(line []byte) ([]report, error) {
	if len(line) > MaxLineBytes {
		return nil, errLongLine
	}
	line = bytes.TrimPrefix(line, []byte("\uFEFF"))
	if !json.Valid(line) {
		line = stringOrWord().ReplaceAllFunc(line, func(match []byte) []byte {
			if match[0] == '"' {
				return match
			}
			return quote(string(match))
		})
	}
	var reports []report
	for decoder := json.NewDecoder(bytes.NewReader(line)); ; {
		var object json.RawMessage
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return reports, nil
		} else if err != nil || object[0] != '{' {
			return nil, errNotObject
		}
		var r report
		r.addMembers("", object)
		reports = append(reports, r)
	}
}

// addMembers adds the members of an object, which is valid JSON, so that decoding it cannot fail.
func (r *report) addMembers(prefix string, object json.RawMessage) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, _ = decoder.Token() // the opening brace
	for decoder.More() {
		key, _ := decoder.Token()
		var member json.RawMessage
		_ = decoder.Decode(&member)
		if err := r.add(prefix+key.(string), member); err != nil && r.skipped == nil {
			r.skipped = err
		}
	}
}

func (r *report) add(name string, member json.RawMessage) error {
	value := &allotv1.Value{Name: name}
	if err := check(value); err != nil { // first, since this bounds how deep objects nest
		return err
	}
	switch member[0] {
	case 'n': // null, for a value that this step lacks
		return nil
	case '{':
		r.addMembers(name+".", member)
		return nil
	case '[':
		return fmt.Errorf("%q is a list, and not a number or a text", name)
	case 't':
		value.Number = 1
	case 'f':
	case '"':
		var text string
		_ = json.Unmarshal(member, &text)
		setValue(value, text, parseNonFinite)
	default:
		setValue(value, string(member), parseDecimal)
	}
	if err := check(value); err != nil {
		return err
	}
	r.values = append(r.values, value)
	return nil
}

// setValue gives a value the number that parse finds in text, or else the text.
func setValue(value *allotv1.Value, text string, parse func(string) (float64, bool)) {
	if number, ok := parse(text); ok {
		value.Number = number
	} else {
		value.Text = &text
	}
}
