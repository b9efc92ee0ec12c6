package server

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/server/taskfiles"
)

// This file and inputs.go have the calls by which workers move tasks' files; see wire.WorkerFileService.

// usualFileBudget is the default budget for tasks' files, on a disk that is large enough.
const usualFileBudget = 1 << 40

// maxFileNoteBytes bounds what a worker says of files that it could not store.
const maxFileNoteBytes = 4 << 10

func (s *Server) newLibrary() *taskfiles.Library {
	shelf := s.fileShelf()
	byDefault := int64(usualFileBudget)
	if s.bucket == nil {
		byDefault = tasklog.DefaultBudget(shelf.drafts, usualFileBudget)
	}
	return taskfiles.New(s.store, &workdir.Store{Blobs: shelf, Path: shelf.drafts}, func() int64 {
		settings := s.settings.Load()
		return cmp.Or(settings.FileBudget, settings.SnapshotBudget, byDefault)
	}, s.log)
}

// attemptOf returns an attempt, if it is of a node that belongs to the caller.
func (w workerService) attemptOf(ctx context.Context, ref *wire.AttemptRef) (taskfiles.Attempt, error) {
	credential, poolNode := gate.RequestOf(ctx).Caller.Credential()
	none := rpc.Errorf(connect.CodeNotFound, "the server knows no attempt %d of this worker's", ref.GetAttempt())
	a, err := rpc.View(ctx, w.store, func(r store.Reader) (a taskfiles.Attempt, err error) {
		a.AttemptRecord, err = r.Attempt(job.ID(ref.GetJob()), job.AttemptID(ref.GetAttempt()))
		if err != nil {
			return a, err
		}
		if holder, err := r.NodeCredential(a.Node); a.Node != poolNode && (err != nil || holder != credential) {
			return a, cmp.Or(err, none)
		}
		found, err := r.Job(a.Job)
		if err == nil {
			a.Owner = found.Owner.Name
		}
		return a, err
	})
	if errors.Is(err, store.ErrNotFound) {
		return a, none
	}
	return a, err
}

// runningAttemptOf is attemptOf for a call that reads files, which only an attempt that runs may do.
func (w workerService) runningAttemptOf(ctx context.Context, ref *wire.AttemptRef) (taskfiles.Attempt, error) {
	a, err := w.attemptOf(ctx, ref)
	if err == nil && a.Outcome != job.OutcomeRunning {
		return a, rpc.Errorf(connect.CodeNotFound, "attempt %d has ended", a.ID)
	}
	return a, err
}

func (w workerService) OfferFiles(ctx context.Context, request *wire.OfferFilesRequest) (*wire.OfferFilesResponse, error) {
	a, err := w.attemptOf(ctx, request.Of)
	if err != nil {
		return nil, err
	}
	if len(request.Changes) == 0 {
		stored, err := w.library.Announce(ctx, a, request.TotalBytes)
		return &wire.OfferFilesResponse{Stored: stored}, err
	}
	if len(request.Changes) > taskfiles.PageSize {
		return nil, rpc.Errorf(connect.CodeFailedPrecondition, "a page has at most %d files", taskfiles.PageSize)
	}
	files := make([]kept.File, len(request.Changes))
	for i, change := range request.Changes {
		files[i] = convert.ChangeFromWire(change)
	}
	return new(wire.OfferFilesResponse), w.library.Offer(ctx, a, int(request.Position), files)
}

func (w workerService) UploadFile(ctx context.Context, request *wire.UploadFileRequest) (*wire.UploadFileResponse, error) {
	a, err := w.attemptOf(ctx, request.Of)
	if err != nil {
		return nil, err
	}
	w.library.NoteProgress(a, request.StoredBytes, request.TotalBytes)
	received, err := w.library.Upload(ctx, a, workdir.Digest(request.Sha256), request.Offset, request.Data)
	return &wire.UploadFileResponse{Received: received}, err
}

func (w workerService) SettleFiles(ctx context.Context, request *wire.SettleFilesRequest) (*wire.SettleFilesResponse, error) {
	a, err := w.attemptOf(ctx, request.Of)
	if err != nil {
		return nil, err
	}
	clip := func(text string) string { return text[:min(len(text), maxFileNoteBytes)] }
	return new(wire.SettleFilesResponse), w.library.Settle(ctx, a, taskfiles.Settlement{
		Complete: request.Complete, Rows: int(request.Changes), LeftDir: clip(request.LeftDir), Note: clip(request.Note), TookOver: job.AttemptID(request.TookOver),
	})
}

func (w workerService) ListEarlierFiles(ctx context.Context, request *wire.ListEarlierFilesRequest, stream *connect.ServerStream[wire.ListEarlierFilesResponse]) error {
	a, err := w.runningAttemptOf(ctx, request.Of)
	if err != nil {
		return err
	}
	task := store.TaskKey{Stage: a.Stage, Ordinal: a.Ordinal}
	plan, err := w.library.PlanOf(ctx, a)
	if err != nil {
		return err
	}
	newest, err := rpc.View(ctx, w.store, func(r store.Reader) (store.FileSet, error) { return r.NewestFileSet(a.Job, task) })
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// A gang's members must all go on from the same files, which only the stored ones can be.
	if newest.LeftDir != "" && newest.Node == a.Node && !plan.Gang {
		if err := stream.Send(&wire.ListEarlierFilesResponse{LeftBy: int64(newest.Attempt)}); err != nil {
			return err
		}
	}
	err = w.library.Each(ctx, taskfiles.OfTask(a.Job, task), func(entries []taskfiles.Entry) error {
		page := new(wire.ListEarlierFilesResponse)
		for _, entry := range entries {
			page.Own = append(page.Own, convert.ChangeToWire(entry.File))
		}
		return stream.Send(page)
	})
	if err != nil || !plan.Gang {
		return err
	}
	return w.library.Each(ctx, taskfiles.OfStage(a.Job, a.Stage), func(entries []taskfiles.Entry) error {
		page := new(wire.ListEarlierFilesResponse)
		for _, entry := range slices.DeleteFunc(entries, func(e taskfiles.Entry) bool { return e.Deleted || e.TaskKey == task }) {
			page.Peers = append(page.Peers, convert.FileToAPI(entry.File))
		}
		return stream.Send(page)
	})
}

func (w workerService) DownloadFile(ctx context.Context, request *wire.DownloadFileRequest) (*wire.DownloadFileResponse, error) {
	a, err := w.runningAttemptOf(ctx, request.Of)
	if err != nil {
		return nil, err
	}
	plan, err := w.library.PlanOf(ctx, a)
	if err != nil {
		return nil, err
	}
	var data []byte
	for _, source := range plan.Sources {
		data, err = w.library.Read(ctx, source.Job, a.Owner, workdir.Digest(request.Sha256), request.Offset, workdir.ChunkBytes)
		if connect.CodeOf(err) != connect.CodeNotFound {
			break
		}
	}
	return &wire.DownloadFileResponse{Data: data}, err
}

func (w workerService) ReviewLeftFiles(ctx context.Context, request *wire.ReviewLeftFilesRequest) (*wire.ReviewLeftFilesResponse, error) {
	response := new(wire.ReviewLeftFilesResponse)
	for _, ref := range request.Attempts {
		removed, err := rpc.View(ctx, w.store, func(r store.Reader) (bool, error) {
			return r.LeftFilesRemoved(job.ID(ref.Job), job.AttemptID(ref.Attempt))
		})
		switch size := request.Sizes[ref.Attempt]; {
		case err != nil:
			return nil, err
		case removed:
			response.Unwanted = append(response.Unwanted, ref.Attempt)
		case size != nil:
			if a, err := w.attemptOf(ctx, ref); err == nil && w.library.Storable(ctx, a, size.Bytes, int(size.Changes)) {
				response.Storable = append(response.Storable, ref.Attempt)
			}
		}
	}
	return response, nil
}
