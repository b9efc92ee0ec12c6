package sched

import (
	"cmp"
	"fmt"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// maxBarrierRound bounds the bytes of all members' values together, since every member is sent them all.
const maxBarrierRound = 2 << 20

// Arrive brings a member to its gang's barrier. An attempt counts its calls from
// 1. A repeat of its latest call is answered again.
func (s *Scheduler) Arrive(node string, id job.AttemptID, call int, value string) {
	a, t := s.caller(node, id, call)
	if t == nil {
		return
	}
	st := a.stage
	if failure := st.barrierFault(a, value); failure != "" {
		s.leaveBarrier(st, t)
		s.answer(a, call, nil, failure)
		return
	}
	if t.Barrier.Waiting == 0 {
		st.arrived++
	}
	t.Barrier.Waiting, t.Barrier.WaitingValue = call, value
	s.markTask(t)
	if st.arrived < st.Counts.Total() {
		return
	}
	members := inOrder(st.tasks)
	for _, member := range members {
		member.Barrier = state.BarrierRecord{Passed: member.Barrier.Waiting, PassedValue: member.Barrier.WaitingValue}
		s.markTask(member)
	}
	st.arrived = 0
	values := st.passedValues()
	for _, member := range members {
		s.answer(st.running[member.Ordinal], member.Barrier.Passed, values, "")
	}
}

// Withdraw takes back a call. It is answered either way: with the values if it
// had passed, and else with those who had not arrived.
func (s *Scheduler) Withdraw(node string, id job.AttemptID, call int) {
	a, t := s.caller(node, id, call)
	if t == nil {
		return
	}
	st := a.stage
	var missing []int
	for _, member := range inOrder(st.tasks) {
		if member != t && member.Barrier.Waiting == 0 {
			missing = append(missing, member.Ordinal)
		}
	}
	s.leaveBarrier(st, t)
	s.answer(a, call, nil, "it gave up waiting for "+listOf("rank", missing))
}

// caller returns the attempt and task that make a call. If the call is stale or has already passed,
// caller answers it and returns nils.
func (s *Scheduler) caller(node string, id job.AttemptID, call int) (*attempt, *task) {
	a, g := s.member(node, id)
	if g == nil || call < 1 {
		failure := state.BarrierAnswer{Node: node, Attempt: id, Call: call, Failure: "this task is not a member of a running gang"}
		s.changes.answers = append(s.changes.answers, failure)
		return nil, nil
	}
	switch t := a.stage.tasks[a.Ordinal]; {
	case call == t.Barrier.Passed:
		s.answer(a, call, a.stage.passedValues(), "")
	case call < max(t.Barrier.Passed, t.Barrier.Waiting):
		s.answer(a, call, nil, "a later call has taken this one's place")
	default:
		return a, t
	}
	return nil, nil
}

// barrierFault returns the reason why a cannot wait at the barrier with value, or "" if it can.
func (st *stage) barrierFault(a *attempt, value string) string {
	total := st.Counts.Total()
	switch most := min(state.MaxBarrierValue, maxBarrierRound/total); {
	case st.elastic:
		return "an elastic gang has no barrier, since its members come and go"
	case len(value) > most:
		return fmt.Sprintf("a value of %d bytes is more than the limit of %d in a gang of %d", len(value), most, total)
	case a.stopping():
		return cmp.Or(a.Note, "the gang is stopping")
	case len(st.running) < total:
		for rank := range total {
			if st.running[rank] == nil {
				return st.memberName(rank) + " has exited"
			}
		}
	}
	return ""
}

func (st *stage) passedValues() (values []string) {
	for _, t := range inOrder(st.tasks) {
		values = append(values, t.Barrier.PassedValue)
	}
	return values
}

func (s *Scheduler) leaveBarrier(st *stage, t *task) {
	if t.Barrier.Waiting != 0 {
		st.arrived--
		t.Barrier.Waiting, t.Barrier.WaitingValue = 0, ""
		s.markTask(t)
	}
}

// breakBarrier fails every call that waits.
func (g *gang) breakBarrier(failure string) {
	s, st := g.s, g.st
	if st.arrived == 0 {
		return
	}
	for _, t := range inOrder(st.tasks) {
		if a := st.running[t.Ordinal]; a != nil && t.Barrier.Waiting != 0 {
			s.answer(a, t.Barrier.Waiting, nil, failure)
		}
		s.leaveBarrier(st, t)
	}
}

func (s *Scheduler) answer(a *attempt, call int, values []string, failure string) {
	s.changes.answers = append(s.changes.answers, state.BarrierAnswer{Node: a.Node, Attempt: a.ID, Call: call, Values: values, Failure: failure})
}
