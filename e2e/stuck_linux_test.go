package e2e

import (
	"syscall"
	"testing"
)

// stuckSupervisor runs job 1 on GPU 0 and job 2 on GPU 1, stops job 1's supervisor, and restarts
// the worker. It returns the pids of that supervisor and its task.
func (s *sandbox) stuckSupervisor() (supervisor, task int) {
	s.Helper()
	s.startServer()
	worker := s.startWorker("a", "--declare", "gpu=2", "--declare", "cpus=4")
	s.allot("run", "-d", "--gpu", "1", "--grace", "0s", "sh", "-c", "echo began >> starts; echo $PPID > supervisor; echo $$ > task; "+hold)
	supervisor, task = s.awaitPid("supervisor"), s.awaitPid("task")
	s.allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > neighbour; "+hold)
	s.awaitPid("neighbour")
	s.check(syscall.Kill(supervisor, syscall.SIGSTOP))
	s.crashWorker("a", worker)
	s.startWorker("a", "--declare", "gpu=2", "--declare", "cpus=4")
	return supervisor, task
}

func TestWorkerJoinsWithoutAStuckSupervisor(t *testing.T) {
	s := newSandbox(t)
	supervisor, _ := s.stuckSupervisor()
	s.allot("run", "-d", "--gpu", "1", "true")
	s.allot("run", "true")
	s.wantHistory("1", "a:running")
	s.wantHistory("2", "a:running")
	s.wantHistory("3") // neither GPU is free

	s.check(syscall.Kill(supervisor, syscall.SIGCONT))
	s.release()
	s.allot("wait", "1", "2", "3")
	s.allot("run", "--gpu", "2", "true")
	s.wantHistory("1", "a:succeeded")
	if starts := s.read("starts"); starts != "began\n" {
		t.Errorf("the stuck supervisor's task said %q", starts)
	}
}

func TestStuckSupervisorThatIsKilledLosesOnlyItsTask(t *testing.T) {
	s := newSandbox(t)
	supervisor, _ := s.stuckSupervisor()
	s.crash(supervisor)
	s.await("a second attempt", func() bool { return s.read("starts") == "began\nbegan\n" })
	s.release()
	s.allot("wait", "1", "2")
	s.wantHistory("1", "a:lost", "a:succeeded")
	s.wantHistory("2", "a:succeeded")
}

func TestTaskOfAStuckSupervisorCanBeCancelled(t *testing.T) {
	s := newSandbox(t)
	_, task := s.stuckSupervisor()
	s.allot("cancel", "1")
	s.allot("run", "--gpu", "1", "true")
	s.wantHistory("1", "a:cancelled")
	s.wantHistory("2", "a:running")
	if alive(task) {
		t.Error("its GPU was given out while it ran")
	}
}

// It may be of an older release, which would ignore a part of its next order.
func TestAdoptedSupervisorGetsNoOtherTask(t *testing.T) {
	c := &cluster{sandbox: newSandbox(t)}
	c.startWhatIsDown()
	c.allot("run", "-d", "sh", "-c", "echo $PPID > adopted; "+hold)
	adopted := c.awaitPid("adopted")
	c.killWorker()
	c.startWhatIsDown()
	c.release()
	c.allot("wait", "1")
	c.allot("run", "sh", "-c", "echo $PPID > next")
	if c.awaitPid("next") == adopted {
		t.Error("it ran the next task")
	}
	c.await("its exit", func() bool { return !alive(adopted) })
}

func TestWorkerThatIsStoppedLeavesAStuckSupervisorBehind(t *testing.T) {
	s := newSandbox(t)
	s.write("server.yaml", "lease: 16s\n") // less than it would wait under a long one
	s.startServer("--config", "server.yaml")
	worker := s.startWorker("a", "--declare", "cpus=4")
	s.allot("run", "-d", "sh", "-c", "echo $PPID > supervisor; "+hold)
	s.allot("run", "-d", "sh", "-c", "echo $$ > neighbour; "+hold)
	s.awaitPid("neighbour")
	s.check(syscall.Kill(s.awaitPid("supervisor"), syscall.SIGSTOP))
	worker.signal(syscall.SIGTERM)
	worker.exits(0)
	s.startWorker("a", "--declare", "cpus=4")
	s.release()
	s.allot("wait", "2")
	s.wantHistory("2", "a:succeeded")
}
