package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/job"
)

// parseMoment reads a time, or a span before now. A day or a month stands for its
// start or, if end is set, for its end. A time without a zone is in that of now.
func parseMoment(text string, now time.Time, end bool) (time.Time, error) {
	written := strings.ToUpper(strings.Join(strings.Fields(text), "T"))
	switch written {
	case "NOW":
		return now, nil
	case "TODAY":
		written = now.Format(time.DateOnly)
	case "YESTERDAY":
		written = now.AddDate(0, 0, -1).Format(time.DateOnly)
	}
	for _, form := range []struct {
		layout, before string
		months, days   int
	}{
		{layout: "2006-1", months: 1},
		{layout: "2006-1-2", days: 1},
		{layout: "2006-1-2T15:04"},
		{layout: "2006-1-2T15:04:05"},
		{layout: "2006-1-2T15:04Z07:00"},
		{layout: "2006-1-2T15:04:05Z07:00"},
		{layout: "2006-1-2T15:04", before: now.Format("2006-1-2T")},
		{layout: "2006-1-2T15:04:05", before: now.Format("2006-1-2T")},
	} {
		if moment, err := time.ParseInLocation(form.layout, form.before+written, now.Location()); err == nil && end {
			return moment.AddDate(0, form.months, form.days), nil
		} else if err == nil {
			return moment, nil
		}
	}
	span, err := job.ParseDuration(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "ago"))
	if err != nil {
		return now, fmt.Errorf("%q is not a time: write a span such as 7d or 12h, today, yesterday, 2025-03, 2025-03-14, 2025-03-14T09:30 or 09:30", text)
	}
	return now.Add(-span), nil
}
