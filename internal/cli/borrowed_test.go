package cli

import (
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
