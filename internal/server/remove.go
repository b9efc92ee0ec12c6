package server

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/store"
)

func (a api) RemoveJobFiles(ctx context.Context, request *allotv1.RemoveJobFilesRequest) (*allotv1.RemoveJobFilesResponse, error) {
	id := job.ID(request.Job)
	var (
		last    job.AttemptID
		archive workdir.Key
	)
	// Within the loop no retry is under way, and a later one makes only later attempts.
	err := a.loop.inspect(ctx, func(l *loop) (err error) {
		if l.core.Knows(id) {
			return errorf(connect.CodeFailedPrecondition, "job %d has not ended: `allot cancel %[1]d` ends it", id)
		}
		last, err = l.store.LastAttempt(id)
		if err != nil {
			return storeFailure(err)
		}
		archive, err = l.store.ArchiveOf(id)
		switch {
		case errors.Is(err, store.ErrNotFound):
			return nil
		case err != nil:
			return storeFailure(err)
		}
		return storeFailure(l.store.ReleaseArchive(id))
	})
	if err != nil {
		return nil, err
	}
	freed, err := a.removeLogs(ctx, id, last)
	if err == nil && archive != "" {
		var size int64
		size, err = a.shelf.Drop(archive, func(key workdir.Key) (bool, error) { return a.usesArchive(ctx, key) })
		freed += size
	}
	if err != nil {
		return nil, withCode(connect.CodeInternal, err)
	}
	a.audit(ctx, nil, "job changed", slog.Int64("job", int64(id)), slog.String("action", "rm"))
	return &allotv1.RemoveJobFilesResponse{FreedBytes: freed}, nil
}

// removeLogs removes those of a job's attempts up to the last, and returns what they took.
func (s *Server) removeLogs(ctx context.Context, id job.ID, last job.AttemptID) (freed int64, _ error) {
	logs := s.logs()
	for filter := (store.AttemptFilter{Job: id, Before: last + 1, Limit: watchPage}); ; {
		page, err := view(ctx, s.store, func(r store.Reader) ([]state.AttemptRecord, error) { return r.Attempts(filter) })
		if err != nil || len(page) == 0 {
			return freed, err
		}
		for i := range page {
			filter.After = page[i].ID
			freed += logs.Size(page[i].ID)
			if err := logs.Remove(page[i].ID); err != nil {
				return freed, err
			}
		}
	}
}

// holdForRetry keeps a job's snapshot, if it has one, until release. It refuses a retry
// whose attempts would all fail for want of it. The retry must call keep within the loop.
func (s *Server) holdForRetry(ctx context.Context, id job.ID, spec *job.Spec) (keep func(*loop) error, release func(), _ error) {
	if spec.Snapshot == "" {
		return func(*loop) error { return nil }, func() {}, nil
	}
	found, err := view(ctx, s.store, func(r store.Reader) (*store.Job, error) { return findJob(r, id) })
	if err != nil {
		return nil, nil, err
	}
	key := workdir.KeyOf(found.Owner.Name, workdir.Digest(spec.Snapshot))
	release, err = s.shelf.Hold(key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, errorf(connect.CodeFailedPrecondition,
			"the snapshot of job %d is gone, by `allot rm` or to keep within snapshot_budget: submit any job from the same files, and then retry this one", id)
	}
	return func(l *loop) error { return storeFailure(l.store.KeepArchive(id, key)) }, release, withCode(connect.CodeInternal, err)
}
