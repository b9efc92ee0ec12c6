package sheet

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/allot/allot/internal/base/lazy"
)

// The header is looked for in so many lines that hold anything, within so many bytes.
const (
	topLines = 30
	topBytes = 1 << 20
)

// separatorLine is how a file tells Excel its separator.
var separatorLine = lazy.Regexp(`^"?(?i:sep)=([,;\t|])"?[,;\t ]*\r?\n`)

// candidate is a line near the top of a file, as one separator divides it.
type candidate struct {
	separator   rune
	number, end int // the line's number, and the offset after it
	cells       []string

	filled, expected int // how many cells hold anything, and how many a name that the caller looks for
	alike            int // how many lines from here on have as many cells; zero if it fills only one
}

// findHeader returns the best candidate under any separator, or one without cells if there is none.
func findHeader(text []byte, expected func(string) bool) candidate {
	separators, declared := []rune{',', ';', '\t'}, separatorLine().FindSubmatch(text)
	if declared != nil {
		separators = []rune{rune(declared[1][0])}
	}
	var headers []candidate
	for _, separator := range separators {
		if lines := readTop(text, separator, declared != nil, expected); len(lines) > 0 {
			headers = append(headers, chooseHeader(lines))
		} else { // it has nothing but this separator
			return candidate{separator: separator, end: len(text)}
		}
	}
	return slices.MaxFunc(headers, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.expected, b.expected), cmp.Compare(a.alike, b.alike), cmp.Compare(b.number, a.number), cmp.Compare(a.filled, b.filled))
	})
}

// readTop divides each of the first lines by itself, so that a stray quote in a title spoils no other.
func readTop(text []byte, separator rune, skipFirst bool, expected func(string) bool) (lines []candidate) {
	number, end := 0, 0
	for line := range bytes.Lines(text) {
		number, end = number+1, end+len(line)
		if len(lines) == topLines || end > topBytes {
			break
		}
		reader := newReader(line, separator)
		reader.LazyQuotes = true
		cells, _ := reader.Read() // with lazy quotes, only an empty line fails
		c := candidate{separator: separator, number: number, end: end, cells: trim(cells)}
		for _, cell := range c.cells {
			if cell != "" {
				c.filled++
			}
			if cell != "" && expected(cell) {
				c.expected++
			}
		}
		if c.filled > 0 && (number > 1 || !skipFirst) {
			lines = append(lines, c)
		}
	}
	return lines
}

// chooseHeader returns the line with the most expected names. If none has any, it returns the first that
// fills several cells, since a title fills one, or else the very first.
func chooseHeader(lines []candidate) candidate {
	header := slices.MaxFunc(lines, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.expected, b.expected), cmp.Compare(min(a.filled, 2), min(b.filled, 2)))
	})
	for _, line := range lines {
		if header.filled > 1 && line.number >= header.number && len(line.cells) == len(header.cells) {
			header.alike++
		}
	}
	return header
}
