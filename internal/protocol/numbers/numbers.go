// Package numbers is what tasks report: how a line of $ALLOT_REPORT is written and read (line), what is
// kept of an attempt's lines (recorder), and how a task's attempts add up (this file).
package numbers

import (
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/wire"
)

// These limit what one attempt reports.
const (
	MaxNames     = 200
	MaxNameBytes = 128
	MaxTextBytes = 256
	MaxLineBytes = 64 << 10
	// MaxPoints is the most numbers in a series.
	MaxPoints = 256
)

// MaxSeriesTasks is the most tasks whose series one call of the API returns.
const MaxSeriesTasks = 100

// StepName is the name whose number says how far a task has come. It places the others in their series.
const StepName = "step"

// maxBytes is more than the encoded size of any Numbers within the limits.
const maxBytes = 1 << 20

// Valid reports whether a worker's message is fit to be kept.
func Valid(message *wire.Numbers) bool {
	broken := func(s *allotv1.Series) bool { return len(s.Steps) == 0 || len(s.Steps) != len(s.Numbers) }
	series := message.History.GetSeries()
	return message.Last != nil && len(message.Last.Values) <= MaxNames && len(series) <= MaxNames &&
		!slices.ContainsFunc(series, broken) && proto.Size(message) <= maxBytes
}

// Overlay returns a task's values after one more attempt. A name that the attempt has not reported keeps
// its value, since a task that resumes does not repeat what it has done. It may change earlier.
func Overlay(earlier, later []*allotv1.Value) []*allotv1.Value {
	if len(earlier) == 0 {
		return later
	}
	for _, value := range later {
		if i := slices.IndexFunc(earlier, func(v *allotv1.Value) bool { return v.Name == value.Name }); i >= 0 {
			earlier[i] = value
		} else {
			earlier = append(earlier, value)
		}
	}
	return earlier
}

// Join returns each name's series over a task's attempts, which are given in order. It changes them.
func Join(attempts []*wire.History) (joined []*allotv1.Series) {
	byName := map[string]*allotv1.Series{}
	for _, attempt := range attempts {
		for _, series := range attempt.Series {
			if earlier := byName[series.Name]; earlier != nil {
				extend(earlier, series)
			} else {
				byName[series.Name], joined = series, append(joined, series)
			}
		}
	}
	for _, series := range joined {
		series.Steps, series.Numbers = thin(series.Steps), thin(series.Numbers)
	}
	return joined
}

// extend adds a later attempt's series. An attempt that went back to a checkpoint replaces the work that
// was lost. One that names no steps counts on.
func extend(series, later *allotv1.Series) {
	keep, offset := len(series.Steps), 0.0
	if later.Counted {
		offset = series.Steps[keep-1]
	} else if i := slices.IndexFunc(series.Steps, func(step float64) bool { return step >= later.Steps[0] }); i >= 0 {
		keep = i
	}
	series.Steps, series.Numbers = series.Steps[:keep], append(series.Numbers[:keep], later.Numbers...)
	for _, step := range later.Steps {
		series.Steps = append(series.Steps, offset+step)
	}
	series.Counted = series.Counted && later.Counted
}

// thin returns at most MaxPoints of the points, evenly spread from the first to the last.
func thin(points []float64) []float64 {
	if len(points) <= MaxPoints {
		return points
	}
	kept := make([]float64, MaxPoints)
	for i := range kept {
		kept[i] = points[i*(len(points)-1)/(MaxPoints-1)]
	}
	return kept
}

// Finite reports whether a number is neither NaN nor infinite.
func Finite(number float64) bool { return !math.IsNaN(number) && !math.IsInf(number, 0) }
