package taskfiles

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// Attempt is an attempt whose files are at issue, and the owner of its job.
type Attempt struct {
	state.AttemptRecord
	Owner string
}

func (a Attempt) task() store.TaskKey { return store.TaskKey{Stage: a.Stage, Ordinal: a.Ordinal} }

// set returns the attempt's set, which is new if it has none. One that was left on its node is open again,
// once what had been offered of it is gone.
func (a Attempt) set(r store.Reader) (store.FileSet, error) {
	set, err := r.FileSet(a.Job, a.ID)
	if errors.Is(err, store.ErrNotFound) {
		return store.FileSet{Job: a.Job, Attempt: a.ID, TaskKey: a.task(), Index: a.Index, Number: a.Number, Node: a.Node, State: store.SetOffered}, nil
	}
	if set.State == store.SetGone && set.LeftDir != "" {
		set.State = store.SetOffered
	}
	return set, err
}

// checkWanted refuses a set that may not become its task's files. An attempt that was given up as lost may
// still bring its files, but only until the next one begins, which goes on from older ones.
func (a Attempt) checkWanted(r store.Reader, set store.FileSet) error {
	if a.Outcome != job.OutcomeRunning {
		later, err := r.Attempts(store.AttemptFilter{Job: a.Job, After: a.ID, Task: new(a.task()), Limit: 1})
		if err != nil {
			return err
		} else if len(later) > 0 {
			return rpc.Errorf(connect.CodeFailedPrecondition, "its node came back after attempt %d had begun without them", later[0].Number)
		}
	}
	if set.State != store.SetOffered {
		return rpc.Errorf(connect.CodeFailedPrecondition, "%s", cmp.Or(set.Note, "they have been removed"))
	}
	return nil
}

// Announce refuses an attempt's files if they could never be stored, and reports whether they have been.
func (l *Library) Announce(ctx context.Context, a Attempt, bytes int64) (stored bool, err error) {
	stored, err = rpc.View(ctx, l.store, func(r store.Reader) (bool, error) {
		set, err := a.set(r)
		if err != nil || set.State == store.SetCurrent {
			return err == nil, err
		}
		return false, cmp.Or(a.checkWanted(r, set), l.checkTotal(bytes))
	})
	if err == nil && !stored {
		l.NoteProgress(a, 0, bytes)
	}
	return stored, err
}

// Storable reports whether the files that an attempt has left on its node would now be taken.
func (l *Library) Storable(ctx context.Context, a Attempt, bytes int64, paths int) bool {
	replaced, err := rpc.View(ctx, l.store, func(r store.Reader) (int64, error) {
		set, err := a.set(r)
		if err := cmp.Or(err, a.checkWanted(r, set)); err != nil {
			return 0, err
		}
		return a.currentBytes(r)
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(err, l.checkTotal(bytes)) == nil && l.findRoom(ctx, a.Owner, bytes+int64(paths)*pathBytes, replaced) == nil
}

// currentBytes returns the size of the files that the attempt's would replace.
func (a Attempt) currentBytes(r store.Reader) (int64, error) {
	current, err := r.CurrentFileSets(a.Job, a.task(), a.task(), 1)
	if len(current) == 0 {
		return 0, err
	}
	return current[0].Bytes, err
}

// Offer notes a page of an attempt's files, which begins at a position, and makes room for their contents.
func (l *Library) Offer(ctx context.Context, a Attempt, position int, files []kept.File) error {
	if position < 0 || position+len(files) > kept.MaxFiles {
		return rpc.WithCode(connect.CodeFailedPrecondition, kept.ErrTooMany)
	}
	rows := make([]store.FileRow, len(files))
	for i, file := range files {
		if err := cmp.Or(file.Validate(), l.checkTotal(file.Size)); err != nil {
			return rpc.WithCode(connect.CodeFailedPrecondition, err)
		}
		rows[i] = store.FileRow{Job: a.Job, Attempt: a.ID, Position: position + i, File: file, Owner: a.Owner}
		if file.Size > 0 {
			rows[i].Content = workdir.KeyOf(a.Owner, file.Digest)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var cost, replaced int64
	set, err := rpc.View(ctx, l.store, func(r store.Reader) (store.FileSet, error) {
		set, err := a.set(r)
		err = cmp.Or(err, a.checkWanted(r, set))
		if err != nil {
			return set, err
		}
		replaced, err = a.currentBytes(r)
		if err != nil {
			return set, err
		}
		cost, err = costOf(r, rows)
		return set, err
	})
	if err != nil {
		return err
	}
	if err := l.charge(ctx, a.Owner, cost, replaced); err != nil {
		return err
	}
	return rpc.StoreError(l.store.OfferFiles(set, rows))
}

// costOf returns what rows add to their owner's holdings.
func costOf(r store.Reader, rows []store.FileRow) (bytes int64, _ error) {
	counted := map[workdir.Key]bool{"": true}
	for _, row := range rows {
		bytes += pathBytes
		if counted[row.Content] {
			continue
		}
		counted[row.Content] = true
		if used, err := r.UsesContent(row.Content); err != nil {
			return 0, err
		} else if !used {
			bytes += row.Size
		}
	}
	return bytes, nil
}

// Upload stores a piece of a content that an attempt has offered, if it is the next one. It returns how
// many of the content's bytes the server has.
func (l *Library) Upload(ctx context.Context, a Attempt, digest workdir.Digest, offset int64, data []byte) (int64, error) {
	size, err := l.contentSize(ctx, a.Job, a.ID, workdir.KeyOf(a.Owner, digest))
	if err != nil {
		return 0, err
	} else if offset < 0 || offset > size-int64(len(data)) {
		return 0, rpc.Errorf(connect.CodeFailedPrecondition, "%d bytes at offset %d are not within a file of %d", len(data), offset, size)
	}
	received, err := l.contents.Add(ctx, workdir.Upload{User: a.Owner, Digest: digest, Size: size, Offset: offset, Data: data})
	switch {
	case err == nil:
		return received, nil
	case errors.Is(err, workdir.ErrDamaged):
		return 0, rpc.WithCode(connect.CodeDataLoss, err)
	}
	return 0, rpc.StorageError(connect.CodeFailedPrecondition, fmt.Errorf("the server cannot store it: %w", err))
}

// Settlement is a worker's last word on an attempt's files.
type Settlement struct {
	Complete bool // all of them are uploaded
	Rows     int  // if so, how many were offered
	LeftDir  string
	Note     string
	TookOver job.AttemptID // the earlier attempt in whose left folder this one ran, if any
}

// Settle makes a complete set its task's files, and gives up an incomplete one.
func (l *Library) Settle(ctx context.Context, a Attempt, s Settlement) error {
	l.uploads.end(a.ID)
	l.mu.Lock()
	defer l.mu.Unlock()
	set, err := rpc.View(ctx, l.store, func(r store.Reader) (store.FileSet, error) {
		set, err := a.set(r)
		switch {
		case err != nil || set.State == store.SetCurrent:
			return set, err
		case !s.Complete:
			set.State = store.SetStale
			return set, nil
		}
		if err := a.checkWanted(r, set); err != nil {
			return set, err
		}
		var rows int
		rows, set.Files, set.Bytes, err = r.CountFiles(set, s.Rows)
		if err == nil && rows != s.Rows {
			err = rpc.Errorf(connect.CodeFailedPrecondition, "the server was offered %d of its %d files", rows, s.Rows)
		}
		set.State = store.SetCurrent
		return set, err
	})
	if err != nil || set.Removed {
		return err
	}
	if !s.Complete {
		s.Rows = kept.MaxFiles // a set that is current already keeps them all
		l.log.Warn("an attempt's files stay on its node", "job", a.Job, "attempt", a.ID, "node", a.Node, "folder", s.LeftDir, "reason", s.Note)
	}
	set.LeftDir, set.Note = s.LeftDir, s.Note
	defer l.stale.Raise()
	return rpc.StoreError(l.store.SettleFiles(set, s.Rows, s.TookOver))
}
