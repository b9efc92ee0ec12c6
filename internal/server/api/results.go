package api

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"slices"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/report"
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
	table, err := h.recentResults(ctx, request, request.States, request.Sort)
	if err != nil {
		return nil, err
	}
	page := table.Rows(int(min(request.Offset, job.MaxTasks)), pageSize(request.Limit, maxResults))
	return &allotv1.ListResultsResponse{Header: table.Header(), Results: slices.Collect(page), Found: int64(table.Len())}, nil
}

// ExportResults streams all of a job's results.
func (h *Handlers) ExportResults(ctx context.Context, request *allotv1.ExportResultsRequest, stream *connect.ServerStream[allotv1.ExportResultsResponse]) error {
	if err := h.checkTerm(ctx, job.ID(request.Job), stream.Conn().RequestHeader(), stream.ResponseHeader()); err != nil {
		return err
	}
	table, err := h.currentResults(ctx, request, nil, request.Sort)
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

// ExportCSV streams a job's results as a file for a spreadsheet.
func (h *Handlers) ExportCSV(ctx context.Context, request *allotv1.ExportCSVRequest, stream *connect.ServerStream[allotv1.ExportCSVResponse]) error {
	table, err := h.currentResults(ctx, request, request.States, request.Sort)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(csvStream{stream}, responseBytes)
	err = report.ResultSheet{Header: table.Header()}.Write(out, table.Rows(0, table.Len()))
	if errors.Is(err, report.ErrTooWide) {
		return connect.NewError(connect.CodeFailedPrecondition, err)
	}
	return cmp.Or(err, out.Flush())
}

// csvStream sends each write as one response.
type csvStream struct {
	*connect.ServerStream[allotv1.ExportCSVResponse]
}

func (s csvStream) Write(data []byte) (int, error) {
	return len(data), s.Send(&allotv1.ExportCSVResponse{Data: data})
}

// ListPoints sets one column of a job's results against another.
func (h *Handlers) ListPoints(ctx context.Context, request *allotv1.ListPointsRequest) (*allotv1.ListPointsResponse, error) {
	table, err := h.recentResults(ctx, request, request.States, nil)
	if err != nil {
		return nil, err
	}
	return table.Points(request.X, request.Y)
}

// tableRequest is a request that names a table of results.
type tableRequest interface {
	GetJob() int64
	GetStages() []string
	GetWithEarlier() bool
}

// currentResults reads a table from the store, and arranges it.
func (h *Handlers) currentResults(ctx context.Context, request tableRequest, states []allotv1.State, sort []string) (*results.Table, error) {
	arrangement, err := arrangementOf(states, sort)
	if err != nil {
		return nil, err
	}
	table, err := h.viewLineage(ctx, request, func(r store.Reader, jobs results.Lineage) (*results.Table, error) {
		return jobs.Read(r, h.Attempts, request.GetStages())
	})
	if err != nil {
		return nil, err
	}
	return table.Arrange(arrangement)
}

// recentResults is currentResults for callers that ask again and again, and so may share a large table.
func (h *Handlers) recentResults(ctx context.Context, request tableRequest, states []allotv1.State, sort []string) (*results.Table, error) {
	arrangement, err := arrangementOf(states, sort)
	if err != nil {
		return nil, err
	}
	stages := request.GetStages()
	return h.viewLineage(ctx, request, func(r store.Reader, jobs results.Lineage) (*results.Table, error) {
		return h.tables.Get(jobs, stages, arrangement, func() (*results.Table, error) { return jobs.Read(r, h.Attempts, stages) })
	})
}

// viewLineage calls read, within one view of the store, with the jobs whose tasks a request asks for.
func (h *Handlers) viewLineage(ctx context.Context, request tableRequest, read func(store.Reader, results.Lineage) (*results.Table, error)) (*results.Table, error) {
	return rpc.View(ctx, h.Store, func(r store.Reader) (*results.Table, error) {
		found, err := rpc.FindJob(r, job.ID(request.GetJob()))
		jobs := results.Lineage{found}
		if err == nil && request.GetWithEarlier() {
			jobs, err = results.Trace(r, found, func(earlier *store.Job) bool { return h.Gate.Controls(ctx, earlier) })
		}
		if err != nil {
			return nil, err
		}
		return read(r, jobs)
	})
}

func arrangementOf(states []allotv1.State, sort []string) (results.Arrangement, error) {
	arrangement := results.Arrangement{Sort: sort}
	for _, value := range states {
		state := convert.StateFromAPI(value)
		if state == "" {
			return arrangement, rpc.Errorf(connect.CodeInvalidArgument, "%s is not a state", value)
		}
		arrangement.States = append(arrangement.States, state)
	}
	return arrangement, nil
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
