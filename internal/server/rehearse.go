package server

import (
	"context"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/sched"
)

func (a api) RehearseJob(ctx context.Context, request *allotv1.RehearseJobRequest) (*allotv1.RehearseJobResponse, error) {
	spec, err := checkSubmission(&allotv1.SubmitJobRequest{Spec: request.Spec})
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	submission := sched.Submission{Owner: requestOf(ctx).caller.User, Spec: spec}
	cost := chargeFor(submission.Owner.Name, spec)
	var rehearsal sched.DryRunResult
	err = a.loop.inspect(ctx, func(l *loop) (err error) {
		if err := l.workload.check(cost); err != nil {
			return err
		}
		submission.Ended, err = l.endedStates(spec.AfterJobs)
		if err == nil {
			rehearsal, err = l.core.DryRun(submission)
		}
		return refusal(err)
	})
	if err != nil {
		return nil, err
	}
	response := &allotv1.RehearseJobResponse{Queue: rehearsal.Queue}
	for _, stage := range rehearsal.Stages {
		response.StartNow += int64(stage.Starting)
		if stage.Reason != "" {
			response.Waits = append(response.Waits, &allotv1.Wait{Stage: stage.Stage, Tasks: int64(stage.Tasks), Reason: string(stage.Reason), Message: stage.Message})
		}
	}
	return response, nil
}
