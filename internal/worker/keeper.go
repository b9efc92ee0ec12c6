package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// storeTries is how often an attempt's files are listed, if they keep changing as they are stored.
const storeTries = 3

// keeper stores the files of attempts that have ended. It keeps each result back until the files are on
// the server, or the server knows why not. Until then the attempt counts as running, so neither its
// task's next attempt nor a later stage can start without them. A supervisor keeps the result meanwhile,
// for a worker that has to take over.
//
// Its methods are called with the node's lock held, unless they take a context. Those for the copies that
// stay on the node are in left.go.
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

// settle stores an attempt's files, or tells the server where they stay. It reports whether any do.
func (k *keeper) settle(ctx context.Context, w *workplace, result *wire.Result) (stays bool) {
	succeeded := result.Ending == wire.Ending_ENDING_EXITED && result.GetExitCode() == 0
	stays, err := k.store(ctx, w, succeeded)
	for try := 1; try < storeTries && errors.Is(err, errChanged); try++ {
		stays, err = k.store(ctx, w, succeeded)
	}
	if err == nil || ctx.Err() != nil {
		return stays
	}
	k.shelter(w)
	k.node.log.Warn("an attempt's files stay on this node", "attempt", w.Attempt, "folder", w.Dir, "reason", err)
	request := &wire.SettleFilesRequest{Of: w.ref(), LeftDir: w.Dir, Note: fmt.Sprintf("%.1000s", err), TookOver: int64(w.TookOver)}
	if k.transfers.settle(ctx, request) != nil {
		note := strings.ToValidUTF8(fmt.Sprintf("its files stay on its node in %s: %s", w.Dir, request.Note), "?")
		result.Note = strings.TrimPrefix(result.Note+"; "+note, "; ")
	}
	return true
}

// store makes an attempt's files its task's. It asks the server nothing if there are none, and were none.
// stays says that some could not be read, although the rest were stored.
func (k *keeper) store(ctx context.Context, w *workplace, succeeded bool) (stays bool, _ error) {
	as, err := supervise.RightsOf(w.User, k.node.self)
	if err != nil {
		return false, err
	}
	root, err := openRoot(as, w.Dir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && !w.Query.Disposable {
		return false, nil // the task could not be launched there, or has removed the folder
	} else if err != nil {
		return false, err
	}
	defer root.Close()
	found, err := scan(as, root, w.Query)
	if err != nil {
		return false, err
	}
	missed := succeeded && len(w.Query.Globs) > 0 && len(found.Files) == 0
	if len(found.Files) == 0 && !w.Resumed && !w.Left && describeOmissions(found, missed) == "" {
		return false, nil
	}
	w.Bytes, w.Changes = kept.Bytes(found.Files), len(found.Files)
	if stored, err := k.transfers.announce(ctx, w.ref(), w.Bytes); err != nil {
		return false, err
	} else if err := as(func() error { return found.Hash(ctx, root, w.Query.Disposable) }); err != nil || stored {
		return len(found.Unreadable) > 0, err
	}
	if err := k.transfers.offer(ctx, w.ref(), found.Files); err != nil {
		return false, err
	}
	if err := k.transfers.upload(ctx, w.ref(), as, root, found.Files); err != nil {
		return false, err
	}
	request := &wire.SettleFilesRequest{
		Of: w.ref(), Complete: true, Changes: int32(len(found.Files)), Note: describeOmissions(found, missed), TookOver: int64(w.TookOver),
	}
	if len(found.Unreadable) > 0 {
		k.shelter(w)
		request.LeftDir = w.Dir
	}
	return request.LeftDir != "", k.transfers.settle(ctx, request)
}

func scan(as supervise.Rights, root *os.Root, query kept.Query) (found *kept.Listing, err error) {
	err = as(func() error {
		found, err = kept.Scan(root, query)
		return err
	})
	return found, err
}

// describeOmissions says what a user might look for among an attempt's files in vain.
func describeOmissions(found *kept.Listing, missed bool) string {
	var notes []string
	describe := func(paths []string, format string) {
		if len(paths) == 1 {
			notes = append(notes, fmt.Sprintf(format, fmt.Sprintf("%.200s", paths[0])))
		} else if len(paths) > 1 {
			notes = append(notes, fmt.Sprintf(format, fmt.Sprintf("%.200s and %d more", slices.Min(paths), len(paths)-1)))
		}
	}
	describe(found.Unreadable, "its user may not read %s")
	describe(found.Outward, "a link that leads out of its folder is not kept: %s")
	if missed {
		return cmp.Or(strings.Join(notes, "; "), "its outputs match no file that it wrote")
	}
	return strings.Join(notes, "; ")
}
