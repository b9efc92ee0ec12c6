package bench

import (
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// BenchmarkResults times the whole of `allot results --sort loss` in each format, for 100,000 tasks with
// two parameters and three values. A stand-in worker has run them. Beside it stands `allot show --json`
// of the same job.
func BenchmarkResults(b *testing.B) {
	s := harness.New(b)
	s.StartServer()
	s.RunLargeSweep()
	commands := map[string]string{
		"table": "results 1 --sort loss", "csv": "results 1 --sort loss --csv", "json": "results 1 --sort loss --json", "show": "show 1 --json",
	}
	took := map[string]time.Duration{}
	for b.Loop() {
		for name, args := range commands {
			took[name] += s.Timed(s.Command(strings.Fields(args)...))
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, total := range took {
		b.ReportMetric(total.Seconds()/float64(b.N), name+"-s")
	}
}
