package sim

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
)

// The states of a scenario's jobs that the core never took.
const (
	Refused      job.State = "refused"
	NotSubmitted job.State = "not-submitted" // its time had not come
)

// Result is what became of a scenario. Its JSON is that of `allot simulate`.
type Result struct {
	Summary  Summary   `json:"summary"`
	Jobs     []Job     `json:"jobs"`     // as listed
	Attempts []Attempt `json:"attempts"` // in the order of start
	Waiting  []Wait    `json:"waiting"`
	Refused  []Refusal `json:"refused"`
	Bookings []Booking `json:"bookings"`
}

// Seconds is a time, which JSON shows as a number of seconds.
type Seconds time.Duration

// MarshalJSON implements json.Marshaler.
func (s Seconds) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, time.Duration(s).Seconds(), 'f', -1, 64), nil
}

func (s Seconds) String() string { return report.Duration(time.Duration(s)) }

// Summary is the figures of a whole simulation.
type Summary struct {
	End         Seconds                       `json:"end_s"`
	Nodes       int                           `json:"nodes"`
	GPUs        int                           `json:"gpus"`
	Jobs        map[job.State]int             `json:"jobs"`
	Attempts    map[job.Outcome]int           `json:"attempts"`
	Utilisation map[resource.Name]Utilisation `json:"utilisation"`
	GPUHours    GPUHours                      `json:"gpu_hours"`
	Waits       Waits                         `json:"waits"`
	Turnaround  Turnaround                    `json:"turnaround"`
}

// Turnaround is the mean time from submission to success, of the jobs that have a gang and of the others.
type Turnaround struct {
	Gangs  Seconds `json:"gangs_s"`
	Others Seconds `json:"others_s"`
}

// Utilisation is the part of a resource, from 0 to 1, that was given out.
type Utilisation struct {
	Mean  float64 `json:"mean"` // over the whole time
	Peak  float64 `json:"peak"`
	Final float64 `json:"final"`
}

// Waits is how long tasks took from being ready to their first start. A gang
// counts once, and what never started does not count.
type Waits struct {
	All     WaitGroup   `json:"all"`
	BySize  []WaitGroup `json:"by_size"`
	ByQueue []WaitGroup `json:"by_queue"`
	ByUser  []WaitGroup `json:"by_user"`
}

// WaitGroup is the waits of some of the tasks.
type WaitGroup struct {
	Name   string  `json:"name"`
	Count  int     `json:"count"`
	Mean   Seconds `json:"mean_s"`
	Median Seconds `json:"median_s"`
	P95    Seconds `json:"p95_s"`
	Max    Seconds `json:"max_s"`
}

// Job is what became of one job.
type Job struct {
	Name  string    `json:"name"`
	ID    job.ID    `json:"id,omitempty"` // by which the core's messages know it
	User  string    `json:"user"`
	Queue string    `json:"queue,omitempty"`
	State job.State `json:"state"`
	Note  string    `json:"note,omitempty"`
	At    Seconds   `json:"at_s"`
	Start *Seconds  `json:"start_s"`
	End   *Seconds  `json:"end_s"`
}

// Attempt is one run of a task.
type Attempt struct {
	report.Attempt[string]

	JobID job.ID   `json:"job_id"`
	Role  string   `json:"role,omitempty"`
	Start Seconds  `json:"start_s"`
	End   *Seconds `json:"end_s"` // nil while it runs
}

// Wait is the tasks of one stage that still wait at the end.
type Wait struct {
	Job     string       `json:"job"`
	JobID   job.ID       `json:"job_id"`
	Stage   string       `json:"stage"`
	Tasks   int          `json:"tasks"`
	Reason  state.Reason `json:"reason"`
	Message string       `json:"message"`
}

// Refusal is a job or a booking that was not accepted.
type Refusal struct {
	Job     string `json:"job"`
	Message string `json:"message"`
}

var (
	jobStates = []job.State{job.Succeeded, job.Failed, job.Cancelled, job.Running, job.Waiting, Refused, NotSubmitted}
	outcomes  = []job.Outcome{
		job.OutcomeSucceeded, job.OutcomeFailed, job.OutcomeCancelled, job.OutcomeEvicted, job.OutcomeRequeued, job.OutcomeLost,
		job.OutcomeRunning,
	}
)

// newResult returns a result in which no list is null and no count is missing.
func newResult(jobs int) Result {
	return Result{
		Summary: Summary{Jobs: zeroCounts(jobStates), Attempts: zeroCounts(outcomes), GPUHours: GPUHours{ByUser: map[string]float64{}, ByQueue: map[string]float64{}}},
		Jobs:    make([]Job, jobs), Attempts: []Attempt{}, Waiting: []Wait{}, Refused: []Refusal{}, Bookings: []Booking{},
	}
}

func zeroCounts[Key comparable](keys []Key) map[Key]int {
	counts := map[Key]int{}
	for _, key := range keys {
		counts[key] = 0
	}
	return counts
}

func (s *simulation) finish(end time.Duration) (*Result, error) {
	if end > s.now {
		if err := s.round(end); err != nil { // so that reasons speak of the time at the end
			return nil, err
		}
	}
	s.usage.advance(end)
	summary := &s.result.Summary
	summary.End, summary.Nodes = Seconds(end), len(s.nodes)
	for _, node := range s.nodes {
		summary.GPUs += node.Capacity.Vector()[resource.GPU].Wholes()
	}
	for _, id := range slices.Sorted(maps.Keys(s.running)) {
		summary.GPUHours.charge(s.running[id], end)
	}
	summary.Utilisation, summary.Waits = s.usage.summary(), s.waits.summary()
	summary.Turnaround = Turnaround{Gangs: s.meanTurnaround(true), Others: s.meanTurnaround(false)}
	for _, j := range s.result.Jobs {
		summary.Jobs[j.State]++
		if s.live[j.ID] == nil {
			continue
		}
		waits, err := s.core.Why(j.ID)
		if err != nil {
			return nil, err
		}
		for _, wait := range waits {
			s.result.Waiting = append(s.result.Waiting, Wait{j.Name, j.ID, wait.Stage, wait.Tasks, wait.Reason, wait.Message})
		}
	}
	return new(s.result), nil
}

func (s *simulation) meanTurnaround(ofGangs bool) Seconds {
	total, count := 0.0, 0
	for _, j := range s.jobs {
		if j.row.State == job.Succeeded && ofGangs == slices.ContainsFunc(j.Spec.Stages, func(stage job.Stage) bool { return stage.Gang }) {
			total, count = total+float64(*j.row.End-j.row.At), count+1
		}
	}
	return Seconds(total / float64(max(count, 1)))
}
