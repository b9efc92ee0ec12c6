package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

// sizes are the classes of request, by the devices that a task or a whole gang asks for.
var sizes = [...]struct {
	name string
	most resource.Amount
}{
	{"no device", 0},
	{"up to 1 device", resource.One},
	{"under 8 devices", 8*resource.One - 1},
	{"8 devices", 8 * resource.One},
	{"over 8 devices", 0},
}

// waits gathers how long each task, or each gang, waited for its first start.
type waits struct {
	all             report.Samples
	bySize          [len(sizes)]report.Samples
	byQueue, byUser groups
}

// groups are samples by name.
type groups map[string]*report.Samples

func (g groups) add(name string, wait time.Duration) {
	if g[name] == nil {
		g[name] = &report.Samples{}
	}
	g[name].Add(wait)
}

func (w *waits) add(wait time.Duration, stage *job.Stage, of *Job) {
	w.all.Add(wait)
	w.bySize[sizeOf(stage)].Add(wait)
	w.byQueue.add(of.Queue, wait)
	w.byUser.add(of.User, wait)
}

func sizeOf(stage *job.Stage) int {
	var devices resource.Amount
	for _, role := range stage.AllRoles() {
		if !stage.Gang {
			role.Tasks = 1
		}
		for _, device := range role.Resources.Devices {
			devices += device.Amount * resource.Amount(role.Tasks)
		}
	}
	size := 0
	for size < len(sizes)-1 && devices > sizes[size].most {
		size++
	}
	return size
}

func (w *waits) summary() Waits {
	summary := Waits{All: waitGroup("all", &w.all), BySize: []WaitGroup{}, ByQueue: w.byQueue.summary(), ByUser: w.byUser.summary()}
	for size := range w.bySize {
		if group := waitGroup(sizes[size].name, &w.bySize[size]); group.Count > 0 {
			summary.BySize = append(summary.BySize, group)
		}
	}
	return summary
}

func (g groups) summary() []WaitGroup {
	summary := []WaitGroup{}
	for _, name := range slices.Sorted(maps.Keys(g)) {
		summary = append(summary, waitGroup(name, g[name]))
	}
	return summary
}

func waitGroup(name string, samples *report.Samples) WaitGroup {
	s := samples.Spread()
	return WaitGroup{name, s.Count, Seconds(s.Mean), Seconds(s.Median), Seconds(s.P95), Seconds(s.Max)}
}
