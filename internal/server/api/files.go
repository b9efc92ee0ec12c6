package api

import (
	"context"
	"fmt"
	"slices"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/server/taskfiles"
)

const (
	maxFileNotes = 100
	// fileToken is the form of a page token: a stage's position, a task's ordinal, and a file's position.
	fileToken = "%d.%d.%d"
)

// findFiles returns a job, and the span of its files or of one task's.
func (h *Handlers) findFiles(ctx context.Context, id job.ID, ref *allotv1.TaskRef) (*store.Job, taskfiles.Span, error) {
	span := taskfiles.OfJob(id)
	task, _, err := h.findTask(ctx, id, ref)
	if err != nil {
		return nil, span, err
	} else if task != nil {
		span = taskfiles.OfTask(id, *task)
	}
	found, err := rpc.ViewJob(ctx, h.Store, id)
	return found, span, err
}

// SummarizeFiles says how much a job or a task has kept, and what it could not.
func (h *Handlers) SummarizeFiles(ctx context.Context, request *allotv1.SummarizeFilesRequest) (*allotv1.SummarizeFilesResponse, error) {
	found, span, err := h.findFiles(ctx, job.ID(request.Job), request.Task)
	if err != nil {
		return nil, err
	}
	summary := new(allotv1.SummarizeFilesResponse)
	var only *store.TaskKey
	if request.Task != nil {
		only = &span.From
	}
	if sum := h.Files.Progress(found.ID, only); sum.Attempts > 0 {
		summary.Uploads = &allotv1.Uploads{Attempts: sum.Attempts, Bytes: sum.Bytes, StoredBytes: sum.StoredBytes}
	}
	if request.OnlyUploads {
		return summary, nil
	}
	if retention := h.Settings.Load().Retention; retention > 0 && found.State.Ended() {
		summary.ExpireTime = convert.TimeToAPI(found.Ended.Add(retention))
	}
	var left, others []*allotv1.FileNote
	err = h.Store.View(ctx, func(r store.Reader) error {
		return r.EachFileSet(span.Job, span.From, span.To, func(set store.FileSet) {
			summary.Removed = summary.Removed || set.Removed
			if set.State == store.SetCurrent {
				summary.Files, summary.Bytes = summary.Files+set.Files, summary.Bytes+set.Bytes
			}
			notes := &others
			switch {
			case set.State == store.SetOffered && set.LeftDir == "":
				set.Note = "its files are on their way from node " + set.Node
			case set.Note == "":
				return
			case set.LeftDir != "":
				notes, summary.LeftCount = &left, summary.LeftCount+1
			}
			summary.NoteCount++
			if len(*notes) < maxFileNotes {
				task := &allotv1.TaskRef{Index: int64(set.Index)}
				if len(found.Stages) > 1 {
					task.Stage = found.Stages[set.Stage].Name
				}
				*notes = append(*notes, &allotv1.FileNote{Task: task, Attempt: int32(set.Number), Node: set.Node, Dir: set.LeftDir, Reason: set.Note})
			}
		})
	})
	summary.Notes = slices.Concat(left, others[:min(len(others), maxFileNotes-len(left))])
	return summary, rpc.StoreError(err)
}

// ListFiles returns a page of the files that a job or a task has kept.
func (h *Handlers) ListFiles(ctx context.Context, request *allotv1.ListFilesRequest) (*allotv1.ListFilesResponse, error) {
	found, span, err := h.findFiles(ctx, job.ID(request.Job), request.Task)
	if err != nil {
		return nil, err
	}
	if request.PageToken != "" {
		var stage, ordinal, position int32
		if _, err := fmt.Sscanf(request.PageToken, fileToken, &stage, &ordinal, &position); err != nil {
			return nil, rpc.Errorf(connect.CodeInvalidArgument, "%.50q is not a page token", request.PageToken)
		}
		span.Position = int(position)
		if request.Task == nil {
			span.From = store.TaskKey{Stage: int(stage), Ordinal: int(ordinal)}
		}
	}
	entries, rest, err := h.Files.Page(ctx, span, pageSize(request.Limit, taskfiles.PageSize))
	response := new(allotv1.ListFilesResponse)
	for _, entry := range entries {
		if !entry.Deleted {
			task := &allotv1.TaskRef{Stage: found.Stages[entry.Stage].Name, Index: int64(entry.Index)}
			response.Files = append(response.Files, &allotv1.TaskFile{Task: task, File: convert.FileToAPI(entry.File)})
		}
	}
	if rest != nil {
		response.NextPageToken = fmt.Sprintf(fileToken, rest.From.Stage, rest.From.Ordinal, rest.Position)
	}
	return response, err
}

// ReadFile returns a range of a file that a job has kept.
func (h *Handlers) ReadFile(ctx context.Context, request *allotv1.ReadFileRequest) (*allotv1.ReadFileResponse, error) {
	found, err := rpc.ViewJob(ctx, h.Store, job.ID(request.Job))
	if err != nil {
		return nil, err
	}
	data, err := h.Files.Read(ctx, found.ID, found.Owner.Name, workdir.Digest(request.Sha256), request.Offset, pageSize(request.Limit, workdir.ChunkBytes))
	return &allotv1.ReadFileResponse{Data: data}, err
}
