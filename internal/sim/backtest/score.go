package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/sim/play"
)

// score is how one method did on the trials for which it made a guess.
type score struct {
	errors, widths             report.Samples
	guesses                    int
	near                       int // within a factor of two
	early, within, late, loose int // by when the job started; loose counts the ranges with no end
}

func scoreOf(method int, trials []*trial) (s score) {
	for _, t := range trials {
		g := t.guesses[method]
		if !g.made {
			continue
		}
		s.guesses++
		s.errors.Add((g.likely - t.wait).Abs())
		if g.likely <= 2*t.wait && t.wait <= 2*g.likely {
			s.near++
		}
		switch {
		case t.wait < g.least:
			s.early++
		case t.wait > g.most:
			s.late++
		default:
			s.within++
		}
		if g.most == play.Never {
			s.loose++
		} else {
			s.widths.Add(g.most - g.least)
		}
	}
	return s
}

// writeScores prints a row for each method. It leaves out the jobs that never started.
func writeScores(out io.Writer, sampled []*trial) error {
	trials := slices.DeleteFunc(slices.Clone(sampled), func(t *trial) bool { return t.wait == play.Never })
	var waits report.Samples
	for _, t := range trials {
		waits.Add(t.wait)
	}
	show := func(d time.Duration) string { return report.Duration(d.Round(time.Second)) }
	spread := waits.Spread()
	fmt.Fprintf(out, "Of %d jobs sampled, %d started. Their median wait was %s, and their mean %s.\n\n", len(sampled), len(trials), show(spread.Median), show(spread.Mean))
	table := report.NewTable(out)
	table.Row("METHOD", "ESTIMATES", "MEDIAN ERROR", "MEAN ERROR", "WITHIN 2X", "IN RANGE", "EARLIER", "LATER", "OPEN RANGES", "MEDIAN WIDTH")
	for method, name := range methods {
		s := scoreOf(method, trials)
		part := func(n int) string { return fmt.Sprintf("%.1f%%", 100*float64(n)/float64(max(s.guesses, 1))) }
		errors := s.errors.Spread()
		table.Row(name, strconv.Itoa(s.guesses), show(errors.Median), show(errors.Mean),
			part(s.near), part(s.within), part(s.early), part(s.late), part(s.loose), show(s.widths.Spread().Median))
	}
	return table.Flush()
}
