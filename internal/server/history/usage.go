package history

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/server/store"
)

// Group says whose use a Sum is. A field is empty if the sum is of all.
type Group struct {
	User, Queue string
	Day         time.Time // its start, in UTC
}

// Sum is what some jobs were given within a period.
type Sum struct {
	Group

	Jobs, Attempts int
	store.Hours
	Waits report.Samples

	// These are the latest that have been counted.
	lastJob     job.ID
	lastAttempt job.AttemptID
}

// Usage is the Visitor that sums use.
type Usage struct {
	// UseSoFar, if set, gives what a running attempt has used, which is not stored yet.
	UseSoFar func(job.AttemptID) job.Use

	period  Period
	groupOf func(Group) Group
	total   *Sum
	sums    map[Group]*Sum

	job     *Job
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

// Sums returns those of the groups that ran anything, by day, user and queue.
func (u *Usage) Sums() []*Sum {
	return slices.SortedFunc(maps.Values(u.sums), func(a, b *Sum) int {
		return cmp.Or(a.Day.Compare(b.Day), cmp.Compare(a.User, b.User), cmp.Compare(a.Queue, b.Queue))
	})
}

// Begin implements Visitor.
func (u *Usage) Begin(j *Job) {
	u.job, u.lastEnd, u.ready = j, make([]time.Time, len(j.Spec.Stages)), map[int]time.Time{}
}

// End implements Visitor.
func (*Usage) End() error { return nil }

// Attempt implements Visitor.
func (u *Usage) Attempt(a *state.AttemptRecord) {
	u.lastEnd[a.Stage] = later(u.lastEnd[a.Stage], a.Ended)
	from, until, began := later(a.Started, u.period.Since), earlier(a.Ended, u.period.Until), u.period.holds(a.Started)
	if !until.After(from) && !began {
		return
	}
	if a.Outcome == job.OutcomeRunning && u.UseSoFar != nil {
		a.Use = u.UseSoFar(a.ID)
	}
	stage := &u.job.Spec.Stages[a.Stage]
	cpus := stage.RoleOf(a.Ordinal).Resources.CPUs
	waited := began && a.Number == 1 && (!stage.Gang || a.Ordinal == 0) && !u.job.Released.IsZero()
	for start, end := range store.ByDay(from, until) {
		for _, sum := range u.sumsOf(u.job.Owner.Name, u.job.Queue, start) {
			if sum.lastJob != u.job.ID {
				sum.Jobs, sum.lastJob = sum.Jobs+1, u.job.ID
			}
			if sum.lastAttempt != a.ID {
				sum.Attempts, sum.lastAttempt = sum.Attempts+1, a.ID
			}
			sum.Add(store.HoursOf(a, cpus, end.Sub(start)), 1)
			if waited && start.Equal(from) {
				sum.Waits.Add(u.waitOf(a))
			}
		}
	}
}

// sumsOf returns the total, and the sum of the group that some use at a time belongs to.
func (u *Usage) sumsOf(user, queue string, at time.Time) [2]*Sum {
	group := u.groupOf(Group{user, queue, at.UTC().Truncate(store.Day)})
	if u.sums[group] == nil {
		u.sums[group] = newSum(group)
	}
	return [2]*Sum{u.total, u.sums[group]}
}

// AddRemoved adds the daily sums of the jobs that have been removed. A sum that lies only partly in the
// period counts in proportion, and makes the result an estimate.
func (u *Usage) AddRemoved(r store.Reader) (estimated bool, _ error) {
	err := r.EachDailySum(u.period.Since, u.period.Until, func(day store.DailySum) {
		within, whole := earlier(day.Until, u.period.Until).Sub(later(day.From, u.period.Since)), day.Until.Sub(day.From)
		if within <= 0 && !u.period.holds(day.From) {
			return
		}
		fraction := 1.0
		if within < whole {
			fraction, estimated = float64(within)/float64(whole), true
		}
		for _, sum := range u.sumsOf(day.User, day.Queue, day.From) {
			sum.Jobs += int(math.Round(float64(day.Jobs) * fraction))
			sum.Attempts += int(math.Round(float64(day.Attempts) * fraction))
			sum.Add(day.Hours, fraction)
		}
	})
	return estimated, err
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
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
