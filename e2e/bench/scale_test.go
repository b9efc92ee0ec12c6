package bench

import (
	"flag"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/auth"
)

const (
	scaleJobs    = 200
	scaleJobSize = 10_000 // so that over a million tasks still wait at the end
)

var workers = flag.Int("workers", 10_000, "how many stand-in workers LargeCluster and Rejoin have")

// largeCluster is one real server, on SQLite, whose stand-in workers each have a TLS connection of their
// own. There is more work waiting than they will finish.
type largeCluster struct {
	*harness.Sandbox
	*harness.Fleet
	address string
	server  *harness.Process
}

func startLargeCluster(b *testing.B, bd build, longestTask time.Duration) *largeCluster {
	usual := debug.SetGCPercent(200) // the stand-ins share the server's cores
	b.Cleanup(func() { debug.SetGCPercent(usual) })
	s := bd.sandbox(b)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Check(err)
	s.Check(listener.Close())
	c := &largeCluster{Sandbox: s, Fleet: &harness.Fleet{LongestTask: longestTask, Outdated: bd.binary != harness.Binary}, address: listener.Addr().String()}
	c.server = s.StartServer("--listen", c.address)
	token, err := auth.ParseToken(strings.TrimSpace(s.Allot("token", "create", "--worker")))
	s.Check(err)
	api := client.New(client.Address{Hosts: []string{c.address}, Token: token})
	s.InParallel(*workers, func(i int) error { return c.Join(b.Context(), api.Worker(), fmt.Sprint("node", i)) })
	submitBacklog(s)
	return c
}

func gpus() int64 { return int64(*workers) * harness.StandInGPUs }

// checkResults fails unless each result that was acknowledged is stored. It returns how many tasks wait.
func (c *largeCluster) checkResults() (waiting int) {
	completed, succeeded := c.Completed.Load(), 0
	for _, j := range harness.Query[[]harness.Job](c.Sandbox, "jobs", "--all") {
		waiting, succeeded = waiting+j.Counts.Waiting, succeeded+j.Counts.Succeeded
	}
	if int64(succeeded) < completed {
		c.Fatalf("%d results were acknowledged, and only %d are stored", completed, succeeded)
	}
	return waiting
}

// BenchmarkLargeCluster keeps a largeCluster busy, while `allot jobs` is run again and again.
// A task counts once its result is acknowledged, and so stored.
//
// Tasks that end at once are reported eight to a message. Those that last up to a millisecond
// for each worker are reported singly, and could reach 16,000 a second at most. Both overload a small
// machine. Paced tasks last six times as long.
func BenchmarkLargeCluster(b *testing.B) {
	for _, build := range builds() {
		b.Run("instant/"+build.name, func(b *testing.B) { benchmarkLargeCluster(b, build, 0) })
		b.Run("staggered/"+build.name, func(b *testing.B) { benchmarkLargeCluster(b, build, time.Duration(*workers)*time.Millisecond) })
		b.Run("paced/"+build.name, func(b *testing.B) { benchmarkLargeCluster(b, build, time.Duration(*workers)*6*time.Millisecond) })
	}
}

func benchmarkLargeCluster(b *testing.B, bd build, longestTask time.Duration) {
	c := startLargeCluster(b, bd, longestTask)
	s, f, server := c.Sandbox, c.Fleet, c.server.Pid
	s.Await("as many results as there are GPUs", func() bool { return f.Completed.Load() > gpus() })

	var listings []time.Duration
	began, before, cpu, ownCPU := time.Now(), f.Completed.Load(), s.CPUTime(server), s.CPUTime(os.Getpid())
	for b.Loop() {
		listings = append(listings, s.Timed(s.Command("jobs")))
		time.Sleep(100 * time.Millisecond)
	}
	elapsed, completed, cpu, ownCPU := time.Since(began), f.Completed.Load(), s.CPUTime(server)-cpu, s.CPUTime(os.Getpid())-ownCPU

	waiting := c.checkResults()
	if cause := f.Dropped.Load(); cause != nil {
		b.Fatalf("a worker lost its session: %v", *cause)
	}
	slices.Sort(listings)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(completed-before)/elapsed.Seconds(), "tasks/s")
	b.ReportMetric(float64(cpu.Microseconds())/float64(completed-before), "server-cpu-µs/task")
	b.ReportMetric(float64(ownCPU.Microseconds())/float64(completed-before), "stand-in-cpu-µs/task")
	b.ReportMetric(float64(s.ProcBytes(server, "status", "VmHWM"))/1e6, "peak-rss-MB")
	b.ReportMetric(float64(waiting), "waiting-at-end")
	b.ReportMetric(listings[len(listings)/2].Seconds()*1e3, "jobs-median-ms")
	b.ReportMetric(listings[len(listings)-1].Seconds()*1e3, "jobs-worst-ms")
}

// BenchmarkRejoin kills the server of a largeCluster whose GPUs are all in use, starts it again, and times how
// long it takes until every worker is back. Tasks last up to ten minutes, so some end meanwhile. It
// fails if a lease ends or an attempt is given up.
func BenchmarkRejoin(b *testing.B) {
	for _, build := range builds() {
		b.Run(build.name, func(b *testing.B) { benchmarkRejoin(b, build) })
	}
}

func benchmarkRejoin(b *testing.B, bd build) {
	c := startLargeCluster(b, bd, 10*time.Minute)
	c.Await("every GPU to be in use", func() bool { return c.Started.Load() >= gpus() })
	var cpu time.Duration
	for b.Loop() {
		all := c.Rejoined.Load() + int64(*workers)
		c.server.Crash()
		c.server = c.Start("server", "--listen", c.address)
		if !harness.Await(func() bool { return c.Rejoined.Load() >= all && c.Connected.Load() == int64(*workers) }) {
			b.Fatalf("only %d workers came back", c.Connected.Load())
		}
		cpu += c.CPUTime(c.server.Pid)
	}
	peak := c.ProcBytes(c.server.Pid, "status", "VmHWM")
	c.checkResults()
	for _, node := range harness.Query[[]harness.Node](c.Sandbox, "nodes") {
		if node.State != "ready" {
			b.Fatalf("node %s is %s", node.Name, node.State)
		}
	}
	if lapsed, stopped := c.Lapsed.Load(), c.Stopped.Load(); lapsed > 0 || stopped > 0 {
		b.Fatalf("%d leases ended, and %d attempts were given up", lapsed, stopped)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "all-back-s")
	b.ReportMetric(cpu.Seconds()/float64(b.N), "server-cpu-s")
	b.ReportMetric(float64(peak)/1e6, "peak-rss-MB")
}

// submitBacklog submits jobs whose tasks each take a GPU, with a login shell's worth of variables.
func submitBacklog(s *harness.Sandbox) {
	spec := &allotv1.JobSpec{Stages: []*allotv1.StageSpec{{
		Command: []string{"train", "--seed", "{index}"}, Tasks: scaleJobSize, Resources: &allotv1.Resources{Devices: map[string]string{"gpu": "1"}},
	}}}
	for i := range 30 {
		spec.Environ = append(spec.Environ, fmt.Sprintf("VARIABLE_%d=%s", i, strings.Repeat("x", 40)))
	}
	api := client.New(client.InHome(home.Home(s.Path("home"))))
	defer api.Close()
	s.InParallel(scaleJobs, func(int) error {
		_, err := api.SubmitJob(s.Context(), &allotv1.SubmitJobRequest{Spec: spec})
		return err
	})
}
