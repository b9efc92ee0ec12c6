package play

import (
	"cmp"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/sched"
)

// report is what a worker will say of an attempt, unless that has ended before.
type report struct {
	at      time.Duration
	attempt job.AttemptID
	idles   bool         // its GPUs fall idle, and it goes on
	how     sched.Ending // otherwise
	movable bool         // see MoveExit
}

// reports is a heap, with the earliest first.
type reports []report

func (r reports) Len() int      { return len(r) }
func (r reports) Swap(i, j int) { r[i], r[j] = r[j], r[i] }
func (r *reports) Push(x any)   { *r = append(*r, x.(report)) }

func (r reports) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(r[i].at, r[j].at), cmp.Compare(r[i].attempt, r[j].attempt)) < 0
}

func (r *reports) Pop() any {
	last := (*r)[len(*r)-1]
	*r = (*r)[:len(*r)-1]
	return last
}
