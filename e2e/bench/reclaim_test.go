package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// BenchmarkReclaim measures how long after its victims' grace a queue gets its
// guarantee back: from just before the submission to the task's own clock. The
// victims ignore SIGTERM.
func BenchmarkReclaim(b *testing.B) {
	const grace = time.Second
	dir := b.TempDir()
	b.Cleanup(func() { harness.KillSandbox(dir) })
	allot := func(args ...string) string {
		cmd := exec.Command(harness.Binary, args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), harness.Env(dir)...)
		output, err := cmd.Output()
		if err != nil {
			b.Fatalf("allot %v: %v", args, err)
		}
		return strings.TrimSpace(string(output))
	}
	queues := "queues: [{name: owner, capacity: [gpu=4]}, {name: borrower, capacity: [gpu=4]}]"
	if err := os.WriteFile(filepath.Join(dir, "server.yaml"), []byte(queues), 0o600); err != nil {
		b.Fatal(err)
	}
	allot("up", "--config", "server.yaml", "--declare", "cpus=16", "--declare", "gpu=8")
	allot("run", "-d", "--queue", "borrower", "--tasks", "8", "--gpu", "1", "--grace", grace.String(), "--",
		"sh", "-c", "trap '' TERM; printf x >>started; exec sleep 3600")

	var total, worst time.Duration
	started := 8
	for b.Loop() {
		if !harness.Await(func() bool {
			marks, _ := os.ReadFile(filepath.Join(dir, "started"))
			return len(marks) == started
		}) {
			b.Fatalf("the borrower never started %d attempts", started)
		}
		submitted := time.Now()
		nanos, err := strconv.ParseInt(allot("run", "--queue", "owner", "--gpu", "4", "--", "date", "+%s%N"), 10, 64)
		if err != nil {
			b.Fatal(err)
		}
		late := time.Unix(0, nanos).Sub(submitted) - grace
		total, worst, started = total+late, max(worst, late), started+4
	}
	b.ReportMetric(total.Seconds()*1000/float64(b.N), "mean-ms-past-grace")
	b.ReportMetric(worst.Seconds()*1000, "worst-ms-past-grace")
}
