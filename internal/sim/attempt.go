package sim

import (
	"cmp"
	"container/heap"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim/scenario"
)

const (
	gangPort   = 29500
	terminated = 128 + 15 // the exit code of a process that SIGTERM ends
)

// attempt is an attempt that is running.
type attempt struct {
	node    *scenario.Node
	request resource.Request
	job     *Job
	started time.Duration
	row     int // its index in Result.Attempts, if they are kept
}

// ending is when and how an attempt will end, unless it has ended before.
type ending struct {
	at      time.Duration
	attempt job.AttemptID
	how     sched.Ending
}

// endings is a heap, with the earliest first.
type endings []ending

func (e endings) Len() int      { return len(e) }
func (e endings) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *endings) Push(x any)   { *e = append(*e, x.(ending)) }

func (e endings) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(e[i].at, e[j].at), cmp.Compare(e[i].attempt, e[j].attempt)) < 0
}

func (e *endings) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// nextOf returns the time of the first of e whose attempt still runs, or scenario.Never.
func (s *simulation) nextOf(e *endings) time.Duration {
	for len(*e) > 0 {
		if _, running := s.running[(*e)[0].attempt]; running {
			return (*e)[0].at
		}
		heap.Pop(e)
	}
	return scenario.Never
}

func (s *simulation) idleAttempts() {
	for s.nextOf(&s.idlings) <= s.now {
		due := heap.Pop(&s.idlings).(ending)
		s.core.SetIdle(s.running[due.attempt].node.Name, due.attempt, epoch.Add(due.at))
	}
}

func (s *simulation) endAttempts() {
	for s.nextOf(&s.endings) <= s.now {
		due := heap.Pop(&s.endings).(ending)
		result := sched.Result{Ending: due.how, ExitCode: new(terminated)}
		if due.how == sched.Exited {
			result.ExitCode, s.idleRounds = new(0), 0
		}
		s.core.Finish(s.running[due.attempt].node.Name, due.attempt, result)
	}
}

// obey carries out an order as a worker would. It passes over orders to start, since observeAttempt has
// already seen each start in the records.
func (s *simulation) obey(order state.Order) {
	switch record := order.Attempt; {
	case record.DesiredOutcome != "":
		heap.Push(&s.endings, ending{s.now, record.ID, sched.Stopped})
	case order.Launch != nil && len(order.Launch.Members) > 0 && order.Launch.Port == 0:
		s.core.SetPort(record.Node, record.ID, gangPort)
	}
}

func (s *simulation) observeAttempt(record state.AttemptRecord) {
	if record.ID > s.lastAttempt {
		s.lastAttempt = record.ID
		s.start(record)
	}
	ended, running := s.running[record.ID]
	if !running || record.Outcome == job.OutcomeRunning {
		return
	}
	delete(s.running, record.ID)
	s.result.Summary.GPUHours.charge(ended, s.now)
	s.usage.use(ended.node, ended.request, -1)
	s.result.Summary.Attempts[job.OutcomeRunning]--
	s.result.Summary.Attempts[record.Outcome]++
	if j := s.live[record.Job]; j != nil && record.Outcome == job.OutcomeRequeued {
		if j.saved == nil {
			j.saved = map[taskID]time.Duration{}
		}
		j.saved[taskID{record.Stage, record.Ordinal}] += j.Spec.Stages[record.Stage].Time
	}
	if s.options.Attempts {
		row := &s.result.Attempts[ended.row]
		row.Outcome, row.ExitCode, row.Note, row.End = record.Outcome, record.ExitCode, record.Note, new(Seconds(s.now))
	}
}

func (s *simulation) start(record state.AttemptRecord) {
	j := s.live[record.Job]
	stage := &j.Spec.Stages[record.Stage]
	roles, role, rank := stage.AllRoles(), 0, record.Ordinal
	for ; rank >= roles[role].Tasks; role++ {
		rank -= roles[role].Tasks
	}
	started := attempt{node: s.nodes[record.Node], request: *roles[role].Resources.Granted(record.Devices), row: len(s.result.Attempts)}
	started.job, started.started = j.row, s.now
	s.running[record.ID] = started
	if j.IdleAfter != nil {
		heap.Push(&s.idlings, ending{at: s.now + *j.IdleAfter, attempt: record.ID})
	}
	s.usage.use(started.node, started.request, +1)
	s.result.Summary.Attempts[job.OutcomeRunning]++

	runs := j.Runs[record.Stage][role].Of(rank, roles[role].Tasks)
	if runs != scenario.Never {
		runs = max(runs-j.saved[taskID{record.Stage, record.Ordinal}], 0)
	}
	switch {
	case runs == scenario.Never && stage.RequeueOnTimeout: // it would be requeued for ever, so let it simply run
	case stage.Time > 0 && stage.Time < runs:
		heap.Push(&s.endings, ending{s.now + stage.Time, record.ID, sched.TimedOut})
	case runs != scenario.Never:
		heap.Push(&s.endings, ending{s.now + runs, record.ID, sched.Exited})
	}
	if record.Number == 1 && (!stage.Gang || record.Ordinal == 0) {
		s.waits.add(s.now-min(j.ready[record.Stage], s.now), stage, j.row)
	}
	if s.options.Attempts {
		s.result.Attempts = append(s.result.Attempts, Attempt{
			Attempt: report.Attempt[string]{
				Job: j.row.Name, Stage: stage.Name, Task: record.Index, Attempt: record.Number,
				Node: record.Node, Devices: record.Devices, Outcome: job.OutcomeRunning,
			},
			JobID: record.Job, Role: roles[role].Name, Start: Seconds(s.now),
		})
	}
}
