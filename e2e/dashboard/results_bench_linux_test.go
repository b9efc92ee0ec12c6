//go:build integration

package dashboard

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/wire"
)

// BenchmarkSweepPage has Chromium open, sort and page the results of 100,000 tasks with two parameters and
// three values, which a stand-in worker has run. Beside it stands `allot results --sort loss`.
func BenchmarkSweepPage(b *testing.B) {
	s := harness.New(b)
	server := s.StartServer()
	api := client.New(client.InHome(home.Home(s.Path("home"))))
	defer api.Close()
	workers := &harness.Fleet{Report: func(attempt int64) *wire.Numbers {
		recorder := numbers.NewRecorder(func(warning string) { b.Error(warning) })
		recorder.Add(fmt.Appendf(nil, `{"loss": %v, "accuracy": %v, "step": 200}`, rand.Float64(), rand.Float64()))
		return &wire.Numbers{Attempt: attempt, Last: recorder.Last(), History: recorder.History()}
	}}
	s.Check(workers.Join(b.Context(), api.Worker(), "node"))
	upTo := func(n int) string {
		items := make([]string, n)
		for i := range items {
			items[i] = strconv.Itoa(i + 1)
		}
		return strings.Join(items, ",")
	}
	s.Allot("run", "-d", "--cpus", "0.1", "--matrix", "width="+upTo(100), "--matrix", "seed="+upTo(1000), "train", "{width}", "{seed}")
	s.Check(s.Command("wait", "1").Run())

	browser := newBrowser(s)
	browser.open(s.Allot("dashboard"))
	browser.shows("h1", "Cluster")
	times, cpu := map[string][]float64{}, map[string][]float64{}
	measure := func(name string, milliseconds func() float64) {
		before := s.CPUTime(server.Pid)
		times[name] = append(times[name], milliseconds())
		cpu[name] = append(cpu[name], (s.CPUTime(server.Pid)-before).Seconds()*1e3)
	}
	act := func(name, action, selector, text string) {
		measure(name, func() float64 {
			ms, err := strconv.ParseFloat(browser.eval(`new Promise(done => {
				const began = performance.now(), look = () => %s ? setTimeout(() => done(performance.now() - began)) : requestAnimationFrame(look);
				%s; look() })`, withText(selector, text), action), 64)
			s.Check(err)
			return ms
		})
	}
	open := func(name string) {
		browser.visit("#/queues")
		browser.shows("h1", "Queues")
		act(name, `location.hash = "#/jobs/1"`, "[aria-label='By parameter'] li", "1,000 of 100,000 tasks")
	}
	open("first-open")
	browser.picture("large-sweep")
	for b.Loop() {
		open("open")
		act("sort", withText(".results th button", "loss")+".click()", "th[aria-sort]", "loss")
		act("page", withText("[aria-label=Results] button", "Last")+".click()", ".pager", "99,991–100,000")
		act("sort", withText(".results th button", "accuracy")+".click()", "th[aria-sort]", "accuracy")
		measure("command", func() float64 { return s.Timed(s.Command("results", "1", "--sort", "loss")).Seconds() * 1e3 })
	}
	b.ReportMetric(0, "ns/op")
	for name := range times {
		b.ReportMetric(slices.Sorted(slices.Values(times[name]))[len(times[name])/2], name+"-ms")
		b.ReportMetric(slices.Sorted(slices.Values(cpu[name]))[len(cpu[name])/2], name+"-server-cpu-ms")
	}
}
