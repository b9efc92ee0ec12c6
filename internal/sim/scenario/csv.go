package scenario

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// row is the current row of a CSV file. Like a yamlkeys.Value, it records mistakes in src and goes on.
type row struct {
	src     *yamlkeys.Source
	columns map[string]int // by folded name
	cells   []string
	line    int
	failed  bool
}

func newCSVReader(text []byte) *csv.Reader {
	if !bytes.Contains(text, []byte("\n")) { // some spreadsheets end lines with CR alone
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	reader := csv.NewReader(bytes.NewReader(text))
	reader.FieldsPerRecord, reader.TrimLeadingSpace, reader.ReuseRecord = -1, true, true
	return reader
}

// nextRecord skips rows that hold nothing, as spreadsheets leave them.
func nextRecord(reader *csv.Reader) ([]string, error) {
	for {
		cells, err := reader.Read()
		if err != nil || slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" }) {
			return cells, err
		}
	}
}

// readHeader returns the columns' names, folded, or nothing if the first
// row is not CSV.
func readHeader(reader *csv.Reader) []string {
	cells, err := nextRecord(reader)
	if err != nil {
		return nil
	}
	return yamlkeys.Each(cells, func(cell string) string { return yamlkeys.Fold(strings.TrimSpace(cell)) })
}

// readRows calls read for each row below the header.
func readRows(src *yamlkeys.Source, text []byte, read func(*row)) {
	reader := newCSVReader(text)
	header := readHeader(reader)
	r := &row{src: src, columns: map[string]int{}}
	for i, name := range header {
		if _, repeated := r.columns[name]; repeated && name != "" {
			line, _ := reader.FieldPos(0)
			src.Failf(line, "two columns are named %s", name)
		}
		r.columns[name] = i
	}
	for !src.Full() {
		cells, err := nextRecord(reader)
		if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
			src.Failf(syntax.StartLine, "%v", syntax.Err)
			return
		} else if errors.Is(err, io.EOF) {
			if r.line == 0 {
				src.Failf(0, "there are no rows below the header")
			}
			return
		}
		r.cells, r.failed = cells, false
		r.line, _ = reader.FieldPos(0)
		if len(cells) != len(header) {
			src.Failf(r.line, "the row has %d fields, and the header %d", len(cells), len(header))
			continue
		}
		read(r)
	}
}

func (r *row) fail(err error) {
	if err != nil {
		r.failed = true
		r.src.Failf(r.line, "%v", err)
	}
}

// text returns a cell, which is empty if there is no such column.
func (r *row) text(column string) string {
	if i, ok := r.columns[yamlkeys.Fold(column)]; ok {
		return strings.TrimSpace(r.cells[i])
	}
	return ""
}

func (r *row) has(column string) bool {
	_, ok := r.columns[yamlkeys.Fold(column)]
	return ok
}

func (r *row) name(column string) string {
	name := r.text(column)
	if name == "" {
		r.fail(fmt.Errorf("%s is empty", column))
	} else if strings.EqualFold(name, "total") {
		r.fail(errors.New("a row of totals is no part of a trace: remove it"))
	}
	return name
}

func (r *row) integer(column string, most int) int {
	n, err := yamlkeys.ParseInteger(r.text(column), 0, most)
	if err != nil {
		r.fail(fmt.Errorf("%s: %w", column, err))
	}
	return n
}

func (r *row) seconds(column string) time.Duration {
	seconds, err := strconv.ParseFloat(r.text(column), 64)
	if inRange := seconds >= 0 && seconds <= job.MaxDuration.Seconds(); err != nil || !inRange {
		r.fail(fmt.Errorf("%s: %q is not a number of seconds, from 0 to 100 years", column, r.text(column)))
		return 0
	}
	return time.Duration(math.Round(seconds*1e3)) * time.Millisecond
}
