package yamlkeys

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/model/job"
)

// Value is a part of a file, or what a flag says, with the place to name in a message about it. After a
// mistake, its methods record that in Source and return zero values.
type Value struct {
	Source *Source
	Node   *yaml.Node // never an alias
	Key    string     // the key that it stands under
	Line   int
	Flag   string // the flag that gave it, such as --gpu; empty in a file
}

// Child returns the value of a node within v, following an alias.
func (v Value) Child(node *yaml.Node, key string, line int) Value {
	return Value{Source: v.Source, Node: cmp.Or(node.Alias, node), Key: key, Line: line, Flag: v.Flag}
}

// IsPlain reports whether a node is a scalar without quotes or a tag.
func IsPlain(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Style == 0 }

// IsBlank reports whether nothing at all was typed for a node.
func IsBlank(node *yaml.Node) bool { return IsPlain(node) && node.Value == "" }

// IsNull reports whether a node is null or ~, without quotes.
func IsNull(node *yaml.Node) bool {
	return IsPlain(node) && (node.Value == "~" || strings.EqualFold(node.Value, "null"))
}

// Sprintf returns a message that begins with the place of v.
func (v Value) Sprintf(format string, args ...any) string {
	text := fmt.Sprintf(format, args...)
	if v.Flag != "" {
		return v.Flag + ": " + strings.TrimPrefix(text, v.Key+": ")
	}
	return v.Source.place(v.Line) + text
}

// Failf records a mistake at the place of v.
func (v Value) Failf(format string, args ...any) {
	v.Source.Record(v.Line, v.Sprintf(format, args...))
}

// Fail records err, if there is one, under the key of v.
func (v Value) Fail(err error) {
	switch {
	case err == nil:
	case v.Flag != "" || strings.HasPrefix(err.Error(), v.Key):
		v.Failf("%v", err)
	default:
		v.Failf("%s: %v", v.Key, err)
	}
}

// Text returns a scalar as it was typed: 0.10, 007, no and null are all text.
func (v Value) Text() (string, bool) {
	node := v.Node
	switch {
	case node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!"):
		v.Failf("YAML reads %s as a tag: put the text in quotes", node.Tag)
	case node.Kind == yaml.ScalarNode && node.Tag == "!!binary": // how YAML holds bytes that are not UTF-8
		var text string
		err := node.Decode(&text)
		v.Fail(err)
		return text, err == nil
	case node.Kind == yaml.ScalarNode:
		return node.Value, true
	case node.Kind == yaml.SequenceNode:
		v.Failf("%s takes one value here, not a list", v.Key)
	case len(node.Content) == 2 && node.Style&yaml.FlowStyle != 0 && IsPlain(node.Content[0]) && IsBlank(node.Content[1]):
		v.Failf(`YAML reads {%s} as a mapping: write "{%[1]s}", in quotes`, node.Content[0].Value)
	default:
		v.Failf("%s takes one value here, not a mapping: put text that holds braces or a colon in quotes", v.Key)
	}
	return "", false
}

// Verbatim is Text for a caller that can go on with "" after a mistake.
func (v Value) Verbatim() string {
	text, _ := v.Text()
	return text
}

// Parse returns what parse makes of a scalar that is not empty, without the
// spaces around it.
func Parse[T any](v Value, parse func(string) (T, error)) T {
	var result T
	text, ok := v.Text()
	text = strings.TrimSpace(text)
	if ok && text == "" {
		v.Failf("%s has no value", v.Key)
	} else if ok {
		var err error
		result, err = parse(text)
		v.Fail(err)
	}
	return result
}

// Word returns a scalar that is not empty, without the spaces around it.
func (v Value) Word() string {
	return Parse(v, func(text string) (string, error) { return text, nil })
}

var parseBoolean = Choice(map[string]bool{
	"true": true, "yes": true, "on": true, "1": true, "false": false, "no": false, "off": false, "0": false,
}, "%q is neither true nor false")

// Boolean reads true, yes, on or 1, and their opposites, in any letter case.
func (v Value) Boolean() bool { return Parse(v, parseBoolean) }

// Integer returns a whole decimal number from least to most.
func (v Value) Integer(least, most int) int {
	return Parse(v, func(text string) (int, error) { return ParseInteger(text, least, most) })
}

// ParseInteger reads a whole number from least to most.
func ParseInteger(text string, least, most int) (int, error) {
	n, whole := WholeNumber(text)
	if !whole || n < float64(least) || n > float64(most) {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
	}
	return int(n), nil
}

// WholeNumber reads 1000, 1_000, 1000.0 and 1e3 alike. A float is exact far past
// the limit of any count.
func WholeNumber(text string) (float64, bool) {
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return n, err == nil && n == math.Trunc(n)
}

// Path returns a path as typed, but for a leading ~, which becomes the user's home.
func (v Value) Path() string {
	return Parse(v, func(path string) (string, error) {
		if path != "~" && !strings.HasPrefix(path, "~/") {
			return path, nil
		}
		home, err := os.UserHomeDir()
		return home + path[1:], err
	})
}

// File returns the path of a file to read. It is relative to the file that
// names it or, in a flag, to the working directory.
func (v Value) File() string {
	path := v.Path()
	if path == "" || v.Flag != "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(v.Source.dir, path)
}

// List returns the items of a list.
func (v Value) List() []Value {
	if v.Node.Kind != yaml.SequenceNode {
		if !IsBlank(v.Node) {
			v.Failf("%s takes a list: write [a, b], or begin each item's line with a dash", v.Key)
		}
		return nil
	}
	return Each(v.Node.Content, func(node *yaml.Node) Value { return v.Child(node, v.Key, node.Line) })
}

// Items returns the items of a list, or v as the only one if it is not a list.
func (v Value) Items() []Value {
	if v.Node.Kind != yaml.SequenceNode && !IsBlank(v.Node) {
		return []Value{v}
	}
	return v.List()
}

// Words returns the names in a list, or in one scalar, with commas between them.
func (v Value) Words() []string {
	var words []string
	for _, item := range v.Items() {
		for word := range strings.SplitSeq(item.Word(), ",") {
			word = strings.TrimSpace(word)
			if word != "" {
				words = append(words, word)
			}
		}
	}
	return words
}

// Names is Words for users and groups. It refuses two names with only a space between them, which would
// otherwise pass for one name that nobody has.
func (v Value) Names() []string {
	names := v.Words()
	for _, name := range names {
		if strings.ContainsAny(name, " \t\n;") {
			v.Failf("%s: %q is not one name: put commas between users and @groups", v.Key, name)
		}
	}
	return names
}

// Entries returns the values of a mapping whose keys are the user's own, in order.
func (v Value) Entries() []Value {
	return v.EntriesBy(func(key string) string { return key })
}

// EntriesBy is Entries for a mapping in which two keys are the same if they have the same identity. A
// mapping's own keys come before, and win over, those merged by <<.
func (v Value) EntriesBy(identity func(key string) string) []Value {
	type origin struct {
		mapping *yaml.Node
		key     *yaml.Node
	}
	entries := make([]Value, 0, len(v.Node.Content)/2)
	seen := map[string]origin{}
	var collect func(mapping Value)
	collect = func(mapping Value) {
		if mapping.Node.Kind != yaml.MappingNode {
			if !IsBlank(mapping.Node) {
				mapping.Failf("%s takes keys with values here, as in {key: value}", mapping.Key)
			}
			return
		}
		var merged []Value
		for pair := range slices.Chunk(mapping.Node.Content, 2) {
			key, ok := mapping.Child(pair[0], "a key", pair[0].Line).Text()
			entry, id := mapping.Child(pair[1], key, pair[0].Line), identity(key)
			first, repeated := seen[id]
			switch {
			case !ok:
			case IsPlain(pair[0]) && IsBlank(pair[1]) && strings.Contains(key, ":"):
				entry.Failf("YAML needs a space after the colon: write %s", strings.Replace(key, ":", ": ", 1))
			case key == "<<" && IsPlain(pair[0]):
				merged = append(merged, entry.Items()...)
			case !repeated:
				seen[id] = origin{mapping.Node, pair[0]}
				entries = append(entries, entry)
			case first.mapping != mapping.Node || first.key == pair[0]:
			case v.Flag != "":
				entry.Failf("%s is given twice", key)
			default:
				entry.Failf("%s is given twice: it is on line %d too", key, first.key.Line)
			}
		}
		for _, other := range merged {
			collect(other)
		}
	}
	collect(v)
	return entries
}

// Duration returns a time with its unit, such as 90s.
func (v Value) Duration() time.Duration { return Parse(v, job.ParseDuration) }

// Where returns "file:line".
func (v Value) Where() string { return strings.TrimSuffix(v.Source.place(v.Line), ": ") }

// AbsoluteFile is File for a path that must outlast a change of directory.
func (v Value) AbsoluteFile() string {
	path, err := filepath.Abs(v.File())
	v.Fail(err)
	return path
}

// MergeTexts returns base with the entries of a mapping laid over it. null takes one out.
func MergeTexts(base map[string]string, v Value) map[string]string {
	merged := maps.Clone(base)
	for _, entry := range v.Entries() {
		if merged == nil {
			merged = map[string]string{}
		}
		merged[entry.Key] = entry.Verbatim()
		if IsNull(entry.Node) {
			delete(merged, entry.Key)
		}
	}
	return merged
}
