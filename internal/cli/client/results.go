package client

import (
	"cmp"
	"context"
	"slices"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

// Results is a job's table of results.
type Results struct {
	Header *allotv1.ResultsHeader
	Rows   []*allotv1.TaskResult
}

// AllResults returns what ExportResults sends. If the stream breaks it begins again, so that the rows are
// all of one moment.
func (c *Client) AllResults(ctx context.Context, request *allotv1.ExportResultsRequest) (results Results, err error) {
	export := c.retrying(func(ctx context.Context, _ connect.AnyRequest) (connect.AnyResponse, error) {
		results = Results{}
		calling, call := connect.NewClientContext(ctx)
		c.terms.send(request.GetJob(), call.RequestHeader())
		stream, err := c.ExportResults(calling, request)
		if err != nil {
			return nil, err
		}
		defer stream.Close()
		for stream.Receive() {
			if header := stream.Msg().GetHeader(); header != nil {
				results.Header = header
			}
			results.Rows = append(results.Rows, stream.Msg().GetResults()...)
		}
		return nil, stream.Err()
	})
	_, err = export(ctx, connect.NewRequest(request))
	return results, err
}

// TaskResults returns the table that has only one task's row.
func (c *Client) TaskResults(ctx context.Context, task Ref) (Results, error) {
	found, err := c.GetTask(ctx, &allotv1.GetTaskRequest{Job: task.Job, Task: task.Task})
	if err != nil {
		return Results{}, err
	}
	row, header := found.GetResult(), &allotv1.ResultsHeader{Tasks: 1}
	for _, param := range row.GetParams() {
		header.Params = append(header.Params, param.GetName())
	}
	for _, value := range row.GetValues() {
		header.Values = append(header.Values, value.GetName())
	}
	return Results{header, []*allotv1.TaskResult{row}}, nil
}

// AllSeries returns the series of each of a job's rows, in their order.
func (c *Client) AllSeries(ctx context.Context, job int64, rows []*allotv1.TaskResult) ([]*allotv1.TaskSeries, error) {
	const atOnce = 32 // so that a request stays small with the longest names of stages
	byJob := map[int64][]int{}
	for i, row := range rows {
		of := cmp.Or(row.GetEarlierJob(), job)
		byJob[of] = append(byJob[of], i)
	}
	all := make([]*allotv1.TaskSeries, len(rows))
	for of, positions := range byJob {
		for some := range slices.Chunk(positions, atOnce) {
			request := &allotv1.ListSeriesRequest{Job: of}
			for _, i := range some {
				request.Tasks = append(request.Tasks, &allotv1.TaskRef{Stage: rows[i].GetStage(), Index: rows[i].GetTask()})
			}
			page, err := c.ListSeries(ctx, request)
			if err != nil {
				return nil, err
			}
			for i, series := range page.GetTasks() {
				all[some[i]] = series
			}
		}
	}
	return all, nil
}
