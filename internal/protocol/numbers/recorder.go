package numbers

import (
	"bytes"
	"fmt"
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/wire"
)

// maxWarnings bounds the warnings about one attempt's reports, which may all have the same fault.
const maxWarnings = 3

// Recorder keeps the last value and a thinned series of each name that one attempt reports. Its size
// does not grow with the number of reports.
type Recorder struct {
	warn func(string)

	tracks []*track // in the order of their first reports
	byName map[string]*track

	stepped         bool // a step has been reported
	firstStep, step float64

	lines      int
	faults     int
	firstFault string
}

// track is what is kept of one name.
type track struct {
	last *allotv1.Value

	points  []point // every stride-th of its numbers, from the first on
	stride  int
	count   int // of its numbers
	latest  point
	stepped bool // its points have the task's steps, and not their own count
}

type point struct{ step, number float64 }

// NewRecorder returns a Recorder that calls warn for the first few things that it skips.
func NewRecorder(warn func(string)) *Recorder {
	return &Recorder{warn: warn, byName: map[string]*track{}}
}

// Add takes in the next line of a report file, and skips whatever is wrong in it.
func (r *Recorder) Add(line []byte) {
	r.lines++
	reports, err := parseLine(line)
	if err != nil {
		r.Skip(fmt.Sprintf("line %d of $ALLOT_REPORT was skipped: %v", r.lines, err))
	}
	r.record(reports)
}

// AddUnended takes in the start of a line if that is a whole report, and says whether it was.
func (r *Recorder) AddUnended(start []byte) bool {
	if !bytes.HasSuffix(start, []byte("}")) {
		return false
	}
	reports, err := parseLine(start)
	if err != nil {
		return false
	}
	r.lines++ // for any warning; the line is counted for good when its end comes
	r.record(reports)
	r.lines--
	return true
}

func (r *Recorder) record(reports []report) {
	for _, report := range reports {
		for _, value := range report.values {
			if value.Name == StepName && value.Text == nil && Finite(value.Number) {
				r.takeStep(value.Number)
			}
		}
		for _, value := range report.values {
			if !r.keep(value) && report.skipped == nil {
				report.skipped = fmt.Errorf("%q is beyond the limit of %d names", value.Name, MaxNames)
			}
		}
		if report.skipped != nil {
			r.Skip(fmt.Sprintf("a value in line %d of $ALLOT_REPORT was skipped: %v", r.lines, report.skipped))
		}
	}
}

func (r *Recorder) takeStep(step float64) {
	if !r.stepped {
		r.stepped, r.firstStep = true, step
	}
	r.step = step
}

// keep records a value, unless its name is one too many.
func (r *Recorder) keep(value *allotv1.Value) bool {
	t := r.byName[value.Name]
	if t == nil {
		if len(r.tracks) == MaxNames {
			return false
		}
		t = &track{stride: 1}
		r.byName[value.Name], r.tracks = t, append(r.tracks, t)
	}
	t.last = value
	if value.Text != nil || value.Name == StepName {
		return true
	}
	if !r.stepped {
		t.add(point{float64(t.count + 1), value.Number})
		return true
	}
	if !t.stepped { // what came before the first step belongs to it
		t.stepped = true
		for i := range t.points {
			t.points[i].step = r.firstStep
		}
	}
	t.add(point{r.step, value.Number})
	return true
}

// add keeps fewer than MaxPoints points, which leaves room for the latest. When there are that many, every
// other one goes.
func (t *track) add(p point) {
	if t.count%t.stride == 0 {
		t.points = append(t.points, p)
	}
	t.latest = p
	t.count++
	if len(t.points) == MaxPoints {
		for i := range MaxPoints / 2 {
			t.points[i] = t.points[2*i]
		}
		t.points, t.stride = t.points[:MaxPoints/2], 2*t.stride
	}
}

// Skip notes that something was left out.
func (r *Recorder) Skip(sentence string) {
	r.faults++
	switch {
	case r.faults == 1:
		r.firstFault = sentence
	case r.faults == maxWarnings:
		sentence += "; any further faults are only counted"
	case r.faults > maxWarnings:
		return
	}
	r.warn(sentence)
}

// Last returns each name's last value. Later lines do not change the result.
func (r *Recorder) Last() *wire.LastValues {
	last := &wire.LastValues{Note: r.firstFault}
	if r.faults > 1 {
		last.Note += fmt.Sprintf(" (and %d more)", r.faults-1)
	}
	for _, t := range r.tracks {
		last.Values = append(last.Values, t.last)
	}
	return last
}

// History returns the series of each name that has had a number. Later lines do not change the result.
func (r *Recorder) History() *wire.History {
	history := new(wire.History)
	for _, t := range r.tracks {
		if t.count == 0 {
			continue
		}
		points := t.points
		if (t.count-1)%t.stride != 0 {
			points = append(slices.Clip(points), t.latest)
		}
		series := &allotv1.Series{Name: t.last.Name, Counted: !t.stepped}
		for _, p := range points {
			series.Steps, series.Numbers = append(series.Steps, p.step), append(series.Numbers, p.number)
		}
		history.Series = append(history.Series, series)
	}
	return history
}
