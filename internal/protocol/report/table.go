package report

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

// Table is rows of text in aligned columns.
type Table struct {
	out  io.Writer
	rows [][]string
}

// NewTable returns a table that Flush writes to out. The header is optional.
func NewTable(out io.Writer, header ...string) *Table {
	table := &Table{out: out}
	if len(header) > 0 {
		table.Row(header...)
	}
	return table
}

// Row adds a row. Each cell passes through Text.
func (t *Table) Row(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = Text(cell)
	}
	t.rows = append(t.rows, row)
}

// Flush writes the rows, with two spaces between columns and none at a line's end.
func (t *Table) Flush() error {
	var widths []int
	for _, row := range t.rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], Columns(cell))
		}
	}
	out := bufio.NewWriterSize(t.out, 64<<10)
	var line []byte
	for _, row := range t.rows {
		line = line[:0]
		for i, cell := range row {
			line = append(append(line, cell...), strings.Repeat(" ", widths[i]-Columns(cell)+2)...)
		}
		_, _ = out.Write(append(bytes.TrimRight(line, " "), '\n')) // Flush reports an error
	}
	t.rows = nil
	return out.Flush()
}

// Columns returns how wide a terminal shows text.
func Columns(text string) int {
	if isPlain(text) {
		return len(text)
	}
	total := 0
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Cf):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			total += 2
		default:
			total++
		}
	}
	return total
}

// CompareNames orders names as people expect: numbers in them compare by value, so gpu-2 comes before gpu-10.
func CompareNames(a, b string) int {
	isDigit := func(r rune) bool { return '0' <= r && r <= '9' }
	x, y, order := a, b, 0
	for order == 0 && x != "" && y != "" {
		if !isDigit(rune(x[0])) || !isDigit(rune(y[0])) {
			order, x, y = cmp.Compare(x[0], y[0]), x[1:], y[1:]
			continue
		}
		restX, restY := strings.TrimLeftFunc(x, isDigit), strings.TrimLeftFunc(y, isDigit)
		m, n := strings.TrimLeft(x[:len(x)-len(restX)], "0"), strings.TrimLeft(y[:len(y)-len(restY)], "0")
		order, x, y = cmp.Or(cmp.Compare(len(m), len(n)), strings.Compare(m, n)), restX, restY
	}
	if order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(len(x), len(y)), strings.Compare(a, b))
}
