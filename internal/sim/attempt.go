package sim

import (
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim/scenario"
)

// attempt is an attempt that is running.
type attempt struct {
	node    *scenario.Node
	request resource.Request
	job     *Job
	started time.Duration
	row     int // its index in Result.Attempts, if they are kept
	work    work
	team    *team // if set, its work is that team's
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
	if ended.team != nil {
		s.leave(ended.team, record.ID, record.Outcome)
	} else if j := s.live[record.Job]; j != nil && record.Outcome != job.OutcomeSucceeded {
		ended.work.end(s.now, record.Outcome == job.OutcomeRequeued, s.recovery.CheckpointEvery)
		if j.unfinished == nil {
			j.unfinished = map[taskID]work{}
		}
		j.unfinished[taskID{record.Stage, record.Ordinal}] = ended.work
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
	if j.IdleAfter != nil {
		s.loop.Idle(record.ID, s.now+*j.IdleAfter)
	}
	s.usage.use(started.node, started.request, +1)
	s.result.Summary.Attempts[job.OutcomeRunning]++

	runs := j.Runs[record.Stage][role].Of(rank, roles[role].Tasks)
	gpus, done := started.request.Device(resource.GPU).Float(), scenario.Never
	if r := &roles[role]; r.Elastic() && !r.RestartAlone {
		first := taskID{record.Stage, record.Ordinal - rank}
		if j.teams == nil {
			j.teams = map[taskID]*team{}
		}
		if j.teams[first] == nil {
			j.teams[first] = &team{runs: j.Runs[record.Stage][role].Mean(), full: r.Initial(), memberGPUs: gpus}
		}
		started.team = j.teams[first]
		s.join(started.team, record.ID)
	} else {
		started.work = j.unfinished[taskID{record.Stage, record.Ordinal}]
		done = s.begin(&started.work, runs, gpus, 1)
	}
	s.running[record.ID] = started
	switch {
	case runs == scenario.Never && stage.RequeueOnTimeout: // it would be requeued for ever, so let it simply run
	case stage.Time > 0 && s.now+stage.Time < done:
		s.loop.End(record.ID, s.now+stage.Time, sched.TimedOut)
	case done != scenario.Never:
		s.loop.End(record.ID, done, sched.Exited)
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
