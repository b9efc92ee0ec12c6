package faultsim

import (
	"errors"
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

var errFailover = errors.New("the database has failed over")

// replica is an earlier state of the disk, with what had been promised by then.
type replica struct {
	disk      *disk
	successes map[taskKey]int
	cancelled int // how many of the promises
}

// replicate now and then brings the replica up to date.
func (w *world) replicate() {
	if !w.chance(0.1) {
		return
	}
	d := *w.disk
	d.jobs, d.stages, d.tasks, d.attempts = maps.Clone(d.jobs), maps.Clone(d.stages), maps.Clone(d.tasks), maps.Clone(d.attempts)
	d.nodes, d.holds, d.running = maps.Clone(d.nodes), maps.Clone(d.holds), slices.Clone(d.running)
	w.replica = &replica{&d, maps.Clone(w.successes), len(w.promises.cancelled)}
}

// rollBack fails the database over to its replica, and then does to that what package store
// does to a copy: it passes over ids, and erases the nodes' ledgers.
func (w *world) rollBack() {
	r, old := w.replica, w.disk
	if r == nil || w.current() == nil || w.soleServer {
		return
	}
	w.logf("world", "the database goes back to attempt %d", r.disk.lastAttempt)
	w.counts[rollbacks]++
	for _, l := range slices.Clone(w.servers) {
		l.exit(errFailover, false)
	}
	w.disk, w.replica, w.successes, w.rolledBackAt = r.disk, nil, r.successes, old.epoch
	w.disk.epoch = old.epoch
	if w.plant != reusedIDs {
		w.disk.lastJob, w.disk.lastAttempt = old.lastJob+100, old.lastAttempt+100
	}
	for name, n := range w.disk.nodes {
		n.Incarnation = ""
		if w.plant == noRollCall {
			n.Incarnation = "unlike any"
		}
		w.disk.nodes[name] = n
	}
	w.promises.cancelled = w.promises.cancelled[:r.cancelled]
	maps.DeleteFunc(w.promises.jobs, func(_ string, id job.ID) bool { return w.disk.jobs[id].ID == 0 })
	w.noteLosses(old)
}

func (w *world) noteLosses(old *disk) {
	for id, j := range old.jobs {
		if _, kept := w.disk.jobs[id]; !kept {
			w.lost.jobs[id] = j
		}
	}
	for id, a := range old.attempts {
		if _, kept := w.disk.attempts[id]; kept {
			continue
		}
		w.lost.attempts[id] = a
		if a.Outcome == job.OutcomeRunning {
			w.counts[forgottenAttempts]++
		}
		// The roll call cannot wait for a node that it takes to be down, nor for a long grace.
		n, known := w.disk.nodes[a.Node]
		stage := w.stageOf(&a)
		if !known || n.Down || stage.OnDisconnect == job.StopOnDisconnect && stage.Grace > n.Lease/2 {
			w.unfenced[id] = true
		}
	}
}

// stageOf is disk.stageOf, also for a job that a rollback has dropped.
func (w *world) stageOf(a *state.AttemptRecord) *job.Stage {
	if _, lost := w.lost.jobs[a.Job]; lost {
		return w.lost.stageOf(a)
	}
	return w.disk.stageOf(a)
}
