package client

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

// AllJobs returns the jobs on every page of ListJobs, the oldest first, and their activities.
func (c *Client) AllJobs(ctx context.Context, request *allotv1.ListJobsRequest) ([]*allotv1.Job, map[int64]*allotv1.Activity, error) {
	request = proto.CloneOf(request)
	var jobs []*allotv1.Job
	activities := map[int64]*allotv1.Activity{}
	for {
		page, err := c.ListJobs(ctx, request)
		if err != nil {
			return nil, nil, err
		}
		jobs = append(jobs, page.GetJobs()...)
		maps.Copy(activities, page.GetActivities())
		if !page.GetMore() {
			slices.Reverse(jobs)
			return jobs, activities, nil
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
