// Package forecast estimates when waiting work will start. It plays copies of the core forward, with run
// times drawn from past attempts, and with the jobs of the recent past arriving again. It does no I/O, and
// the same input always gives the same result.
//
// past.go is what is remembered of a job, and runtimes.go draws from that. front.go bounds the waiting
// jobs that are played, arrivals.go adds those to come, and future.go is one play. stuck.go finds
// what a play could never have started, and estimate.go sums up.
package forecast

import (
	"context"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
)

// plays is how many futures are played. The range runs from the earliest start among them to the latest. If the
// real future were like them, that would hold 12 starts in 14. It has surprises, which bring that to about 8 in 10.
const plays = 13

// Moment is a copy of a core's state, which any goroutine may use.
type Moment struct {
	Now    time.Time
	config sched.Config
	stored state.Stored
	nodes  []state.NodeStatus
	idle   map[job.AttemptID]time.Duration
}

// Capture copies the state of a core whose time is now. Call it after Ready.
func Capture(core *sched.Scheduler, now time.Time) *Moment {
	return &Moment{Now: now, config: core.Config(), stored: core.Snapshot(), nodes: core.Nodes()}
}

// NoteIdle asks for how long each running attempt has left its GPUs unused. The core does not store that.
func (m *Moment) NoteIdle(idleFor func(job.AttemptID) time.Duration) {
	m.idle = map[job.AttemptID]time.Duration{}
	for i := range m.stored.Jobs {
		for _, a := range m.stored.Jobs[i].Attempts {
			if idle := idleFor(a.ID); idle > 0 {
				m.idle[a.ID] = idle
			}
		}
	}
}

// Underway returns the jobs that have not ended, but have tasks that have. Their Past tells the most
// about their other tasks.
func (m *Moment) Underway() (jobs []*state.JobRecord) {
	for i := range m.stored.Jobs {
		j := &m.stored.Jobs[i]
		if slices.ContainsFunc(j.Stages, func(st state.StageRecord) bool { return st.Counts.Succeeded+st.Counts.Failed > 0 }) {
			jobs = append(jobs, &j.JobRecord)
		}
	}
	return jobs
}

// Forecast has an estimate for the next task of each stage that was waiting.
type Forecast struct{ estimates map[stageID]Estimate }

type stageID struct {
	job  job.ID
	name string
}

// Of returns the estimate for one of a job's waits. It fails for a stage that was not waiting when f was made.
func (f *Forecast) Of(id job.ID, wait state.Wait) (_ Estimate, ok bool) {
	estimate, ok := f.estimates[stageID{id, wait.Stage}]
	switch reason := wait.Reason; {
	case reason == state.Paused:
		return Estimate{Lack: Paused}, true
	case reason == state.AwaitingWorker:
		return Estimate{Lack: UpToEngine}, true
	case estimate.Lack != "" && (reason == state.NoNodes || reason == state.NeverFits):
		return Estimate{Lack: NoNode}, true
	}
	return estimate, ok
}

// Forecast estimates for all waiting jobs or, with less work and the same result, for those listed.
func (m *Moment) Forecast(ctx context.Context, past []*Past, only ...job.ID) (*Forecast, error) {
	b := m.newBasis(past)
	f := &Forecast{map[stageID]Estimate{}}
	for id := range waitingStages(m.stored.Jobs, only) {
		f.estimates[id] = Estimate{Lack: OutOfReach}
	}
	return f, b.fill(ctx, f, waitingStages(b.stored.Jobs, only), nil)
}

// waitingStages returns the stages to ask about, each with no start to pass over.
func waitingStages(jobs []state.StoredJob, only []job.ID) map[stageID]int {
	stages := map[stageID]int{}
	for i := range jobs {
		j := &jobs[i]
		if j.Paused || len(only) > 0 && !slices.Contains(only, j.ID) {
			continue
		}
		for position, st := range j.Stages {
			if st.Counts.Waiting > 0 {
				stages[stageID{j.ID, j.Spec.Stages[position].Name}] = 0
			}
		}
	}
	return stages
}

// Rehearse estimates for a job that is not submitted. dryRun is what the core said of it, and the result
// is parallel to its Stages. Each estimate is for the first task that would wait.
func (m *Moment) Rehearse(ctx context.Context, past []*Past, submission sched.Submission, dryRun sched.DryRunResult) ([]Estimate, error) {
	id, asked, f := m.stored.LastJob+1, map[stageID]int{}, &Forecast{map[stageID]Estimate{}}
	for _, st := range dryRun.Stages {
		switch stage := (stageID{id, st.Stage}); {
		case submission.Spec.Paused:
			f.estimates[stage] = Estimate{Lack: Paused}
		case st.Reason != "":
			asked[stage], f.estimates[stage] = st.Starting, Estimate{Lack: OutOfReach}
		}
	}
	if err := m.newBasis(past).fill(ctx, f, asked, &submission); err != nil {
		return nil, err
	}
	estimates := make([]Estimate, len(dryRun.Stages))
	for i, st := range dryRun.Stages {
		estimates[i], _ = f.Of(id, st.Wait)
	}
	return estimates, nil
}

// basis is what all plays start from. They do not change it.
type basis struct {
	Moment // with only the front of its jobs

	cut      map[line]bool // the lines that go on beyond the front
	runTimes runTimes
	recent   []*Past // by time of submission
}

func (m *Moment) newBasis(past []*Past) *basis {
	b := &basis{Moment: *m}
	b.stored, b.cut = frontOf(m.stored)
	b.recent = withLive(past, b.stored.Jobs)
	b.runTimes = learn(b.recent, m.Now)
	return b
}

// fill gives f an estimate for each stage that is asked about: of its next start, after passing over as many
// as the map says.
func (b *basis) fill(ctx context.Context, f *Forecast, asked map[stageID]int, proposed *sched.Submission) error {
	if len(asked) == 0 || tooLarge(b.stored) {
		return nil
	}
	fates := map[stageID][]fate{}
	for number := range plays {
		p := b.newFuture(number, asked)
		if err := p.play(ctx, proposed); err != nil {
			return err
		}
		for id, fate := range p.fates {
			fates[id] = append(fates[id], fate)
		}
	}
	for id, all := range fates {
		f.estimates[id] = sumUp(all, b.Now)
	}
	return nil
}
