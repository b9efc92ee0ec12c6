package sim

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/sim/scenario"
)

// work is how far a task has come, or the members of an elastic role that train together. It is done in
// stretches, each of which ends with an attempt or with a change of size.
type work struct {
	saved       time.Duration // the part of its runs that need not be done again
	interrupted bool          // the last stretch was cut short, so the next begins with a restart
	wasted      float64       // the GPU-hours of the last stretch that it did not save

	since time.Duration // when the present stretch got past its restart
	gpus  float64       // of the present stretch
	pace  float64       // its speed, which is 1 at full size and 0 between stretches
}

// begin starts a stretch, and returns when that will have done runs, or scenario.Never.
func (s *simulation) begin(w *work, runs time.Duration, gpus, pace float64) time.Duration {
	w.since, w.gpus, w.pace = s.now, gpus, pace
	if w.interrupted {
		w.since += s.recovery.RestartTakes
		s.result.Summary.GPUHours.Lost += w.wasted + gpus*s.recovery.RestartTakes.Hours()
	}
	left := max(runs-w.saved, 0)
	switch slowed := float64(left) / pace; {
	case runs == scenario.Never || pace < 1 && slowed > float64(job.MaxDuration):
		return scenario.Never
	case pace != 1:
		left = time.Duration(slowed)
	}
	return w.since + left
}

// end closes a stretch that has not finished the work. One that is requeued has saved all that it did, and
// any other goes back to the last of its checkpoints, which come at the given interval.
func (w *work) end(now time.Duration, requeued bool, interval time.Duration) {
	kept := max(now-w.since, 0)
	if !requeued {
		kept = kept.Truncate(interval)
	}
	w.saved += time.Duration(float64(kept) * w.pace)
	w.wasted = w.gpus * (now - w.since - kept).Hours() // below zero, this refunds the rest of a restart
	w.interrupted, w.pace = !requeued, 0
}

// team is the members of an elastic role that train together.
type team struct {
	work

	runs       time.Duration // at full size
	full       int
	memberGPUs float64
	members    []job.AttemptID
	changed    bool // in this round
	requeued   bool // that was why a member last left
}

func (s *simulation) join(t *team, id job.AttemptID) {
	t.members = append(t.members, id)
	s.noteChange(t)
}

func (s *simulation) leave(t *team, id job.AttemptID, outcome job.Outcome) {
	t.members = slices.DeleteFunc(t.members, func(member job.AttemptID) bool { return member == id })
	t.requeued = outcome == job.OutcomeRequeued
	s.noteChange(t)
}

func (s *simulation) noteChange(t *team) {
	if !t.changed {
		t.changed, s.changedTeams = true, append(s.changedTeams, t)
	}
}

// regroup has each team whose size has changed go on from its last checkpoint, at a speed in proportion to
// that size.
func (s *simulation) regroup() {
	interval := s.recovery.CheckpointEvery
	if interval == scenario.Never {
		interval = 0 // an elastic gang that never saved would be of no use
	}
	for _, t := range s.changedTeams {
		if t.pace > 0 {
			t.end(s.now, t.requeued, interval)
		}
		t.changed, t.requeued = false, false
		if size := float64(len(t.members)); size > 0 {
			at := s.begin(&t.work, t.runs, size*t.memberGPUs, size/float64(t.full))
			for _, id := range t.members {
				s.loop.MoveExit(id, at)
			}
		}
	}
	s.changedTeams = s.changedTeams[:0]
}
