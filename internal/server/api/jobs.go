package api

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// These are the most items that one reply lists.
const (
	maxJobs     = 1_000
	maxAttempts = 10_000
)

// ListJobs returns a page of jobs, the newest first.
func (h *Handlers) ListJobs(ctx context.Context, request *allotv1.ListJobsRequest) (*allotv1.ListJobsResponse, error) {
	limit := pageSize(request.Limit, maxJobs)
	filter := store.JobFilter{IncludeEnded: request.IncludeEnded, Before: job.ID(request.Before), Search: request.Search, Owner: request.User, Limit: limit + 1}
	var err error
	filter.Queue, err = h.queuePath(request.Queue)
	if err != nil {
		return nil, err
	}
	if request.Partition != nil {
		filter.Partition = h.partitionFilter(*request.Partition)
	}
	for _, value := range request.States {
		state := convert.StateFromAPI(value)
		if state == "" {
			return nil, rpc.Errorf(connect.CodeInvalidArgument, "%s is not a state", value)
		}
		filter.States = append(filter.States, state)
		filter.IncludeEnded = slices.ContainsFunc(filter.States, job.State.Ended)
	}
	if request.Mine {
		filter.Owner = gate.RequestOf(ctx).Caller.Name
	}
	found, err := rpc.View(ctx, h.Store, func(r store.Reader) ([]store.Job, error) { return r.Jobs(filter) })
	if err != nil {
		return nil, err
	}
	response := &allotv1.ListJobsResponse{More: len(found) > limit}
	for i := range min(limit, len(found)) {
		response.Jobs = append(response.Jobs, visible(jobToAPI(&found[i]), h.Gate.Controls(ctx, &found[i])))
	}
	if request.Activity {
		response.Activities, err = h.activities(ctx, response.Jobs, int(request.MaxNodes))
	}
	if request.Estimate && err == nil {
		var waits []jobWait
		for id, activity := range response.Activities {
			waits = append(waits, waitsOf(id, activity.Wait)...)
		}
		h.addEstimates(ctx, waits)
	}
	return response, err
}

// queuePath returns the path of the queue that a user has named, if any. Letter case matters only where it
// tells two queues apart. A whole path that no queue has stands as it is, since jobs outlast their queues.
func (h *Handlers) queuePath(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	tree := h.Settings.Load().Sched.Queues
	found, err := tree.Find(name)
	if err == nil {
		return found.Path, nil
	}
	alike := slices.DeleteFunc(slices.Clone(tree.Queues), func(q *queue.Queue) bool {
		return !strings.EqualFold(q.Name, name) && !strings.EqualFold(q.Path, name) && !strings.EqualFold(q.Path, queue.RootName+"."+name)
	})
	switch {
	case len(alike) == 1:
		return alike[0].Path, nil
	case strings.HasPrefix(name, queue.RootName+"."):
		return name, nil
	}
	return "", rpc.CoreError(err)
}

func (h *Handlers) partitionFilter(name string) *store.PartitionFilter {
	filter := &store.PartitionFilter{Name: name, Defaults: map[string]string{}}
	for _, q := range h.Settings.Load().Sched.Queues.Queues {
		if q.DefaultPartition != "" {
			filter.Defaults[q.Path] = q.DefaultPartition
		}
	}
	return filter
}

// GetJob returns a job and its spec, as far as the caller may see them.
func (h *Handlers) GetJob(ctx context.Context, request *allotv1.GetJobRequest) (*allotv1.GetJobResponse, error) {
	return rpc.View(ctx, h.Store, func(r store.Reader) (*allotv1.GetJobResponse, error) {
		found, spec, err := findJobAndSpec(r, job.ID(request.Job))
		if err != nil {
			return nil, err
		}
		controlled := h.Gate.Controls(ctx, found)
		return &allotv1.GetJobResponse{Job: visible(jobToAPI(found), controlled), Spec: visible(convert.SpecToAPI(spec), controlled), Controlled: controlled}, nil
	})
}

// ListAttempts returns a page of a job's attempts.
func (h *Handlers) ListAttempts(ctx context.Context, request *allotv1.ListAttemptsRequest) (*allotv1.ListAttemptsResponse, error) {
	limit := pageSize(request.Limit, maxAttempts)
	filter := store.AttemptFilter{
		Job: job.ID(request.Job), After: job.AttemptID(request.After), Before: job.AttemptID(request.Before),
		Limit: limit + 1, NewestFirst: request.NewestFirst,
	}
	for _, value := range request.Outcomes {
		outcome := convert.OutcomeFromAPI(value)
		if outcome == "" {
			return nil, rpc.Errorf(connect.CodeInvalidArgument, "%s is not an outcome", value)
		}
		filter.Outcomes = append(filter.Outcomes, outcome)
	}
	var err error
	filter.Task, _, err = h.findTask(ctx, filter.Job, request.Task)
	if err != nil {
		return nil, err
	}
	return rpc.View(ctx, h.Store, func(r store.Reader) (*allotv1.ListAttemptsResponse, error) {
		owner, spec, err := findJobAndSpec(r, filter.Job)
		if err != nil {
			return nil, err
		}
		found, err := r.Attempts(filter)
		response := &allotv1.ListAttemptsResponse{More: len(found) > limit}
		controlled := h.Gate.Controls(ctx, owner)
		for i := range min(limit, len(found)) {
			attempt := &found[i]
			message := h.Attempts.WithUse(attemptToAPI(spec, attempt))
			if request.TaskStates && attempt.Outcome != job.OutcomeRunning && attempt.Outcome != job.OutcomeSucceeded {
				now, err := r.TaskState(owner, store.TaskKey{Stage: attempt.Stage, Ordinal: attempt.Ordinal}, spec.Stages[attempt.Stage].Elastic())
				if err != nil {
					return nil, err
				}
				message.TaskState = convert.StateToAPI(now)
			}
			response.Attempts = append(response.Attempts, visible(message, controlled))
		}
		return response, err
	})
}

// ExplainJob says why a job's tasks wait.
func (h *Handlers) ExplainJob(ctx context.Context, request *allotv1.ExplainJobRequest) (*allotv1.ExplainJobResponse, error) {
	found, waits, err := h.Backend.Explain(ctx, job.ID(request.Job))
	if err != nil {
		return nil, err
	}
	controlled := h.Gate.Controls(ctx, found)
	response := &allotv1.ExplainJobResponse{Job: visible(jobToAPI(found), controlled)}
	for _, wait := range waits {
		response.Waits = append(response.Waits, waitToAPI(wait))
	}
	if request.Estimate {
		h.addEstimates(ctx, waitsOf(request.Job, response.Waits...))
	}
	response.Waits = append(response.Waits, h.pullsOf(found, controlled)...)
	return response, nil
}

// pullsOf returns a wait for each of a job's stages that has tasks whose nodes are pulling their image. To
// the core they are running. Only a controller is told more, since a registry's words name the image.
func (h *Handlers) pullsOf(found *store.Job, controlled bool) (waits []*allotv1.Wait) {
	byStage := map[int]*allotv1.Wait{}
	for _, pull := range h.Attempts.Pulls(found.ID) {
		if byStage[pull.Stage] == nil {
			wait := &allotv1.Wait{Stage: found.Stages[pull.Stage].Name, Reason: "pulling-image", Message: "node " + pull.Node + " needs the image"}
			if controlled {
				wait.Message += ": " + pull.Status
			}
			byStage[pull.Stage], waits = wait, append(waits, wait)
		}
		byStage[pull.Stage].Tasks++
	}
	return waits
}

func pageSize(asked int32, most int) int {
	if asked <= 0 {
		return most
	}
	return min(int(asked), most)
}

func (h *Handlers) findSpec(ctx context.Context, id job.ID) (*job.Spec, error) {
	return rpc.View(ctx, h.Store, func(r store.Reader) (*job.Spec, error) {
		_, spec, err := findJobAndSpec(r, id)
		return spec, err
	})
}

func findJobAndSpec(r store.Reader, id job.ID) (*store.Job, *job.Spec, error) {
	found, err := rpc.FindJob(r, id)
	if err != nil {
		return nil, nil, err
	}
	spec, err := r.Spec(id)
	return found, spec, err
}

// findTask returns the task that ref names and its stage, or nils if ref is nil.
func (h *Handlers) findTask(ctx context.Context, id job.ID, ref *allotv1.TaskRef) (*store.TaskKey, *job.Stage, error) {
	if ref == nil {
		return nil, nil, nil
	}
	spec, err := h.findSpec(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	return taskIn(spec, id, ref)
}

// taskIn returns the task of a job that ref names, and its stage.
func taskIn(spec *job.Spec, id job.ID, ref *allotv1.TaskRef) (*store.TaskKey, *job.Stage, error) {
	position := spec.StageIndex(ref.Stage)
	switch {
	case ref.Stage == "" && len(spec.Stages) == 1:
		position = 0
	case ref.Stage == "":
		return nil, nil, rpc.Errorf(connect.CodeInvalidArgument, "job %d has several stages, so name one, as in %d.%s.%d", id, id, spec.Stages[0].Name, ref.Index)
	case position < 0:
		names := make([]string, len(spec.Stages))
		for i := range spec.Stages {
			names[i] = spec.Stages[i].Name
		}
		return nil, nil, rpc.Errorf(connect.CodeNotFound, "job %d has no stage %q, only %s", id, ref.Stage, strings.Join(names, ", "))
	}
	stage := &spec.Stages[position]
	ordinal, exists := stage.Ordinal(int(ref.Index))
	switch {
	case exists:
		return &store.TaskKey{Stage: position, Ordinal: ordinal}, stage, nil
	case len(spec.Stages) > 1:
		return nil, nil, rpc.Errorf(connect.CodeNotFound, "stage %s of job %d has no task %d", stage.Name, id, ref.Index)
	}
	return nil, nil, rpc.Errorf(connect.CodeNotFound, "job %d has no task %d", id, ref.Index)
}

func jobToAPI(j *store.Job) *allotv1.Job {
	message := &allotv1.Job{
		Id:           int64(j.ID),
		Name:         j.Name,
		User:         j.Owner.Name,
		Queue:        j.Queue,
		Priority:     j.Priority,
		Paused:       j.Paused,
		State:        convert.StateToAPI(j.State),
		Note:         j.Note,
		DesiredState: desiredStateToAPI(j.State, j.DesiredState),
		SubmitTime:   convert.TimeToAPI(j.Submitted),
		RetryTime:    convert.TimeToAPI(j.Retried),
		StartTime:    convert.TimeToAPI(j.Started),
		EndTime:      convert.TimeToAPI(j.Ended),
	}
	if j.State.Ended() {
		message.ExitCode = new(int32(j.ExitCode))
	}
	if j.Time != nil {
		message.Time = durationpb.New(*j.Time)
	}
	var counts job.Counts
	for i := range j.Stages {
		stage := &j.Stages[i]
		counts = counts.Plus(stage.Counts)
		message.Stages = append(message.Stages, &allotv1.Stage{
			Name:         stage.Name,
			State:        convert.StateToAPI(stage.State),
			Note:         stage.Note,
			DesiredState: desiredStateToAPI(stage.State, stage.DesiredState),
			Counts:       convert.CountsToAPI(stage.Counts),
		})
	}
	message.Counts = convert.CountsToAPI(counts)
	return message
}

// desiredStateToAPI leaves out the desired state of what has ended, which the records keep.
func desiredStateToAPI(now, desired job.State) allotv1.State {
	if now.Ended() {
		return allotv1.State_STATE_UNSPECIFIED
	}
	return convert.StateToAPI(desired)
}

func attemptToAPI(spec *job.Spec, attempt *state.AttemptRecord) *allotv1.Attempt {
	stage := &spec.Stages[attempt.Stage]
	message := convert.AttemptToAPI(attempt, stage.Name)
	message.Params = convert.ParamsToAPI(stage, attempt.Ordinal)
	return message
}

// CancelJob stops a job, or one of its tasks.
func (h *Handlers) CancelJob(ctx context.Context, request *allotv1.CancelJobRequest) (*allotv1.CancelJobResponse, error) {
	id := job.ID(request.Job)
	if _, _, err := h.findTask(ctx, id, request.Task); err != nil {
		return nil, err
	}
	note := job.CancelledBy + gate.RequestOf(ctx).Caller.Name
	if request.Task != nil {
		note = fmt.Sprintf("task %d was %s", request.Task.Index, note)
	}
	changed, err := h.Backend.Cancel(ctx, id, request.Task, request.Force, note)
	if err != nil {
		return nil, err
	}
	h.Estimator.Outdate()
	h.auditJob(ctx, nil, id, "cancel")
	return &allotv1.CancelJobResponse{Job: jobToAPI(changed)}, nil
}

// RetryJob runs again the tasks of a job that did not succeed.
func (h *Handlers) RetryJob(ctx context.Context, request *allotv1.RetryJobRequest) (*allotv1.RetryJobResponse, error) {
	id := job.ID(request.Job)
	spec, err := h.findSpec(ctx, id)
	if err != nil {
		return nil, err
	}
	tasks, err := h.Backend.Retry(ctx, id, spec, gate.RequestOf(ctx).Caller, request.Environ)
	h.auditJob(ctx, err, id, "retry")
	return &allotv1.RetryJobResponse{Tasks: int64(tasks)}, err
}

// UpdateJob changes a job's priority, queue or time limit, or pauses it.
func (h *Handlers) UpdateJob(ctx context.Context, request *allotv1.UpdateJobRequest) (*allotv1.UpdateJobResponse, error) {
	id := job.ID(request.Job)
	change := sched.Change{Priority: request.Priority, Queue: request.Queue, Paused: request.Paused}
	if request.Time != nil {
		change.Time = new(request.Time.AsDuration())
		if *change.Time < 0 || *change.Time > job.MaxDuration {
			return nil, rpc.Errorf(connect.CodeInvalidArgument, "time must lie between 0 and %s", job.FormatDuration(job.MaxDuration))
		}
	}
	changed, err := h.Backend.Update(ctx, id, change)
	if err != nil {
		return nil, err
	}
	h.Estimator.Outdate()
	h.auditJob(ctx, nil, id, "update")
	return &allotv1.UpdateJobResponse{Job: jobToAPI(changed)}, nil
}

// RemoveJobFiles removes the output and the snapshot of a job that has ended.
func (h *Handlers) RemoveJobFiles(ctx context.Context, request *allotv1.RemoveJobFilesRequest) (*allotv1.RemoveJobFilesResponse, error) {
	freed, err := h.Backend.RemoveFiles(ctx, job.ID(request.Job))
	h.auditJob(ctx, err, job.ID(request.Job), "rm")
	return &allotv1.RemoveJobFilesResponse{FreedBytes: freed}, err
}

func (h *Handlers) auditJob(ctx context.Context, failure error, id job.ID, action string) {
	h.audit(ctx, failure, "job changed", slog.Int64("job", int64(id)), slog.String("action", action))
}
