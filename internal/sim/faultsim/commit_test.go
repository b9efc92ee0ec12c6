package faultsim

import (
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// commit writes a batch to the disk, and audits what it changes.
func (w *world) commit(who string, ready *state.Ready) {
	var started []state.AttemptRecord
	for _, j := range ready.Jobs {
		w.auditJob(who, &j)
	}
	for _, a := range ready.Attempts {
		before, known := w.disk.Attempts[a.ID]
		if known {
			w.expect(taskOf(&before) == taskOf(&a) && before.Node == a.Node, oneOutcome, "attempt %d was %+v, and becomes %+v", a.ID, before, a)
			w.expect(before.Outcome == job.OutcomeRunning || before.Outcome == a.Outcome, oneOutcome, "attempt %d had %s, and now has %s", a.ID, before.Outcome, a.Outcome)
		} else {
			_, reused := w.lost.Attempts[a.ID]
			w.expect(!reused, freshIDs, "attempt %d was given out before", a.ID)
			started = append(started, a)
		}
		w.logf(who, "stores attempt %d of task %v on %s: %s %s %s", a.ID, taskOf(&a), a.Node, a.Outcome, a.DesiredOutcome, a.Note)
	}
	w.disk.Save(ready)
	for _, a := range ready.Attempts {
		w.auditOutcome(&a)
	}
	for _, a := range started {
		w.auditStart(&a, started)
	}
	for _, st := range ready.Stages {
		w.auditCounts(&st)
	}
	w.auditPromises()
	w.replicate()
}

func (w *world) auditJob(who string, j *state.JobRecord) {
	before, known := w.disk.Jobs[j.ID]
	if !known {
		_, reused := w.lost.Jobs[j.ID]
		w.expect(!reused, freshIDs, "job %d was given out before", j.ID)
		w.expect(w.disk.jobByKey(j.Owner.Name, j.Key) == 0, oneJobPerKey, "%s becomes job %d as well", j.Key, j.ID)
	}
	w.expect(!before.State.Ended() || before.State == j.State, oneOutcome, "job %d had %s, and now is %s", j.ID, before.State, j.State)
	if before.State != j.State {
		w.logf(who, "stores job %d: %s %s", j.ID, j.State, j.Note)
	}
}

func (w *world) auditOutcome(a *state.AttemptRecord) {
	switch p := w.processes[a.ID]; a.Outcome {
	case job.OutcomeSucceeded:
		w.expect(p != nil && p.succeeded, oneOutcome, "attempt %d is stored as a success, and was none", a.ID)
		w.expect(w.disk.stageOf(a).Gang || w.successes[taskOf(a)] == 0, oneOutcome, "task %v succeeds twice", taskOf(a))
		w.successes[taskOf(a)]++
	case job.OutcomeFailed:
		w.expect(p == nil || !p.interrupted, oneOutcome, "attempt %d is stored as a failure, and a shutdown ended it", a.ID)
	case job.OutcomeLost:
		w.counts[attemptsLost]++
	case job.OutcomeEvicted:
		w.counts[attemptsEvicted]++
		w.auditEviction(a)
	default:
	}
}

// auditStart looks at one of the attempts that a batch has started.
func (w *world) auditStart(a *state.AttemptRecord, started []state.AttemptRecord) {
	d, stage, queue := w.disk, w.disk.stageOf(a), w.disk.Jobs[a.Job].Queue
	w.expect(stage.Gang || w.successes[taskOf(a)] == 0, oneOutcome, "task %v runs again after its success", taskOf(a))
	w.expect(!d.Nodes[a.Node].Drained, withinLimits, "attempt %d starts on %s, which is drained", a.ID, a.Node)
	w.auditBooked(a)
	var gpus resource.Amount
	members := 0
	for _, id := range d.Running {
		other := d.Attempts[id]
		w.expect(id == a.ID || taskOf(&other) != taskOf(a), oneOutcome, "attempts %d and %d are both current", id, a.ID)
		if d.Jobs[other.Job].Queue == queue {
			gpus += d.stageOf(&other).RoleOf(other.Ordinal).Resources.Device(resource.GPU)
		}
		if slices.ContainsFunc(started, func(s state.AttemptRecord) bool { return s.ID == id }) && other.Job == a.Job && other.Stage == a.Stage {
			members++
		}
	}
	limit := w.leaves[slices.IndexFunc(w.leaves, func(l leaf) bool { return l.path == queue })].gpus
	w.expect(limit == 0 || gpus <= resource.Whole(limit), withinLimits, "%s has %s GPUs, and a limit of %d", queue, gpus, limit)
	switch {
	case !stage.Gang:
	case stage.Elastic():
		if !slices.ContainsFunc(started, func(s state.AttemptRecord) bool { return s.Job == a.Job && s.Stage == a.Stage && s.Ordinal == 0 }) {
			w.counts[membersAdded]++
		} else {
			w.expect(members >= stage.MinTasks, wholeGangs, "attempt %d starts with %d members, and needs %d", a.ID, members, stage.MinTasks)
		}
	case members < stage.Tasks():
		w.counts[membersReplaced]++
		w.expect(a.Number > 1 && stage.RoleOf(a.Ordinal).RestartAlone, wholeGangs, "attempt %d starts with %d of %d members", a.ID, members, stage.Tasks())
	case a.Number > 1:
		w.counts[gangsRestarted]++
	}
}

func (w *world) auditCounts(st *state.StageRecord) {
	stage, running, succeeded := &w.disk.Jobs[st.Job].Spec.Stages[st.Stage], 0, 0
	for _, id := range w.disk.Running {
		if a := w.disk.Attempts[id]; a.Job == st.Job && a.Stage == st.Stage {
			running++
		}
	}
	for ordinal := range stage.Tasks() {
		succeeded += w.successes[taskKey{Job: st.Job, Stage: st.Stage, Ordinal: ordinal}]
	}
	w.expect((st.Counts.Total() == stage.Tasks() || stage.Elastic()) && st.Counts.Running == running && (stage.Gang || st.Counts.Succeeded == succeeded),
		oneOutcome, "stage %d of job %d counts %+v, while %d run and %d have succeeded", st.Stage, st.Job, st.Counts, running, succeeded)
}
