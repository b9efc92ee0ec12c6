package option

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/compat/slurm/getopt"
)

// maxScriptBytes is the size of the largest script, as it is by default in Slurm.
const maxScriptBytes = 4 << 20

// Script is a batch script.
type Script struct {
	Name string // for messages
	Text string // as it is to run: without a byte-order mark, and with Unix line ends
}

// ReadScript reads a script, however its editor has saved it.
func ReadScript(r io.Reader, name string) (*Script, error) {
	data, err := textfile.Decode(r, name, maxScriptBytes)
	if err != nil {
		return nil, err
	}
	text := string(data)
	// Only the first line tells how the file was saved. In a Unix file, a later CR may be data.
	first, _, _ := strings.Cut(text, "\n")
	if strings.HasSuffix(first, "\r") && len(first) < len(text) {
		text = strings.ReplaceAll(text, "\r\n", "\n")
	} else if strings.Contains(first, "\r") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	text = strings.TrimLeft(text, " \t\n")
	switch {
	case text == "":
		return nil, fmt.Errorf("the batch script %s is empty", name)
	case !strings.HasPrefix(text, "#!"):
		return nil, fmt.Errorf("%s does not look like a batch script: its first line must be #! and an interpreter, as in #!/bin/sh", name)
	case strings.Contains(text, "\x00"):
		return nil, fmt.Errorf("the batch script %s holds a NUL byte", name)
	}
	return &Script{name, text}, nil
}

// Wrapped returns the script that --wrap stands for.
func Wrapped(command string) *Script {
	return &Script{"--wrap", "#!/bin/sh\n# This script was created by sbatch --wrap.\n\n" + command + "\n"}
}

// directive is a line that begins with a marker such as #SBATCH.
type directive struct {
	line int
	text string // after the marker
	// counts says that Slurm would read it: it begins its line, and no command comes before it.
	counts bool
}

func directives(script, marker string) (found []directive) {
	number, inHeader := 0, true
	for line := range strings.Lines(script) {
		number++
		trimmed := strings.TrimLeftFunc(line, unicode.IsSpace)
		inHeader = inHeader && (trimmed == "" || trimmed[0] == '#')
		rest, marked := strings.CutPrefix(trimmed, marker)
		if next, _ := utf8.DecodeRuneInString(rest); marked && (next == '-' || unicode.IsSpace(next)) {
			found = append(found, directive{number, rest, inHeader && trimmed == line})
		}
	}
	return found
}

// HasDirectives reports whether a script, or the start of one, has a #SBATCH line that sbatch would read.
func HasDirectives(script string) bool { return hasDirectives(script, "#SBATCH") }

func hasDirectives(script, marker string) bool {
	for _, d := range directives(script, marker) {
		if d.counts {
			return true
		}
	}
	return false
}

func (o *Options) readDirectives(table getopt.Table, script *Script) error {
	if script == nil {
		return nil
	}
	passedOver := false
	for _, d := range directives(script.Text, "#SBATCH") {
		if !d.counts {
			if !passedOver {
				o.note("%s:%d: as in Slurm, a #SBATCH line that is indented or follows a command is only a comment", script.Name, d.line)
			}
			passedOver = true
		} else if err := readDirective(table, d.text); err != nil {
			return fmt.Errorf("%s:%d: %w", script.Name, d.line, err)
		}
	}
	return nil
}

func readDirective(table getopt.Table, text string) error {
	words, err := splitWords(text)
	if err != nil {
		return err
	}
	stray, err := table.Parse(words)
	switch {
	case err != nil || len(stray) == 0:
		return err
	case strings.EqualFold(stray[0], "hetjob") || strings.EqualFold(stray[0], "packjob"):
		return errHeterogeneous
	}
	return fmt.Errorf("invalid directive: %q is neither an option nor its value; a comment begins with #, and a value with spaces needs quotes", stray[0])
}

// checkOtherDirectives deals with the directives of PBS and LSF, which Slurm would translate.
func (o *Options) checkOtherDirectives(script *Script) error {
	for _, marker := range []string{"#PBS", "#BSUB"} {
		switch {
		case script == nil || o.IgnorePBS || !hasDirectives(script.Text, marker):
		case HasDirectives(script.Text):
			o.note("the %s lines have no effect in allot", marker)
		default:
			return fmt.Errorf("%s: %s lines are not supported: write them as #SBATCH, or pass over them with --ignore-pbs", script.Name, marker)
		}
	}
	return nil
}

// splitWords splits a directive at spaces, up to a comment. Quotes and backslashes hide both.
func splitWords(text string) (words []string, err error) {
	var word strings.Builder
	var quote rune
	inWord, escaped := false, false
	for text := strings.TrimRight(text, "\r\n") + " "; text != ""; {
		r, size := utf8.DecodeRuneInString(text)
		bytes := text[:size]
		text = text[size:]
		switch {
		case escaped:
			word.WriteString(bytes)
			escaped = false
		case r == '\\' && text != " ":
			inWord, escaped = true, true
		case quote != 0 && r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			inWord, quote = true, r
		case quote != 0 || r != '#' && !unicode.IsSpace(r):
			word.WriteString(bytes)
			inWord = true
		default:
			if inWord {
				words = append(words, word.String())
			}
			if r == '#' {
				return words, nil
			}
			word.Reset()
			inWord = false
		}
	}
	if quote != 0 {
		return nil, errors.New("a quote is not closed")
	}
	return words, nil
}
