package sched

import (
	"fmt"
	"testing"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/queue"
	"github.com/allot/allot/internal/resource"
)

// turnover ends one task at a time on a full cluster, the oldest first, and lets
// the core fill the room. Each step is a millisecond on the core's clock, so that
// reviews run as they would at a thousand events a second.
type turnover struct {
	*Scheduler
	b       *testing.B
	running []AttemptRecord
}

func newTurnover(b *testing.B, cfg Config, nodes int) *turnover {
	t := &turnover{Scheduler: New(cfg, epoch), b: b}
	for i := range nodes {
		if err := t.Join(gpuNode(fmt.Sprint("n", i), 64, 8), Report{}); err != nil {
			b.Fatal(err)
		}
	}
	return t
}

func (t *turnover) submit(spec *job.Spec) {
	if _, err := t.Submit(Submission{Owner: queue.User{Name: "u1"}, Spec: spec}); err != nil {
		t.b.Fatal(err)
	}
}

func (t *turnover) schedule() (ready Ready) {
	t.Schedule()
	ready = t.Ready()
	for _, a := range ready.Attempts {
		if a.Outcome == job.OutcomeRunning && a.Verdict == "" {
			t.running = append(t.running, a)
		}
	}
	return ready
}

// run reports the rate of endings. A job that has nothing left to start is submitted again.
func (t *turnover) run() {
	t.schedule()
	done := exited(0)
	for t.b.Loop() {
		t.Advance(t.now.Add(time.Millisecond))
		t.Finish(t.running[0].Node, t.running[0].ID, done)
		t.running = t.running[1:]
		ready := t.schedule()
		for _, a := range ready.Attempts {
			if j := t.jobs[a.Job]; a.Outcome == job.OutcomeRunning && a.Ordinal == j.Spec.Tasks()-1 {
				t.submit(j.Spec)
			}
		}
	}
	t.b.ReportMetric(float64(t.b.N)/t.b.Elapsed().Seconds(), "tasks/s")
}

// BenchmarkQueues keeps 100,000 one-GPU tasks waiting for 8,000 GPUs, in jobs of
// 100, spread over one leaf queue or a thousand.
func BenchmarkQueues(b *testing.B) {
	for _, tree := range []struct{ parents, leaves int }{{1, 1}, {1, 1000}, {10, 100}} {
		b.Run(fmt.Sprintf("parents=%d/leaves=%d", tree.parents, tree.parents*tree.leaves), func(b *testing.B) {
			var parents []queue.Spec
			var names []string
			for p := range tree.parents {
				parent := queue.Spec{Name: fmt.Sprint("p", p), Capacity: mustVector(b, "1w")}
				for l := range tree.leaves {
					names = append(names, fmt.Sprintf("p%dq%d", p, l))
					leaf := queue.Spec{Name: names[len(names)-1], Capacity: mustVector(b, fmt.Sprint(1+l%3, "w"))}
					parent.Children = append(parent.Children, leaf)
				}
				parents = append(parents, parent)
			}
			t := newTurnover(b, configWith(b, parents...), 1000)
			for i := range 1080 {
				t.submit(gpuJob(names[i%len(names)], 100, resource.One))
			}
			t.run()
		})
	}
}

// BenchmarkShapes keeps a million tasks waiting for 8,000 GPUs, in a varying number of shapes.
func BenchmarkShapes(b *testing.B) {
	for _, shapes := range []int{1, 1000} {
		b.Run(fmt.Sprint("shapes=", shapes), func(b *testing.B) {
			t := newTurnover(b, DefaultConfig(), 1000)
			sizes := []resource.Amount{resource.One, resource.One / 2, 2 * resource.One, resource.One / 4}
			for i := range 1000 {
				spec := gpuJob("", 1000, sizes[i%shapes%len(sizes)])
				spec.Stages[0].Resources.Memory = resource.MiB(1024 + i%shapes)
				t.submit(spec)
			}
			t.run()
		})
	}
}
