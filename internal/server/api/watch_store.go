package api

import (
	"errors"
	"maps"
	"slices"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// begin checks the request, takes up its cursor, and reads the store a first time.
func (w *watch) begin(r store.Reader) (err error) {
	w.job, err = rpc.FindJob(r, w.filter.Job)
	if err != nil {
		return err
	}
	if !w.request.Output {
		return w.refresh(r)
	}
	w.spec, err = r.Spec(w.job.ID)
	if err != nil {
		return err
	}
	offsets := w.request.Cursor.GetOffsets()
	for _, id := range slices.Sorted(maps.Keys(offsets)) {
		record, err := r.Attempt(w.job.ID, job.AttemptID(id))
		if errors.Is(err, store.ErrNotFound) || record.ID > w.filter.After || offsets[id] < 0 {
			return rpc.Errorf(connect.CodeInvalidArgument, "the cursor's place in attempt %d does not come from a stream of job %d", id, w.job.ID)
		} else if err != nil {
			return err
		}
		w.open = append(w.open, w.newOpenAttempt(record, offsets[id]))
	}
	w.present, err = r.LastAttempt(w.job.ID)
	if err != nil {
		return err
	}
	if !w.request.Follow {
		w.ceiling = w.present
	}
	return w.refresh(r)
}

// refresh reads what is new in the store.
func (w *watch) refresh(r store.Reader) (err error) {
	w.over = true
	if w.request.Follow {
		w.job, err = r.Job(w.job.ID)
		if err != nil {
			return err
		}
		w.over, err = w.hasEnded(r)
		if err != nil {
			return err
		}
	}
	if !w.request.Output {
		return nil
	}
	if err := w.refreshOpen(r); err != nil {
		return err
	}
	w.more = true
	if len(w.backlog) > 0 {
		return nil
	}
	return w.readPage(r)
}

func (w *watch) hasEnded(r store.Reader) (bool, error) {
	switch task := w.filter.Task; {
	case task == nil:
		return w.job.State.Ended(), nil
	case w.inGang: // a member that has exited starts again if its gang does
		return w.job.Stages[task.Stage].State.Ended(), nil
	default:
		return r.TaskEnded(w.job, *task)
	}
}

func (w *watch) refreshOpen(r store.Reader) error {
	if len(w.open) == 0 {
		return nil
	}
	running, err := r.RunningAttempts(w.job.ID)
	for i := 0; err == nil && i < len(w.open); i++ {
		attempt := w.open[i]
		if _, runs := slices.BinarySearch(running, attempt.ID); !runs && !attempt.ended() {
			attempt.AttemptRecord, err = r.Attempt(w.job.ID, attempt.ID)
			attempt.unread = true
		}
	}
	return err
}

func (w *watch) readPage(r store.Reader) error {
	page, err := r.Attempts(w.filter)
	if err != nil {
		return err
	}
	w.more = len(page) == watchPage
	if w.more {
		w.filter.After = page[len(page)-1].ID
		w.more = w.filter.After < w.ceiling
	} else {
		// The next pass need not look again at attempts that the filter passed over.
		last, err := r.LastAttempt(w.job.ID)
		if err != nil {
			return err
		}
		w.filter.After = max(w.filter.After, last)
	}
	w.backlog = slices.DeleteFunc(page, func(record state.AttemptRecord) bool { return record.ID > w.ceiling })
	return nil
}
