package view

import (
	"fmt"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
)

// Estimate is when the next of some waiting tasks is likely to start, or why that cannot be said.
type Estimate struct {
	Start    *time.Time `json:"start"`
	Earliest *time.Time `json:"earliest"`
	Latest   *time.Time `json:"latest"` // nil too if the range has no known end
	Lack     string     `json:"lack,omitempty"`
}

func newEstimate(e *allotv1.Estimate) *Estimate {
	if e == nil {
		return nil
	}
	v := &Estimate{Lack: e.GetLack()}
	if v.Lack == "" {
		v.Start, v.Earliest = new(e.GetStartTime().AsTime()), new(e.GetEarliestTime().AsTime())
	}
	if e.GetLatestTime() != nil {
		v.Latest = new(e.GetLatestTime().AsTime())
	}
	return v
}

// EstimateLine returns the line that follows a wait's own, or nothing if it has no estimate.
func (w Wait) EstimateLine(now time.Time) string {
	e, subject := w.Estimate, "likely"
	switch {
	case e == nil:
		return ""
	case e.Lack != "":
		return "  no estimate of the start: " + e.Lack + "\n"
	case w.Tasks > 1:
		subject = "the next is likely"
	}
	start, earliest, latest := roughly(e.Start.Sub(now)), roughly(e.Earliest.Sub(now)), "much later"
	if e.Latest != nil {
		latest = roughly(e.Latest.Sub(now))
	}
	if earliest == latest {
		return fmt.Sprintf("  %s to start in about %s\n", subject, start)
	}
	return fmt.Sprintf("  %s to start in about %s (%s to %s)\n", subject, start, earliest, latest)
}

// roughly formats a wait to about two figures.
func roughly(wait time.Duration) string {
	step := time.Second
	for _, coarser := range []time.Duration{10 * time.Second, time.Minute, 10 * time.Minute, time.Hour} {
		if wait >= 6*coarser {
			step = coarser
		}
	}
	return job.FormatDuration(max(wait.Round(step), time.Second))
}
