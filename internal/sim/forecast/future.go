package forecast

import (
	"cmp"
	"context"
	"maps"
	"math/bits"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim/play"
)

// maxSteps bounds the work of one play. A round is a step, and so is the start of an attempt.
const maxSteps = 15_000

// future is one play.
type future struct {
	*basis
	number int

	core  *sched.Scheduler
	loop  *play.Loop
	now   time.Duration
	steps int

	jobs        map[job.ID]*state.JobRecord
	coming      []arrival
	lastAttempt job.AttemptID
	gangEnds    map[stageID]ending

	// Once a line that was cut has no job left to start, the play would be wrong from there on.
	unstarted map[job.ID]bool // of those lines
	left      map[line]int
	exhausted bool

	asked map[stageID]int // the stages without a fate, and how many of their starts to pass over
	fates map[stageID]fate
}

type ending struct {
	at  time.Duration
	how sched.Ending
}

func (b *basis) newFuture(number int, asked map[stageID]int) *future {
	f := &future{
		basis: b, number: number, core: sched.Restore(b.config, b.Now, b.stored),
		jobs: map[job.ID]*state.JobRecord{}, coming: b.arrivals(number), lastAttempt: b.stored.LastAttempt, gangEnds: map[stageID]ending{},
		unstarted: map[job.ID]bool{}, left: map[line]int{},
		asked: maps.Clone(asked), fates: map[stageID]fate{},
	}
	f.loop = play.New(f.core, b.Now)
	for i := range b.stored.Jobs {
		j := &b.stored.Jobs[i]
		f.jobs[j.ID] = &j.JobRecord
		for a := range j.Attempts {
			f.loop.Adopt(&j.Attempts[a])
			f.planEnd(&j.Attempts[a])
		}
		if of := lineOf(&j.JobRecord); b.cut[of] && len(j.Attempts) == 0 && !j.Paused {
			f.unstarted[j.ID] = true
			f.left[of]++
		}
	}
	return f
}

// play gives a fate to each stage that was asked about. proposed, if not nil, is submitted first.
func (f *future) play(ctx context.Context, proposed *sched.Submission) error {
	if err := f.round(0, f.rejoin); err != nil {
		return err
	}
	if proposed != nil {
		if _, err := f.core.Submit(*proposed); err != nil {
			f.exhausted = true // it comes after a job that is beyond the front
		}
	}
	lack := NoBasis
	for next := time.Duration(0); len(f.asked) > 0 && next <= play.Horizon; next = f.next() {
		if f.exhausted || f.steps > maxSteps {
			lack = OutOfReach
			break
		}
		if err := cmp.Or(ctx.Err(), f.round(next, f.arrive)); err != nil {
			return err
		}
	}
	stuck := map[stageID]bool{}
	if lack == NoBasis {
		stuck = f.behindStuckWork()
	}
	for id := range f.asked {
		f.fates[id] = fate{play.Never, lack}
		if stuck[id] {
			f.fates[id] = fate{play.Never, AfterStuck}
		}
	}
	return nil
}

func (f *future) next() time.Duration {
	if len(f.coming) == 0 {
		return f.loop.Next()
	}
	return min(f.loop.Next(), f.coming[0].at)
}

// rejoin brings back the nodes that were connected, with the troubles that they had.
func (f *future) rejoin() error {
	running := map[string][]job.AttemptID{}
	for i := range f.stored.Jobs {
		for _, a := range f.stored.Jobs[i].Attempts {
			running[a.Node] = append(running[a.Node], a.ID)
		}
	}
	for i, n := range f.nodes {
		if !n.Connected {
			continue
		}
		report := sched.Report{Incarnation: n.Incarnation, Attempts: running[n.Name]}
		if n.State == state.NodeSetAside && f.stored.Nodes[i].AsideUntil.IsZero() {
			report.Conditions.Unfit = n.Note
		}
		for _, d := range n.Devices {
			condition := sched.DeviceCondition{Name: d.Name, Address: d.Address, Foreign: d.Foreign}
			if d.State != state.DeviceReady {
				condition.Drain = string(d.State)
			}
			if condition.Drain != "" || condition.Foreign > 0 {
				report.Conditions.Devices = append(report.Conditions.Devices, condition)
			}
		}
		if err := f.core.Join(n.NodeSpec, report); err != nil {
			return err
		}
		for _, id := range running[n.Name] {
			if idle := f.idle[id]; idle > 0 {
				f.core.SetIdle(n.Name, id, f.Now.Add(-idle))
			}
		}
	}
	return nil
}

func (f *future) arrive() error {
	for ; len(f.coming) > 0 && f.coming[0].at <= f.now; f.coming = f.coming[1:] {
		like := f.coming[0].like
		_, _ = f.core.Submit(sched.Submission{Owner: like.owner, Spec: like.outline}) // a real one would be refused too
	}
	return nil
}

func (f *future) round(now time.Duration, events func() error) error {
	f.now = now
	f.steps++
	ready, err := f.loop.Round(now, events)
	for i := range ready.Jobs {
		record := &ready.Jobs[i]
		f.jobs[record.ID] = record
		if f.unstarted[record.ID] && record.State != job.Waiting {
			delete(f.unstarted, record.ID)
			f.left[lineOf(record)]--
			f.exhausted = f.exhausted || f.left[lineOf(record)] == 0
		}
	}
	for i := range ready.Attempts {
		if a := &ready.Attempts[i]; a.ID > f.lastAttempt {
			f.lastAttempt = a.ID
			f.steps++
			f.planEnd(a)
			f.noteStart(f.stageID(a.Job, a.Stage))
		}
	}
	for i := range ready.Stages {
		if st := &ready.Stages[i]; st.State.Ended() {
			f.settle(f.stageID(st.Job, st.Stage), fate{play.Never, NotNeeded})
		}
	}
	return err
}

func (f *future) stageID(id job.ID, stage int) stageID {
	return stageID{id, f.jobs[id].Spec.Stages[stage].Name}
}

func (f *future) noteStart(id stageID) {
	if f.asked[id] > 0 {
		f.asked[id]--
	} else {
		f.settle(id, fate{wait: f.now})
	}
}

func (f *future) settle(id stageID, as fate) {
	if _, asked := f.asked[id]; asked {
		delete(f.asked, id)
		f.fates[id] = as
	}
}

// planEnd decides when an attempt ends. A gang's members end together.
func (f *future) planEnd(a *state.AttemptRecord) {
	id := f.stageID(a.Job, a.Stage)
	end, planned := f.gangEnds[id]
	if !planned || a.Ordinal == 0 || end.at < f.now {
		end = f.drawEnd(a)
	}
	if f.jobs[a.Job].Spec.Stages[a.Stage].Gang {
		f.gangEnds[id] = end
	}
	if end.at != play.Never {
		f.loop.End(a.ID, end.at, end.how)
	}
}

// drawEnd has every task succeed, so that what comes after it gets an estimate.
func (f *future) drawEnd(a *state.AttemptRecord) ending {
	j := f.jobs[a.Job]
	stage := &j.Spec.Stages[a.Stage]
	t := task{
		kin:  kinOf(j.ID, j.Owner.Name, j.Spec.Name, stage),
		seed: uint64(a.Job)<<40 ^ uint64(a.Stage)<<32 ^ uint64(a.Number)<<24 ^ uint64(a.Ordinal),
		ran:  max(0, f.Now.Sub(a.Started)), limit: limitOf(j, a.Stage),
	}
	length := f.runTimes.draw(t, f.number)
	if length == play.Never {
		return ending{at: play.Never}
	}
	end := ending{f.now + max(0, length-t.ran), sched.Exited}
	if length != t.limit {
		end.at = max(f.now, coarse(end.at, length-t.ran))
	} else if stage.RequeueOnTimeout {
		end.how = sched.TimedOut
	}
	return end
}

// coarse brings a guessed time forward by up to a sixteenth of the span that was guessed. Events then share
// rounds, of which a play needs far fewer.
func coarse(at, span time.Duration) time.Duration {
	return at.Truncate(1 << max(0, bits.Len64(uint64(max(0, span)))-5))
}
