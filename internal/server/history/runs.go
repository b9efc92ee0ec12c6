package history

import (
	"time"

	"github.com/allot/allot/internal/model/job"
)

// maxRuns is how many times a scenario lists for one stage. No gang has more members.
const maxRuns = job.MaxGangMembers

// runs gathers how long a stage's tasks ran. Each task has a slot. In a stage of more than maxRuns
// tasks, neighbours share one.
type runs struct {
	tasks   int  // how many tasks may have started
	elastic bool // the others carry on the work of a member that is evicted or lost
	slots   []slot
}

type slot struct {
	attempts int
	worked   time.Duration // the total time of the attempts whose work was kept
	cut      time.Duration // the time of the longest of the others
}

func (r *runs) add(ordinal int, outcome job.Outcome, ran time.Duration) {
	if ordinal >= r.tasks { // it started after its job was read
		return
	}
	if r.slots == nil {
		r.slots = make([]slot, min(r.tasks, maxRuns))
	}
	s := &r.slots[ordinal*len(r.slots)/r.tasks]
	s.attempts++
	if !r.elastic && (outcome == job.OutcomeEvicted || outcome == job.OutcomeLost) {
		s.cut = max(s.cut, ran)
	} else {
		s.worked += ran
	}
}

// times returns how many tasks ran, and their times as scenario.Runs spreads them.
// With whole, a task that did not run has a time of zero.
func (r *runs) times(whole bool) (tasks int, times []time.Duration) {
	firstOf := func(slot int) int { return (slot*r.tasks + len(r.slots) - 1) / len(r.slots) }
	for i, s := range r.slots {
		if s.attempts == 0 && !whole {
			continue
		}
		if s.worked == 0 {
			s.worked = s.cut
		}
		ran := max(min(s.attempts, firstOf(i+1)-firstOf(i)), 1)
		tasks, times = tasks+ran, append(times, (s.worked/time.Duration(ran)).Round(time.Millisecond))
	}
	return tasks, times
}
