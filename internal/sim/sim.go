// Package sim plays a scenario through allot's core. It does no I/O, and a scenario always gives the same result.
//
// sim.go, attempt.go and bookings.go give package play its events, and work.go says how far tasks have come.
// usage.go, hours.go and waits.go measure, and result.go, text.go and compare.go report.
// Package scenario reads the input.
package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim/play"
	"github.com/allot/allot/internal/sim/scenario"
)

var epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// Options says what a simulation records beyond its summary.
type Options struct {
	Attempts bool // fill Result.Attempts, which takes memory for each
	// Watch, if set, sees what each round has changed. It must not change the core. An error ends the run.
	Watch func(core *sched.Scheduler, now time.Time, ready *state.Ready) error
}

type simulation struct {
	core    *sched.Scheduler
	options Options
	queues  *queue.Tree
	groups  map[string][]string // by user

	loop *play.Loop
	now  time.Duration

	nodeEvents []nodeEvent // still to come, in order
	nodes      map[string]*scenario.Node

	jobs     []simJob  // as in the scenario
	arrivals []*simJob // still to come, in order
	live     map[job.ID]*simJob

	bookings []listedBooking // still to be made, in order

	lastAttempt job.AttemptID
	running     map[job.AttemptID]attempt

	recovery     scenario.Recovery
	changedTeams []*team // in this round

	usage  usage
	waits  waits
	result Result
}

type nodeEvent struct {
	at    time.Duration
	joins bool
	node  *scenario.Node
}

type simJob struct {
	*scenario.Job

	row   *Job            // its part of the result
	ready []time.Duration // when each stage stopped waiting for others, or scenario.Never

	unfinished map[taskID]work  // of the tasks that an attempt has left so
	teams      map[taskID]*team // by the first rank of their role
}

type taskID struct{ stage, ordinal int }

// Run plays a scenario to its end. It fails only if the core does.
func Run(input *scenario.Scenario, options Options) (*Result, error) {
	s := newSimulation(input, options)
	until := min(input.Until, play.Horizon)
	next := time.Duration(0)
	for next <= until {
		if err := s.round(next); err != nil {
			return nil, err
		}
		next = s.nextEvent()
		if until == 0 {
			break
		}
	}
	end := until
	if input.Until == scenario.Never && next == scenario.Never {
		end = s.usage.now // a timer that changed nothing does not prolong the run
	}
	return s.finish(end)
}

func newSimulation(input *scenario.Scenario, options Options) *simulation {
	s := &simulation{
		core:     sched.New(input.Sched, epoch),
		options:  options,
		recovery: input.Recovery,
		queues:   input.Sched.Queues,
		groups:   input.GroupsByUser(),
		nodes:    map[string]*scenario.Node{},
		jobs:     make([]simJob, len(input.Jobs)),
		live:     map[job.ID]*simJob{},
		running:  map[job.AttemptID]attempt{},
		bookings: inOrderOfMaking(input.Bookings),
		usage:    usage{meters: map[resource.Name]*meter{}},
		waits:    waits{byQueue: groups{}, byUser: groups{}},
		result:   newResult(len(input.Jobs)),
	}
	s.loop = play.New(s.core, epoch)
	// Departures are listed first, so that a node can leave and come back in one instant.
	for i, node := range input.Nodes {
		if node.Until != scenario.Never {
			s.nodeEvents = append(s.nodeEvents, nodeEvent{at: node.Until, node: &input.Nodes[i]})
		}
	}
	for i, node := range input.Nodes {
		s.nodeEvents = append(s.nodeEvents, nodeEvent{at: node.At, joins: true, node: &input.Nodes[i]})
	}
	slices.SortStableFunc(s.nodeEvents, func(a, b nodeEvent) int { return cmp.Compare(a.at, b.at) })

	for i, listed := range input.Jobs {
		s.result.Jobs[i] = Job{Name: listed.Spec.Name, User: listed.User, State: NotSubmitted, At: Seconds(listed.At)}
		s.jobs[i] = simJob{Job: &input.Jobs[i], row: &s.result.Jobs[i]}
		s.arrivals = append(s.arrivals, &s.jobs[i])
	}
	slices.SortStableFunc(s.arrivals, func(a, b *simJob) int { return cmp.Compare(a.At, b.At) })
	return s
}

func (s *simulation) round(now time.Duration) error {
	s.now = now
	ready, err := s.loop.Round(now, s.arrive)
	if err != nil {
		return err
	}
	s.observe(ready)
	if s.options.Watch == nil {
		return nil
	}
	return s.options.Watch(s.core, epoch.Add(now), &ready)
}

// arrive gives the core the scenario's events that are due.
func (s *simulation) arrive() error {
	if err := s.changeNodes(); err != nil {
		return err
	}
	s.makeBookings()
	for ; len(s.arrivals) > 0 && s.arrivals[0].At <= s.now; s.arrivals = s.arrivals[1:] {
		s.submit(s.arrivals[0])
	}
	return nil
}

// nextEvent returns when the next round is due, or scenario.Never.
func (s *simulation) nextEvent() time.Duration {
	next := s.loop.Next()
	if len(s.bookings) > 0 {
		next = min(next, s.bookings[0].At)
	}
	if len(s.nodeEvents) > 0 {
		next = min(next, s.nodeEvents[0].at)
	}
	if len(s.arrivals) > 0 {
		next = min(next, s.arrivals[0].At)
	}
	return next
}

func (s *simulation) changeNodes() error {
	for ; len(s.nodeEvents) > 0 && s.nodeEvents[0].at <= s.now; s.nodeEvents = s.nodeEvents[1:] {
		node := s.nodeEvents[0].node
		s.usage.advance(s.now)
		if !s.nodeEvents[0].joins {
			s.core.Remove(node.Name)
			s.usage.offer(node, -1)
			continue
		}
		if err := s.core.Join(node.NodeSpec, sched.Report{Incarnation: node.Name}); err != nil {
			return fmt.Errorf("node %s: %w", node.Name, err)
		}
		s.nodes[node.Name] = node
		s.usage.offer(node, +1)
	}
	return nil
}

func (s *simulation) submit(j *simJob) {
	s.usage.advance(s.now)
	submission, err := s.submission(j)
	if err == nil {
		j.row.ID, err = s.core.Submit(submission)
	}
	if err != nil {
		j.row.State, j.row.Note = Refused, err.Error()
		s.result.Refused = append(s.result.Refused, Refusal{Job: j.row.Name, Message: j.row.Note})
		return
	}
	j.row.State = job.Waiting
	j.ready = slices.Repeat([]time.Duration{scenario.Never}, len(j.Spec.Stages))
	s.live[j.row.ID] = j
}

func (s *simulation) submission(j *simJob) (sched.Submission, error) {
	submission := sched.Submission{Owner: queue.User{Name: j.User, Groups: s.groups[j.User]}, Spec: j.Spec}
	if len(j.After) > 0 {
		submission.Spec, submission.Ended = new(*j.Spec), sched.Ended{}
	}
	for _, index := range j.After {
		awaited := s.jobs[index].row
		if awaited.State == Refused {
			return submission, fmt.Errorf("it waits for job %s, which was refused", awaited.Name)
		}
		submission.Spec.AfterJobs = append(submission.Spec.AfterJobs, awaited.ID)
		if awaited.State.Ended() {
			submission.Ended[awaited.ID] = &state.StoredJob{JobRecord: state.JobRecord{ID: awaited.ID, State: awaited.State}}
		}
	}
	return submission, nil
}

// observe takes in what the core has decided, as the store would.
func (s *simulation) observe(ready state.Ready) {
	if len(ready.Jobs) > 0 || len(ready.Attempts) > 0 || len(ready.Holds) > 0 {
		s.usage.advance(s.now)
	}
	for _, record := range ready.Jobs {
		row := s.live[record.ID].row
		row.Queue, row.State, row.Note = record.Queue, record.State, record.Note
		row.Start, row.End = sinceEpoch(record.Started), sinceEpoch(record.Ended)
	}
	for _, record := range ready.Stages {
		if since := &s.live[record.Job].ready[record.Stage]; !record.Since.IsZero() {
			*since = min(*since, s.now)
		}
	}
	for _, record := range ready.Attempts {
		s.observeAttempt(record)
	}
	s.regroup()
	for _, record := range ready.Jobs {
		if record.State.Ended() {
			delete(s.live, record.ID)
		}
	}
}

func sinceEpoch(t time.Time) *Seconds {
	if t.IsZero() {
		return nil
	}
	return new(Seconds(t.Sub(epoch)))
}
