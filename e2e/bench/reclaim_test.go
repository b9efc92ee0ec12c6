package bench

import (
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
	s := harness.New(b)
	s.Write("server.yaml", "queues: [{name: owner, capacity: [gpu=4]}, {name: borrower, capacity: [gpu=4]}]")
	s.Allot("up", "--config", "server.yaml", "--declare", "cpus=16", "--declare", "gpu=8")
	s.Allot("run", "-d", "--queue", "borrower", "--tasks", "8", "--gpu", "1", "--grace", grace.String(), "--",
		"sh", "-c", "trap '' TERM; printf x >>started; exec sleep 3600")

	var total, worst time.Duration
	started := 8
	for b.Loop() {
		s.Await("the borrower's attempts", func() bool { return len(s.Read("started")) == started })
		submitted := time.Now()
		nanos, err := strconv.ParseInt(strings.TrimSpace(s.Allot("run", "--queue", "owner", "--gpu", "4", "--", "date", "+%s%N")), 10, 64)
		s.Check(err)
		late := time.Unix(0, nanos).Sub(submitted) - grace
		total, worst, started = total+late, max(worst, late), started+4
	}
	b.ReportMetric(total.Seconds()*1000/float64(b.N), "mean-ms-past-grace")
	b.ReportMetric(worst.Seconds()*1000, "worst-ms-past-grace")
}
