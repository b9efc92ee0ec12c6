package history

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
)

// Group says whose use a Sum is. A field is empty if the sum is of all.
type Group struct{ User, Queue string }

// Sum is what some jobs were given within a period.
type Sum struct {
	Group

	Jobs, Attempts     int
	GPUHours, CPUHours float64
	Waits              report.Samples
}

// Usage is the Visitor that sums use.
type Usage struct {
	period  Period
	groupOf func(Group) Group
	total   *Sum
	sums    map[Group]*Sum

	job     *Job
	counted bool              // the job has been counted in its sums
	lastEnd []time.Time       // for each stage, the latest end of its attempts so far
	ready   map[int]time.Time // caches readyAt for the stages that have started
}

// NewUsage returns a Usage that has a sum for each result of groupOf.
func NewUsage(period Period, groupOf func(Group) Group) *Usage {
	return &Usage{period: period, groupOf: groupOf, total: newSum(Group{}), sums: map[Group]*Sum{}}
}

func newSum(group Group) *Sum { return &Sum{Group: group, Waits: report.Samples{Coarse: true}} }

// Total returns the sum of all groups.
func (u *Usage) Total() *Sum { return u.total }

// Sums returns those of the groups that ran anything, by user and then by queue.
func (u *Usage) Sums() []*Sum {
	return slices.SortedFunc(maps.Values(u.sums), func(a, b *Sum) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Queue, b.Queue))
	})
}

// Begin implements Visitor.
func (u *Usage) Begin(j *Job) {
	u.job, u.counted, u.lastEnd, u.ready = j, false, make([]time.Time, len(j.Spec.Stages)), map[int]time.Time{}
}

// End implements Visitor.
func (*Usage) End() error { return nil }

// Attempt implements Visitor.
func (u *Usage) Attempt(a *state.AttemptRecord) {
	u.lastEnd[a.Stage] = later(u.lastEnd[a.Stage], a.Ended)
	from := later(a.Started, u.period.Since)
	hours, began := min(a.Ended.Sub(from), u.period.Until.Sub(from)).Hours(), u.period.holds(a.Started)
	if hours <= 0 && !began {
		return
	}
	var gpus resource.Amount
	for _, grant := range a.Devices {
		if grant.Name == resource.GPU {
			gpus += grant.Amount
		}
	}
	group, stage := u.groupOf(Group{u.job.Owner.Name, u.job.Queue}), &u.job.Spec.Stages[a.Stage]
	if u.sums[group] == nil {
		u.sums[group] = newSum(group)
	}
	cpus := stage.RoleOf(a.Ordinal).Resources.CPUs
	waited := began && a.Number == 1 && (!stage.Gang || a.Ordinal == 0) && !u.job.Released.IsZero()
	for _, sum := range []*Sum{u.total, u.sums[group]} {
		if !u.counted {
			sum.Jobs++
		}
		sum.Attempts++
		sum.GPUHours += gpus.Float() * max(hours, 0)
		sum.CPUHours += cpus.Float() * max(hours, 0)
		if waited {
			sum.Waits.Add(u.waitOf(a))
		}
	}
	u.counted = true
}

// waitOf returns how long a task waited for its first attempt. The time for which its job had ended,
// before a retry, is no wait.
func (u *Usage) waitOf(a *state.AttemptRecord) time.Duration {
	ready := u.readyAt(a.Stage)
	if !a.Started.Before(u.job.Retried) {
		ready = later(ready, u.job.Retried)
	}
	return max(a.Started.Sub(ready), 0)
}

// readyAt returns when a stage that has started had nothing left to wait for but
// room. All attempts of the stages that it comes after have been seen by then.
func (u *Usage) readyAt(stage int) time.Time {
	ready, known := u.ready[stage]
	if !known {
		ready = u.job.Released
		for _, name := range u.job.Spec.Stages[stage].After {
			ready = later(ready, u.lastEnd[u.job.Spec.StageIndex(name)])
		}
		u.ready[stage] = ready
	}
	return ready
}
