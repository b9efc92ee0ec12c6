package allocations

import (
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

// listener is a task that says which signals it gets. It takes a while to save its work after SIGTERM.
const listener = `#!/bin/bash
trap 'echo "task USR1"' USR1
trap 'echo "task TERM"; sleep 0.3; echo "task saved"; exit' TERM
echo ready
while :; do sleep 0.05; done
`

// listeningScript runs a listener on each node, below a wrapper that dies of SIGTERM.
const listeningScript = `
trap 'echo "shell USR1"' USR1
srun bash -c 'trap "" USR1; env --default-signal=USR1 ./listener; true' &
while :; do wait $! && break; [ -e /proc/$! ] || break; done`

func TestSignalsGoToTheStepsOrToTheShell(t *testing.T) {
	c := newCluster(t)
	c.Write("listener", listener)
	job := submit(c.Sandbox, "-N2", listeningScript)
	awaitOutput(c.Sandbox, "ready", 2)
	c.Allot("scancel", "--signal=USR1", job)
	awaitOutput(c.Sandbox, "task USR1", 2)
	c.Allot("scancel", "--signal=USR1", "--batch", job)
	awaitOutput(c.Sandbox, "shell USR1", 1)
	c.Allot("scancel", job)
	c.Await("the job to end", func() bool { return c.Show(job).State == "cancelled" })
	for line, want := range map[string]int{"task USR1": 2, "shell USR1": 1, "task TERM": 2, "task saved": 2} {
		expect.Equal(t, line+" in\n"+c.Read("out"), strings.Count(c.Read("out"), line), want)
	}
}

func TestAnEvictionWarnsTheStepsOrTheShell(t *testing.T) {
	for signal, want := range map[string][2]int{"USR1@1": {2, 0}, "B:USR1@1": {0, 1}} {
		t.Run(strings.ReplaceAll(signal, ":", ""), func(t *testing.T) {
			c := newCluster(t)
			c.Write("listener", listener)
			job := submit(c.Sandbox, "-N2 --signal="+signal, listeningScript)
			awaitOutput(c.Sandbox, "ready", 2)
			c.Allot("node", "drain", "--evict", "n2")
			c.Await("the job to wait", func() bool { return c.Show(job).Counts.Running == 0 })
			out := c.Read("out")
			expect.Equal(t, "the warnings in\n"+out, [2]int{strings.Count(out, "task USR1"), strings.Count(out, "shell USR1")}, want)
			expect.Equal(t, "the saves", strings.Count(out, "task saved"), 2)
		})
	}
}

func TestARequeuedScriptKeepsItsNumberAndItsOutput(t *testing.T) {
	c := newCluster(t)
	job := submit(c.Sandbox, "-N2", `
echo "job $SLURM_JOB_ID, restart ${SLURM_RESTART_COUNT:-none}"
[ "$SLURM_RESTART_COUNT" ] || srun -r1 -N1 sh -c 'scontrol requeue $SLURM_JOB_ID; exec sleep 600'`)
	out := awaitEnd(c.Sandbox, job, 0)
	if !strings.HasPrefix(out, "job 1, restart none\n") || !strings.HasSuffix(out, "job 1, restart 1\n") {
		t.Errorf("the job printed:\n%s", out)
	}
}

func TestTheEndOfTheScriptEndsItsSteps(t *testing.T) {
	c := newCluster(t)
	c.Write("listener", listener)
	job := submit(c.Sandbox, "-N2", `
srun ./listener &
until [ $(grep -c ready out) = 2 ]; do sleep 0.05; done`)
	out := awaitEnd(c.Sandbox, job, 0)
	expect.Equal(t, "the signals and the saves in\n"+out, [2]int{strings.Count(out, "task TERM"), strings.Count(out, "task saved")}, [2]int{2, 2})
}

func TestAKilledSrunTakesItsTasksWithIt(t *testing.T) {
	c := newCluster(t)
	job := submit(c.Sandbox, "-N2", `
srun sh -c 'echo $$ > task$SLURM_PROCID; exec sleep 600' &
echo $! > srun.pid
`+harness.UntilReleased)
	first, second := c.AwaitPid("task0"), c.AwaitPid("task1")
	c.Crash(c.AwaitPid("srun.pid"))
	c.Await("the tasks to end", func() bool { return !harness.Alive(first) && !harness.Alive(second) })
	c.Release()
	awaitEnd(c.Sandbox, job, 0)
}
