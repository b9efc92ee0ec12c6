package view

import (
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

func TestEstimateLine(t *testing.T) {
	now := time.Now()
	in := func(text string) *time.Time { return new(now.Add(expect.Value(time.ParseDuration(text)))) }
	for want, wait := range map[string]Wait{
		"":                                      {},
		"  no estimate of the start: a cause\n": {Estimate: &Estimate{Lack: "a cause"}},
		"  likely to start in about 2h10m (42m to 9h)\n":     {Estimate: &Estimate{Start: in("2h7m"), Earliest: in("41m50s"), Latest: in("8h40m")}},
		"  likely to start in about 5m (1s to much later)\n": {Estimate: &Estimate{Start: in("5m1s"), Earliest: in("-3s")}},
		"  the next is likely to start in about 1h\n":        {Tasks: 2, Estimate: &Estimate{Start: in("1h"), Earliest: in("1h"), Latest: in("1h1m")}},
	} {
		expect.Equal(t, "the line", wait.EstimateLine(now), want)
	}
}
