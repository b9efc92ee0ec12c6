package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// settling is how long a cluster takes to be at rest: all its supervisors but the spare have retired.
const settling = 12 * time.Second

// BenchmarkIdle watches a server and a worker that have nothing to do, as the one
// process of `allot up` and as two, when new and after 5,000 tasks.
func BenchmarkIdle(b *testing.B) {
	for _, cluster := range []struct {
		name  string
		start func(*harness.Sandbox) []int
	}{
		{"up", func(s *harness.Sandbox) []int {
			s.Allot(append([]string{"up"}, sixteenSlots...)...)
			return []int{s.Daemon()}
		}},
		{"server+worker", func(s *harness.Sandbox) []int {
			return []int{s.StartServer().Pid, s.StartWorker("a", sixteenSlots...).Pid}
		}},
	} {
		for _, build := range builds() {
			b.Run(cluster.name+"/new/"+build.name, func(b *testing.B) {
				s := build.sandbox(b)
				reportIdleness(s, b, cluster.start(s)...)
			})
			b.Run(cluster.name+"/used/"+build.name, func(b *testing.B) {
				s := build.sandbox(b)
				pids := cluster.start(s)
				s.Allot("run", "--gpu", "0.25", "--tasks", "5000", "echo", "{index}")
				reportIdleness(s, b, pids...)
			})
		}
	}
}

// reportIdleness lets some processes and their descendants settle, and then watches them.
func reportIdleness(s *harness.Sandbox, b *testing.B, pids ...int) {
	const watch = 10 * time.Second
	time.Sleep(settling)
	pids = withDescendants(pids)
	cpuBefore, wakeUpsBefore := activity(s, pids)
	for b.Loop() {
		time.Sleep(watch)
	}
	cpu, wakeUps := activity(s, pids)
	var pss, anonymous int64
	for _, pid := range pids {
		pss += s.ProcBytes(pid, "smaps_rollup", "Pss")
		anonymous += s.ProcBytes(pid, "smaps_rollup", "Pss_Anon") // the rest is pages of the binary
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(pss)/1e6, "pss-MB")
	b.ReportMetric(float64(anonymous)/1e6, "anonymous-MB")
	b.ReportMetric(float64(len(pids)), "processes")
	b.ReportMetric(float64(wakeUps-wakeUpsBefore)/b.Elapsed().Seconds(), "wake-ups/s")
	b.ReportMetric((cpu-cpuBefore).Seconds()*1e3/b.Elapsed().Seconds(), "cpu-ms/s")
}

func withDescendants(pids []int) []int {
	for i := 0; i < len(pids); i++ {
		for child := range strings.FieldsSeq(strings.Join(ofThreads(pids[i], "children"), " ")) {
			pid, _ := strconv.Atoi(child)
			pids = append(pids, pid)
		}
	}
	return pids
}

// activity returns for how long, and how many times, the processes' threads have been on a CPU.
func activity(s *harness.Sandbox, pids []int) (cpu time.Duration, wakeUps int64) {
	for _, pid := range pids {
		for _, stat := range ofThreads(pid, "schedstat") {
			var ran, waited, turns int64
			_, err := fmt.Sscan(stat, &ran, &waited, &turns)
			s.Check(err)
			cpu, wakeUps = cpu+time.Duration(ran), wakeUps+turns
		}
	}
	return cpu, wakeUps
}

// ofThreads returns one file of /proc for each of a process's threads.
func ofThreads(pid int, name string) (texts []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/%s", pid, name))
	for _, path := range paths {
		if text, err := os.ReadFile(path); err == nil { // the thread may have ended
			texts = append(texts, string(text))
		}
	}
	return texts
}
