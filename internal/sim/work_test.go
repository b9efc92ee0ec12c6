package sim

import (
	"math"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sim/scenario"
)

// The last job of each scenario is 20 minutes of work on four GPUs.
const (
	halfTaken = `
nodes: [{resources: {gpu: 4}}]
jobs:
  - {runs: 10m, resources: {gpu: 2}}
  - {runs: 20m, gang: true, tasks: 4, resources: {gpu: 1}`
	nodeAway = `
nodes: [{name: a, resources: {gpu: 2}}, {name: b, resources: {gpu: 2}, until: 10m}, {name: b, resources: {gpu: 2}, at: 20m}]
jobs:
  - {runs: 20m, gang: true, tasks: 4, resources: {gpu: 1}`
	saving = "checkpoint_every: 4m\nrestart_takes: 1m"
)

func TestWorkGoesOnFromCheckpointsAtThePaceOfItsSize(t *testing.T) {
	for _, c := range []struct {
		name, scenario string
		end            time.Duration
		lostGPUMinutes float64
	}{
		{"a rigid gang waits", halfTaken + "}", 30 * time.Minute, 0},
		{"an elastic one begins at half pace", halfTaken + ", min_tasks: 2}", 25 * time.Minute, 0},
		{"growth goes back to a checkpoint", saving + halfTaken + ", min_tasks: 2}", 27 * time.Minute, 2*2 + 4*1},
		{"without checkpoints all is lost", nodeAway + "}", 40 * time.Minute, 4 * 10},
		{"a rigid gang resumes", saving + nodeAway + "}", 33 * time.Minute, 4*2 + 4*1},
		{"an elastic one shrinks and grows", saving + nodeAway + ", min_tasks: 2}", 29 * time.Minute, 4*2 + 2*1 + 2*1 + 4*1},
	} {
		summary := simulate(t, c.scenario).Summary
		expect.Equal(t, c.name+": end", time.Duration(summary.End), c.end)
		expect.Equal(t, c.name+": lost GPU-minutes", math.Round(60*summary.GPUHours.Lost), c.lostGPUMinutes)
	}
}

func TestElasticChangeLoosensACopy(t *testing.T) {
	change := scenario.Change{Elastic: resource.One / 3}
	if _, _, err := load(t, halfTaken+"}").With(change); err == nil {
		t.Error("gangs that save were compared with gangs that do not")
	}
	before := load(t, saving+halfTaken+"}")
	after, phrases, err := before.With(change)
	if err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, "least size", after.Jobs[1].Spec.Stages[0].MinTasks, 2)
	c := expect.Value(Compare(before, after, phrases, Options{}))
	expect.Equal(t, "before", c.Before.Summary.Turnaround, Turnaround{Gangs: Seconds(30 * time.Minute), Others: Seconds(10 * time.Minute)})
	expect.Equal(t, "after", c.After.Summary.Turnaround.Gangs, Seconds(27*time.Minute))
}

// Whatever is given out is either the trace's own work or is counted as lost.
func TestElasticITPDoesAllOfItsWork(t *testing.T) {
	input, _, err := expect.Value(scenario.Load([]string{"../../examples/itp.yaml", dataPath(t, "microsoft-itp-2021")}, nil)).With(scenario.Change{Elastic: resource.One / 4})
	if err != nil {
		t.Fatal(err)
	}
	summary := run(t, input, Options{}).Summary
	expect.Equal(t, "jobs that succeeded", summary.Jobs[job.Succeeded], 69_351)
	unexplained := -summary.GPUHours.Lost
	for _, hours := range summary.GPUHours.ByUser {
		unexplained += hours
	}
	for _, j := range input.Jobs {
		for i, role := range j.Spec.Stages[0].AllRoles() {
			unexplained -= j.Runs[0][i][0].Hours() * float64(role.Tasks) * role.Resources.Device(resource.GPU).Float()
		}
	}
	if math.Abs(unexplained) > 1 {
		t.Errorf("%.1f GPU-hours are neither work nor lost", unexplained)
	}
}
