package faultsim

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/sched"
)

type invariant string

const (
	noOvercommit  invariant = "no CPU or GPU is overcommitted, counting processes that are exiting"
	withinLimits  invariant = "no start exceeds a queue's limit, or is on a node that may not take it"
	startsOnce    invariant = "no attempt starts twice"
	noOverlap     invariant = "attempts of a task never run at once, unless it says so"
	freshIDs      invariant = "no id is given out twice, even after a rollback"
	oneOutcome    invariant = "a task has one attempt at a time, and one final outcome, which is true"
	wholeGangs    invariant = "a gang is allocated whole, and meets whole"
	recordFirst   invariant = "every effect follows its durable record"
	nothingLost   invariant = "nothing acknowledged is lost"
	oneJobPerKey  invariant = "a repeated submission makes one job"
	diskIsMemory  invariant = "the disk rebuilds what is in memory"
	workersStay   invariant = "no fault makes a worker give up for good"
	makesProgress invariant = "once the faults stop, every job ends and nothing is left running"
)

// violation ends a run, by a panic.
type violation struct {
	invariant invariant
	detail    string
}

func (v *violation) Error() string { return fmt.Sprintf("broken: %s: %s", v.invariant, v.detail) }

func (w *world) expect(holds bool, broken invariant, format string, args ...any) {
	if !holds {
		panic(&violation{broken, fmt.Sprintf(format, args...)})
	}
}

// isFinal reports whether a real worker would exit rather than dial again.
func isFinal(cause error) bool {
	return slices.Contains([]connect.Code{connect.CodeAborted, connect.CodeNotFound, connect.CodeInvalidArgument, connect.CodeFailedPrecondition}, connect.CodeOf(cause))
}

// audit looks at the processes, after every step. The other audits run in the steps
// that change what they look at.
func (w *world) audit() {
	w.exclusive = w.exclusive[:0]
	for _, h := range w.hosts {
		var cpus resource.Amount
		var gpus [maxGPUs]resource.Amount
		for _, p := range h.processes {
			cpus += p.cpus
			for i := range gpus {
				gpus[i] += p.gpus[i]
			}
			if p.exclusive && !p.paused && !w.unfenced[p.record.ID] {
				w.auditOverlap(p)
			}
		}
		if cpus > resource.Whole(hostCPUs) || slices.Max(gpus[:]) > resource.One || h.gpus < maxGPUs && slices.Max(gpus[h.gpus:]) > 0 {
			w.expect(false, noOvercommit, "%s runs %s CPUs and GPUs %v", h.name, cpus, fmt.Sprint(gpus))
		}
	}
}

func (w *world) auditOverlap(p *process) {
	for _, other := range w.exclusive {
		if taskOf(&other.record) == taskOf(&p.record) {
			w.expect(false, noOverlap, "attempts %d and %d both run", other.record.ID, p.record.ID)
		}
	}
	w.exclusive = append(w.exclusive, p)
}

// auditLaunch returns the record of an attempt whose process is about to begin.
func (w *world) auditLaunch(h *host, order *wire.Order) state.AttemptRecord {
	id := job.AttemptID(order.Attempt)
	record, stored := w.disk.Attempts[id]
	if !stored {
		record, stored = w.lost.Attempts[id] // its order was on the way at a rollback
	}
	w.expect(stored && record.Node == h.name, recordFirst, "attempt %d begins on %s, and the disk has %+v", id, h.name, record)
	w.expect(w.processes[id] == nil, startsOnce, "attempt %d begins again on %s", id, h.name)
	w.expect(len(h.users) == 0 || slices.Contains(h.users, order.Launch.User), withinLimits, "%s runs a task of %s", h.name, order.Launch.User)
	for _, other := range w.hosts {
		if slices.ContainsFunc(other.processes, func(p *process) bool { return taskOf(&p.record) == taskOf(&record) }) {
			w.counts[overlapsAllowed]++
		}
	}
	return record
}

// auditMessage looks at what a server is about to send.
func (w *world) auditMessage(node string, m *wire.ServerMessage) {
	for _, order := range m.Orders {
		record, stored := w.disk.Attempts[job.AttemptID(order.Attempt)]
		if _, lost := w.lost.Attempts[job.AttemptID(order.Attempt)]; lost && order.Launch == nil {
			continue
		}
		if order.Launch != nil {
			w.expect(stored && record.Node == node, recordFirst, "attempt %d is ordered on %s, and the disk has %+v", order.Attempt, node, record)
			continue
		}
		if record.Outcome == job.OutcomeLost {
			w.counts[orphansStopped]++
		}
		w.expect(record.DesiredOutcome != "" || record.Outcome != job.OutcomeRunning, recordFirst, "attempt %d is stopped, and the disk has %+v", order.Attempt, record)
	}
	for _, id := range m.Acknowledged {
		record := w.disk.Attempts[job.AttemptID(id)]
		w.expect(record.Node != node || record.Outcome != job.OutcomeRunning, nothingLost, "the result of attempt %d is acknowledged, and not stored", id)
	}
}

func (w *world) auditPromises() {
	for key, id := range w.promises.jobs {
		if w.disk.Jobs[id].Key != key {
			w.expect(false, nothingLost, "%s was acknowledged as job %d, which the disk has as %q", key, id, w.disk.Jobs[id].Key)
		}
	}
	for _, id := range w.promises.cancelled {
		j := w.disk.Jobs[id]
		w.expect(j.DesiredState != "" || j.State.Ended(), nothingLost, "job %d was cancelled, and goes on", id)
	}
}

func (w *world) auditBarrier(p *process, answer *wire.BarrierAnswer) {
	w.counts[barriersPassed]++
	w.expect(len(answer.Values) == w.stageOf(&p.record).Tasks(), wholeGangs, "attempt %d passes the barrier with %q", p.record.ID, answer.Values)
	for rank, value := range answer.Values {
		var id job.AttemptID
		var call int32
		_, _ = fmt.Sscan(value, &id, &call) // what does not parse names no process
		member := w.processes[id]
		w.expect(member != nil && call <= member.calls && taskOf(&member.record) == taskKey{Job: p.record.Job, Stage: p.record.Stage, Ordinal: rank} && member.port == p.port,
			wholeGangs, "attempt %d passes the barrier with %q", p.record.ID, answer.Values)
	}
	w.expect(answer.Values[p.record.Ordinal] == barrierValue(p.record.ID, answer.Call), wholeGangs, "attempt %d passes call %d with %q", p.record.ID, answer.Call, answer.Values)
}

// auditMemory compares a leader that has just committed with one restored from the disk.
func (w *world) auditMemory(l *server) {
	if l.deposed() || len(l.store.behind) > 0 {
		return
	}
	w.expect(l.Core.Running() == len(w.disk.Running), diskIsMemory, "%d attempts run, and the disk has %v", l.Core.Running(), w.disk.Running)
	if !w.chance(0.02) {
		return
	}
	live, restored := l.Core.Nodes(), sched.Restore(l.config, w.timeOf(&l.actor), w.disk.Load()).Nodes()
	for _, nodes := range [][]state.NodeStatus{live, restored} {
		for i := range nodes {
			nodes[i].State, nodes[i].Connected = "", false // connections are not stored
			if w.rolledBackAt > 0 || strings.HasSuffix(nodes[i].Note, "fare elsewhere") {
				nodes[i].Note = "" // nor is who waits for the roll call, or who is suspect
			}
		}
	}
	if !reflect.DeepEqual(live, restored) {
		w.expect(false, diskIsMemory, "-live +restored:\n%s", cmp.Diff(live, restored))
	}
}
