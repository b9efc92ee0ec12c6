package bench

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/wire"
)

// BenchmarkResults times the whole of `allot results --sort loss` in each format, for 100,000 tasks with
// two parameters and three values. A stand-in worker has run them. Beside it stands `allot show --json`
// of the same job.
func BenchmarkResults(b *testing.B) {
	const rates, seeds = 100, 1000
	s := harness.New(b)
	s.StartServer()
	api := client.New(client.InHome(home.Home(s.Path("home"))))
	defer api.Close()
	workers := &harness.Fleet{Report: func(attempt int64) *wire.Numbers {
		recorder := numbers.NewRecorder(func(warning string) { b.Error(warning) })
		recorder.Add(fmt.Appendf(nil, `{"loss": %v, "accuracy": %v, "step": 200}`, rand.Float64(), rand.Float64()))
		return &wire.Numbers{Attempt: attempt, Last: recorder.Last(), History: recorder.History()}
	}}
	s.Check(workers.Join(b.Context(), api.Worker(), "node"))
	s.Allot("run", "-d", "--cpus", "0.1", "--matrix", "lr="+upTo(rates, "e-4"), "--matrix", "seed="+upTo(seeds, ""), "train", "{lr}", "{seed}")
	s.Check(s.Command("wait", "1").Run())
	if rows := strings.Count(s.Allot("results", "1", "--csv"), ",200\n"); rows != rates*seeds {
		b.Fatalf("%d rows have their values", rows)
	}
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

// upTo returns the numbers from 1 to n, each with a suffix, and with commas between them.
func upTo(n int, suffix string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strconv.Itoa(i+1) + suffix
	}
	return strings.Join(items, ",")
}
