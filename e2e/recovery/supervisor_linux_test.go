package recovery

import (
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// stuckSupervisor runs job 1 on GPU 0 and job 2 on GPU 1, stops job 1's supervisor, and restarts
// the worker. It returns the pids of that supervisor and its task.
func stuckSupervisor(s *harness.Sandbox) (supervisor, task int) {
	s.Helper()
	s.StartServer()
	worker := s.StartWorker("a", "--declare", "gpu=2", "--declare", "cpus=4")
	s.Allot("run", "-d", "--gpu", "1", "--grace", "0s", "sh", "-c", "echo began >> starts; echo $PPID > supervisor; echo $$ > task; "+harness.UntilReleased)
	supervisor, task = s.AwaitPid("supervisor"), s.AwaitPid("task")
	s.Allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > neighbour; "+harness.UntilReleased)
	s.AwaitPid("neighbour")
	s.Check(syscall.Kill(supervisor, syscall.SIGSTOP))
	s.CrashWorker("a", worker)
	s.StartWorker("a", "--declare", "gpu=2", "--declare", "cpus=4")
	return supervisor, task
}

func TestWorkerJoinsWithoutAStuckSupervisor(t *testing.T) {
	s := harness.New(t)
	supervisor, _ := stuckSupervisor(s)
	s.Allot("run", "-d", "--gpu", "1", "true")
	s.Allot("run", "true")
	s.WantAttempts("1", "a:running")
	s.WantAttempts("2", "a:running")
	s.WantAttempts("3") // neither GPU is free

	s.Check(syscall.Kill(supervisor, syscall.SIGCONT))
	s.Release()
	s.Allot("wait", "1", "2", "3")
	s.Allot("run", "--gpu", "2", "true")
	s.WantAttempts("1", "a:succeeded")
	if starts := s.Read("starts"); starts != "began\n" {
		t.Errorf("the stuck supervisor's task said %q", starts)
	}
}

func TestStuckSupervisorThatIsKilledLosesOnlyItsTask(t *testing.T) {
	s := harness.New(t)
	supervisor, _ := stuckSupervisor(s)
	s.Crash(supervisor)
	s.Await("a second attempt", func() bool { return s.Read("starts") == "began\nbegan\n" })
	s.Release()
	s.Allot("wait", "1", "2")
	s.WantAttempts("1", "a:lost", "a:succeeded")
	s.WantAttempts("2", "a:succeeded")
}

func TestTaskOfAStuckSupervisorCanBeCancelled(t *testing.T) {
	s := harness.New(t)
	_, task := stuckSupervisor(s)
	s.Allot("cancel", "1")
	s.Allot("run", "--gpu", "1", "true")
	s.WantAttempts("1", "a:cancelled")
	s.WantAttempts("2", "a:running")
	if harness.Alive(task) {
		t.Error("its GPU was given out while it ran")
	}
}

// It may be of an older release, which would ignore a part of its next order.
func TestAdoptedSupervisorGetsNoOtherTask(t *testing.T) {
	c := &harness.Cluster{Sandbox: harness.New(t)}
	c.StartWhatIsDown()
	c.Allot("run", "-d", "sh", "-c", "echo $PPID > adopted; "+harness.UntilReleased)
	adopted := c.AwaitPid("adopted")
	c.KillWorker()
	c.StartWhatIsDown()
	c.Release()
	c.Allot("wait", "1")
	c.Allot("run", "sh", "-c", "echo $PPID > next")
	if c.AwaitPid("next") == adopted {
		t.Error("it ran the next task")
	}
	c.Await("its exit", func() bool { return !harness.Alive(adopted) })
}

func TestWorkerThatIsStoppedLeavesAStuckSupervisorBehind(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", "lease: 16s\n") // less than it would wait under a long one
	s.StartServer("--config", "server.yaml")
	worker := s.StartWorker("a", "--declare", "cpus=4")
	s.Allot("run", "-d", "sh", "-c", "echo $PPID > supervisor; "+harness.UntilReleased)
	s.Allot("run", "-d", "sh", "-c", "echo $$ > neighbour; "+harness.UntilReleased)
	s.AwaitPid("neighbour")
	s.Check(syscall.Kill(s.AwaitPid("supervisor"), syscall.SIGSTOP))
	worker.Signal(syscall.SIGTERM)
	worker.Exits(0)
	s.StartWorker("a", "--declare", "cpus=4")
	s.Release()
	s.Allot("wait", "2")
	s.WantAttempts("2", "a:succeeded")
}
