package sched

import (
	"fmt"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

func taskName(spec *job.Spec, a state.AttemptRecord) string {
	if len(spec.Stages) > 1 {
		return fmt.Sprintf("%d.%s.%d", a.Job, spec.Stages[a.Stage].Name, a.Index)
	}
	return fmt.Sprintf("%d.%d", a.Job, a.Index)
}

func describePlacement(placement state.Placement) string {
	words := []string{placement.Node}
	for _, g := range placement.Devices {
		words = append(words, fmt.Sprintf("%s%s=%s", g.Name, g.Address, g.Amount))
	}
	return strings.Join(words, " ")
}

// narrate tells what a Ready changes in the store, a line for each thing.
func (h *harness) narrate(ready state.Ready) string {
	var out strings.Builder
	say := func(format string, args ...any) {
		line := fmt.Sprintf("%v ", h.now.Sub(epoch)) + fmt.Sprintf(format, args...)
		out.WriteString(strings.TrimRight(line, ": ") + "\n")
	}
	specs := map[job.ID]*job.Spec{}
	for _, j := range append(inOrder(h.store.Jobs), ready.Jobs...) {
		specs[j.ID] = j.Spec
	}
	name := func(a state.AttemptRecord) string { return fmt.Sprintf("%s#%d", taskName(specs[a.Job], a), a.Number) }

	for _, a := range ready.Attempts {
		switch before, known := h.store.Attempts[a.ID]; {
		case !known:
			say("start %s on %s", name(a), describePlacement(a.Placement))
		case a.Outcome != job.OutcomeRunning && a.Note != before.Note:
			say("%s %s: %s", a.Outcome, name(a), a.Note)
		case a.Outcome != job.OutcomeRunning:
			say("%s %s", a.Outcome, name(a))
		default:
			say("stop %s within %v: %s", name(a), a.Grace, a.Note)
		}
	}
	for _, o := range ready.Orders {
		switch _, known := h.store.Attempts[o.Attempt.ID]; {
		case o.Attempt.Job == 0:
			say("stop orphan %d on %s", o.Attempt.ID, o.Attempt.Node)
		case o.Launch != nil && known:
			say("order %s port=%d time=%v", name(o.Attempt), o.Launch.Port, o.Time)
		}
	}
	for _, hold := range ready.Holds {
		if _, known := h.store.Holds[hold.ID]; !hold.Deleted && !known {
			var placements []string
			for _, placement := range hold.Placements {
				placements = append(placements, describePlacement(placement))
			}
			say("%s for job %d: %s", map[bool]string{false: "hold", true: "nomination"}[hold.Nomination], hold.Job, strings.Join(placements, ", "))
		}
	}
	for _, b := range ready.Bookings {
		var rooms []string
		for _, room := range b.Rooms {
			rooms = append(rooms, describePlacement(room))
		}
		say("booking %d %s: %s", b.ID, map[[2]bool]string{{}: "made", {true}: "closed", {false, true}: "ended"}[[2]bool{b.Closed, b.Deleted}], strings.Join(rooms, ", "))
	}
	for _, w := range ready.Idle {
		say("warn %s: idle since %v, may end at %v", name(w.Attempt), w.Since.Sub(epoch), w.Ends.Sub(epoch))
	}
	for _, answer := range ready.Answers {
		say("answer %s call %d: %v %s", name(h.store.Attempts[answer.Attempt]), answer.Call, answer.Values, answer.Failure)
	}
	for _, j := range ready.Jobs {
		if j.State.Ended() {
			say("job %d %s, exit %d: %s", j.ID, j.State, j.ExitCode, j.Note)
		}
	}
	return out.String()
}
