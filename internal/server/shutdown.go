package server

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/rpc"
)

// killTime is how long a forced shutdown waits for the tasks that it kills.
const killTime = 10 * time.Second

// lingerTime is how long the server goes on answering after it has killed tasks. A client that is attached
// to a task asks for the job's result only once the task has ended, and would otherwise find no server.
const lingerTime = 2 * time.Second

func (s backend) Shutdown(ctx context.Context, force bool) error {
	if err := s.loop.change(ctx, func(l *loop) error { return l.shutDown(force) }); err != nil {
		return err
	}
	<-s.closing.Done()
	if s.loop.err != nil {
		return s.loop.endedError()
	}
	return nil
}

// shutDown makes the loop start nothing more, and end once no task runs and the pools have no workers.
// With force, it cancels the jobs that run.
func (l *loop) shutDown(force bool) error {
	if n := l.core.Running(); n > 0 && !force {
		subject := "1 task is"
		if n > 1 {
			subject = strconv.Itoa(n) + " tasks are"
		}
		return rpc.Errorf(connect.CodeFailedPrecondition, "%s still running: wait, or cancel what runs with --force", subject)
	}
	busy := map[job.ID]bool{}
	for attempt := range l.live.All {
		busy[attempt.Job] = true
		l.linger = lingerTime
	}
	for _, id := range slices.Sorted(maps.Keys(busy)) {
		// A job may have ended earlier in this batch.
		if err := l.core.Cancel(id, true); err != nil && !errors.Is(err, sched.ErrNotFound) && !errors.Is(err, sched.ErrConflict) {
			l.log.Warn("not cancelled", "job", id, "error", err)
		}
	}
	if !l.stopping() {
		l.log.Info("shutting down")
		l.stopBy = time.Now().Add(killTime)
	}
	return l.applyPools(nil)
}

func (l *loop) stopping() bool { return !l.stopBy.IsZero() }

// mayStop reports whether a shutdown has finished or run out of time. It does not wait for attempts on
// nodes that are away: their orders to stop are stored, for the next server to give.
func (l *loop) mayStop() bool {
	if !l.stopping() {
		return false
	}
	for attempt := range l.live.All {
		if l.leader.Session(attempt.Node) != nil {
			return !time.Now().Before(l.stopBy)
		}
	}
	return len(l.pools.sources) == 0 || !time.Now().Before(l.stopBy)
}
