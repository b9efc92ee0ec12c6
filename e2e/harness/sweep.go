package harness

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/wire"
)

// RunLargeSweep has a stand-in worker run job 1 on the sandbox's server: 100,000 tasks with the parameters
// lr and seed, which report loss, accuracy and step.
func (s *Sandbox) RunLargeSweep() {
	const rates, seeds = 100, 1000
	api := client.New(client.InHome(home.Home(s.Path("home"))))
	s.Cleanup(api.Close)
	workers := &Fleet{Report: func(attempt int64) *wire.Numbers {
		recorder := numbers.NewRecorder(func(warning string) { s.Error(warning) })
		recorder.Add(fmt.Appendf(nil, `{"loss": %v, "accuracy": %v, "step": 200}`, rand.Float64(), rand.Float64()))
		return &wire.Numbers{Attempt: attempt, Last: recorder.Last(), History: recorder.History()}
	}}
	s.Check(workers.Join(s.Context(), api.Worker(), "node"))
	s.Allot("run", "-d", "--cpus", "0.1", "--matrix", "lr="+upTo(rates, "e-4"), "--matrix", "seed="+upTo(seeds, ""), "train", "{lr}", "{seed}")
	s.Check(s.Command("wait", "1").Run())
	if rows := strings.Count(s.Allot("results", "1", "--csv"), ",200\n"); rows != rates*seeds {
		s.Fatalf("%d rows have their values", rows)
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
