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

// BenchmarkShortTasks runs 5,000 tasks on 16 slots, durably and attached, and
// then the same commands under xargs.
func BenchmarkShortTasks(b *testing.B) {
	const tasks = 5000
	s := harness.New(b)
	s.Allot("up", "--declare", "gpu=4", "--declare", "cpus=16")
	var allot, xargs time.Duration
	for b.Loop() {
		allot += s.Timed(s.Command("run", "--gpu", "0.25", "--tasks", strconv.Itoa(tasks), "/bin/true"))

		peer := s.Program("xargs", "-P16", "-n1", "/bin/true")
		peer.Stdin = strings.NewReader(strings.Repeat("x\n", tasks))
		xargs += s.Timed(peer)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N*tasks)/allot.Seconds(), "allot-tasks/s")
	b.ReportMetric(float64(b.N*tasks)/xargs.Seconds(), "xargs-tasks/s")
	b.ReportMetric(xargs.Seconds()/allot.Seconds(), "ratio")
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
