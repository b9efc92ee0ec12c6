package allocations

import (
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

func TestSrunMakesItsOwnAllocation(t *testing.T) {
	c := newCluster(t)
	run := c.StartWithInput(strings.NewReader("typed\n"), "srun", "-N2", "-l", "--gpus-per-node=1", "sh", "-c", "echo $SLURM_JOB_ID $SLURM_GPUS_ON_NODE $(cat); exit 3")
	expect.Equal(t, "the output", harness.SortedLines(run.Exits(3).Stdout()), []string{"0: 1 1 typed", "1: 1 1 typed"})
	c.Start("wait", "1").Exits(3)

	shell := c.StartOnScreen("srun", "--pty", "env", "PS1=in-job$ ", "sh")
	shell.Expect("in-job$").Press("echo job $((SLURM_JOB_ID + 40)); stty size; exit 4\n").Expect("job 42").Expect("24 ").Ends(4)
}

func TestAnInterruptedSrunLeavesNoJob(t *testing.T) {
	c := newCluster(t)
	running := c.Start("srun", "-N2", "-c4", "sh", "-c", "echo started; exec sleep 600").Says("started")
	waiting := c.Start("srun", "true").Says("job 2 queued and waiting for resources")
	waiting.Signal(syscall.SIGTERM)
	waiting.Exits(143)
	expect.Equal(t, "the job that waited", c.Show("2").State, "cancelled")
	running.Signal(syscall.SIGTERM)
	running.Exits(143)
	c.Start("wait", "1").Exits(143)
}

func TestSallocRunsItsCommandHereAndItsStepsThere(t *testing.T) {
	c := newCluster(t)
	run := c.Start("salloc", "-N2", "sh", "-c", `echo "here $SLURM_JOB_ID ${ALLOT_NODE:-outside}"; srun printenv ALLOT_NODE | sort; exit 6`).Exits(6)
	expect.Equal(t, "the output", run.Stdout(), "here 1 outside\nn1\nn2\n")
	c.Start("wait", "1").Exits(6)
}

func TestSrunJoinsARunningJob(t *testing.T) {
	c := newCluster(t)
	job := submit(c.Sandbox, "-N2 --gres=gpu:1", "srun sh -c 'echo started; "+harness.UntilReleased+"'")
	awaitOutput(c.Sandbox, "started", 2)
	c.WantOutput("1 1 n2\n", "srun", "--jobid", job, "--overlap", "-w", "n2", "sh", "-c", "echo $SLURM_JOB_ID $SLURM_STEP_ID $ALLOT_NODE")
	c.Refuses(1, "Requested nodes are busy", "srun", "--jobid", job, "--immediate", "true")
}

func TestWhatEndsInAnOutageIsGivenBack(t *testing.T) {
	c := newCluster(t)
	holding := c.Start("salloc", "sh", "-c", "echo granted; "+harness.UntilReleased+"; exit 6").Says("granted")
	interrupted := c.Start("salloc", "sh", "-c", "echo granted; "+harness.UntilReleased).Says("granted")
	job := submit(c.Sandbox, "", "sleep 600")
	c.AwaitShown("running", "show", job)
	// This srun has its task's end, and then waits for its reader.
	step, output := c.StartPiped(nil, "srun", "--jobid", job, "-u", "sh", "-c", "echo $$ >pid; exec head -c 70000 /dev/zero")
	pid := c.AwaitPid("pid")
	c.Await("the step's task to end", func() bool { return !harness.Alive(pid) })

	c.server.Crash()
	c.Release()
	go io.Copy(io.Discard, output) //nolint:errcheck // the pipe is closed as the test ends
	holding.Says("waiting to give it back")
	interrupted.Says("waiting to give it back").Signal(syscall.SIGINT)
	interrupted.Exits(0)
	c.StartServer()
	holding.Exits(6)
	c.Start("wait", "1").Exits(6)
	step.Exits(0)
	c.Allot("srun", "--jobid", job, "--immediate", "true")
}
