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

// newLost returns an empty disk for the records that rollbacks drop.
func newLost() *disk {
	lost := new(disk)
	lost.Jobs, lost.Attempts = map[job.ID]state.JobRecord{}, map[job.AttemptID]state.AttemptRecord{}
	return lost
}

// replicate now and then brings the replica up to date.
func (w *world) replicate() {
	if !w.chance(0.1) {
		return
	}
	d := *w.disk
	d.Jobs, d.Stages, d.Tasks, d.Attempts = maps.Clone(d.Jobs), maps.Clone(d.Stages), maps.Clone(d.Tasks), maps.Clone(d.Attempts)
	d.Nodes, d.Holds, d.Running = maps.Clone(d.Nodes), maps.Clone(d.Holds), slices.Clone(d.Running)
	d.Bookings, d.Usage = maps.Clone(d.Bookings), maps.Clone(d.Usage)
	w.replica = &replica{&d, maps.Clone(w.successes), len(w.promises.cancelled)}
}

// rollBack fails the database over to its replica, and then does to that what package store
// does to a copy: it passes over ids, and erases the nodes' incarnations.
func (w *world) rollBack() {
	r, old := w.replica, w.disk
	if r == nil || w.current() == nil || w.soleServer {
		return
	}
	w.logf("world", "the database goes back to attempt %d", r.disk.LastAttempt)
	w.counts[rollbacks]++
	for _, l := range slices.Clone(w.servers) {
		l.exit(errFailover, false)
	}
	w.disk, w.replica, w.successes, w.rolledBackAt = r.disk, nil, r.successes, old.epoch
	w.disk.epoch = old.epoch
	if w.plant != reusedIDs {
		w.disk.LastJob, w.disk.LastAttempt = old.LastJob+100, old.LastAttempt+100
	}
	for name, n := range w.disk.Nodes {
		n.Incarnation = ""
		if w.plant == noRollCall {
			n.Incarnation = "unlike any"
		}
		w.disk.Nodes[name] = n
	}
	w.promises.cancelled = w.promises.cancelled[:r.cancelled]
	maps.DeleteFunc(w.promises.jobs, func(_ string, id job.ID) bool { return w.disk.Jobs[id].ID == 0 })
	w.noteLosses(old)
	for _, h := range w.hosts {
		if w.disk.Nodes[h.name].Drained {
			w.resume(h.name) // the operator notices that a resume may have been lost
		}
	}
}

func (w *world) noteLosses(old *disk) {
	for id, j := range old.Jobs {
		if _, kept := w.disk.Jobs[id]; !kept {
			w.lost.Jobs[id] = j
		}
	}
	for id, a := range old.Attempts {
		if _, kept := w.disk.Attempts[id]; kept {
			continue
		}
		w.lost.Attempts[id] = a
		if a.Outcome == job.OutcomeRunning {
			w.counts[forgottenAttempts]++
		}
		// The roll call cannot wait for a node that it takes to be down, nor for a long grace.
		n, known := w.disk.Nodes[a.Node]
		stage := w.stageOf(&a)
		if !known || n.Down || stage.OnDisconnect == job.StopOnDisconnect && stage.Grace > n.Lease/2 {
			w.unfenced[id] = true
		}
	}
}

// stageOf is disk.stageOf, also for a job that a rollback has dropped.
func (w *world) stageOf(a *state.AttemptRecord) *job.Stage {
	if _, lost := w.lost.Jobs[a.Job]; lost {
		return w.lost.stageOf(a)
	}
	return w.disk.stageOf(a)
}
