package worker

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// A copy whose files could not be stored is left on the node. It stays until the server can take them
// after all, or its task runs here again, or it has been removed with `allot rm` or has outlived its job.

// leftReviewPause is how often a worker that has left copies asks whether they are still wanted.
const leftReviewPause = 5 * time.Second

// maxLatePause bounds the pause between two tries to store a left copy, each of which reads all its files.
const maxLatePause = time.Hour

// lateUpload is the state of the tries to store a left copy. The node's lock guards it.
type lateUpload struct {
	notBefore time.Time
	pause     time.Duration
	cancel    context.CancelFunc // ends the try that is under way, if any
	taken     bool               // a later attempt is about to run in the copy
}

func (k *keeper) leave(w *workplace) {
	w.Left, k.left[w.Attempt] = true, w
	if err := k.saved.save(w); err != nil { // the next worker then tries to store it again
		k.node.log.Warn("cannot record that an attempt's files stay here", "attempt", w.Attempt, "error", err)
	}
	k.leaving.Raise()
}

// shelter moves a copy out of the folder of an ephemeral worker, which goes with that worker. Only the
// goroutine that stores the copy may call it.
func (k *keeper) shelter(w *workplace) {
	if _, own := workdir.Within(k.own, w.Dir); !own || !k.node.cfg.Ephemeral {
		return
	}
	// The worker's folder is in its home's folder of workers. Beside that home is the same file system.
	for _, parent := range []string{os.TempDir(), filepath.Dir(filepath.Dir(k.node.cfg.StateDir))} {
		if to := filepath.Join(parent, "allot-left-"+filepath.Base(w.Dir)); os.Rename(w.Dir, to) == nil {
			w.Dir = to
			return
		}
	}
}

// takeLeft returns the workplace that an attempt has left, or nil, for a later attempt to run in. It takes
// the lock.
func (k *keeper) takeLeft(id job.AttemptID) *workplace {
	k.node.mu.Lock()
	w := k.left[id]
	if w != nil {
		w.late.taken = true
		if w.late.cancel != nil {
			w.late.cancel()
		}
	}
	k.node.mu.Unlock()
	if w == nil {
		return nil
	}
	if _, err := os.Stat(w.Dir); err != nil {
		return nil // its owner has taken it away
	}
	return w
}

// holds reports whether a folder is a copy that may have files to keep.
func (k *keeper) holds(dir string) bool {
	id := attemptOfName(filepath.Base(dir))
	isIt := func(w *workplace) bool { return w.Dir == dir || w.Dir == "" && w.Attempt == id }
	if slices.ContainsFunc(k.foreign, isIt) {
		k.node.log.Warn("a copy with an attempt's files stays, since no server can take them; remove it by hand", "folder", dir)
		return true
	}
	return slices.ContainsFunc(slices.AppendSeq(slices.Collect(maps.Values(k.active)), maps.Values(k.left)), isIt)
}

// abandon is for a worker that will never store its attempts' files, and whose background work has ended.
// It lets go of the workplaces that have none, and says where the others are.
func (k *keeper) abandon() {
	for id, w := range k.active {
		if w.Query.Disposable && k.mayHaveFiles(w) {
			k.shelter(w)
			k.node.log.Error("an attempt's files were not stored, and stay on this machine", "job", w.Job, "folder", w.Dir)
		} else {
			delete(k.active, id)
			k.forget(w)
		}
	}
}

func (k *keeper) mayHaveFiles(w *workplace) bool {
	as, err := supervise.RightsOf(w.User, k.node.self)
	if err != nil {
		return true
	}
	root, err := openRoot(as, w.Dir)
	if err != nil {
		return !os.IsNotExist(err)
	}
	defer root.Close()
	found, err := scan(as, root, w.everything()) // a glob may be mistyped
	return err != nil || len(found.Files)+len(found.Unreadable) > 0
}

// review removes the left copies that are no longer wanted and stores those that can be, until ctx ends. It
// asks the server nothing while there are none.
func (k *keeper) review(ctx context.Context) {
	for ctx.Err() == nil {
		var refs []*wire.AttemptRef
		k.node.mu.Lock()
		for _, w := range k.left {
			refs = append(refs, w.ref())
		}
		k.node.mu.Unlock()
		for some := range slices.Chunk(refs, keysPerReview) {
			answer, _ := k.transfers.server.ReviewLeftFiles(ctx, &wire.ReviewLeftFilesRequest{Attempts: some, Sizes: k.sizesDue(some)}) // the next review asks again
			k.drop(answer.GetUnwanted())
			for _, id := range answer.GetStorable() {
				k.storeLate(ctx, job.AttemptID(id))
			}
		}
		var again <-chan time.Time
		leaving := k.leaving
		if len(refs) > 0 {
			again, leaving = time.After(leftReviewPause), nil
		}
		select {
		case <-again:
		case <-leaving:
		case <-ctx.Done():
		}
	}
}

// sizesDue returns the sizes of those left copies for which another try is due. It takes the lock.
func (k *keeper) sizesDue(refs []*wire.AttemptRef) map[int64]*wire.LeftSize {
	k.node.mu.Lock()
	defer k.node.mu.Unlock()
	sizes := map[int64]*wire.LeftSize{}
	for _, ref := range refs {
		if w := k.left[job.AttemptID(ref.Attempt)]; w != nil && w.Changes > 0 && time.Now().After(w.late.notBefore) {
			sizes[ref.Attempt] = &wire.LeftSize{Bytes: w.Bytes, Changes: int32(w.Changes)}
		}
	}
	return sizes
}

// storeLate tries to store a left copy, and removes it if that succeeds.
func (k *keeper) storeLate(ctx context.Context, id job.AttemptID) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	k.node.mu.Lock()
	w := k.left[id]
	if w == nil || w.late.taken {
		k.node.mu.Unlock()
		return
	}
	w.late.cancel = cancel
	try := *w
	k.node.mu.Unlock()
	if _, err := os.Stat(try.Dir); err != nil {
		return // its owner has taken it away
	}
	stays := k.settle(ctx, &try, new(wire.Result))

	k.node.mu.Lock()
	defer k.node.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case stays:
		w.Dir, w.Bytes, w.Changes = try.Dir, try.Bytes, try.Changes
		w.late.pause = min(max(2*w.late.pause, time.Minute), maxLatePause)
		w.late.notBefore = time.Now().Add(w.late.pause)
	default:
		k.node.log.Info("the files that had stayed on this node are stored", "job", w.Job, "attempt", w.Attempt)
		delete(k.left, id)
		k.conclude(w, false)
	}
}

// drop removes left copies. It takes the lock.
func (k *keeper) drop(attempts []int64) {
	k.node.mu.Lock()
	defer k.node.mu.Unlock()
	for _, id := range attempts {
		if w := k.left[job.AttemptID(id)]; w != nil {
			k.node.log.Info("removing an attempt's files, since its job's were removed", "job", w.Job, "folder", w.Dir)
			delete(k.left, w.Attempt)
			k.conclude(w, false)
		}
	}
}
