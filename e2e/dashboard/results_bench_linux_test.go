//go:build integration

package dashboard

import (
	"slices"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// BenchmarkSweepPage has Chromium open, sort and page the results of 100,000 tasks with two parameters and
// three values, which a stand-in worker has run. Beside it stands `allot results --sort loss`.
func BenchmarkSweepPage(b *testing.B) {
	s := harness.New(b)
	server := s.StartServer()
	s.RunLargeSweep()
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
		measure(name, func() float64 { return browser.timed(action, selector, text) })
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
