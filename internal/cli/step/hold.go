package step

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/compat/slurm/option"
)

// noticeWait is how long a job may take to start before its user is told that it waits.
const noticeWait = time.Second

var errStarted = errors.New("the job has started")

// Hold is an allocation without a script, which lasts until the command that submitted it lets go.
type Hold struct {
	*Job

	Allocation *allotv1.Allocation
	Waited     bool // its user was told that it waited

	stream  *stream
	signals <-chan os.Signal // all since it was asked for, whoever else has acted on them
}

// Await waits until a job that this command has submitted starts, and takes hold of it. It calls queued
// if that takes a while. If a signal comes first, or the options allow no waiting, it cancels the job.
// With --no-shell it only waits, and the Hold is not to be released.
func Await(ctx context.Context, api *client.Client, id int64, o *option.Options, signals <-chan os.Signal, queued func()) (*Hold, error) {
	h := &Hold{Job: &Job{API: api, ID: id}, Allocation: new(allotv1.Allocation), signals: CatchSignals()}
	taking, stop := context.WithCancel(ctx)
	taken := make(chan error, 1)
	go func() { taken <- h.take(taking, !o.NoShell) }()
	notice := time.After(noticeWait)
	var giveUp <-chan time.Time
	if o.Immediate && o.ImmediateWait > 0 {
		giveUp = time.After(o.ImmediateWait)
	}
	for {
		var err error
		select {
		case err = <-taken:
			if err == nil {
				context.AfterFunc(ctx, stop)
				return h, nil
			}
		case <-notice:
			h.Waited = true
			queued()
		case <-giveUp:
			err = errors.New("Unable to allocate resources: Requested nodes are busy") //nolint:staticcheck // these are Slurm's words
		case sig := <-signals:
			if isTerminating(sig) {
				err = exit.Signalled(sig)
			}
		}
		if err != nil {
			stop()
			ctx, cancel := context.WithTimeout(ctx, leaveWait)
			_, _ = api.CancelJob(ctx, &allotv1.CancelJobRequest{Job: id}) // if it starts after all, it ends for want of an owner
			cancel()
			return nil, err
		}
	}
}

func (h *Hold) take(ctx context.Context, own bool) error {
	var last *allotv1.Job
	switch err := h.API.Watch(ctx, &allotv1.WatchJobRequest{Job: h.ID, Follow: true}, func(response *allotv1.WatchJobResponse) error {
		last = cmp.Or(response.Job, last)
		if last.GetCounts().GetRunning() > 0 {
			return errStarted
		}
		return nil
	}); {
	case err == nil:
		return h.revoked(last)
	case !errors.Is(err, errStarted):
		return err
	case !own:
		return nil
	}
	leader, err := h.attemptAt(ctx, 0)
	if err == nil {
		h.stream = open(ctx, h.API, h.ID, &allotv1.Opening{Attempt: leader, Own: true})
		err = h.stream.readAnswer(h.Allocation, func(string) {})
	}
	if err != nil {
		return h.revoked(h.awaitEnd(ctx))
	}
	return nil
}

func (h *Hold) revoked(ended *allotv1.Job) error {
	return fmt.Errorf("Job allocation %d has been revoked: %s", h.ID, cmp.Or(ended.GetNote(), "it ended before it could be used"))
}

// awaitEnd returns the job once it has ended, or as it was after a short wait.
func (h *Hold) awaitEnd(ctx context.Context) (last *allotv1.Job) {
	ctx, cancel := context.WithTimeout(ctx, leaveWait)
	defer cancel()
	_ = h.API.Watch(ctx, &allotv1.WatchJobRequest{Job: h.ID, Follow: true}, func(response *allotv1.WatchJobResponse) error { // the job ends unwatched too
		last = cmp.Or(response.Job, last)
		return nil
	})
	return last
}

// Lost is closed if the allocation ends before it is released.
func (h *Hold) Lost() <-chan struct{} { return h.stream.Done() }

// Release ends the allocation with an exit code. If something else has ended it, such as its time limit,
// Release returns why. It calls delayed if it has to wait for the server or the node.
func (h *Hold) Release(ctx context.Context, code int, delayed func()) (note string) {
	h.stream.giveBack(code, h.signals, delayed)
	leaving, stop := context.WithTimeout(ctx, leaveWait)
	defer stop()
	h.stream.hangUp(leaving)
	if h.awaitEnd(ctx) == nil {
		return ""
	}
	attempts, _ := h.API.ListAttempts(ctx, &allotv1.ListAttemptsRequest{Job: h.ID, Limit: 1}) // the note is only a courtesy
	for _, attempt := range attempts.GetAttempts() {
		note = attempt.Note
	}
	return note
}
