//go:build integration

package dashboard

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/auth"
)

// BenchmarkDashboard has Chromium open each view of a cluster of 2,000 stand-in
// workers, on which one job of a million tasks has ended and another fills every GPU.
func BenchmarkDashboard(b *testing.B) {
	const million = 1_000_000
	l := harness.New(b).StartTLSServer("")
	token, err := auth.ParseToken(l.NewToken("--worker"))
	l.Check(err)
	workers := client.New(client.Address{Hosts: []string{strings.TrimPrefix(l.URL, "https://")}, Token: token})
	api := client.New(client.InHome(home.Home(l.Path("home"))))
	run := func(ctx context.Context, f *harness.Fleet, prefix string, nodes int) {
		l.InParallel(nodes, func(i int) error { return f.Join(ctx, workers.Worker(), fmt.Sprint(prefix, i)) })
		l.Allot("run", "-d", "--clean-env", "--gpu", "1", "--tasks", strconv.Itoa(million), "train")
	}
	early, stop := context.WithCancel(b.Context())
	run(early, &harness.Fleet{}, "early", 200)
	l.Check(l.Command("wait", "1").Run())
	stop()
	l.InParallel(200, func(i int) error {
		_, err := api.RemoveNode(b.Context(), &allotv1.RemoveNodeRequest{Name: fmt.Sprint("early", i), Force: true})
		return err
	})
	run(b.Context(), &harness.Fleet{LongestTask: 1e5 * time.Hour}, "node", harness.FleetSize)

	browser := newBrowser(l.Sandbox)
	browser.open(l.Allot("dashboard"))
	browser.shows(".figures", "984,000 waiting")
	browser.picture("large")
	views := []struct{ name, route, selector, text string }{
		{"queues", "#/queues", "td", "984,000"},
		{"running-job", "#/jobs/2", "main:has(.attempt) .notice", "Why"},
		{"jobs", "#/jobs", "td", "1,000,000 / 1,000,000"},
		{"ended-job", "#/jobs/1", ".attempt", "1.999999"},
		{"its-failures", "#/jobs/1?outcome=failed", ".empty", "No attempt matches"},
		{"cluster", "#/", "h3", "node23"},
	}
	times := map[string][]float64{}
	for b.Loop() {
		for _, view := range views {
			times[view.name] = append(times[view.name], browser.timed(fmt.Sprintf("location.hash = %q", view.route), view.selector, view.text))
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, samples := range times {
		slices.Sort(samples)
		b.ReportMetric(samples[len(samples)/2], name+"-ms")
	}
	for _, view := range []struct{ name, route string }{{"cluster", "#/"}, {"running-job", "#/jobs/2"}, {"jobs", "#/jobs"}} {
		const seconds = 10
		browser.visit(view.route)
		before := l.CPUTime(l.Server.Pid)
		time.Sleep(seconds * time.Second)
		b.ReportMetric((l.CPUTime(l.Server.Pid)-before).Seconds()*1e3/seconds, view.name+"-server-cpu-ms/s")
	}
}

// timed runs a statement, and returns the milliseconds until an element that selector picks has text in it.
func (b *browser) timed(statement, selector, text string) float64 {
	ms, err := strconv.ParseFloat(b.eval(`new Promise(done => {
		const began = performance.now(), look = () => %s ? setTimeout(() => done(performance.now() - began)) : requestAnimationFrame(look);
		%s; look() })`, withText(selector, text), statement), 64)
	b.Check(err)
	return ms
}
