//go:build integration

package bench

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// BenchmarkLogsInABucket runs 10,000 tasks that print a line each, on a cluster that keeps their logs in its
// home and then on one that moves them to SeaweedFS. It also reads the logs back.
func BenchmarkLogsInABucket(b *testing.B) {
	const tasks = 10_000
	s := harness.New(b)
	objects := s.StartObjectStore()
	s.Write("home.yaml", "")
	s.Write("bucket.yaml", objects.Setting)
	for b.Loop() {
		for _, place := range []string{"home", "bucket"} {
			s := s.WithEnv("ALLOT_HOME=" + b.TempDir())
			server := s.StartServer("--config", place+".yaml")
			s.StartWorker("n", "--declare", "cpus=16")
			running := s.Timed(s.Command("run", "--tasks", strconv.Itoa(tasks), "/bin/echo", "{index}"))
			time.Sleep(3 * time.Second) // for the last logs to move
			began := time.Now()
			if lines := strings.Count(s.Allot("logs", "1"), "\n"); lines != tasks {
				b.Fatalf("%d lines came back", lines)
			}
			b.ReportMetric(time.Since(began).Seconds(), place+"-read-s")
			b.ReportMetric(tasks/running.Seconds(), place+"-tasks/s")
			server.Crash()
			b.ReportMetric((server.ProcessState.UserTime()+server.ProcessState.SystemTime()).Seconds()*1e6/tasks, place+"-server-µs/task")
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(objects.Count("logs/1/*"))/float64(b.N), "objects")
}
