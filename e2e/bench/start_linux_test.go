//go:build integration

package bench

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// clock is a task that prints when it ran.
var clock = []string{"/bin/date", "+%s%N"}

// BenchmarkStart gives the median time from starting a client until its task reads
// the clock. allot and srun take turns, and each asks for a quarter of a GPU. Beside
// them stand the whole of `allot version`, and the task started directly.
func BenchmarkStart(b *testing.B) {
	const breath = 50 * time.Millisecond // for the last client's aftermath
	b.Run("back-to-back", func(b *testing.B) { benchmarkStart(b, breath, breath) })
	b.Run("after-idling", func(b *testing.B) { benchmarkStart(b, settling, time.Second) })
}

func benchmarkStart(b *testing.B, beforeRound, betweenClients time.Duration) {
	s := harness.New(b)
	s.StartSlurm(slurmForSpeed)
	var clusters []*harness.Sandbox
	for _, build := range builds() {
		clusters = append(clusters, build.up(b))
	}
	times := map[string][]time.Duration{}
	record := func(name string, took time.Duration) { times[name] = append(times[name], took) }
	for b.Loop() {
		for i, build := range builds() {
			c := clusters[i]
			time.Sleep(beforeRound)
			record(build.name, untilClock(c, c.Command(append([]string{"run", "--gpu", "0.25"}, clock...)...)))
			time.Sleep(betweenClients)
			record("srun", untilClock(s, s.Program("srun", append([]string{"-Q", "--gres=shard:25"}, clock...)...)))
			time.Sleep(betweenClients)
			record(build.name+"-version", c.Timed(c.Command("version")))
			record("direct", untilClock(s, s.Program(clock[0], clock[1:]...)))
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, samples := range times {
		b.ReportMetric(medianMillis(samples), name+"-ms")
	}
	for _, build := range builds() {
		b.ReportMetric(medianMillis(times[build.name])/medianMillis(times["srun"]), build.name+"-ratio")
	}
}

// untilClock runs a command that ends in clock, and returns how soon that ran.
func untilClock(s *harness.Sandbox, cmd *exec.Cmd) time.Duration {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	start := time.Now()
	stdout, err := cmd.Output()
	if err != nil {
		s.Fatalf("%q: %v\n%s", cmd.Args, err, &stderr)
	}
	nanos, err := strconv.ParseInt(strings.TrimSpace(string(stdout)), 10, 64)
	s.Check(err)
	return time.Unix(0, nanos).Sub(start)
}

func medianMillis(samples []time.Duration) float64 { return median(samples).Seconds() * 1e3 }

// slurmForSpeed follows processes in the cheapest way.
const slurmForSpeed = "ProctrackType=proctrack/pgid\n"

// BenchmarkIdleSlurm is BenchmarkIdle's peer.
func BenchmarkIdleSlurm(b *testing.B) {
	s := harness.New(b)
	reportIdleness(s, b, s.StartSlurm(slurmForSpeed)...)
}
