package moment

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

// wednesday returns 2026-12-30 14:05:20 in Berlin.
func wednesday(tb testing.TB) time.Time {
	zone, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		tb.Fatal(err)
	}
	return time.Date(2026, time.December, 30, 14, 5, 20, 0, zone)
}

func expectTime(t *testing.T, text string, at time.Time, err error, want string) {
	t.Helper()
	got := at.In(wednesday(t).Location()).Format(time.DateTime)
	if err != nil {
		got = err.Error()
	}
	if !strings.Contains(got, want) || (err == nil) != strings.HasPrefix(want, "20") {
		t.Errorf("%q: got %s, want %s", text, got, want)
	}
}

func TestParseStart(t *testing.T) {
	for text, want := range map[string]string{
		" Now ": "2026-12-30 14:05:20", "+2h": "2026-12-30 16:05:20", "now + 1d": "2026-12-31 14:05:20", "in 1h 30m": "2026-12-30 15:35:20",
		"14:05": "2026-12-30 14:05:00", "6 pm": "2026-12-30 18:00:00", "tomorrow": "2026-12-31 00:00:00", "noon tomorrow": "2026-12-31 12:00:00",
		"tomorrow 9:00": "2026-12-31 09:00:00", "Fri 18:00": "2027-01-01 18:00:00", "on tuesday, at 9am": "2027-01-05 09:00:00",
		"wed 15:00": "2026-12-30 15:00:00", "2027-01-05 09:00": "2027-01-05 09:00:00", "2027-1-5t9:00": "2027-01-05 09:00:00",
		"2027-01-05T09:00:00Z": "2027-01-05 10:00:00", "2027-01-05 09:00-05:00": "2027-01-05 15:00:00", "tomorrow 9:00 utc": "2026-12-31 10:00:00",
		"5 jan": "2027-01-05 00:00:00", "August 5, 2027 9:00": "2027-08-05 09:00:00", "Tue 2027-01-05 09:00": "2027-01-05 09:00:00",
		"2027-10-31 02:30+01:00": "2027-10-31 02:30:00", "2027-01-05 09:00 +02:00": "2027-01-05 08:00:00", "jan 5th 9am": "2027-01-05 09:00:00",
		"1st August": "2027-08-01 00:00:00",

		"9:00": "in the past", "wed 9:00": "in the past", "yesterday": "in the past", "2020-01-01": "in the past", "29 dec": "in the past",
		"01/02": "day or the month", "1.2.2027 9:00": "day or the month", "next fri": "which is the next", "fri midnight": "at each end",
		"2027-03-28 02:30": "clocks skip it", "2027-10-31 02:30": "twice: write 2027-10-31T02:30:00+02:00 or", "mon 2027-01-05": "is a Tuesday",
		"": "not a time", "9": "not a time", "+2": "not a time", "2027-02-30": "not a time", "9:00 10:00": "not a time", "fri 9:00 PST": "not a time",
		"29 feb": "needs a year", "2027-07-01 9:00 CET": "show CEST on that day",
	} {
		at, err := ParseStart(text, wednesday(t))
		expectTime(t, text, at, err, want)
	}
}

func TestWhatIsPrintedCanBeTyped(t *testing.T) {
	now := wednesday(t)
	for hours := range 4 { // across the end of summer time
		want := time.Date(2027, time.October, 30, 23+hours, 30, 0, 0, time.UTC).In(now.Location())
		if got, err := ParseStart(Format(want), now); err != nil || !got.Equal(want) {
			t.Errorf("%s is %v, %v", Format(want), got, err)
		}
	}
}

func TestLastYearsLastDayIsPast(t *testing.T) {
	at, err := ParseStart("31 dec", wednesday(t).AddDate(0, 0, 3))
	expectTime(t, "31 dec", at, err, "in the past")
}

func TestParseEnd(t *testing.T) {
	now := wednesday(t)
	friday := time.Date(2027, time.January, 1, 18, 0, 0, 0, now.Location())
	for text, want := range map[string]string{
		"6:00": "2027-01-02 06:00:00", "22:00": "2027-01-01 22:00:00", "fri 9:00": "2027-01-08 09:00:00", "thu 9:00": "2027-01-07 09:00:00",
		"fri": "2027-01-02 00:00:00", "2027-01-05": "2027-01-06 00:00:00", "tomorrow": "not after the start",
	} {
		at, err := ParseEnd(text, friday, now)
		expectTime(t, text, at, err, want)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"fri 18:00", "+2h", "2027-01-05T09:00Z", "mon 5 jan 6 pm utc"} {
		f.Add(seed)
	}
	now := wednesday(f)
	f.Fuzz(func(t *testing.T, text string) {
		if start, err := ParseStart(text, now); err == nil && now.Sub(start) >= time.Minute {
			t.Errorf("%q begins at %v", text, start)
		}
		if end, err := ParseEnd(text, now, now); err == nil && !end.After(now) {
			t.Errorf("%q ends at %v", text, end)
		}
	})
}
