package cli

import (
	"context"
	"fmt"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/model/job"
)

// failedWith is the predicate for an attempt that failed.
func failedWith(attempt *allotv1.Attempt) string {
	if code := attempt.GetExitCode(); code != 0 {
		return fmt.Sprintf("failed with exit code %d", code)
	}
	return "failed"
}

// summaryWithCause is summary for a user who has not seen the attempts end. It
// adds what the last of a failed job's failures died of, if the server says.
func summaryWithCause(ctx context.Context, api *client.Client, ended *allotv1.Job) string {
	j := viewJob(ended)
	if j.State != job.Failed {
		return summary(j)
	}
	request := &allotv1.ListAttemptsRequest{Job: j.ID, NewestFirst: true, Limit: 1}
	oneTask := j.Counts.total() == 1
	if !oneTask {
		request.Outcomes = []allotv1.Outcome{allotv1.Outcome_OUTCOME_FAILED}
	}
	list, err := api.ListAttempts(ctx, request)
	if err != nil || len(list.GetAttempts()) == 0 || list.GetAttempts()[0].GetOutcome() != allotv1.Outcome_OUTCOME_FAILED {
		return summary(j)
	}
	last := list.GetAttempts()[0]
	cause := because(failedWith(last), last.GetNote())
	if oneTask {
		return fmt.Sprintf("job %d %s", j.ID, cause)
	}
	return fmt.Sprintf("%s\n  %s %s", summary(j), taskOf(ended, last), cause)
}
