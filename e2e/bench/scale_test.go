package bench

import (
	"context"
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

// BenchmarkLargeCluster has one real server, on SQLite, keep 2,000 stand-in workers
// busy, each on a TLS connection of its own, while `allot jobs` is run again and again.
// A task counts once its result is acknowledged, and so stored.
//
// Tasks that end at once are reported eight to a message. Those that last up to two
// seconds are reported singly, and could reach 16,000 a second at most.
func BenchmarkLargeCluster(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // the stand-ins share the server's cores
	b.Run("instant", func(b *testing.B) { benchmarkLargeCluster(b, 0) })
	b.Run("staggered", func(b *testing.B) { benchmarkLargeCluster(b, 2*time.Second) })
}

func benchmarkLargeCluster(b *testing.B, longestTask time.Duration) {
	s := harness.New(b)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Check(err)
	s.Check(listener.Close())
	server := s.StartServer("--listen", listener.Addr().String()).Pid
	token, err := auth.ParseToken(strings.TrimSpace(s.Allot("token", "create", "--worker")))
	s.Check(err)

	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	f := &harness.Fleet{LongestTask: longestTask}
	api := client.New(client.Address{Hosts: []string{listener.Addr().String()}, Token: token})
	s.InParallel(harness.FleetSize, func(i int) error { return f.Join(ctx, api.Worker(), fmt.Sprint("node", i)) })
	submitBacklog(s)
	s.Await("every GPU to have been used twice", func() bool { return f.Completed.Load() > 2*harness.FleetSize*harness.StandInGPUs })

	var listings []time.Duration
	began, before, cpu, ownCPU := time.Now(), f.Completed.Load(), s.CPUTime(server), s.CPUTime(os.Getpid())
	for b.Loop() {
		listings = append(listings, s.Timed(s.Command("jobs")))
		time.Sleep(100 * time.Millisecond)
	}
	elapsed, completed, cpu, ownCPU := time.Since(began), f.Completed.Load(), s.CPUTime(server)-cpu, s.CPUTime(os.Getpid())-ownCPU

	waiting, succeeded := 0, 0
	for _, j := range harness.Query[[]harness.Job](s, "jobs", "--all") {
		waiting, succeeded = waiting+j.Counts.Waiting, succeeded+j.Counts.Succeeded
	}
	if cause := f.Dropped.Load(); cause != nil {
		b.Fatalf("a worker lost its session: %v", *cause)
	}
	if int64(succeeded) < completed {
		b.Fatalf("%d results were acknowledged, and only %d are stored", completed, succeeded)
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
