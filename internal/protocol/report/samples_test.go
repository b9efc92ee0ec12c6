package report

import (
	"testing"
	"time"
)

func TestCoarseSamplesStaySmall(t *testing.T) {
	samples := Samples{Coarse: true}
	for i := range 200_001 {
		samples.Add(time.Duration(i) * 1234 * time.Microsecond)
	}
	want := Spread{200_001, 123400 * time.Millisecond, 123 * time.Second, 234 * time.Second, 246800 * time.Millisecond}
	if got := samples.Spread(); got != want || len(samples.counts) > 3000 {
		t.Errorf("got %v in %d counts, want %v", got, len(samples.counts), want)
	}
}
