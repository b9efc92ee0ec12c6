package api

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/server/results"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// maxResults is the most rows on a page of results.
const maxResults = 1_000

// ListResults returns a page of a job's results.
func (h *Handlers) ListResults(ctx context.Context, request *allotv1.ListResultsRequest) (*allotv1.ListResultsResponse, error) {
	if request.Offset < 0 {
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "the offset must not be negative")
	}
	table, err := h.readResults(ctx, job.ID(request.Job), request.Stages, request.Sort)
	if err != nil {
		return nil, err
	}
	page := table.Rows(int(min(request.Offset, job.MaxTasks)), pageSize(request.Limit, maxResults))
	return &allotv1.ListResultsResponse{Header: table.Header(), Results: slices.Collect(page)}, nil
}

// ExportResults streams all of a job's results.
func (h *Handlers) ExportResults(ctx context.Context, request *allotv1.ExportResultsRequest, stream *connect.ServerStream[allotv1.ExportResultsResponse]) error {
	id := job.ID(request.Job)
	if err := h.checkTerm(ctx, id, stream.Conn().RequestHeader(), stream.ResponseHeader()); err != nil {
		return err
	}
	table, err := h.readResults(ctx, id, request.Stages, request.Sort)
	if err != nil {
		return err
	}
	response, size := &allotv1.ExportResultsResponse{Header: table.Header()}, 0
	for row := range table.Rows(0, table.Len()) {
		if size >= responseBytes {
			if err := stream.Send(response); err != nil {
				return err
			}
			response, size = new(allotv1.ExportResultsResponse), 0
		}
		response.Results = append(response.Results, row)
		size += roughSize(row)
	}
	return stream.Send(response)
}

// roughSize estimates a row's encoded size, in a fraction of the time that working it out takes.
func roughSize(row *allotv1.TaskResult) int {
	const fieldBytes = 32
	size := fieldBytes*(1+len(row.Params)+len(row.Values)) + len(row.Note)
	for _, param := range row.Params {
		size += len(param.Value)
	}
	return size
}

func (h *Handlers) readResults(ctx context.Context, id job.ID, stages, sort []string) (*results.Table, error) {
	table, err := rpc.View(ctx, h.Store, func(r store.Reader) (*results.Table, error) { return results.Read(r, h.Attempts, id, stages) })
	if err != nil {
		return nil, err
	}
	return table, table.Sort(sort)
}

// GetTask returns a task's row of results, its command and its directory.
func (h *Handlers) GetTask(ctx context.Context, request *allotv1.GetTaskRequest) (*allotv1.GetTaskResponse, error) {
	if request.Task == nil {
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "the request names no task")
	}
	return rpc.View(ctx, h.Store, func(r store.Reader) (*allotv1.GetTaskResponse, error) {
		found, spec, err := findJobAndSpec(r, job.ID(request.Job))
		if err != nil {
			return nil, err
		}
		key, _, err := taskIn(spec, found.ID, request.Task)
		if err != nil {
			return nil, err
		}
		return results.ReadTask(r, h.Attempts, found, spec, *key)
	})
}

// ListSeries returns some tasks' series.
func (h *Handlers) ListSeries(ctx context.Context, request *allotv1.ListSeriesRequest) (*allotv1.ListSeriesResponse, error) {
	if len(request.Tasks) > numbers.MaxSeriesTasks {
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "a request names at most %d tasks, not %d", numbers.MaxSeriesTasks, len(request.Tasks))
	}
	unwanted := func(s *allotv1.Series) bool { return len(request.Names) > 0 && !slices.Contains(request.Names, s.Name) }
	return rpc.View(ctx, h.Store, func(r store.Reader) (*allotv1.ListSeriesResponse, error) {
		found, spec, err := findJobAndSpec(r, job.ID(request.Job))
		if err != nil {
			return nil, err
		}
		response := new(allotv1.ListSeriesResponse)
		for _, ref := range request.Tasks {
			key, stage, err := taskIn(spec, found.ID, ref)
			if err != nil {
				return nil, err
			}
			histories, err := r.Histories(found.ID, *key)
			if err != nil {
				return nil, err
			}
			series := slices.DeleteFunc(numbers.Join(histories), unwanted)
			response.Tasks = append(response.Tasks, &allotv1.TaskSeries{Stage: stage.Name, Task: ref.Index, Series: series})
		}
		return response, nil
	})
}
