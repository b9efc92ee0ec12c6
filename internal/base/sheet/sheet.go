// Package sheet reads CSV files as spreadsheets save them and as people type them: with commas,
// semicolons or tabs, any line ends, a sep= line, a title above the header, and empty rows and columns.
// Package textfile turns their bytes into text first.
package sheet

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Sheet is a table whose header has been found.
type Sheet struct {
	// Header has the columns' names, up to the last that has one. It is empty if the text has no cells.
	Header    []string
	Line      int // the header's, from 1
	Separator rune

	body []byte // all below the header
}

// Row is a row below the header.
type Row struct {
	Line  int
	Cells []string // one for each name in the header, without the spaces around it
}

// New finds the header of the table in text. expected reports whether the caller looks for a column of
// that name, which tells a header from a title better than its shape can.
func New(text []byte, expected func(name string) bool) *Sheet {
	if !bytes.Contains(text, []byte("\n")) { // some spreadsheets end lines with CR alone
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	found := findHeader(text, expected)
	return &Sheet{Header: withoutPadding(found.cells), Line: found.number, Separator: found.separator, body: text[found.end:]}
}

// Rows yields the rows that hold anything, less any that repeat the header, as in files that were
// joined. A row that comes with an error has only its Line. None follows a mistake in quotes, after which
// it is not clear where rows begin.
func (s *Sheet) Rows() iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for reader := newReader(s.body, s.Separator); ; {
			cells, err := reader.Read()
			if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
				yield(Row{Line: s.Line + syntax.StartLine}, fmt.Errorf(`%w: put the whole cell in quotes, and write "" for a quote within it`, syntax.Err))
			}
			if err != nil {
				return
			}
			line, _ := reader.FieldPos(0)
			row, used := Row{Line: s.Line + line}, withoutPadding(trim(cells))
			switch width := len(s.Header); {
			case len(used) == 0, width > 1 && slices.Equal(used, s.Header):
				continue
			case len(used) > width || len(cells) < width:
				err = fmt.Errorf("the row has %d fields, and the header on line %d has %d", len(cells), s.Line, width)
			default:
				row.Cells = cells[:width]
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

func newReader(text []byte, separator rune) *csv.Reader {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma, reader.FieldsPerRecord = separator, -1
	reader.TrimLeadingSpace = separator != '\t' // it would take the tabs of empty cells for spaces
	return reader
}

// trim takes the spaces off each cell, in place.
func trim(cells []string) []string {
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
	}
	return cells
}

// withoutPadding returns cells up to the last that holds anything.
func withoutPadding(cells []string) []string {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}
