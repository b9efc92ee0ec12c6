package client

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

// AllJobs returns the jobs on every page of ListJobs, the oldest first.
func (c *Client) AllJobs(ctx context.Context, request *allotv1.ListJobsRequest) ([]*allotv1.Job, error) {
	request = proto.CloneOf(request)
	var jobs []*allotv1.Job
	for {
		page, err := c.ListJobs(ctx, request)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, page.GetJobs()...)
		if !page.GetMore() {
			slices.Reverse(jobs)
			return jobs, nil
		}
		request.Before = jobs[len(jobs)-1].GetId()
	}
}

// AllAttempts returns the attempts on every page of ListAttempts, in the order of their start.
func (c *Client) AllAttempts(ctx context.Context, request *allotv1.ListAttemptsRequest) ([]*allotv1.Attempt, error) {
	request = proto.CloneOf(request)
	var attempts []*allotv1.Attempt
	for {
		page, err := c.ListAttempts(ctx, request)
		if err != nil {
			return nil, err
		}
		attempts = append(attempts, page.GetAttempts()...)
		if !page.GetMore() {
			return attempts, nil
		}
		request.After = attempts[len(attempts)-1].GetId()
	}
}
