package report

import (
	"bufio"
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
	out := bufio.NewWriter(t.out)
	for _, row := range t.rows {
		var line strings.Builder
		for i, cell := range row {
			line.WriteString(cell + strings.Repeat(" ", widths[i]-Columns(cell)+2))
		}
		_, _ = out.WriteString(strings.TrimRight(line.String(), " ") + "\n") // Flush reports an error
	}
	t.rows = nil
	return out.Flush()
}

// Columns returns how wide a terminal shows text.
func Columns(text string) int {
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
