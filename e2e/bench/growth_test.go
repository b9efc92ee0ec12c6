package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
)

const roomForJobs = "job_memory_limit: 1Gi\njob_memory_budget: 2Gi\n"

// cost is what one step took. Its memory is the server's or the command's peak.
type cost struct {
	step   string
	time   time.Duration
	memory int64
}

// BenchmarkGrowth takes a server through the same steps with 5,000 jobs and with
// 50,000, and reports how many times more each step then costs.
func BenchmarkGrowth(b *testing.B) {
	const few = 5000
	for b.Loop() {
		small, large := costsOf(b, few), costsOf(b, 10*few)
		for i, c := range large {
			b.Logf("%-16s %6.0f ms -> %6.0f ms   %4.0f MB -> %4.0f MB", c.step,
				small[i].time.Seconds()*1e3, c.time.Seconds()*1e3, float64(small[i].memory)/1e6, float64(c.memory)/1e6)
			b.ReportMetric(c.time.Seconds()/small[i].time.Seconds(), c.step+"-time-x")
			b.ReportMetric(float64(c.memory)/float64(small[i].memory), c.step+"-memory-x")
		}
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkWaitingJobs reports how much the server's RSS grows for each of 40,000 jobs that wait: at its
// peak, and once it has been idle.
func BenchmarkWaitingJobs(b *testing.B) {
	for _, build := range builds() {
		b.Run(build.name, func(b *testing.B) { benchmarkWaitingJobs(b, build) })
	}
}

func benchmarkWaitingJobs(b *testing.B, bd build) {
	const jobs = 40_000
	for b.Loop() {
		s := bd.sandbox(b)
		s.Write("server.yaml", roomForJobs)
		if bd.binary != harness.Binary {
			s.Write("server.yaml", "") // the last release has no such limits
		}
		server := s.StartServer("--config", "server.yaml")
		api := client.New(client.InHome(home.Home(s.Path("home"))))
		submitJobs(s, api, 1)
		before := s.ProcBytes(server.Pid, "status", "VmRSS")
		submitJobs(s, api, jobs)
		api.Close()
		time.Sleep(settling)
		b.ReportMetric(float64(s.ProcBytes(server.Pid, "status", "VmHWM")-before)/1e3/jobs, "peak-KB/job")
		b.ReportMetric(float64(s.ProcBytes(server.Pid, "status", "VmRSS")-before)/1e3/jobs, "idle-KB/job")
		server.Crash()
	}
	b.ReportMetric(0, "ns/op")
}

// costsOf submits n jobs to a server without workers, lists them, and restarts it.
// A stand-in worker then runs them all, and one more job of n tasks, which is shown.
func costsOf(b *testing.B, n int) (costs []cost) {
	s := harness.New(b)
	s.Write("server.yaml", roomForJobs)
	server := s.StartServer("--config", "server.yaml")
	api := client.New(client.InHome(home.Home(s.Path("home"))))
	defer api.Close()
	ofServer := func(step string, do func()) {
		start := time.Now()
		do()
		costs = append(costs, cost{step, time.Since(start), s.ProcBytes(server.Pid, "status", "VmHWM")})
	}
	ofCommand := func(step string, args ...string) {
		cmd := s.Command(args...)
		took := s.Timed(cmd)
		costs = append(costs, cost{step, took, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10})
	}
	restart := func() {
		server.Crash()
		server = s.Start("server", "--config", "server.yaml")
		awaitAnswer(s)
	}

	ofServer("submit", func() { submitJobs(s, api, n) })
	ofCommand("jobs", "jobs", "--all")
	ofServer("restart", restart)

	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	fleet := new(harness.Fleet)
	ofServer("run", func() {
		s.Check(fleet.Join(ctx, api.Worker(), "node"))
		s.Await("every job to have run", func() bool { return fleet.Completed.Load() >= int64(n) })
	})
	array := strings.TrimSpace(s.Allot("run", "-d", "--gpu", "0.25", "--tasks", strconv.Itoa(n), "train"))
	s.Allot("wait", array)
	ofCommand("show", "show", array, "--json")
	stop()
	ofServer("restart-ended", restart)

	if jobs, attempts := len(harness.Query[[]harness.Job](s, "jobs", "--all")), len(s.Show(array).Attempts); jobs != n+1 || attempts != n {
		b.Fatalf("%d jobs and %d attempts are listed, want %d and %d", jobs, attempts, n+1, n)
	}
	server.Crash()
	return costs
}

// submitJobs submits jobs of one task, each with a login shell's worth of variables.
func submitJobs(s *harness.Sandbox, api *client.Client, n int) {
	var environ []string
	for i := range 30 {
		environ = append(environ, fmt.Sprintf("VARIABLE_%d=%s", i, strings.Repeat("x", 40)))
	}
	s.InParallel(n, func(i int) error {
		_, err := api.SubmitJob(s.Context(), &allotv1.SubmitJobRequest{IdempotencyKey: rand.Text(), Spec: &allotv1.JobSpec{
			Environ: environ,
			Stages: []*allotv1.StageSpec{{
				Command: []string{"train", "--seed", strconv.Itoa(i)}, Resources: &allotv1.Resources{Devices: map[string]string{"gpu": "0.25"}},
			}},
		}})
		return err
	})
}

// awaitAnswer asks more often than await would, since the wait is timed.
func awaitAnswer(s *harness.Sandbox) {
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(5 * time.Millisecond) {
		api := client.New(client.InHome(home.Home(s.Path("home"))))
		_, err := api.ListJobs(s.Context(), &allotv1.ListJobsRequest{Limit: 1})
		api.Close()
		if err == nil || time.Now().After(deadline) {
			s.Check(err)
			return
		}
	}
}
