package sched

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// turnover ends one task at a time on a full cluster, the oldest first, and lets
// the core fill the room. Each step is a millisecond on the core's clock, so that
// preemption passes run as they would at a thousand events a second.
type turnover struct {
	*Scheduler
	b       *testing.B
	running []state.AttemptRecord
}

func newTurnover(b *testing.B, cfg Config, nodes int) *turnover {
	t := &turnover{Scheduler: New(cfg, epoch), b: b}
	for i := range nodes {
		t.join(gpuNode(fmt.Sprint("n", i), 64, 8))
	}
	return t
}

func (t *turnover) join(spec state.NodeSpec) {
	if err := t.Join(spec, Report{}); err != nil {
		t.b.Fatal(err)
	}
}

func (t *turnover) submit(spec *job.Spec) {
	if _, err := t.Submit(Submission{Owner: queue.User{Name: "u1"}, Spec: spec}); err != nil {
		t.b.Fatal(err)
	}
}

func (t *turnover) schedule() (ready state.Ready) {
	t.Schedule()
	ready = t.Ready()
	for _, a := range ready.Attempts {
		if a.Outcome == job.OutcomeRunning && a.DesiredOutcome == "" {
			t.running = append(t.running, a)
		}
	}
	return ready
}

func (t *turnover) endOldest() state.Ready {
	t.Advance(t.now.Add(time.Millisecond))
	t.Finish(t.running[0].Node, t.running[0].ID, exited(0))
	t.running = t.running[1:]
	return t.schedule()
}

// run reports the rate of endings. A job that has nothing left to start is submitted again.
func (t *turnover) run() {
	t.schedule()
	for t.b.Loop() {
		for _, a := range t.endOldest().Attempts {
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
	for _, shapes := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint("shapes=", shapes), func(b *testing.B) {
			t := newTurnover(b, DefaultConfig(), 1000)
			for i := range shapes {
				t.submit(ownShape(i, 1_000_000/shapes))
			}
			t.run()
		})
	}
}

// ownShape returns a job whose request differs from that of every other i.
func ownShape(i, tasks int) *job.Spec {
	spec := gpuJob("", tasks, []resource.Amount{resource.One, resource.One / 2, 2 * resource.One, resource.One / 4}[i%4])
	spec.Stages[0].Resources.Memory = resource.MiB(1024 + i%1000)
	spec.Stages[0].Resources.CPUs += resource.Amount(i / 1000)
	return spec
}

// BenchmarkTwoQueues is the workload of YuniKorn's BenchmarkScheduling: two jobs of
// 5,000 one-CPU tasks, in two queues, on 5,000 empty nodes of 3 CPUs. As there, the
// clock runs from the last submission until every start has been handed over.
func BenchmarkTwoQueues(b *testing.B) {
	const nodes, tasks = 5000, 10_000
	cfg := configWith(b, queue.Spec{Name: "a", Capacity: mustVector(b, "1w")}, queue.Spec{Name: "b", Capacity: mustVector(b, "1w")})
	for b.Loop() {
		b.StopTimer()
		t := newTurnover(b, cfg, 0)
		for i := range nodes {
			t.join(gpuNode(fmt.Sprint("n", i), 3, 0))
		}
		t.schedule()
		for _, name := range []string{"a", "b"} {
			spec := gpuJob(name, tasks/2, 0)
			spec.Stages[0].Resources.Memory = 10
			t.submit(spec)
		}
		b.StartTimer()
		t.Schedule()
		if started := len(t.Ready().Orders); started != tasks {
			b.Fatalf("%d tasks started", started)
		}
	}
	b.ReportMetric(float64(b.N*tasks)/b.Elapsed().Seconds(), "tasks/s")
}

// BenchmarkOwnShapes is the worst case: every task is a job with a shape of its own.
// It submits them all, then runs them all on 1,000 nodes, one ending at a time.
func BenchmarkOwnShapes(b *testing.B) {
	for _, jobs := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint("jobs=", jobs), func(b *testing.B) {
			for b.Loop() {
				t := newTurnover(b, DefaultConfig(), 1000)
				empty := heapInUse()
				for i := range jobs {
					t.submit(ownShape(i, 1))
				}
				t.schedule()
				b.StopTimer()
				b.ReportMetric(float64(heapInUse()-empty)/float64(jobs), "heap-bytes/job")
				b.StartTimer()
				for len(t.running) > 0 {
					t.endOldest()
				}
				if len(t.jobs) > 0 {
					b.Fatalf("%d jobs never ran", len(t.jobs))
				}
			}
			b.ReportMetric(float64(b.N*jobs)/b.Elapsed().Seconds(), "tasks/s")
		})
	}
}

func heapInUse() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}
