package listing

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/compat/slurm/getopt"
)

// maxWidth bounds a column, so that a format cannot ask for gigabytes of spaces.
const maxWidth = 10_000

// Field is something that can be printed of a T.
type Field[T any] struct {
	letter string // in a format of the kind %.9P; empty if it has none
	names  string // with spaces between them, for the formats that list names
	header string
	width  int // sacct's default; negative to align left
	value  func(T) string
}

// Fields are all that one command can print.
type Fields[T any] []Field[T]

// Column is a field in a format.
type Column[T any] struct {
	Field[T]
	size           int // zero for as wide as its text
	right          bool
	prefix, suffix string
}

// Format is the columns of a listing.
type Format[T any] []Column[T]

func (f Fields[T]) named(name string) (Field[T], error) {
	var known []string
	for _, field := range f {
		names := strings.Fields(field.names)
		if slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) }) {
			return field, nil
		}
		known = append(known, names...)
	}
	return Field[T]{}, fmt.Errorf("invalid field %q%s", name, suggest.Hint(name, known))
}

func (f Fields[T]) lettered(letter string) (Field[T], error) {
	if i := slices.IndexFunc(f, func(field Field[T]) bool { return field.letter == letter }); i >= 0 && letter != "" {
		return f[i], nil
	}
	return Field[T]{}, fmt.Errorf("invalid format specification %q", "%"+letter)
}

// Names returns the main name of each field.
func (f Fields[T]) Names() (names []string) {
	for _, field := range f {
		if name, _, _ := strings.Cut(field.names, " "); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// cutSize reads [.][WIDTH] from the start of text.
func cutSize(text string) (size int, right bool, rest string) {
	text, right = strings.CutPrefix(strings.TrimPrefix(text, "-"), ".")
	rest = strings.TrimLeft(text, "0123456789")
	size, _ = strconv.Atoi(text[:len(text)-len(rest)]) // zero if there is none
	return min(size, maxWidth), right, rest
}

// ParseLetters reads a format of squeue's or sinfo's -o, such as "%.18i %j". With #, a column is as wide
// as its widest text.
func (f Fields[T]) ParseLetters(text string) (format Format[T], err error) {
	if text == "%all" {
		for _, field := range f {
			format = append(format, Column[T]{Field: field, suffix: "|"})
		}
		format[len(format)-1].suffix = ""
		return format, nil
	}
	prefix, text, found := strings.Cut(text, "%")
	if !found {
		return Format[T]{{Field: Field[T]{value: constant[T]("")}, prefix: prefix}}, nil
	}
	for item := range strings.SplitSeq(text, "%") {
		c := Column[T]{prefix: prefix}
		c.size, c.right, item = cutSize(item)
		if rest, fitted := strings.CutPrefix(item, "#"); fitted {
			c.size, item = fit, rest
		}
		_, length := utf8.DecodeRuneInString(item)
		c.Field, err = f.lettered(item[:length])
		if err != nil {
			return nil, err
		}
		c.suffix, prefix = item[length:], ""
		format = append(format, c)
	}
	return format, nil
}

// fit is the size of a column that is as wide as its widest text, and at least leastFit.
const fit, leastFit = -1, 9

// ParseNames reads a format of squeue's or sinfo's -O, such as "JobID:.10,Name:|".
func (f Fields[T]) ParseNames(text string) (format Format[T], err error) {
	const defaultSize = 20
	for item := range strings.SplitSeq(text, ",") {
		name, size, sized := strings.Cut(item, ":")
		if strings.EqualFold(name, "all") {
			return f.ParseLetters("%all")
		} else if item == "" {
			continue
		}
		c := Column[T]{size: defaultSize}
		if sized {
			c.size, c.right, c.suffix = cutSize(size)
		}
		c.Field, err = f.named(strings.TrimSpace(name))
		if err != nil {
			return nil, err
		}
		format = append(format, c)
	}
	return format, nil
}

// ParseAccounting reads a format of sacct's or sacctmgr's, such as "JobID,JobName%-30". A name may be cut
// short, and then means the first field that begins so.
func (f Fields[T]) ParseAccounting(text string) (format Format[T], err error) {
	for _, item := range getopt.Items(strings.ReplaceAll(text, " ", ",")) {
		name, size, sized := strings.Cut(item, "%")
		field, err := f.named(name)
		chosen := Fields[T]{field}
		if i := slices.IndexFunc(f, func(other Field[T]) bool { return hasPrefixFold(other.names, name) }); err != nil && i >= 0 && name != "" {
			chosen[0] = f[i]
		} else if strings.EqualFold(name, "all") {
			chosen = f
		} else if err != nil {
			return nil, err
		}
		for _, field := range chosen {
			width := field.width
			if n, err := strconv.Atoi(size); sized && err == nil {
				width = max(-maxWidth, min(n, maxWidth))
			}
			format = append(format, Column[T]{Field: field, size: max(width, -width), right: width > 0})
		}
	}
	return format, nil
}

func hasPrefixFold(text, prefix string) bool {
	return strings.HasPrefix(strings.ToLower(text), strings.ToLower(prefix))
}

// Sort orders rows by a list of letters or names, each with an optional + or -, such as "P,t,-p".
// It keeps the order of rows that are alike.
func (f Fields[T]) Sort(rows []T, list string) error {
	for _, key := range slices.Backward(getopt.Items(list)) {
		name := strings.TrimLeft(key, "+-#")
		field, err := f.lettered(name)
		if len(name) > 1 {
			field, err = f.named(name)
		}
		if err != nil {
			return err
		}
		slices.SortStableFunc(rows, func(a, b T) int {
			if key[0] == '-' {
				a, b = b, a
			}
			return CompareNaturally(field.value(a), field.value(b))
		})
	}
	return nil
}

// CompareNaturally orders texts so that n2 comes before n10, a shorter duration before a longer, and
// states as Slurm has them.
func CompareNaturally(a, b string) int {
	rank := func(text string) int {
		return slices.IndexFunc(stateNames, func(names [2]string) bool { return slices.Contains(names[:], text) })
	}
	first, firstErr := strconv.ParseFloat(a, 64)
	second, secondErr := strconv.ParseFloat(b, 64)
	if firstErr == nil && secondErr == nil && !strings.Contains(a+b, "_") {
		return cmp.Compare(first, second)
	} else if x, y := rank(a), rank(b); x >= 0 && y >= 0 {
		return cmp.Compare(x, y)
	} else if strings.Contains(a, ":") && strings.Contains(b, ":") && len(a) != len(b) {
		return cmp.Compare(len(a), len(b))
	}
	for a != "" && b != "" {
		x, y := leadingRun(a), leadingRun(b)
		if isDigit(x[0]) && isDigit(y[0]) && len(x) != len(y) {
			return cmp.Compare(len(x), len(y))
		} else if x != y {
			return cmp.Compare(x, y)
		}
		a, b = a[len(x):], b[len(y):]
	}
	return cmp.Compare(a, b)
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

// leadingRun returns the digits with which text begins, or else all up to its first digit.
func leadingRun(text string) string {
	for i := range len(text) {
		if isDigit(text[i]) != isDigit(text[0]) {
			return text[:i]
		}
	}
	return text
}

// cells returns the texts of the header, if it is wanted, and of each row.
func (f Format[T]) cells(rows []T, header bool, yield func([]string)) {
	line := make([]string, len(f))
	if header {
		for i, c := range f {
			line[i] = c.header
		}
		yield(line)
	}
	for _, row := range rows {
		for i, c := range f {
			line[i] = printable(c.value(row))
		}
		yield(line)
	}
}

// printable keeps one user's text from forging a line, or from steering another's terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, text)
}

func (c Column[T]) pad(text string) string {
	switch {
	case c.size == 0:
		return text
	case c.right:
		return fmt.Sprintf("%*.*s", c.size, c.size, text)
	}
	return fmt.Sprintf("%-*.*s", c.size, c.size, text)
}

// Write prints rows as squeue and sinfo do.
func (f Format[T]) Write(w io.Writer, rows []T, header bool) {
	f = slices.Clone(f)
	for i := range f {
		if f[i].size == fit {
			f[i].size = leastFit
			f[i:i+1].cells(rows, true, func(line []string) { f[i].size = max(f[i].size, utf8.RuneCountInString(line[0])) })
		}
	}
	f.cells(rows, header, func(line []string) {
		for i, c := range f {
			fmt.Fprint(w, c.prefix, c.pad(line[i]), c.suffix)
		}
		fmt.Fprintln(w)
	})
}

// Style is how sacct and sacctmgr lay out their tables.
type Style struct {
	NoHeader  bool
	Parsable  bool // the fields are parted by Delimiter, and not aligned
	Trailing  bool // the last field has a Delimiter too
	Delimiter string
}

// Options returns the options that set s.
func (s *Style) Options() getopt.Table {
	parsable := func(trailing bool) func(string) error {
		return func(string) error { s.Parsable, s.Trailing = true, trailing; return nil }
	}
	return getopt.Table{
		{Names: "noheader|n", Set: getopt.On(&s.NoHeader)},
		{Names: "parsable|p", Set: parsable(true)},
		{Names: "parsable2|P", Set: parsable(false)},
		{Names: "delimiter=", Set: getopt.Text(&s.Delimiter)},
	}
}

// WriteAccounting prints rows as sacct and sacctmgr do. A text that is cut short ends in a +.
func (f Format[T]) WriteAccounting(w io.Writer, rows []T, style Style) {
	delimiter, isHeader := cmp.Or(style.Delimiter, "|"), !style.NoHeader
	f.cells(rows, isHeader, func(line []string) {
		if style.Parsable && style.Trailing {
			fmt.Fprintln(w, strings.Join(line, delimiter)+delimiter)
			return
		} else if style.Parsable {
			fmt.Fprintln(w, strings.Join(line, delimiter))
			return
		}
		var rule strings.Builder
		for i, c := range f {
			text := line[i]
			if c.size > 0 && !isHeader && utf8.RuneCountInString(text) > c.size {
				text = fmt.Sprintf("%.*s+", c.size-1, text)
			}
			fmt.Fprint(w, c.pad(text), " ")
			if isHeader {
				rule.WriteString(strings.Repeat("-", c.size) + " ")
			}
		}
		fmt.Fprintln(w)
		if isHeader {
			fmt.Fprintln(w, rule.String())
		}
		isHeader = false
	})
}

func constant[T any](text string) func(T) string { return func(T) string { return text } }

// or returns text or, if that is empty, what Slurm prints in its place.
func or(text, absent string) string { return cmp.Or(text, absent) }
