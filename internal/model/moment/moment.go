// Package moment reads times to come as people type them. It refuses whatever could mean two moments,
// which is why it is no library for natural language: those guess.
package moment

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
)

const day = 24 * time.Hour

var (
	clockLayouts = []string{"15:04", "15:04:05", "3:04PM", "3:04:05PM", "3PM"}
	zonedLayouts = []string{"2006-1-2T15:04Z07:00", "2006-1-2T15:04:05Z07:00", "2006-1-2T15:04Z0700", "2006-1-2T15:04:05Z0700"}
	dateLayouts  = []string{"2006-1-2", "2006/1/2", "2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006"}
	dayLayouts   = []string{"2 Jan", "2 January", "Jan 2", "January 2"}

	ordinalPattern = lazy.Regexp(`(\d)(ST|ND|RD|TH)\b`)

	errUnknown = errors.New(`is not a time: write now, +2h, "tomorrow 9:00", "fri 18:00" or "2027-01-05 09:00"`)
)

// ParseAny returns text as the first of the layouts that fits it.
func ParseAny(layouts []string, text string) (time.Time, bool) {
	for _, layout := range layouts {
		if parsed, err := time.Parse(layout, text); err == nil {
			return parsed, true
		}
	}
	return time.Time{}, false
}

// ParseClock reads a time of day in upper case, such as 18:00 or 6PM.
func ParseClock(text string) (time.Time, bool) { return ParseAny(clockLayouts, text) }

// ParseStart reads when something begins, in now's zone. A day alone stands for its start, and a time of day
// alone for today's. It refuses a time that is more than a minute past.
func ParseStart(text string, now time.Time) (time.Time, error) {
	at, err := reader{now: now, base: now}.read(text)
	if err == nil && now.Sub(at) >= time.Minute {
		err = fmt.Errorf("is %s, which is in the past", Format(at.In(now.Location())))
	}
	return at, quote(text, err)
}

// ParseEnd reads when something that begins at start ends. A day alone is included whole. A weekday or a time
// of day is the first after start.
func ParseEnd(text string, start, now time.Time) (time.Time, error) {
	at, err := reader{now: now, base: start.In(now.Location()), end: true}.read(text)
	if err == nil && !at.After(start) {
		err = fmt.Errorf("is %s, which is not after the start, %s", Format(at.In(now.Location())), Format(start.In(now.Location())))
	}
	return at, quote(text, err)
}

// Format writes a time to the minute, with its weekday and zone.
func Format(at time.Time) string { return at.Format("Mon 2006-01-02 15:04 MST") }

func quote(text string, err error) error {
	if err != nil {
		return fmt.Errorf("%q %w", text, err)
	}
	return nil
}

// reader reads one time. Until the last step, a time is what a wall clock shows, held as if in UTC.
type reader struct {
	now  time.Time
	base time.Time // gives what the text leaves unsaid
	end  bool
}

func (r reader) read(typed string) (time.Time, error) {
	text := strings.Join(strings.Fields(strings.ToUpper(strings.ReplaceAll(typed, ",", " "))), " ")
	if text == "NOW" {
		return r.now, nil
	}
	for _, prefix := range []string{"+", "NOW+", "NOW +", "IN "} {
		if rest, ok := strings.CutPrefix(text, prefix); ok {
			span, err := job.ParseDuration(strings.ToLower(strings.TrimSpace(rest)))
			if err != nil {
				return r.now, fmt.Errorf("is not a time: %w", err)
			}
			return r.now.Add(span), nil
		}
	}
	if at, ok := ParseAny(zonedLayouts, strings.ReplaceAll(strings.Replace(text, " ", "T", 1), " ", "")); ok {
		return at, nil
	}
	if rest, ok := strings.CutSuffix(text, " UTC"); ok {
		text, r.now, r.base = rest, r.now.UTC(), r.base.UTC()
	}
	text, zoneName := r.cutZoneName(text)
	wall, err := r.wall(ordinalPattern().ReplaceAllString(text, "$1"))
	if err != nil {
		return wall, err
	}
	return inZone(wall, r.now.Location(), zoneName)
}

// cutZoneName takes off the end of text a name that the local zone has in winter or in summer, as Format
// writes it. Other zones' names are left, since several zones share some of them.
func (r reader) cutZoneName(text string) (rest, name string) {
	for _, month := range []time.Month{time.January, time.July} {
		name, _ := time.Date(r.now.Year(), month, 1, 0, 0, 0, 0, r.now.Location()).Zone()
		if rest, ok := strings.CutSuffix(text, " "+name); ok {
			return rest, name
		}
	}
	return text, ""
}

func (r reader) wall(text string) (time.Time, error) {
	if date, clock, found := strings.Cut(text, "T"); found && strings.Contains(date, "-") && !strings.Contains(date, " ") {
		text = date + " " + clock
	}
	words := strings.Fields(strings.NewReplacer(" AM", "AM", " PM", "PM", "NOON", "12:00").Replace(text))
	words = slices.DeleteFunc(words, func(word string) bool { return word == "AT" || word == "ON" })
	var sinceMidnight time.Duration
	switch at := slices.IndexFunc(words, func(word string) bool { _, ok := ParseClock(word); return ok }); {
	case slices.Contains(words, "MIDNIGHT"):
		return r.now, errors.New("is ambiguous, since a day has a midnight at each end: write the day that begins then, with 0:00")
	case at >= 0:
		clock, _ := ParseClock(words[at])
		sinceMidnight, words = clock.Sub(dateOf(clock)), slices.Delete(words, at, at+1)
	case len(words) == 0:
		return r.now, errUnknown
	case r.end:
		sinceMidnight = day
	}
	date, period, err := r.date(words)
	wall := date.Add(sinceMidnight)
	if r.end && !wall.After(wallOf(r.base)) {
		wall = wall.Add(period)
	}
	return wall, err
}

// date returns the day that some words name and, if they name one that recurs, how often it does.
func (r reader) date(words []string) (date time.Time, period time.Duration, _ error) {
	text, today := strings.Join(words, " "), dateOf(r.base)
	switch text {
	case "":
		return today, day, nil
	case "TODAY":
		return dateOf(r.now), 0, nil
	case "TOMORROW":
		return dateOf(r.now).Add(day), 0, nil
	case "YESTERDAY":
		return dateOf(r.now).Add(-day), 0, nil
	}
	if date, ok := ParseAny(dateLayouts, text); ok {
		return date, 0, nil
	}
	if date, ok := ParseAny(dayLayouts, text); ok {
		date, err := withYear(date, today)
		return date, 0, err
	}
	weekday, isWeekday := parseWeekday(words[0])
	switch {
	case isWeekday && len(words) == 1:
		return today.AddDate(0, 0, int(7+weekday-today.Weekday())%7), 7 * day, nil
	case isWeekday:
		date, _, err := r.date(words[1:])
		if err == nil && date.Weekday() != weekday {
			err = fmt.Errorf("names two days: %s is a %s", date.Format(time.DateOnly), date.Weekday())
		}
		return date, 0, err
	case words[0] == "NEXT":
		return date, 0, errors.New("is ambiguous, since people differ on which is the next: write the weekday alone, or a date such as 2027-01-05")
	case len(words) == 1 && strings.ContainsAny(text, "/.") && strings.Trim(text, "0123456789/.") == "":
		return date, 0, errors.New(`is ambiguous, since either the day or the month may come first: write 2027-01-05 or "5 jan"`)
	}
	return date, 0, errUnknown
}

// withYear gives a date the first year in which it has not gone by over a month ago. So one that has just
// gone by is past, and not a year off.
func withYear(date, today time.Time) (time.Time, error) {
	in := func(year int) time.Time { return time.Date(year, date.Month(), date.Day(), 0, 0, 0, 0, time.UTC) }
	found := in(today.Year() - 1)
	for today.Sub(found) > 31*day {
		found = in(found.Year() + 1)
	}
	if found.Day() != date.Day() {
		return found, errors.New("needs a year")
	}
	return found, nil
}

func parseWeekday(word string) (time.Weekday, bool) {
	for weekday := range time.Weekday(7) {
		if len(word) >= 3 && strings.HasPrefix(strings.ToUpper(weekday.String()), word) {
			return weekday, true
		}
	}
	return 0, false
}

func wallOf(at time.Time) time.Time {
	_, offset := at.Zone()
	return at.UTC().Add(time.Duration(offset) * time.Second)
}

func dateOf(at time.Time) time.Time { return wallOf(at).Truncate(day) }

// inZone returns the one moment at which the zone's clocks show a time, under the given name if there is one.
func inZone(wall time.Time, zone *time.Location, name string) (time.Time, error) {
	var found []time.Time
	for _, near := range []time.Time{wall.Add(-day), wall.Add(day)} {
		_, offset := near.In(zone).Zone()
		if at := wall.Add(-time.Duration(offset) * time.Second).In(zone); wallOf(at).Equal(wall) {
			found = append(found, at)
		}
	}
	switch named := slices.IndexFunc(found, func(at time.Time) bool { return at.Format("MST") == name }); {
	case len(found) == 0:
		return wall, errors.New("does not exist here, since the clocks skip it: choose another time")
	case named >= 0:
		return found[named], nil
	case name != "":
		return wall, fmt.Errorf("is ambiguous, since the clocks here show %s on that day", found[0].Format("MST"))
	case !found[0].Equal(found[len(found)-1]):
		return wall, fmt.Errorf("is ambiguous, since the clocks show it twice: write %s or %s", found[0].Format(time.RFC3339), found[1].Format(time.RFC3339))
	}
	return found[0], nil
}
