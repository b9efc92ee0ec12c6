package slurm

import (
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

func TestArrayOverSeveralNodes(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	for _, name := range []string{"n1", "n2"} {
		s.StartWorker(name, "--declare", "cpus=4")
	}
	s.Refuses(1, "no such name: --qos=high", "sbatch", "--qos=high", "--wrap=true")

	// Six tasks fit on no one node.
	s.Allot("sbatch", "-n6", "--array=3-6", "--wrap", "echo $SLURM_JOB_ID $SLURM_TASKS_PER_NODE; "+harness.UntilReleased)
	s.AwaitShown("1_[4-6] PD 2 6\n1_3 R 2 6\n", "squeue", "-h", "-o", "%i %t %D %C")
	s.WantOutput("n[1-2] mix 6/2/0/8\n", "sinfo", "-h", "-o", "%N %t %C")
	s.Allot("scancel", "1_5")
	s.Release()
	s.Await("the array to end", func() bool { return s.Allot("squeue", "-h") == "" })
	s.WantOutput("1_3|COMPLETED\n1_4|COMPLETED\n1_5|CANCELLED\n1_6|COMPLETED\n", "sacct", "-nXP", "-o", "jobid,state")
	expect.Equal(t, "the last element's output", strings.TrimSpace(s.Read("slurm-1_6.out")), "4 3(x2)")

	s.Allot("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=a loose fan")
	s.WantOutput("a loose fan n2\n", "sinfo", "-hR", "-o", "%E %N")
}
