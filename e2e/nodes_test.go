package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func (s *sandbox) awaitReady(node string) {
	s.Helper()
	s.await("node "+node+" to be ready", func() bool { return s.node(node).State == "ready" })
}

// wantHistory checks a job's attempts, each given as NODE:OUTCOME.
func (s *sandbox) wantHistory(job string, want ...string) {
	s.Helper()
	var got []string
	for _, a := range s.show(job).Attempts {
		got = append(got, a.Node+":"+a.Outcome)
	}
	if !slices.Equal(got, want) {
		s.Errorf("job %s had the attempts %v, want %v", job, got, want)
	}
}

func TestDrainWaitsAndOutlastsRestarts(t *testing.T) {
	c := &cluster{sandbox: newSandbox(t)}
	c.startWhatIsDown()
	c.start("run", "sh", "-c", "echo started; "+hold).says("started")
	drain := c.start("node", "drain", "n", "--reason", "new driver").says("waiting for")
	c.allot("run", "-d", "true")
	c.start("nodes").says("n is draining: new driver")
	c.killServer()
	c.startWhatIsDown()
	c.release()
	drain.exits(0).says("node n is drained")

	c.killBoth()
	c.startServer()
	c.start("worker", "--node-name", "n").says("joined")
	c.start("nodes").says("n is drained: new driver")
	c.wantHistory("2")
	c.allot("node", "resume", "n")
	c.allot("wait", "1", "2")
}

func TestDrainEvictsAndRemoveForgets(t *testing.T) {
	s := newSandbox(t)
	s.startServer()
	first := s.startWorker("a")
	s.allot("run", "-d", "sh", "-c", "echo $$ > pid-$ALLOT_ATTEMPT; "+hold)
	s.awaitPid("pid-1")
	s.start("node", "remove", "a").exits(1).says("has 1 task")
	second := s.startWorker("b")
	s.allot("node", "drain", "a", "--evict")
	pid := s.awaitPid("pid-2")

	s.start("node", "remove", "a").exits(1).says("is connected")
	first.signal(syscall.SIGTERM)
	first.exits(0)
	s.await("the node's removal", func() bool { return s.command("node", "remove", "a").Run() == nil })
	s.start("node", "resume", "a").exits(1).says(`no node named "a"`)

	s.start("node", "drain", "b", "--no-wait").exits(0).says("node b is draining")
	s.allot("node", "remove", "b", "--force")
	second.exits(1).says("was removed")
	if alive(pid) {
		t.Error("a task has outlived its node")
	}
	s.release()
	s.startWorker("a")
	s.allot("wait", "1")
	s.wantHistory("1", "a:evicted", "b:lost", "a:succeeded")
}

func TestNodeWhereEveryLaunchFailsIsSetAside(t *testing.T) {
	s := newSandbox(t)
	s.startServer()
	for _, name := range []string{"a", "bad", "c"} {
		s.startWorker(name, "--declare", "cpus=4")
	}
	s.write("home/workers/bad/supervisors", "not a folder")
	s.allot("run", "--tasks", "1000", "true")
	job := s.show("1")
	failures := len(job.Attempts) - job.Counts.Succeeded
	t.Logf("%d launches failed", failures)
	if job.Counts.Succeeded != 1000 {
		t.Errorf("counts: %+v", job.Counts)
	}
	// It comes back after a few seconds, and is set aside for longer at its next failure.
	s.await("nodes to show the fault", func() bool {
		s.allot("run", "--tasks", "12", "true")
		shown := s.allot("nodes")
		return strings.Contains(shown, "bad is set-aside: ") && strings.Contains(shown, "cannot start a supervisor")
	})

	s.start("run", "--tasks", "100", "--retries", "2", "false").exits(1)
	if a, c := s.node("a").State, s.node("c").State; a != "ready" || c != "ready" {
		t.Errorf("a job that fails everywhere left the nodes %s and %s", a, c)
	}
}

// beating is a task that ignores SIGTERM, and keeps noting its attempt's number.
const beating = `trap '' TERM; echo $$ > pid-$ALLOT_ATTEMPT; until [ -e released ]; do echo $ALLOT_ATTEMPT >> beats; sleep 0.05; done`

// shortLease writes a server file, and returns the flag for it.
func (s *sandbox) shortLease() string {
	s.write("server.yaml", "lease: 5s\n")
	return "--config=server.yaml"
}

func TestAttemptOfASilentWorkerIsFenced(t *testing.T) {
	for name, loss := range map[string]struct {
		onDisconnect string
		signal       syscall.Signal // for the worker
	}{
		"worker paused":           {"pause", syscall.SIGSTOP},
		"worker killed":           {"pause", syscall.SIGKILL},
		"worker paused, continue": {"continue", syscall.SIGSTOP},
		"worker killed, stop":     {"stop", syscall.SIGKILL},
		"worker paused, stop":     {"stop", syscall.SIGSTOP},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.startServer(s.shortLease())
			worker := s.startWorker("a", "--declare", "gpu=0,")
			s.allot("run", "-d", "--gpu", "1", "--grace", "1s", "--on-disconnect", loss.onDisconnect, "sh", "-c", beating)
			pid := s.awaitPid("pid-1")
			s.startWorker("b", "--declare", "gpu=1,")
			worker.signal(loss.signal)
			s.awaitPid("pid-2")
			if loss.onDisconnect == "stop" && alive(pid) {
				t.Error("the replacement began beside the old attempt")
			}

			if loss.signal == syscall.SIGSTOP {
				worker.signal(syscall.SIGCONT)
			} else {
				s.start("worker", "--node-name", "a", "--declare", "gpu=0,")
			}
			s.awaitReady("a")
			if alive(pid) {
				t.Error("the GPU is offered while the old attempt runs")
			}
			s.release()
			s.allot("wait", "1")
			s.wantHistory("1", "a:lost", "b:succeeded")
			if s.awaitPid("pid-1") != pid {
				t.Error("the old attempt began again")
			}
			if loss.onDisconnect != "continue" && s.overlapped() {
				t.Error("the old attempt ran after its replacement had begun")
			}
		})
	}
}

// overlapped reports whether the first attempt of beating ran after the second had begun.
func (s *sandbox) overlapped() bool {
	_, after, _ := strings.Cut(s.read("beats"), "2")
	return strings.Contains(after, "1")
}

func TestTaskRunsOnWhileTheServerOnItsMachineIsDown(t *testing.T) {
	s := newSandbox(t)
	server := s.startServer(s.shortLease())
	s.startWorker("a")
	s.allot("run", "-d", "sh", "-c", beating)
	s.awaitPid("pid-1")
	server.signal(syscall.SIGKILL)
	const beatsInALease = 100 // at most
	beats := strings.Count(s.read("beats"), "1")
	s.await("the task to outlast the lease", func() bool { return strings.Count(s.read("beats"), "1") > beats+beatsInALease*3/2 })

	s.startServer(s.shortLease())
	s.release()
	s.allot("wait", "1")
	s.wantHistory("1", "a:succeeded")
}

func TestPausedTaskGoesOnIfTheServerStillWantsIt(t *testing.T) {
	s := newSandbox(t)
	server := s.startServer(s.shortLease())
	s.startWorker("a")
	s.allot("run", "-d", "sh", "-c", beating)
	pid := s.awaitPid("pid-1")
	server.signal(syscall.SIGSTOP) // to its worker, it is now unreachable rather than down
	s.await("the task to be paused", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		return strings.Contains(string(status), "(stopped)")
	})
	server.signal(syscall.SIGKILL)

	s.startServer(s.shortLease())
	s.release()
	s.allot("wait", "1")
	s.wantHistory("1", "a:succeeded")
	s.start("logs", "1").exits(0).says("going on after a pause")
}
