package admin

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestDrainWaitsAndOutlastsRestarts(t *testing.T) {
	c := &harness.Cluster{Sandbox: harness.New(t)}
	c.StartWhatIsDown()
	c.Start("run", "sh", "-c", "echo started; "+harness.UntilReleased).Says("started")
	drain := c.Start("node", "drain", "n", "--reason", "new driver").Says("waiting for")
	c.Allot("run", "-d", "true")
	c.Start("nodes").Says("n is draining: new driver")
	c.KillServer()
	c.StartWhatIsDown()
	c.Release()
	drain.Exits(0).Says("node n is drained")

	c.KillBoth()
	c.StartServer()
	c.Start("worker", "--node-name", "n").Says("joined")
	c.Start("nodes").Says("n is drained: new driver")
	c.WantAttempts("2")
	c.Allot("node", "resume", "n")
	c.Allot("wait", "1", "2")
}

func TestANodeIsRemovedOnlyOnceDrainedAndStoppedOrByForce(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	first := s.StartWorker("a")
	s.Allot("run", "-d", "sh", "-c", "echo $$ > pid-$ALLOT_ATTEMPT; "+harness.UntilReleased)
	s.AwaitPid("pid-1")
	s.Start("node", "remove", "a").Exits(1).Says("has 1 task")
	second := s.StartWorker("b")
	s.Allot("node", "drain", "a", "--evict")
	pid := s.AwaitPid("pid-2")

	s.Start("node", "remove", "a").Exits(1).Says("is connected")
	first.Signal(syscall.SIGTERM)
	first.Exits(0)
	s.Await("the node's removal", func() bool { return s.Command("node", "remove", "a").Run() == nil })
	s.Start("node", "resume", "a").Exits(1).Says(`no node named "a"`)

	s.Start("node", "drain", "b", "--no-wait").Exits(0).Says("node b is draining")
	s.Allot("node", "remove", "b", "--force")
	second.Exits(1).Says("was removed")
	if harness.Alive(pid) {
		t.Error("a task has outlived its node")
	}
	s.Release()
	s.StartWorker("a")
	s.Allot("wait", "1")
	s.WantAttempts("1", "a:evicted", "b:lost", "a:succeeded")
}

func TestNodeWhereEveryLaunchFailsIsSetAside(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	for _, name := range []string{"a", "bad", "c"} {
		s.StartWorker(name, "--declare", "cpus=4")
	}
	s.Write("home/workers/bad/supervisors", "not a folder")
	s.Allot("run", "--tasks", "1000", "true")
	job := s.Show("1")
	failures := len(job.Attempts) - job.Counts.Succeeded
	t.Logf("%d launches failed", failures)
	if job.Counts.Succeeded != 1000 {
		t.Errorf("counts: %+v", job.Counts)
	}
	// It comes back after a few seconds, and is set aside for longer at its next failure.
	s.Await("nodes to show the fault", func() bool {
		s.Allot("run", "--tasks", "12", "true")
		shown := s.Allot("nodes")
		return strings.Contains(shown, "bad is set-aside: ") && strings.Contains(shown, "cannot start a supervisor")
	})
}

func TestAJobThatFailsEverywhereSetsNoNodeAside(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.StartWorker("a", "--declare", "cpus=4")
	s.StartWorker("c", "--declare", "cpus=4")
	s.Start("run", "--tasks", "100", "--retries", "2", "false").Exits(1)
	if a, c := s.Node("a").State, s.Node("c").State; a != "ready" || c != "ready" {
		t.Errorf("a job that fails everywhere left the nodes %s and %s", a, c)
	}
}

func TestWorkerWithNewFlagsEndsNoTask(t *testing.T) {
	for name, test := range map[string]struct{ flags, fitsOnlyThen []string }{
		"another partition": {[]string{"--partition", "other"}, []string{"--partition", "other"}},
		"fewer GPUs":        {[]string{"--declare", "gpu=7,", "--label", "new=1"}, []string{"--require", "new=1"}},
		"fewer CPUs":        {[]string{"--declare", "cpus=1", "--label", "new=1"}, []string{"--require", "new=1"}},
		"less memory":       {[]string{"--declare", "memory=1Gi", "--label", "new=1"}, []string{"--require", "new=1"}},
		"other users":       {[]string{"--allow-users", "nobody", "--label", "new=1"}, []string{"--require", "new=1"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t)
			s.StartServer()
			flags := []string{"--declare", "gpu=2", "--declare", "cpus=4", "--declare", "memory=4Gi"}
			worker := s.StartWorker("a", flags...)
			s.Allot("run", "-d", "--gpu", "2", "--cpus", "2", "--memory", "2Gi", "sh", "-c", "echo $$ > pid; "+harness.UntilReleased)
			s.AwaitPid("pid")
			worker.Signal(syscall.SIGTERM)
			worker.Exits(0)

			s.Start(slices.Concat([]string{"worker", "--node-name", "a"}, flags, test.flags)...).Says("joined")
			s.Allot(slices.Concat([]string{"run", "-d", "--wait-for-nodes"}, test.fitsOnlyThen, []string{"true"})...)
			s.WantAttempts("1", "a:running")
			s.Release()
			s.Allot("wait", "1", "2")
			s.WantAttempts("1", "a:succeeded")
		})
	}
}
