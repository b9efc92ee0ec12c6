package results

import (
	"fmt"
	"strconv"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/numbers"
)

func places(points []*allotv1.Point) (all []string) {
	for _, p := range points {
		x := numbers.Format(p.X)
		if p.X.Text != nil {
			x = strconv.Quote(p.X.GetText())
		}
		all = append(all, fmt.Sprint(x, " ", p.Y))
	}
	return all
}

func countTo(n int) (all []string) {
	for i := range n {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

func TestPointsAreTheTasksWithANumber(t *testing.T) {
	s := newSweep(t, job.Running, 8, "0.1", "1e-1", "auto", "0.1", "inf", "0.01", "0.01", "2", "3")
	for ordinal, loss := range []string{"9", "1", "5", "2", "7", "4", "6", "NaN"} {
		s.end(s.start(ordinal, 1, `{"loss": `+loss+`}`, false), job.OutcomeSucceeded, 0)
	}
	plot := expect.Value(s.table().Points("params.lr", "values.loss"))
	expect.Equal(t, "points", places(plot.Points), []string{"0.1 1", "0.1 2", "0.01 4", `"auto" 5`, "0.01 6", `"Infinity" 7`, "0.1 9"})
	expect.Equal(t, "the best task", plot.Points[0].Task.Index, 1)
	expect.Equal(t, "medians", places(plot.Medians), []string{"0.01 5", "0.1 2", `"Infinity" 7`, `"auto" 5`})
	expect.Equal(t, "of a name to come", expect.Value(s.table().Points("lr", "accuracy")).Found, 0)
}

func TestManyPointsAreThinnedByRank(t *testing.T) {
	plot := expect.Value(newSweep(t, job.Running, 0, countTo(2_998)...).table("fit").Points("lr", "task"))
	shown := places(plot.Points)
	expect.Equal(t, "found, sent and medians", []int{int(plot.Found), len(shown), len(plot.Medians)}, []int{2_998, 1_000, 0})
	expect.Equal(t, "the ends", []string{shown[0], shown[1], shown[999]}, []string{"0 0", "3 3", "2997 2997"})
}
