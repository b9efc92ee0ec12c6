package server

import (
	"context"
	"errors"
	"slices"
	"strings"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

func (s backend) Submit(ctx context.Context, submission sched.Submission) (id job.ID, _ error) {
	release, err := s.pinSnapshot(ctx, submission.Owner.Name, submission.Spec)
	if err != nil {
		return 0, err
	}
	defer release()
	cost := chargeFor(submission.Owner.Name, submission.Spec)
	err = s.loop.change(ctx, func(l *loop) (err error) {
		id, err = l.submit(submission, cost)
		return err
	})
	return id, err
}

func (l *loop) submit(submission sched.Submission, cost charge) (id job.ID, err error) {
	id, err = l.leader.Submitted(submission.Owner.Name, submission.Key)
	if id != 0 || err != nil {
		return id, rpc.StoreError(err)
	}
	if l.stopping() {
		return 0, connect.NewError(connect.CodeUnavailable, unavailableError(nil))
	}
	if err := l.workload.check(cost); err != nil {
		return 0, err
	}
	submission.Ended, err = l.endedJobs(submission.Spec)
	if err != nil {
		return 0, err
	}
	for _, awaited := range submission.Spec.AwaitedJobs() {
		if l.core.Knows(awaited) || submission.Ended[awaited] != nil {
			continue
		}
		// The core cannot tell a job that has been removed from one that never was.
		if _, err := l.store.Job(awaited); errors.Is(err, store.ErrRemoved) {
			return 0, rpc.Errorf(connect.CodeFailedPrecondition, "nothing can come after a job whose result is gone: %w", err)
		}
		break
	}
	spec, user := submission.Spec, submission.Owner.Name
	spec.Environ = job.ShareEnviron(spec.Environ, l.workload.environs[user])
	id, err = l.leader.Submit(submission)
	if err != nil {
		return 0, rpc.CoreError(err)
	}
	l.workload.set(id, cost)
	l.workload.environs[user] = spec.Environ
	return id, nil
}

// endedJobs reads from the store the jobs that spec waits for and that the core has forgotten.
func (l *loop) endedJobs(spec *job.Spec) (sched.Ended, error) {
	states, err := l.store.EndedStates(slices.DeleteFunc(spec.AwaitedJobs(), l.core.Knows))
	if err != nil {
		return nil, rpc.StoreError(err)
	}
	ended := sched.Ended{}
	for id, final := range states {
		ended[id] = &state.StoredJob{JobRecord: state.JobRecord{ID: id, State: final}}
	}
	for _, d := range spec.Dependencies {
		if past := ended[d.Job]; past != nil && past.Spec == nil {
			ended[d.Job], _, err = l.store.LoadJob(d.Job)
			if err != nil {
				return nil, rpc.StoreError(err)
			}
		}
	}
	return ended, nil
}

func (s backend) DryRun(ctx context.Context, submission sched.Submission) (result sched.DryRunResult, err error) {
	cost := chargeFor(submission.Owner.Name, submission.Spec)
	err = s.loop.inspect(ctx, func(l *loop) (err error) {
		if err := l.workload.check(cost); err != nil {
			return err
		}
		submission.Ended, err = l.endedJobs(submission.Spec)
		if err == nil {
			result, err = l.core.DryRun(submission)
		}
		return rpc.CoreError(err)
	})
	return result, err
}

func (s backend) Explain(ctx context.Context, id job.ID) (found *store.Job, waits []state.Wait, err error) {
	err = s.loop.inspect(ctx, func(l *loop) (err error) {
		found, err = rpc.FindJob(l.store.Reader, id)
		if err == nil && l.core.Knows(id) {
			waits, err = l.core.Why(id)
		}
		return rpc.CoreError(err)
	})
	return found, waits, err
}

// changeJob applies events to the core, and returns the job as it stands once they are stored.
func (l *loop) changeJob(ctx context.Context, id job.ID, apply func(*loop) error) (changed *store.Job, err error) {
	err = l.call(ctx, &input{
		apply: func(l *loop) error { return rpc.CoreError(apply(l)) },
		inspect: func(l *loop) (err error) {
			changed, err = rpc.FindJob(l.store.Reader, id)
			return err
		},
	})
	return changed, err
}

func (s backend) Cancel(ctx context.Context, id job.ID, task *allotv1.TaskRef, force bool, note string) (*store.Job, error) {
	return s.loop.changeJob(ctx, id, func(l *loop) error {
		switch {
		case !l.core.Knows(id):
			return nil
		case task != nil:
			return l.core.CancelTask(id, task.Stage, int(task.Index), force, note)
		}
		return l.core.CancelFor(id, force, note)
	})
}

func (s backend) Update(ctx context.Context, id job.ID, change sched.Change) (*store.Job, error) {
	return s.loop.changeJob(ctx, id, func(l *loop) error {
		if !l.core.Knows(id) {
			return rpc.Errorf(connect.CodeFailedPrecondition, "job %d has ended", id)
		}
		return l.core.Update(id, change)
	})
}

func (s backend) Resize(ctx context.Context, id job.ID, spec *job.Spec, to sched.Resizing) (*store.Job, error) {
	growth := growthBy(spec, to)
	return s.loop.changeJob(ctx, id, func(l *loop) error {
		if !l.core.Knows(id) {
			return rpc.Errorf(connect.CodeFailedPrecondition, "job %d has ended", id)
		}
		if growth > 0 {
			if err := l.workload.check(charge{user: l.workload.byJob[id].user, bytes: growth}); err != nil {
				return err
			}
		}
		return l.core.Resize(id, to)
	})
}

func (s backend) Requeue(ctx context.Context, id job.ID, element *int, note string) error {
	_, err := s.loop.changeJob(ctx, id, func(l *loop) error { return l.core.Requeue(id, element, note) })
	return err
}

func (s backend) Retry(ctx context.Context, id job.ID, spec *job.Spec, who gate.Caller, environ []string) (tasks int, _ error) {
	keepSnapshot, release, err := s.pinForRetry(ctx, id, spec)
	if err != nil {
		return 0, err
	}
	defer release()
	_, err = s.loop.changeJob(ctx, id, func(l *loop) error {
		if err := keepSnapshot(l); err != nil {
			return err
		}
		ended, err := l.endedJobs(spec)
		if err != nil {
			return err
		}
		if l.core.Knows(id) {
			tasks, err = l.core.Retry(id, nil, ended)
		} else {
			tasks, err = l.retryEnded(id, ended, who, environ)
		}
		return err
	})
	return tasks, err
}

// retryEnded brings back from the store a job that has ended, and retries it. It uses environ if the
// job's own environment has been erased.
func (l *loop) retryEnded(id job.ID, ended sched.Ended, who gate.Caller, environ []string) (tasks int, err error) {
	past, erased, err := l.store.LoadJob(id)
	if err != nil {
		return 0, rpc.StoreError(err)
	}
	if erased {
		if err := replaceEnvironment(past, who, environ); err != nil {
			return 0, err
		}
	}
	cost := chargeForStored(past)
	if err := l.workload.check(cost); err != nil {
		return 0, err
	}
	tasks, err = l.core.Retry(id, past, ended)
	if err != nil {
		return 0, err
	}
	l.workload.set(id, cost)
	if erased {
		l.store.RenewEnvironment(id)
	}
	return tasks, nil
}

// replaceEnvironment gives a job whose environment has been erased the environment of the caller who
// retries it. The caller must be the owner, since the job's tasks can print it.
func replaceEnvironment(past *state.StoredJob, who gate.Caller, environ []string) error {
	const erased = "job %d ended over a week ago, so its environment has been erased"
	isSpark := slices.ContainsFunc(past.Spec.Stages[0].Roles, func(role job.Role) bool {
		return strings.Contains(strings.Join(role.Command, " "), spark.MemberCommand)
	})
	switch {
	case past.State == job.Succeeded: // the core says that there is nothing to retry
		return nil
	case isSpark:
		return rpc.Errorf(connect.CodeFailedPrecondition, erased+", and its Spark settings with it: submit it again", past.ID)
	case !slices.ContainsFunc(past.Spec.Stages, func(stage job.Stage) bool { return !stage.CleanEnv || stage.Image.Ref != "" }):
		return nil
	case who.Name != past.Owner.Name:
		return rpc.Errorf(connect.CodeFailedPrecondition, erased+": only %s can retry it, with their present one", past.ID, past.Owner.Name)
	case len(environ) == 0:
		return rpc.Errorf(connect.CodeFailedPrecondition, erased+": send one with the request, as today's `allot retry` does", past.ID)
	}
	past.Spec.Environ = slices.DeleteFunc(environ, who.IsServerSecret)
	return rpc.WithCode(connect.CodeInvalidArgument, past.Spec.Validate())
}

func (s backend) RemoveFiles(ctx context.Context, id job.ID) (int64, error) {
	var (
		last    job.AttemptID
		archive workdir.Key
	)
	// No retry is under way while the loop runs this, and a later retry makes only attempts after last.
	err := s.loop.inspect(ctx, func(l *loop) (err error) {
		if l.core.Knows(id) {
			return rpc.Errorf(connect.CodeFailedPrecondition, "job %d has not ended: `allot cancel %[1]d` ends it", id)
		}
		last, err = l.store.LastAttempt(id)
		if err != nil {
			return rpc.StoreError(err)
		}
		archive, err = l.store.ArchiveOf(id)
		switch {
		case errors.Is(err, store.ErrNotFound):
			return nil
		case err != nil:
			return rpc.StoreError(err)
		}
		return rpc.StoreError(l.store.ReleaseArchive(id))
	})
	if err != nil {
		return 0, err
	}
	freed, err := s.removeLogs(ctx, id, last)
	if err == nil && s.archiver != nil {
		var size int64
		size, err = s.archiver.removeJob(ctx, id, last)
		freed += size
	}
	if err == nil {
		var size int64
		size, err = s.library.Remove(ctx, id, last)
		freed += size
	}
	if err == nil && archive != "" {
		var size int64
		size, err = s.archives.Drop(ctx, archive, func(key workdir.Key) (bool, error) { return s.usesArchive(ctx, key) })
		freed += size
	}
	return freed, rpc.StorageError(connect.CodeInternal, err)
}

// removeLogs removes the logs of a job's attempts up to last, and returns the bytes that they took.
func (s *Server) removeLogs(ctx context.Context, id job.ID, last job.AttemptID) (freed int64, _ error) {
	logs := s.logs()
	for filter := (store.AttemptFilter{Job: id, Before: last + 1, Limit: 1000}); ; {
		page, err := rpc.View(ctx, s.store, func(r store.Reader) ([]state.AttemptRecord, error) { return r.Attempts(filter) })
		if err != nil || len(page) == 0 {
			return freed, err
		}
		for i := range page {
			filter.After = page[i].ID
			freed += logs.Size(page[i].ID)
			if err := logs.Remove(page[i].ID); err != nil {
				return freed, err
			}
		}
	}
}
