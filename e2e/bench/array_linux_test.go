//go:build integration

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// BenchmarkArray times one batch script as an array of 1,000 tasks, from sbatch until squeue is empty.
// Each asks for a quarter of one of four GPUs, so both systems run 16 at once, and each writes its own file.
func BenchmarkArray(b *testing.B) {
	const tasks = 1000
	s := harness.New(b)
	s.StartSlurm(slurmForSpeed)
	s.Allot("up", "--declare", "gpu=4", "--declare", "cpus=400")
	s.Allot("slurm", "install", "links")
	s.Write("job.sh", fmt.Sprintf("#!/bin/sh\n#SBATCH --array=1-%d --output=out/%%a\necho $SLURM_ARRAY_TASK_ID\n", tasks))
	run := func(folder, share string) time.Duration {
		s.Timed(s.Program("sh", "-c", "rm -rf out; mkdir out"))
		took := s.Timed(s.Program("sh", "-ec", `$0sbatch $1 job.sh; while [ -n "$($0squeue -h)" ]; do sleep 0.2; done`, folder, share))
		for index := 1; index <= tasks; index++ {
			if got := s.Read(fmt.Sprint("out/", index)); got != fmt.Sprintln(index) {
				b.Fatalf("%ssbatch: task %d printed %q", folder, index, got)
			}
		}
		return took
	}
	var allot, slurm time.Duration
	for b.Loop() {
		allot += run("links/", "--gpus=0.25")
		slurm += run("", "--gres=shard:25")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N*tasks)/allot.Seconds(), "allot-tasks/s")
	b.ReportMetric(float64(b.N*tasks)/slurm.Seconds(), "slurm-tasks/s")
	b.ReportMetric(slurm.Seconds()/allot.Seconds(), "ratio")
}
