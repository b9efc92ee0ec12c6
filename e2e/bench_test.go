package e2e

import (
	"io/fs"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// BenchmarkShortTasks runs 5,000 tasks on 16 slots, durably and attached, and
// then the same commands under xargs.
func BenchmarkShortTasks(b *testing.B) {
	const tasks = 5000
	s := newSandbox(b)
	s.allot("up", "--declare", "gpu=4", "--declare", "cpus=16")
	var allot, xargs time.Duration
	for b.Loop() {
		allot += s.timed(s.command("run", "--gpu", "0.25", "--tasks", strconv.Itoa(tasks), "/bin/true"))

		peer := s.peer("xargs", "-P16", "-n1", "/bin/true")
		peer.Stdin = strings.NewReader(strings.Repeat("x\n", tasks))
		xargs += s.timed(peer)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N*tasks)/allot.Seconds(), "allot-tasks/s")
	b.ReportMetric(float64(b.N*tasks)/xargs.Seconds(), "xargs-tasks/s")
	b.ReportMetric(xargs.Seconds()/allot.Seconds(), "ratio")
}

// BenchmarkMillionTasks times the whole of `allot run -d` for a job of a million
// tasks, and measures what the server gains by it. A blocker keeps the tasks from running.
func BenchmarkMillionTasks(b *testing.B) {
	s := newSandbox(b)
	s.allot("up", "--declare", "gpu=1", "--declare", "cpus=16")
	s.allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > pid; exec sleep 3600")
	s.awaitPid("pid")
	server := s.daemon()
	memory, disk := s.procBytes(server, "status", "VmRSS"), s.homeBytes()
	var accepting time.Duration
	for b.Loop() {
		accepting += s.timed(s.command("run", "-d", "--gpu", "0.25", "--tasks", "1000000", "/bin/true"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(accepting.Seconds()*1e3/float64(b.N), "ms/job")
	b.ReportMetric(float64(s.procBytes(server, "status", "VmRSS")-memory)/1e6/float64(b.N), "rss-MB/job")
	b.ReportMetric(float64(s.homeBytes()-disk)/1e6/float64(b.N), "disk-MB/job")
}

func (s *sandbox) timed(cmd *exec.Cmd) time.Duration {
	start := time.Now()
	if output, err := cmd.CombinedOutput(); err != nil {
		s.Fatalf("%q: %v\n%s", cmd.Args, err, output)
	}
	return time.Since(start)
}

func (s *sandbox) homeBytes() (total int64) {
	s.check(filepath.Walk(s.path("home"), func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += info.Size()
		}
		return err
	}))
	return total
}
