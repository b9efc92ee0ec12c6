package history

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim/scenario"
)

// ErrTooLong says that a period has more jobs than a scenario can hold.
var ErrTooLong = errors.New("the jobs of that period make a scenario of more than the limit of 256 MiB: choose a shorter one")

// Scenario is the Visitor that writes a file for `allot simulate`.
type Scenario struct {
	period  Period
	queues  *queue.Tree
	private bool // the reader may know of groups and mappings

	text  bytes.Buffer // not yet taken
	taken int

	zero     time.Time                // the moment from which the file's times count
	arrivals map[job.ID]time.Duration // of the jobs in the file
	groups   map[string][]string      // by user, as at their first job in the file
	unrun    int                      // tasks that still wait
	running  int

	job       *Job
	submitted time.Time
	stages    []runs
}

// NewScenario begins a file with the cluster as it is. Only with private does it say
// who is in which group, and whose jobs are mapped to which queue.
func NewScenario(period Period, settings sched.Config, nodes []state.NodeSpec, private bool) (*Scenario, error) {
	s := &Scenario{period: period, queues: settings.Queues, private: private, arrivals: map[job.ID]time.Duration{}, groups: map[string][]string{}}
	fmt.Fprintf(&s.text, "# What ran from %s to %s, on the nodes and queues of today.\n", period.Since.Format(time.RFC3339), period.Until.Format(time.RFC3339))
	return s, s.write(describeCluster(settings, nodes, private))
}

// Take returns the text that has been written since the last call.
func (s *Scenario) Take() string {
	defer s.text.Reset()
	s.taken += s.text.Len()
	return s.text.String()
}

// Close ends the file, and returns what its reader should know.
func (s *Scenario) Close() (warnings []string, err error) {
	if len(s.arrivals) == 0 {
		warnings = append(warnings, "no job ran in that period")
	}
	if s.unrun > 0 {
		warnings = append(warnings, "left out, for want of a run time: "+report.Count(s.unrun, "task")+" still waiting")
	}
	if s.running > 0 {
		warnings = append(warnings, "given the time that they have run so far: "+report.Count(s.running, "task")+" still running")
	}
	members := map[string]names{}
	for user, groups := range s.groups {
		for _, group := range groups {
			members[group] = append(members[group], user)
		}
	}
	for _, users := range members {
		slices.Sort(users)
	}
	if len(members) > 0 {
		err = s.write(map[string]map[string]names{"groups": members})
	}
	return warnings, err
}

// Begin implements Visitor.
func (s *Scenario) Begin(j *Job) {
	s.job, s.submitted, s.stages = j, j.Submitted, make([]runs, len(j.Spec.Stages))
	for _, stage := range j.Stages {
		s.stages[stage.Stage].tasks = stage.Next
		if spec := &j.Spec.Stages[stage.Stage]; spec.Gang {
			s.stages[stage.Stage] = runs{tasks: spec.Tasks(), elastic: spec.Elastic()}
		}
	}
}

// Attempt implements Visitor.
func (s *Scenario) Attempt(a *state.AttemptRecord) {
	if a.Started.Before(s.submitted) { // a retry has renewed the job's time of submission
		s.submitted = a.Started
	}
	if a.Outcome == job.OutcomeRunning {
		s.running++
	}
	if from := later(a.Started, s.period.Since); !a.Ended.Before(from) {
		s.stages[a.Stage].add(a.Ordinal, a.Outcome, a.Ended.Sub(from))
	}
}

// End implements Visitor.
func (s *Scenario) End() error {
	j := s.job
	for _, stage := range j.Stages {
		s.unrun += stage.Counts.Waiting
	}
	entry := jobEntry{ID: j.ID, Name: strings.TrimSpace(strings.ToValidUTF8(j.Name, "")), User: j.Owner.Name}
	entry.setStages(j, s.stages)
	if !entry.ran() {
		return nil
	}
	if s.zero.IsZero() {
		s.zero = later(s.submitted, s.period.Since)
		fmt.Fprintf(&s.text, "jobs: # 0s is %s\n", s.zero.Format(time.RFC3339))
	}
	at := max(s.submitted.Sub(s.zero), 0).Round(time.Millisecond)
	s.arrivals[j.ID], entry.At = at, job.FormatDuration(at)
	for _, id := range j.Spec.AfterJobs {
		if came, listed := s.arrivals[id]; listed && came <= at {
			entry.AfterJob = append(entry.AfterJob, id)
		}
	}
	entry.Queue = s.queueOf(j)
	if leaf := s.queues.Lookup(j.Queue); j.Spec.Priority != nil || leaf == nil || leaf.DefaultPriority != j.Priority {
		entry.Priority = &j.Priority
	}
	return s.write(lines[jobEntry]{entry})
}

// queueOf returns the queue for a job's entry. That is the name as the user gave it, so that a
// simulation with other queues routes the job as it would have been. If that name would not lead to
// where the job ran, it is the queue's path.
func (s *Scenario) queueOf(j *Job) string {
	user := queue.User{Name: j.Owner.Name}
	if _, seen := s.groups[user.Name]; s.private && !seen {
		s.groups[user.Name] = slices.Compact(slices.Sorted(slices.Values(j.Owner.Groups)))
	}
	user.Groups = s.groups[user.Name]
	mapsAlike := s.private || len(s.queues.Options().Mappings) == 0
	if leaf, err := s.queues.Route(j.Spec.Queue, user); mapsAlike && err == nil && leaf.Path == j.Queue {
		return strings.TrimSpace(j.Spec.Queue)
	}
	return j.Queue
}

func (s *Scenario) write(part any) error {
	text, err := yaml.Dump(part, yaml.WithLineWidth(-1))
	s.text.Write(text)
	if s.taken+s.text.Len() > scenario.MaxBytes {
		return ErrTooLong
	}
	return err
}
