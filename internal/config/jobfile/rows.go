package jobfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/base/sheet"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// readRows returns the columns of each_row, which names a CSV file or lists the rows itself. It needs the
// stage's command, whose placeholders tell the header from a title.
func (s *StageDraft) readRows(v yamlkeys.Value) []job.Axis {
	if v.Node.Kind == yaml.SequenceNode {
		return readListedRows(v)
	}
	name, text, ok := s.reader.sweepFile(v)
	if !ok {
		return nil
	}
	if bytes.IndexByte(text, 0) >= 0 {
		v.Fail(fmt.Errorf("%s is not a text file: save it as CSV in UTF-8", name))
		return nil
	}
	table := sheet.New(text, func(cell string) bool { return s.placeholderFor(cell) != "" })
	columns := yamlkeys.Each(table.Header, func(cell string) job.Axis {
		if used := s.placeholderFor(cell); used != "" {
			return job.Axis{Name: used}
		}
		return job.Axis{Name: underscored(cell)}
	})
	before := v.Source.Failures
	for row, err := range table.Rows() {
		if isTotal(row.Cells) {
			err = errors.New("this looks like a row of totals, which would run as a task: remove it, or fill its empty cells")
		}
		for i, cell := range row.Cells {
			if columns[i].Name != "" { // one without a name is a margin, or the row numbers that pandas and R write
				columns[i].Values = append(columns[i].Values, cell)
				err = errors.Join(err, checkCell(cell, table.Separator))
			}
		}
		if err != nil {
			v.Fail(fmt.Errorf("%s:%d: %w", name, row.Line, err))
		}
		if v.Source.Full() {
			break
		}
	}
	columns = slices.DeleteFunc(columns, func(column job.Axis) bool { return len(column.Values) == 0 })
	if len(columns) == 0 && v.Source.Failures == before {
		v.Fail(fmt.Errorf("%s has no rows below a header, so there would be no tasks", name))
	}
	return columns
}

// isTotal reports whether a row is what a spreadsheet puts below a table: the word Total, and cells for only
// some of the columns.
func isTotal(cells []string) bool {
	first := slices.IndexFunc(cells, func(cell string) bool { return cell != "" })
	return first >= 0 && strings.EqualFold(strings.TrimSuffix(cells[first], ":"), "total") && slices.Contains(cells, "")
}

func underscored(name string) string { return strings.Join(strings.Fields(name), "_") }

// placeholderFor returns the placeholder of s that a column's name stands for, or "". So the column
// "Batch Size" is {batch_size} to a stage that writes it so.
func (s *StageDraft) placeholderFor(cell string) string {
	name := underscored(cell)
	lower := strings.ToLower(name)
	for _, spelling := range []string{name, lower, strings.ReplaceAll(lower, "-", "_"), strings.ReplaceAll(lower, "_", "-"), strings.ToUpper(name)} {
		if spelling != "" && spelling != job.IndexParam && s.Mentions(spelling) {
			return spelling
		}
	}
	return ""
}

var decimalComma = lazy.Regexp(`^[+-]?\d+,\d+([eE][+-]?\d+)?$`)

// checkCell refuses a value that its task would get otherwise than its spreadsheet showed it.
func checkCell(cell string, separator rune) error {
	switch {
	case !utf8.ValidString(cell):
		return fmt.Errorf("%q is not UTF-8: save the file as CSV in UTF-8", cell)
	case separator != ',' && decimalComma().MatchString(cell):
		return fmt.Errorf("%s may be a number with a decimal comma: write %s or, to keep the comma, save the file with commas between the columns",
			cell, strings.Replace(cell, ",", ".", 1))
	}
	return nil
}

// readListedRows reads a list of mappings, which all have the names of the first.
func readListedRows(list yamlkeys.Value) (columns []job.Axis) {
	before, positions := list.Source.Failures, map[string]int{}
	for i, row := range list.List() {
		cells := row.Entries()
		for _, cell := range cells {
			if i == 0 {
				positions[cell.Key], columns = len(columns), append(columns, job.Axis{Name: cell.Key})
			}
			if at, known := positions[cell.Key]; known {
				columns[at].Values = append(columns[at].Values, cell.Verbatim())
			} else {
				cell.Failf("each_row: the first row has no %s", cell.Key)
			}
		}
		if len(cells) < len(columns) {
			row.Failf("each_row: this row has fewer values than the first")
		}
	}
	if len(columns) == 0 && list.Source.Failures == before {
		list.Failf("each_row is empty: name a CSV file, or write, say, [{lr: 0.1}, {lr: 0.01}]")
	}
	return columns
}
