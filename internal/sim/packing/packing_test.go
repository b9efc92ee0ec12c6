package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// generated returns a workload in which GPUs are stranded in each of the usual
// ways: fractions that pair badly, and nodes that run out of CPUs first.
func generated(nodes, gpusEach int) *trace {
	t := &trace{name: "generated"}
	for i := range nodes {
		capacity := resource.Capacity{CPUs: resource.Whole(gpusEach * []int{6, 16}[i%2]), Memory: 1 << 20}
		for address := range gpusEach {
			capacity.Devices = append(capacity.Devices, resource.Device{Name: resource.GPU, Address: fmt.Sprint(address), Model: "X"})
		}
		t.nodes = append(t.nodes, state.NodeSpec{Name: fmt.Sprint("n", i), Capacity: capacity})
	}
	for _, kind := range []struct{ tasks, cpus, hundredths int }{
		{8, 2, 20}, {8, 3, 35}, {6, 4, 45}, {8, 6, 65}, {4, 8, 80}, {10, 4, 100}, {10, 16, 100}, {1, 24, 400}, {3, 8, 0},
	} {
		request := resource.Request{CPUs: resource.Whole(kind.cpus)}.WithDevice(resource.GPU, resource.Whole(kind.hundredths)/100)
		t.tasks = append(t.tasks, slices.Repeat([]*shape{t.addShape(request, nil)}, kind.tasks)...)
	}
	return t
}

func allocated(t *testing.T, workload *trace, makePolicy func(*trace, []*machine) policy) float64 {
	t.Helper()
	var scores []score
	for seed := range uint64(3) {
		s, err := fill(workload, makePolicy, seed)
		if err != nil {
			t.Fatal(err)
		}
		scores = append(scores, s)
	}
	return mean(scores).allocated[fullLoad]
}

func TestPackStrandsFarLessThanBestFit(t *testing.T) {
	for _, gpusEach := range []int{4, 8, 16} {
		workload := generated(640/gpusEach, gpusEach)
		packed, fitted := allocated(t, workload, throughTheCore), allocated(t, workload, bestFit)
		if 100-packed > (100-fitted)/2 {
			t.Errorf("on nodes of %d GPUs pack allocates %.1f%%, and best-fit %.1f%%", gpusEach, packed, fitted)
		}
	}
}

func TestPackCopesWhenEveryTaskHasItsOwnShape(t *testing.T) {
	workload := withOwnShapes(generated(80, 8), 1500)
	if packed, fitted := allocated(t, workload, throughTheCore), allocated(t, workload, bestFit); packed < fitted+2 {
		t.Errorf("pack allocates %.1f%%, and best-fit %.1f%%", packed, fitted)
	}
}

// withOwnShapes returns t with so many tasks, no two of which ask for quite the same CPUs.
func withOwnShapes(t *trace, tasks int) *trace {
	own := &trace{name: t.name, nodes: t.nodes}
	for i := range tasks {
		like := t.tasks[i%len(t.tasks)]
		request := like.spec.Stages[0].Resources
		request.CPUs += resource.Amount(i)
		own.tasks = append(own.tasks, own.addShape(request, like.models))
	}
	return own
}

func alibaba(tb testing.TB, variant string) *trace {
	tb.Helper()
	data := os.Getenv("ALLOT_TEST_DATA")
	if data == "" {
		tb.Skip("ALLOT_TEST_DATA is not set")
	}
	t, err := loadTrace(filepath.Join(data, "alibaba-gpu-2023"), variant)
	if err != nil {
		tb.Fatal(err)
	}
	return t
}

func TestPackBeatsFGDOnTheProductionTrace(t *testing.T) {
	workload := alibaba(t, "default")
	if packed, rival := allocated(t, workload, throughTheCore), allocated(t, workload, fgd); packed < 95.9 || rival < 95.2 || rival > 95.6 {
		t.Errorf("pack allocates %.2f%%, and FGD, whose published figure is 95.39%%, %.2f%%", packed, rival)
	}
}

func TestPackBeatsFGDWhileTasksComeAndGo(t *testing.T) {
	r, err := measure(alibaba(t, "default"), policies[len(policies)-2:], 0, 0, 1)
	if err != nil {
		t.Fatal(err)
	}
	if rival, packed := r.scores[0].churn, r.scores[1].churn; packed <= rival {
		t.Errorf("pack allocates %.2f%%, and FGD %.2f%%", packed, rival)
	}
}

// BenchmarkAlibaba times the paper's protocol in the core, up to 130% load: each
// decision is a submission, a round of scheduling, and a cancel if it did not start.
func BenchmarkAlibaba(b *testing.B) {
	base := alibaba(b, "default")
	for _, c := range []struct {
		name string
		t    *trace
	}{
		{"nodes=1213", base},
		{"nodes=12130", scaled(base, 10)},
		{"own-shapes/nodes=1213", withOwnShapes(base, 12_000)},
		{"own-shapes/nodes=12130", withOwnShapes(scaled(base, 10), 120_000)},
	} {
		b.Run(c.name, func(b *testing.B) {
			tasks := c.t.stream(rand.New(rand.NewPCG(firstSeed, 0)), fullLoad)
			for b.Loop() {
				b.StopTimer()
				core := newCore(c.t.nodes)
				b.StartTimer()
				for _, s := range tasks {
					core.decide(s)
				}
			}
			b.ReportMetric(float64(b.N*len(tasks))/b.Elapsed().Seconds(), "decisions/s")
		})
	}
}

func scaled(t *trace, times int) *trace {
	larger := &trace{name: t.name, shapes: t.shapes, tasks: slices.Repeat(t.tasks, times), nodes: slices.Repeat(t.nodes, times)}
	for i := range larger.nodes {
		larger.nodes[i].Name = fmt.Sprint("n", i)
	}
	return larger
}
