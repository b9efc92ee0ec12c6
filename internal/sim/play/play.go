// Package play runs a core on a virtual clock, in the place of its server's loop and of its workers. The
// simulator and the forecast both use it. They say what arrives, and how long each attempt runs.
package play

import (
	"container/heap"
	"fmt"
	"math"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
)

// Never is a time that does not come.
const Never time.Duration = math.MaxInt64

// Horizon is where every play must stop, so that its times cannot overflow.
const Horizon = job.MaxDuration

// maxIdleRounds turns a loop in the core, such as two jobs that evict each other
// for ever, into an error.
const maxIdleRounds = 10_000

const (
	gangPort   = 29500
	terminated = 128 + 15 // the exit code of a process that SIGTERM ends
)

// Loop is one play. Its times count from its origin.
type Loop struct {
	core   *sched.Scheduler
	origin time.Time

	now        time.Duration
	idleRounds int // rounds in this instant since a task last ran to its end

	nodeOf  map[job.AttemptID]string // for each attempt that runs
	reports reports
	exits   map[job.AttemptID]time.Duration // as MoveExit has last set them
}

// New returns a loop for a core whose time is origin.
func New(core *sched.Scheduler, origin time.Time) *Loop {
	return &Loop{core: core, origin: origin, nodeOf: map[job.AttemptID]string{}, exits: map[job.AttemptID]time.Duration{}}
}

// Adopt tells l of an attempt that was running before its origin.
func (l *Loop) Adopt(record *state.AttemptRecord) { l.nodeOf[record.ID] = record.Node }

// End has an attempt end at a time, unless it is stopped before. One that has Exited succeeds.
func (l *Loop) End(id job.AttemptID, at time.Duration, how sched.Ending) {
	heap.Push(&l.reports, report{at: at, attempt: id, how: how})
}

// MoveExit has an attempt succeed at a time, or Never, in place of the time that an earlier call gave it.
func (l *Loop) MoveExit(id job.AttemptID, at time.Duration) {
	l.exits[id] = at
	heap.Push(&l.reports, report{at: at, attempt: id, how: sched.Exited, movable: true})
}

// Idle has an attempt cease to use its GPUs at a time.
func (l *Loop) Idle(id job.AttemptID, at time.Duration) {
	heap.Push(&l.reports, report{at: at, attempt: id, idles: true})
}

// Round is one turn of the server's loop: attempts end, arrive gives the core its other events, and the
// core schedules. An attempt that is told to stop does so in the next round. One instant may take
// several rounds.
func (l *Loop) Round(now time.Duration, arrive func() error) (state.Ready, error) {
	l.idleRounds++
	if now > l.now {
		l.idleRounds = 0
	} else if l.idleRounds > maxIdleRounds {
		return state.Ready{}, fmt.Errorf("the scheduler does not settle at %s, which is a fault in allot", job.FormatDuration(now))
	}
	l.now = now
	l.core.Advance(l.origin.Add(now))
	for l.nextReport() <= now {
		l.deliver(heap.Pop(&l.reports).(report))
	}
	if err := arrive(); err != nil {
		return state.Ready{}, err
	}
	l.core.Schedule()
	ready := l.core.Ready()
	for i := range ready.Attempts {
		if record := &ready.Attempts[i]; record.Outcome == job.OutcomeRunning {
			l.Adopt(record)
		} else {
			delete(l.nodeOf, record.ID)
			delete(l.exits, record.ID)
		}
	}
	for i := range ready.Orders {
		l.obey(&ready.Orders[i])
	}
	return ready, nil
}

// Next returns when the next round is due if nothing arrives, or Never.
func (l *Loop) Next() time.Duration {
	next := l.nextReport()
	if wake, ok := l.core.NextWake(); ok {
		next = min(next, max(wake.Sub(l.origin), l.now))
	}
	return next
}

func (l *Loop) nextReport() time.Duration {
	for len(l.reports) > 0 {
		next := &l.reports[0]
		if _, running := l.nodeOf[next.attempt]; running && (!next.movable || l.exits[next.attempt] == next.at) {
			return next.at
		}
		heap.Pop(&l.reports)
	}
	return Never
}

func (l *Loop) deliver(due report) {
	node := l.nodeOf[due.attempt]
	if due.idles {
		l.core.SetIdle(node, due.attempt, l.origin.Add(due.at))
		return
	}
	result := sched.Result{Ending: due.how, ExitCode: new(terminated)}
	if due.how == sched.Exited {
		result.ExitCode, l.idleRounds = new(0), 0
	}
	l.core.Finish(node, due.attempt, result)
}

// obey carries out an order as a worker would. It passes over orders to start, since the records show
// each start.
func (l *Loop) obey(order *state.Order) {
	switch record := &order.Attempt; {
	case record.DesiredOutcome != "":
		l.End(record.ID, l.now, sched.Stopped)
	case order.Launch != nil && len(order.Launch.Members) > 0 && order.Launch.Port == 0:
		l.core.SetPort(record.Node, record.ID, gangPort)
	}
}
