package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
)

// MaxRefs is the most jobs and tasks that one command's ranges may expand to, since each takes a call
// of its own.
const MaxRefs = 10_000

// lastJob stands for the caller's newest job, until DialRefs has looked that up.
const lastJob = 0

var refPattern = lazy.Regexp(`^(?:((?i:last))|(\d+)(?:-(\d+))?)(?:\.(?:([^.]+)\.)?(\d+)(?:-(\d+))?)?$`)

// Ref names a job, or one task of it.
type Ref struct {
	Job  int64
	Task *allotv1.TaskRef // nil for the whole job
}

// ID returns r as a user would type it.
func (r Ref) ID() string {
	switch {
	case r.Task == nil:
		return strconv.FormatInt(r.Job, 10)
	case r.Task.GetStage() == "":
		return fmt.Sprintf("%d.%d", r.Job, r.Task.GetIndex())
	default:
		return fmt.Sprintf("%d.%s.%d", r.Job, r.Task.GetStage(), r.Task.GetIndex())
	}
}

func (r Ref) String() string {
	if r.Task == nil {
		return "job " + r.ID()
	}
	return "task " + r.ID()
}

// WatchRequest returns the request that follows r until it has ended.
func (r Ref) WatchRequest() *allotv1.WatchJobRequest {
	return &allotv1.WatchJobRequest{Job: r.Job, Task: r.Task, Follow: true}
}

// TaskOf returns the shortest name for the task that an attempt of the job ran.
func TaskOf(job *allotv1.Job, attempt *allotv1.Attempt) Ref {
	task := &allotv1.TaskRef{Index: attempt.GetTask()}
	if len(job.GetStages()) > 1 {
		task.Stage = attempt.GetStage()
	}
	return Ref{attempt.GetJob(), task}
}

// parseRefs reads jobs and tasks, with commas and ranges: 7, last, 3-5, 7.2, 7.fit.0-3.
func parseRefs(args ...string) ([]Ref, error) {
	var refs []Ref
	for text := range strings.SplitSeq(strings.Join(args, ","), ",") {
		parts := refPattern().FindStringSubmatch(strings.TrimSpace(text))
		if parts == nil {
			return nil, fmt.Errorf("%q is not a job or a task: write a number or last, or JOB.TASK, or JOB.STAGE.TASK", text)
		}
		jobs, tasks := span{lastJob, lastJob}, span{}
		var err error
		if parts[1] == "" {
			jobs, err = parseSpan(parts[2], parts[3])
			if err == nil && jobs.first == 0 {
				err = errors.New("jobs are numbered from 1")
			}
		}
		if err == nil && parts[5] != "" {
			tasks, err = parseSpan(parts[5], parts[6])
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", text, err)
		}
		for job := jobs.first; job <= jobs.last; job++ {
			for index := tasks.first; index <= tasks.last; index++ {
				if len(refs) == MaxRefs {
					return nil, fmt.Errorf("%s: one command takes at most %d jobs and tasks", text, MaxRefs)
				}
				refs = append(refs, Ref{Job: job})
				if parts[5] != "" {
					refs[len(refs)-1].Task = &allotv1.TaskRef{Stage: parts[4], Index: index}
				}
			}
		}
	}
	return refs, nil
}

// span is a range of numbers that includes both ends.
type span struct{ first, last int64 }

func parseSpan(first, last string) (span, error) {
	const bits = 62 // so that counting past the last cannot overflow
	from, fromErr := strconv.ParseInt(first, 10, bits)
	to, toErr := strconv.ParseInt(cmp.Or(last, first), 10, bits)
	switch {
	case fromErr != nil || toErr != nil:
		return span{}, errors.New("the number is too large")
	case to < from:
		return span{}, errors.New("the range runs backwards")
	}
	return span{from, to}, nil
}

// DialRefs returns a client of a running server, and the jobs and tasks that args name, with `last`
// looked up.
func DialRefs(ctx context.Context, args []string) (*Client, []Ref, error) {
	refs, err := parseRefs(args...)
	if err != nil {
		return nil, nil, err
	}
	api, err := Dial()
	if err != nil {
		return nil, nil, err
	}
	if err := api.Probe(ctx); err != nil {
		return nil, nil, err
	}
	last := sync.OnceValues(func() (int64, error) { return LastJob(ctx, api) })
	for i := range refs {
		if refs[i].Job == lastJob {
			refs[i].Job, err = last()
		}
	}
	return api, refs, err
}

// DialRef is DialRefs for a command that takes one job or task, as its first argument.
func DialRef(ctx context.Context, args []string) (*Client, Ref, error) {
	api, refs, err := DialRefs(ctx, args[:1])
	switch {
	case err != nil:
		return nil, Ref{}, err
	case len(refs) > 1:
		return nil, Ref{}, fmt.Errorf("%s names several, but this command takes one", args[0])
	}
	return api, refs[0], nil
}

// DialJob is DialRefs for a command that takes one whole job, as its first argument.
func DialJob(ctx context.Context, args []string) (*Client, int64, error) {
	api, target, err := DialRef(ctx, args)
	if err == nil && target.Task != nil {
		return nil, 0, fmt.Errorf("%s is a task, but this command takes a whole job: write %d", args[0], target.Job)
	}
	return api, target.Job, err
}

// LastJob returns the id of the caller's newest job.
func LastJob(ctx context.Context, api *Client) (int64, error) {
	list, err := api.ListJobs(ctx, &allotv1.ListJobsRequest{IncludeEnded: true, Mine: true, Limit: 1})
	if err != nil {
		return 0, err
	}
	if len(list.GetJobs()) == 0 {
		return 0, errors.New("there is no last job: you have submitted none")
	}
	return list.GetJobs()[0].GetId(), nil
}
