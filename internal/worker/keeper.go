package worker

import (
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

// keeper stores the files of attempts that have ended. It keeps each result back until the files are on
// the server, or the server knows why not. Until then the attempt counts as running, so neither its
// task's next attempt nor a later stage can start without them. A supervisor keeps the result meanwhile,
// for a worker that has to take over.
//
// Its methods are called with the node's lock held, unless they take a context. Those that choose and
// send the files are in settle.go, and those for the copies that stay on the node are in left.go.
type keeper struct {
	*copies

	saved   workplaces
	active  map[job.AttemptID]*workplace // of the attempts that have no result yet, or whose result waits
	storing map[job.AttemptID]bool
	left    map[job.AttemptID]*workplace
	foreign []*workplace // of another store, or damaged; their copies stay for good
	leaving pace.Signal  // raised when a copy has been left
}

// newKeeper reads what the folder's last worker has written down.
func newKeeper(c *copies, saved workplaces) *keeper {
	k := &keeper{
		copies: c, saved: saved, leaving: pace.NewSignal(),
		active: map[job.AttemptID]*workplace{}, storing: map[job.AttemptID]bool{}, left: map[job.AttemptID]*workplace{},
	}
	for _, w := range saved.load() {
		switch {
		case w.Store == "" || w.Store != c.node.folder.state.Store:
			k.foreign = append(k.foreign, w)
		case w.Left:
			k.left[w.Attempt] = w
		default:
			k.active[w.Attempt] = w
		}
	}
	for _, w := range k.active {
		k.begin(w)
	}
	return k
}

// begin takes charge of a workplace that has been written down.
func (k *keeper) begin(w *workplace) {
	k.active[w.Attempt] = w
	if former := k.left[w.TookOver]; former != nil {
		delete(k.left, former.Attempt)
		k.forget(former)
	}
}

// recoverLost ends the attempts that have a workplace but no supervisor, as after a reboot. They are then
// listed as the worker joins, so the server waits for their files before it runs their tasks again.
func (k *keeper) recoverLost() {
	for id := range k.active {
		if !k.node.reconciler.Knows(id) {
			k.node.supervisors.report(&wire.Result{Attempt: int64(id), Ending: wire.Ending_ENDING_ABANDONED, Note: "its node came back without it"})
		}
	}
}

// withhold reports whether a result must wait for its attempt's files. It passes the result on later.
func (k *keeper) withhold(ended *wire.Ended) bool {
	id := job.AttemptID(ended.GetResult().GetAttempt())
	w := k.active[id]
	if w == nil || k.storing[id] {
		return w != nil
	}
	k.node.reconciler.Observe(&wire.Status{Running: int64(id), Port: ended.Port, Printed: ended.Printed, PrintedBytes: ended.PrintedBytes})
	if k.ctx.Err() != nil {
		return true
	}
	k.storing[id] = true
	w.Succeeded = ended.Result.Ending == wire.Ending_ENDING_EXITED && ended.Result.GetExitCode() == 0
	k.background.Go(func() {
		stays := k.settle(k.ctx, w, ended.Result)
		k.node.mu.Lock()
		defer k.node.mu.Unlock()
		if k.ctx.Err() != nil {
			return // the next worker goes on
		}
		delete(k.storing, id)
		delete(k.active, id)
		k.conclude(w, stays)
		k.node.conclude(&wire.Status{Ended: []*wire.Ended{ended}})
	})
	return true
}

// conclude lets a workplace go, unless it is a copy that stays.
func (k *keeper) conclude(w *workplace, stays bool) {
	if stays && w.Query.Disposable {
		k.leave(w)
		return
	}
	k.forget(w)
	if w.Query.Disposable {
		k.background.Go(func() { k.remove(w.Dir) })
	}
}

func (k *keeper) forget(w *workplace) {
	if err := k.saved.remove(w); err != nil {
		k.node.log.Error("cannot remove the record of an attempt's files", "attempt", w.Attempt, "error", err)
	}
}
