package scenario

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/base/sheet"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// row is the current row of a trace. Like a yamlkeys.Value, it records mistakes in src and goes on.
type row struct {
	sheet.Row

	src          *yamlkeys.Source
	columns      map[string]int // by folded name
	decimalComma bool           // the file has semicolons, as spreadsheets save it where 1,5 is a number
	failed       bool
}

// readRows calls read for each row below the header.
func readRows(src *yamlkeys.Source, table *sheet.Sheet, read func(*row)) {
	r := &row{src: src, columns: map[string]int{}, decimalComma: table.Separator == ';'}
	for i, name := range yamlkeys.Each(table.Header, yamlkeys.Fold) {
		if _, repeated := r.columns[name]; repeated && name != "" {
			src.Failf(table.Line, "two columns are named %s", name)
		}
		r.columns[name] = i
	}
	for next, err := range table.Rows() {
		if src.Full() {
			return
		}
		r.Row, r.failed = next, false
		r.fail(err)
		if err == nil {
			read(r)
		}
	}
	if r.Line == 0 {
		src.Failf(0, "there are no rows below the header")
	}
}

func (r *row) fail(err error) {
	if err != nil {
		r.failed = true
		r.src.Failf(r.Line, "%v", err)
	}
}

// text returns a cell, which is empty if there is no such column.
func (r *row) text(column string) string {
	if i, ok := r.columns[yamlkeys.Fold(column)]; ok {
		return r.Cells[i]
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

var fractionOrThousands = lazy.Regexp(`^[1-9]\d{0,2}[.,]\d{3}$`)

// number returns a cell with a decimal point in place of a decimal comma.
func (r *row) number(column string) string {
	text := r.text(column)
	if !r.decimalComma {
		return text
	}
	if fractionOrThousands().MatchString(text) {
		r.fail(fmt.Errorf("%s: in a file with semicolons, %s may be thousands or a fraction: save it with commas between the columns", column, text))
	}
	return strings.Replace(text, ",", ".", 1)
}

func (r *row) integer(column string, most int) int {
	n, err := yamlkeys.ParseInteger(r.number(column), 0, most)
	if err != nil {
		r.fail(fmt.Errorf("%s: %w", column, err))
	}
	return n
}

func (r *row) seconds(column string) time.Duration {
	seconds, err := strconv.ParseFloat(r.number(column), 64)
	if inRange := seconds >= 0 && seconds <= job.MaxDuration.Seconds(); err != nil || !inRange {
		r.fail(fmt.Errorf("%s: %q is not a number of seconds, from 0 to 100 years", column, r.text(column)))
		return 0
	}
	return time.Duration(math.Round(seconds*1e3)) * time.Millisecond
}
