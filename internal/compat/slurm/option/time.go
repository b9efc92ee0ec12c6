package option

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/moment"
)

const day = 24 * time.Hour

// ParseLimit reads a time limit: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. It returns zero for none. Slurm
// would round it up to a whole minute, and so does this.
func ParseLimit(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if slices.Contains([]string{"-1", "infinite", "unlimited"}, strings.ToLower(text)) {
		return 0, nil
	}
	days, clock, hasDays := strings.Cut(text, "-")
	fields := strings.Split(text, ":")
	units := []time.Duration{time.Hour, time.Minute, time.Second}
	switch {
	case hasDays && clock == "":
		fields, units = []string{days}, []time.Duration{day}
	case hasDays:
		fields, units = append([]string{days}, strings.Split(clock, ":")...), append([]time.Duration{day}, units...)
	case len(fields) < len(units):
		units = units[1:]
	}
	var limit time.Duration
	for i, field := range fields {
		n, err := strconv.ParseUint(field, 10, 32)
		if err != nil || i >= len(units) {
			return 0, fmt.Errorf("%q is not a time limit: write MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS", text)
		}
		if time.Duration(n) > (job.MaxDuration-limit)/units[i] {
			return 0, fmt.Errorf("%s is more than the longest time limit, %s", text, job.FormatDuration(job.MaxDuration))
		}
		limit += time.Duration(n) * units[i]
	}
	return min((limit + time.Minute - 1).Truncate(time.Minute), job.MaxDuration), nil
}

// ParseFuture reads a moment as ParsePast does, but a time of day or a date that leaves the rest unsaid
// is its next occurrence.
func ParseFuture(text string, now time.Time) (time.Time, error) { return parseMoment(text, now, true) }

// ParsePast reads a date, a time of day or both, a word such as today or noon, or now with an offset
// such as -2hours. What it leaves unsaid is taken from now, as is the time zone.
func ParsePast(text string, now time.Time) (time.Time, error) { return parseMoment(text, now, false) }

var (
	namedMoments = strings.NewReplacer("MIDNIGHT", "00:00", "ELEVENSES", "11:00", "NOON", "12:00", "FIKA", "15:00", "TEATIME", "16:00", " AM", "AM", " PM", "PM")
	dateLayouts  = []string{"2006-1-2", "1/2/06", "1.2.06", "010206", "1/2/2006", "1/2", "1.2", "0102"}
)

func parseMoment(typed string, now time.Time, future bool) (time.Time, error) {
	invalid := fmt.Errorf("%q is not a time such as 2030-01-20T16:00, 16:00, tomorrow or now+1hour", typed)
	text := strings.ToUpper(strings.TrimSpace(typed))
	if offset, ok := strings.CutPrefix(text, "NOW"); ok {
		if offset, ok := parseOffset(offset); ok {
			return now.Add(offset), nil
		}
		return time.Time{}, invalid
	}
	text = strings.NewReplacer("TODAY", now.Format(time.DateOnly), "TOMORROW", now.AddDate(0, 0, 1).Format(time.DateOnly)).Replace(text)
	text = namedMoments.Replace(text)

	if clock, ok := moment.ParseClock(text); ok {
		at := combine(now, clock, now.Location())
		if future && at.Before(now) {
			at = at.AddDate(0, 0, 1)
		}
		return at, nil
	}
	date, ok := moment.ParseAny(dateLayouts, text)
	var clock time.Time
	if at := strings.LastIndexAny(text, "T -"); !ok && at >= 0 {
		var hasClock bool
		date, ok = moment.ParseAny(dateLayouts, text[:at])
		clock, hasClock = moment.ParseClock(text[at+1:])
		ok = ok && hasClock
	}
	if !ok {
		return time.Time{}, invalid
	}
	if date.Year() == 0 {
		date = date.AddDate(now.Year(), 0, 0)
		if future && date.YearDay() < now.YearDay() {
			date = date.AddDate(1, 0, 0)
		}
	}
	return combine(date, clock, now.Location()), nil
}

func combine(date, clock time.Time, zone *time.Location) time.Time {
	return time.Date(date.Year(), date.Month(), date.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, zone)
}

// parseOffset reads what follows NOW: nothing, or a sign, a count and a unit that defaults to seconds.
func parseOffset(text string) (time.Duration, bool) {
	text = strings.ReplaceAll(text, " ", "")
	if text == "" {
		return 0, true
	}
	count := strings.TrimRight(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
	unit := map[string]time.Duration{
		"": time.Second, "SECOND": time.Second, "MINUTE": time.Minute, "HOUR": time.Hour, "DAY": day, "WEEK": 7 * day,
	}[strings.TrimSuffix(text[len(count):], "S")]
	n, err := strconv.ParseInt(count, 10, 32)
	const longest = 100 * 365 * day
	ok := err == nil && unit != 0 && (text[0] == '+' || text[0] == '-') && time.Duration(max(n, -n)) <= longest/unit
	return time.Duration(n) * unit, ok
}
