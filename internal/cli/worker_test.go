package cli

import (
	"strconv"
	"testing"
	"time"
)

func TestParseUntil(t *testing.T) {
	now := time.Unix(1_000_000_000, 0)
	for _, text := range []string{"1000007200", "2h", "2001-09-09T03:46:40Z", "2001-09-09T04:46:40+01:00"} {
		if got, err := parseUntil(text, now); err != nil || !got.Equal(now.Add(2*time.Hour)) {
			t.Errorf("%s gave %v, %v", text, got, err)
		}
	}
	if _, err := parseUntil("2001-09-09T03:46:40", now); err == nil {
		t.Error("a time without a zone was accepted")
	}
}

func FuzzParseUntil(f *testing.F) {
	for _, text := range []string{"", "1000007200", "2h", "2001-09-09T03:46:40Z", "-1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		until, err := parseUntil(text, time.Unix(1_000_000_000, 0))
		if err != nil {
			return
		}
		if again, err := parseUntil(strconv.FormatInt(until.Unix(), 10), time.Time{}); err != nil || again.Unix() != until.Unix() {
			t.Errorf("%q gives %v, but its Unix seconds %v, %v", text, until, again, err)
		}
	})
}
