package bench

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// BenchmarkFence runs short tasks on quarters of four cards, in turns on a worker that has a fence and on
// one that has --no-fence. Nearly every task finds its supervisor's cgroup fenced for another card. It
// reports the median of the turns' ratios, for the time and for the CPU time of allot's own processes.
func BenchmarkFence(b *testing.B) {
	const tasks = 1000
	for _, kind := range harness.FenceKinds {
		b.Run(string(kind), func(b *testing.B) {
			var hosts [2]*harness.GPUHost
			for i, flags := range [][]string{nil, {"--no-fence"}} {
				hosts[i] = harness.NewFencedHost(b, smitest.Cards(4)...)
				hosts[i].StartServer()
				hosts[i].StartFencedWorker(kind, append(flags, "--declare", "cpus=16")...)
			}
			hosts[0].AwaitShown(`"`+string(kind)+`"`, "nodes", "--json")
			turn := func(h *harness.GPUHost) (took, cpu float64) {
				before := cpuTimeIn(h.Sandbox)
				length := h.Timed(h.Command("run", "--gpu", "0.25", "--tasks", strconv.Itoa(tasks), "/bin/true"))
				return length.Seconds(), (cpuTimeIn(h.Sandbox) - before).Seconds()
			}
			var times, cpus []float64
			for b.Loop() {
				fencedTime, fencedCPU := turn(hosts[0])
				plainTime, plainCPU := turn(hosts[1])
				times, cpus = append(times, fencedTime/plainTime), append(cpus, fencedCPU/plainCPU)
			}
			slices.Sort(times)
			slices.Sort(cpus)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(times[len(times)/2], "time-ratio")
			b.ReportMetric(cpus[len(cpus)/2], "cpu-ratio")
		})
	}
}

func cpuTimeIn(s *harness.Sandbox) (total time.Duration) {
	for pid := range harness.ProcessesIn(s.Dir) {
		total += s.CPUTime(pid)
	}
	return total
}
