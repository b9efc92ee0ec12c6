package bench

import (
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// BenchmarkShortTasks runs 5,000 tasks on 16 slots, durably and attached, and then the same commands
// under xargs. Each iteration is one such pair for each build, and the figures are medians over the pairs.
func BenchmarkShortTasks(b *testing.B) {
	const tasks = 5000
	var clusters []*harness.Sandbox
	for _, build := range builds() {
		clusters = append(clusters, build.up(b))
	}
	figures := map[string][]float64{}
	record := func(unit string, value float64) { figures[unit] = append(figures[unit], value) }
	for b.Loop() {
		for i, build := range builds() {
			s := clusters[i]
			allot := s.Timed(s.Command("run", "--gpu", "0.25", "--tasks", strconv.Itoa(tasks), "/bin/true"))

			peer := s.Program("xargs", "-P16", "-n1", "/bin/true")
			peer.Stdin = strings.NewReader(strings.Repeat("x\n", tasks))
			xargs := s.Timed(peer)

			record(build.name+"-tasks/s", tasks/allot.Seconds())
			record("xargs-tasks/s", tasks/xargs.Seconds())
			record(build.name+"-ratio", xargs.Seconds()/allot.Seconds())
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, samples := range figures {
		b.ReportMetric(median(samples), unit)
	}
}

// BenchmarkMillionTasks times the whole of `allot run -d` for a job of a million
// tasks, and measures what the server gains by it. A blocker keeps the tasks from running.
func BenchmarkMillionTasks(b *testing.B) {
	s := harness.New(b)
	s.Allot("up", "--declare", "gpu=1", "--declare", "cpus=16")
	s.Allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > pid; exec sleep 3600")
	s.AwaitPid("pid")
	server := s.Daemon()
	memory, disk := s.ProcBytes(server, "status", "VmRSS"), homeBytes(s)
	var accepting time.Duration
	for b.Loop() {
		accepting += s.Timed(s.Command("run", "-d", "--gpu", "0.25", "--tasks", "1000000", "/bin/true"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(accepting.Seconds()*1e3/float64(b.N), "ms/job")
	b.ReportMetric(float64(s.ProcBytes(server, "status", "VmRSS")-memory)/1e6/float64(b.N), "rss-MB/job")
	b.ReportMetric(float64(homeBytes(s)-disk)/1e6/float64(b.N), "disk-MB/job")
}

func homeBytes(s *harness.Sandbox) (total int64) {
	s.Check(filepath.Walk(s.Path("home"), func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += info.Size()
		}
		return err
	}))
	return total
}
