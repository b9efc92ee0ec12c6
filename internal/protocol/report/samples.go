package report

import (
	"maps"
	"slices"
	"time"
)

// Samples collects durations, to summarise them. The zero value keeps each one exactly.
type Samples struct {
	// Coarse rounds percentiles to three digits, so that any number of samples takes little memory. The
	// mean and the maximum stay exact.
	Coarse bool

	counts map[time.Duration]int
	count  int
	total  float64
	most   time.Duration
}

// Spread summarises Samples. Its percentiles use the nearest-rank method.
type Spread struct {
	Count                  int
	Mean, Median, P95, Max time.Duration
}

// Add takes one more sample.
func (s *Samples) Add(d time.Duration) {
	if s.counts == nil {
		s.counts = map[time.Duration]int{}
	}
	s.count, s.total, s.most = s.count+1, s.total+float64(d), max(s.most, d)
	if s.Coarse {
		unit := time.Millisecond
		for d/unit >= 1000 {
			unit *= 10
		}
		d = d.Round(unit)
	}
	s.counts[d]++
}

// Spread returns the figures of the samples so far.
func (s *Samples) Spread() Spread {
	spread := Spread{Count: s.count, Mean: time.Duration(s.total / float64(max(s.count, 1))), Max: s.most}
	below := 0
	for _, d := range slices.Sorted(maps.Keys(s.counts)) {
		if below*2 < s.count {
			spread.Median = min(d, s.most)
		}
		if below*100 < s.count*95 {
			spread.P95 = min(d, s.most)
		}
		below += s.counts[d]
	}
	return spread
}
