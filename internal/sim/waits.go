package sim

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/resource"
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
	all     samples
	bySize  [len(sizes)]samples
	byQueue map[string]samples
}

// samples counts how often each wait occurred.
type samples map[time.Duration]int

func (s samples) with(wait time.Duration) samples {
	if s == nil {
		s = samples{}
	}
	s[wait]++
	return s
}

func (w *waits) add(wait time.Duration, stage *job.Stage, queue string) {
	size := sizeOf(stage)
	w.all, w.bySize[size], w.byQueue[queue] = w.all.with(wait), w.bySize[size].with(wait), w.byQueue[queue].with(wait)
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
	summary := Waits{All: w.all.summary("all"), BySize: []WaitGroup{}, ByQueue: []WaitGroup{}}
	for size, found := range w.bySize {
		if found != nil {
			summary.BySize = append(summary.BySize, found.summary(sizes[size].name))
		}
	}
	for _, queue := range slices.Sorted(maps.Keys(w.byQueue)) {
		summary.ByQueue = append(summary.ByQueue, w.byQueue[queue].summary(queue))
	}
	return summary
}

// summary takes percentiles by nearest rank.
func (s samples) summary(name string) WaitGroup {
	group := WaitGroup{Name: name}
	for _, count := range s {
		group.Count += count
	}
	below, total := 0, 0.0
	for _, wait := range slices.Sorted(maps.Keys(s)) {
		if below*2 < group.Count {
			group.Median = Seconds(wait)
		}
		if below*100 < group.Count*95 {
			group.P95 = Seconds(wait)
		}
		group.Max = Seconds(wait)
		below += s[wait]
		total += float64(wait) * float64(s[wait])
	}
	group.Mean = Seconds(total / float64(cmp.Or(group.Count, 1)))
	return group
}
