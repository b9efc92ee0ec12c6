package config

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// value is a part of a file, or what a flag says, with the place to blame for a
// mistake in it. Its methods record mistakes in src and return zero values.
type value struct {
	src  *source
	node *yaml.Node // never an alias
	key  string     // the key that it stands under
	line int
	flag string // the flag that gave it, such as --gpu; empty in a file
}

func (v value) child(node *yaml.Node, key string, line int) value {
	return value{src: v.src, node: followAlias(node), key: key, line: line, flag: v.flag}
}

func followAlias(node *yaml.Node) *yaml.Node { return cmp.Or(node.Alias, node) }

func isPlain(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Style == 0 }
func isBlank(node *yaml.Node) bool { return isPlain(node) && node.Value == "" }

func isNull(node *yaml.Node) bool {
	return isPlain(node) && (node.Value == "~" || strings.EqualFold(node.Value, "null"))
}

// sprintf returns a message that begins with the place of v.
func (v value) sprintf(format string, args ...any) string {
	text := fmt.Sprintf(format, args...)
	if v.flag != "" {
		return v.flag + ": " + strings.TrimPrefix(text, v.key+": ")
	}
	return v.src.place(v.line) + text
}

func (v value) failf(format string, args ...any) { v.src.record(v.line, v.sprintf(format, args...)) }

// fail records err, if there is one, under the key of v.
func (v value) fail(err error) {
	switch {
	case err == nil:
	case v.flag != "" || strings.HasPrefix(err.Error(), v.key):
		v.failf("%v", err)
	default:
		v.failf("%s: %v", v.key, err)
	}
}

// text returns a scalar as it was typed: 0.10, 007, no and null are all text.
func (v value) text() (string, bool) {
	node := v.node
	switch {
	case node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!"):
		v.failf("YAML reads %s as a tag: put the text in quotes", node.Tag)
	case node.Kind == yaml.ScalarNode:
		return node.Value, true
	case node.Kind == yaml.SequenceNode:
		v.failf("%s takes one value here, not a list", v.key)
	case len(node.Content) == 2 && node.Style&yaml.FlowStyle != 0 && isPlain(node.Content[0]) && isBlank(node.Content[1]):
		v.failf(`YAML reads {%s} as a mapping: write "{%[1]s}", in quotes`, node.Content[0].Value)
	default:
		v.failf("%s takes one value here, not a mapping: put text that holds braces or a colon in quotes", v.key)
	}
	return "", false
}

// parsed returns what parse makes of a scalar that is not empty, without the
// spaces around it.
func parsed[T any](v value, parse func(string) (T, error)) T {
	var result T
	text, ok := v.text()
	text = strings.TrimSpace(text)
	if ok && text == "" {
		v.failf("%s has no value", v.key)
	} else if ok {
		var err error
		result, err = parse(text)
		v.fail(err)
	}
	return result
}

// word returns a scalar that is not empty, without the spaces around it.
func (v value) word() string {
	return parsed(v, func(text string) (string, error) { return text, nil })
}

func (v value) boolean() bool {
	return parsed(v, func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			return true, nil
		case "false", "no", "off", "0":
			return false, nil
		}
		return false, fmt.Errorf("%q is neither true nor false", text)
	})
}

// integer returns a whole decimal number from least to most.
func (v value) integer(least, most int) int {
	return parsed(v, func(text string) (int, error) { return parseInteger(text, least, most) })
}

func parseInteger(text string, least, most int) (int, error) {
	n, whole := wholeNumber(text)
	if !whole || n < float64(least) || n > float64(most) {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
	}
	return int(n), nil
}

// wholeNumber reads 1000, 1_000, 1000.0 and 1e3 alike. A float is exact far past
// the limit of any count.
func wholeNumber(text string) (float64, bool) {
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return n, err == nil && n == math.Trunc(n)
}

// path returns a path as typed, but for a leading ~, which becomes the user's home.
func (v value) path() string {
	return parsed(v, func(path string) (string, error) {
		if path != "~" && !strings.HasPrefix(path, "~/") {
			return path, nil
		}
		home, err := os.UserHomeDir()
		return home + path[1:], err
	})
}

// file returns the path of a file to read. It is relative to the file that
// names it or, in a flag, to the working directory.
func (v value) file() string {
	path := v.path()
	if path == "" || v.flag != "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(v.src.dir, path)
}

// list returns the items of a list.
func (v value) list() []value {
	if v.node.Kind != yaml.SequenceNode {
		if !isBlank(v.node) {
			v.failf("%s takes a list: write [a, b], or begin each item's line with a dash", v.key)
		}
		return nil
	}
	items := make([]value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.child(node, v.key, node.Line)
	}
	return items
}

// items returns the items of a list, or v as the only one if it is not a list.
func (v value) items() []value {
	if v.node.Kind != yaml.SequenceNode && !isBlank(v.node) {
		return []value{v}
	}
	return v.list()
}

// words returns the names in a list, or in one scalar, with commas between them.
func (v value) words() []string {
	var words []string
	for _, item := range v.items() {
		for word := range strings.SplitSeq(item.word(), ",") {
			word = strings.TrimSpace(word)
			if word != "" {
				words = append(words, word)
			}
		}
	}
	return words
}

// names is words for users and groups. Two with only a space between them would pass for one that nobody has.
func (v value) names() []string {
	names := v.words()
	for _, name := range names {
		if strings.ContainsAny(name, " \t\n;") {
			v.failf("%s: %q is not one name: put commas between users and @groups", v.key, name)
		}
	}
	return names
}

// entries returns the values of a mapping whose keys are the user's own, in order.
func (v value) entries() []value {
	return v.entriesBy(func(key string) string { return key })
}

// entriesBy is entries for keys that are the same if they have the same
// identity. A mapping's own keys come before, and win over, those merged by <<.
func (v value) entriesBy(identity func(key string) string) []value {
	type origin struct {
		mapping *yaml.Node
		key     *yaml.Node
	}
	entries := make([]value, 0, len(v.node.Content)/2)
	seen := map[string]origin{}
	var collect func(mapping value)
	collect = func(mapping value) {
		if mapping.node.Kind != yaml.MappingNode {
			if !isBlank(mapping.node) {
				mapping.failf("%s takes keys with values here, as in {key: value}", mapping.key)
			}
			return
		}
		var merged []value
		for pair := range slices.Chunk(mapping.node.Content, 2) {
			key, ok := mapping.child(pair[0], "a key", pair[0].Line).text()
			entry, id := mapping.child(pair[1], key, pair[0].Line), identity(key)
			first, repeated := seen[id]
			switch {
			case !ok:
			case isPlain(pair[0]) && isBlank(pair[1]) && strings.Contains(key, ":"):
				entry.failf("YAML needs a space after the colon: write %s", strings.Replace(key, ":", ": ", 1))
			case key == "<<" && isPlain(pair[0]):
				merged = append(merged, entry.items()...)
			case !repeated:
				seen[id] = origin{mapping.node, pair[0]}
				entries = append(entries, entry)
			case first.mapping != mapping.node || first.key == pair[0]:
			case v.flag != "":
				entry.failf("%s is given twice", key)
			default:
				entry.failf("%s is given twice: it is on line %d too", key, first.key.Line)
			}
		}
		for _, other := range merged {
			collect(other)
		}
	}
	collect(v)
	return entries
}
