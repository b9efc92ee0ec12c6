package cli

import (
	"testing"
	"time"
)

var someTime = time.Date(2025, time.March, 14, 12, 0, 0, 0, time.FixedZone("", 3600))

func TestParseTime(t *testing.T) {
	for text, want := range map[string][2]string{
		"2025-02":                   {"02-01 00:00:00", "03-01 00:00:00"},
		" 2025-2-28 ":               {"02-28 00:00:00", "03-01 00:00:00"},
		"Today":                     {"03-14 00:00:00", "03-15 00:00:00"},
		"yesterday":                 {"03-13 00:00:00", "03-14 00:00:00"},
		"now":                       {"03-14 12:00:00"},
		"2025-03-01 9:30":           {"03-01 09:30:00"},
		"2025-03-01t09:30:05z":      {"03-01 10:30:05"},
		"2025-03-01T09:30:05-02:00": {"03-01 12:30:05"},
		"09:30":                     {"03-14 09:30:00"},
		"09:30:05":                  {"03-14 09:30:05"},
		"7d":                        {"03-07 12:00:00"},
		"1h 30m ago":                {"03-14 10:30:00"},
		"":                          {}, "7": {}, "2025": {}, "2025-02-30": {}, "01/02/2025": {}, "-1d": {},
	} {
		if want[1] == "" {
			want[1] = want[0]
		}
		var got [2]string
		for i, end := range []bool{false, true} {
			if at, err := parseTime(text, someTime, end); err == nil {
				got[i] = at.In(someTime.Location()).Format("01-02 15:04:05")
			}
		}
		if got != want {
			t.Errorf("%q begins and ends at %q, want %q", text, got, want)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"2025-03", "2025-03-01T09:30Z", "7d ago", "9:30"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		start, err := parseTime(text, someTime, false)
		end, endErr := parseTime(text, someTime, true)
		if (err == nil) != (endErr == nil) || end.Before(start) || end.Sub(start) > 31*24*time.Hour {
			t.Errorf("%q runs from %v (%v) to %v (%v)", text, start, err, end, endErr)
		}
	})
}
