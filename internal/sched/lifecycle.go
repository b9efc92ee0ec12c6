package sched

import (
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// lifecycle is all that differs between a gang and a stage whose tasks are independent.
// The rest of the core goes through it, and does not ask which kind a stage is.
type lifecycle interface {
	// starts returns how many times the stage's demand could be served now, if resources were free.
	starts() int
	// syncReplacements opens and closes the demands of members that are replaced alone.
	// With active false, it closes them all.
	syncReplacements(active bool)
	// begin starts what one serving of d has placed.
	begin(d *demand, placements []place.Placement)
	// mayLaunch reports whether a running attempt's worker may be told to launch it yet.
	mayLaunch(a *attempt) bool
	// members returns where each member runs, by rank. Independent tasks have none.
	members() []state.Member

	// ended moves the task of an attempt that has ended to its next state. If the task
	// runs again without spending a retry, it first waits for delay.
	ended(a *attempt, delay time.Duration)
	// together returns the attempts that stand or fall with a, a included, by ordinal.
	together(a *attempt) []*attempt
	// extras returns the attempts of an elastic gang that it gives up before it is evicted whole.
	extras() []*attempt
	// evictedWith returns the attempts that stop if a is evicted, a included, by ordinal.
	evictedWith(a *attempt) []*attempt
	// evict stops those attempts, so that their tasks wait again and spend no retry.
	evict(a *attempt, note string)
	// requeue is like evict, at the user's own request.
	requeue(a *attempt, note string)
	// cancel ends one task that has not ended. The note may be empty.
	cancel(ordinal int, note string)
	// retriable returns how many tasks `allot retry` would run again, and whether those
	// include the tasks that succeeded.
	retriable() (tasks int, whole bool)

	// failsAlone reports whether the stage's other attempts go on if a fails.
	failsAlone(a *attempt) bool
	// lastFailedOn returns the node that the next start should avoid, or nil.
	lastFailedOn() *node
	// refundFailure takes back a task's last failure, for which its node has been blamed.
	refundFailure(t *task)
	// refundRetry takes back a failure that another attempt's interruption has turned out
	// to explain. It reports whether there was one.
	refundRetry() bool
}

func (s *Scheduler) newLifecycle(st *stage) lifecycle {
	if st.spec.Gang {
		st.replacements = map[int]*demand{}
		return &gang{s: s, st: st}
	}
	return &independent{s: s, st: st}
}

// tasksPerStart returns how many of a role's tasks are placed in one decision.
func tasksPerStart(spec *job.Stage, role job.Role) int {
	if spec.Gang {
		return role.Least()
	}
	return 1
}
