package e2e

import (
	"testing"
	"time"
)

// settling is how long a cluster takes to be at rest: all its supervisors but the spare have retired.
const settling = 12 * time.Second

// BenchmarkIdle watches a server and a worker that have nothing to do, as the one
// process of `allot up` and as two, when new and after 5,000 tasks.
func BenchmarkIdle(b *testing.B) {
	declared := []string{"--declare", "gpu=4", "--declare", "cpus=16"}
	for _, cluster := range []struct {
		name  string
		start func(*sandbox) []int
	}{
		{"up", func(s *sandbox) []int {
			s.allot(append([]string{"up"}, declared...)...)
			return []int{s.daemon()}
		}},
		{"server+worker", func(s *sandbox) []int {
			return []int{s.startServer().Process.Pid, s.startWorker("a", declared...).Process.Pid}
		}},
	} {
		b.Run(cluster.name+"/new", func(b *testing.B) {
			s := newSandbox(b)
			s.reportIdleness(b, cluster.start(s)...)
		})
		b.Run(cluster.name+"/used", func(b *testing.B) {
			s := newSandbox(b)
			pids := cluster.start(s)
			s.allot("run", "--gpu", "0.25", "--tasks", "5000", "echo", "{index}")
			s.reportIdleness(b, pids...)
		})
	}
}

// reportIdleness lets some processes and their descendants settle, and then watches them.
func (s *sandbox) reportIdleness(b *testing.B, pids ...int) {
	const watch = 10 * time.Second
	time.Sleep(settling)
	pids = withDescendants(pids)
	cpuBefore, wakeUpsBefore := s.activity(pids)
	for b.Loop() {
		time.Sleep(watch)
	}
	cpu, wakeUps := s.activity(pids)
	var pss int64
	for _, pid := range pids {
		pss += s.procBytes(pid, "smaps_rollup", "Pss")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(pss)/1e6, "pss-MB")
	b.ReportMetric(float64(len(pids)), "processes")
	b.ReportMetric(float64(wakeUps-wakeUpsBefore)/b.Elapsed().Seconds(), "wake-ups/s")
	b.ReportMetric((cpu-cpuBefore).Seconds()*1e3/b.Elapsed().Seconds(), "cpu-ms/s")
}
