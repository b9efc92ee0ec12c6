package sched

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/state"
)

// Snapshot returns the records as they stand, from which Restore makes a second scheduler. That may be
// played forward on another goroutine, since the two share only what never changes. Call it after Ready.
func (s *Scheduler) Snapshot() state.Stored {
	stored := state.Stored{LastJob: s.lastJob, LastAttempt: s.lastAttempt, LastBooking: s.bookings.last}
	for _, n := range slices.SortedFunc(maps.Values(s.nodes), compareSeq) {
		stored.Nodes = append(stored.Nodes, n.NodeRecord)
	}
	for _, j := range inOrder(s.jobs) {
		js := state.StoredJob{JobRecord: j.JobRecord}
		for _, st := range j.stages {
			js.Stages = append(js.Stages, st.StageRecord)
			for _, t := range inOrder(st.tasks) {
				js.Tasks = append(js.Tasks, t.TaskRecord)
			}
			for _, a := range st.running {
				js.Attempts = append(js.Attempts, a.AttemptRecord)
			}
			for _, d := range st.demands() {
				for _, h := range d.holds {
					stored.Holds = append(stored.Holds, h.HoldRecord)
				}
			}
		}
		slices.SortFunc(js.Attempts, func(a, b state.AttemptRecord) int { return cmp.Compare(a.ID, b.ID) })
		stored.Jobs = append(stored.Jobs, js)
	}
	slices.SortFunc(stored.Holds, func(a, b state.HoldRecord) int { return cmp.Compare(a.ID, b.ID) })
	for _, b := range inOrder(s.bookings.byID) {
		stored.Bookings = append(stored.Bookings, b.BookingRecord)
	}
	for _, acct := range s.history.inOrder() {
		present := *acct
		s.decay(&present, s.history.refreshed)
		stored.Usage = append(stored.Usage, present.UsageRecord)
	}
	return stored
}

// Config returns the settings in force.
func (s *Scheduler) Config() Config { return s.cfg }
