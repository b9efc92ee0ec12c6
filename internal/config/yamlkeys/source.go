// Package yamlkeys reads YAML files whose keys are known, and the flags that stand for those keys. It
// reports every mistake that it can find in one go, each with its file, line and cause.
//
// A [Source] parses a file into a [Value], and collects the mistakes that readers find in it. A
// [KeySet] says which keys a mapping may have, and a [Table] also binds each key to where its value
// goes. [Flags] turn a command line into Values, so that one reader serves both.
package yamlkeys

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/base/lazy"
)

// MaxFileBytes is the limit on the size of a job, server or queue file.
const MaxFileBytes = 16 << 20

const maxMistakesShown = 20

// Source is one YAML file, and the mistakes found in it so far. Readers record a mistake and go on, so
// what they return means nothing unless Err returns nil.
type Source struct {
	Name  string
	dir   string // what paths in the file are relative to
	limit int64

	root     *yaml.Node
	aliased  map[*yaml.Node]bool // the anchors that are in use
	mistakes []mistake           // the first few, without repeats
	listed   []string            // the keys that a message listed last, which the next does not repeat
	Failures int                 // how many mistakes were found in all; a reader compares it before and after a part
}

type mistake struct {
	line int
	text string
}

// NewSource returns a source for the file at path, which may be empty if there are only flags. Aliases
// may add up to limit bytes to the file.
func NewSource(path string, limit int64) *Source {
	return &Source{Name: path, dir: filepath.Dir(path), limit: limit, aliased: map[*yaml.Node]bool{}}
}

// place returns how a message begins that is about the given line, or about the
// whole file if that is zero.
func (s *Source) place(line int) string {
	switch {
	case s.Name == "":
		return ""
	case line == 0:
		return s.Name + ": "
	}
	return fmt.Sprintf("%s:%d: ", s.Name, line)
}

// Full reports whether s has more mistakes than Err shows, so that a reader may stop.
func (s *Source) Full() bool { return len(s.mistakes) > maxMistakesShown }

// Record adds a mistake whose text already names its place. The line only orders the mistakes.
func (s *Source) Record(line int, text string) {
	s.Failures++
	if found := (mistake{line, text}); !s.Full() && !slices.Contains(s.mistakes, found) {
		s.mistakes = append(s.mistakes, found)
	}
}

// Failf records a mistake on a line, or in the whole file if line is zero.
func (s *Source) Failf(line int, format string, args ...any) {
	s.Record(line, s.place(line)+fmt.Sprintf(format, args...))
}

// Err returns the mistakes, one on each line, or nil.
func (s *Source) Err() error {
	shown := slices.Clone(s.mistakes[:min(len(s.mistakes), maxMistakesShown)])
	slices.SortStableFunc(shown, func(a, b mistake) int { return cmp.Compare(a.line, b.line) })
	errs := Each(shown, func(m mistake) error { return errors.New(m.text) })
	if len(s.mistakes) > len(shown) {
		errs = append(errs, errors.New(s.place(0)+"there are more mistakes than these"))
	}
	return errors.Join(errs...)
}

// Parse returns the one document in text, which is blank if there is none. Its error is that of Err.
func (s *Source) Parse(text []byte) (Value, error) {
	root := &yaml.Node{Kind: yaml.ScalarNode}
	loader, err := yaml.NewLoader(bytes.NewReader(joinSurrogates(text)))
	for err == nil {
		var document yaml.Node
		err = loader.Load(&document)
		if err != nil || len(document.Content) == 0 || IsBlank(document.Content[0]) {
			continue
		}
		if !IsBlank(root) {
			s.Failf(document.Line, "a second YAML document begins here: a file holds one")
			return Value{}, s.Err()
		}
		root = document.Content[0]
	}
	s.root = root
	if errors.Is(err, io.EOF) {
		s.checkAliases(root)
	} else {
		s.failSyntax(text, err)
	}
	return Value{Source: s, Node: root, Key: "the file", Line: root.Line}, s.Err()
}

var jsonEscape = lazy.Regexp(`\\\\|(?i:\\ud[89ab]..\\ud[c-f]..)`)

// joinSurrogates replaces the one kind of escape that JSON has and YAML lacks, the surrogate pair for a
// character past U+FFFF, with that character.
func joinSurrogates(text []byte) []byte {
	if !bytes.Contains(text, []byte(`\u`)) || !json.Valid(text) {
		return text
	}
	return jsonEscape().ReplaceAllFunc(text, func(escape []byte) []byte {
		var character string
		if escape[1] != 'u' || json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &character) != nil {
			return escape
		}
		return []byte(character)
	})
}

var unquotedPlaceholder = lazy.Regexp(`(?:^|[\s,\[])([^\s,\[\]"']*\{[\w-]+\}[^\s,\[\]"']*)`)

// unquotedReserved finds a value that begins with a character that YAML keeps for itself, as @group, %user and * do.
var unquotedReserved = lazy.Regexp(`^[^"'#]*?(?:[:-]\s|[,\[{])\s*([@%][^\s,\]}]+|\*)[\s,\]}]`)

func (s *Source) failSyntax(text []byte, err error) {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		s.Failf(0, "this is not valid YAML: %v", err)
		return
	}
	line, cause := syntax.Mark.Line, syntax.Message
	if line == 0 {
		line = 1 + bytes.Count(text[:min(syntax.Mark.Index, len(text))], []byte("\n"))
	}
	if start := syntax.ContextMark.Line; syntax.ContextMsg != "" && start > 0 && start != line {
		cause += fmt.Sprintf(" (%s that begins on line %d)", syntax.ContextMsg, start)
	}
	s.Failf(line, "this is not valid YAML: %s%s", cause, syntaxHint(text, LineOf(text, line)))
}

// syntaxHint returns the likely fix for a line of text that YAML cannot read.
func syntaxHint(text []byte, line string) string {
	reserved := unquotedReserved().FindStringSubmatch(strings.TrimSpace(line) + " ")
	switch word := unquotedPlaceholder().FindStringSubmatch(line); {
	case !utf8.Valid(text):
		return "; save the file as UTF-8"
	case reserved != nil:
		return fmt.Sprintf("; write %q, in quotes", reserved[1])
	case word != nil:
		return fmt.Sprintf("; text with braces needs quotes: write %q", word[1])
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return "; indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		return "; remove the Markdown fence"
	case bytes.Contains(text, []byte("\u00a0")):
		return "; the file holds no-break spaces (U+00A0), which are not spaces to YAML"
	}
	return ""
}

// LineOf returns a line of text, counting from 1, or "".
func LineOf(text []byte, number int) string {
	for line := range bytes.Lines(text) {
		number--
		if number == 0 {
			return string(line)
		}
	}
	return ""
}

// checkAliases refuses a file whose aliases, written out, would add more than its size limit, or would
// never end. Readers can then follow aliases without counting.
func (s *Source) checkAliases(root *yaml.Node) {
	const nodeBytes = 16
	var added int64
	sizes := map[*yaml.Node]int64{} // of the anchored nodes that have been walked to their end
	var measure func(node *yaml.Node) int64
	measure = func(node *yaml.Node) int64 {
		if s.Failures > 0 {
			return 0
		}
		if node.Kind == yaml.AliasNode {
			size, complete := sizes[node.Alias]
			s.aliased[node.Alias] = true
			added += size
			if !complete {
				s.Failf(node.Line, "the alias *%s stands inside its own anchor", node.Value)
			} else if added > s.limit {
				s.Failf(node.Line, "aliases expand the file past the limit of %d MiB", s.limit>>20)
			}
			return size
		}
		size := nodeBytes + int64(len(node.Value))
		for _, child := range node.Content {
			size += measure(child)
		}
		if node.Anchor != "" {
			sizes[node] = size
		}
		return size
	}
	measure(root)
}
