package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// interruptible returns a task whose first attempt sets a trap and waits, and whose second succeeds.
func interruptible(trap string) string {
	return `[ $ALLOT_ATTEMPT = 1 ] || exit 0; ` + trap + `; echo $$ > pid-$ALLOT_JOB; sleep 600 & wait`
}

// pretendNewBoot makes a worker's folder one from before a reboot.
func (s *sandbox) pretendNewBoot(node string) {
	s.Helper()
	name := "home/workers/" + node + "/memory.json"
	var memory map[string]json.RawMessage
	s.check(json.Unmarshal([]byte(s.read(name)), &memory))
	memory["boot"] = json.RawMessage(`"an earlier one"`)
	text, err := json.Marshal(memory)
	s.check(err)
	s.write(name, string(text))
}

// The services stop first, and then all that is left gets these signals, as from systemd-shutdown.
func TestTasksThatARebootEndsRunAgain(t *testing.T) {
	c := &cluster{sandbox: newSandbox(t)}
	c.startWhatIsDown()
	c.allot("run", "-d", "sh", "-c", interruptible(`trap 'exit 0' TERM`))
	c.allot("run", "-d", "sh", "-c", interruptible(`trap - TERM`))
	c.allot("run", "-d", "sh", "-c", interruptible(`trap 'sleep 1; echo saved; exit 3' TERM`))
	for _, name := range []string{"pid-1", "pid-2", "pid-3"} {
		c.awaitPid(name)
	}
	for _, service := range []*process{c.worker, c.server} {
		service.signal(syscall.SIGTERM)
		service.exits(0)
	}
	left := slices.Sorted(maps.Keys(processesIn(c.dir)))
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGTERM, syscall.SIGCONT} {
		for _, pid := range left {
			_ = syscall.Kill(pid, signal) // it may have gone
		}
	}
	c.await("every process to end", func() bool { return len(processesIn(c.dir)) == 0 })

	c.pretendNewBoot("n")
	c.server, c.worker = nil, nil
	c.startWhatIsDown()
	for _, job := range []string{"1", "2", "3"} {
		c.allot("wait", job)
		c.wantHistory(job, "n:lost", "n:succeeded")
	}
}

// systemdIs gives the sandbox a systemctl that reports the machine's state.
func (s *sandbox) systemdIs(state string) {
	s.Helper()
	s.check(os.Mkdir(s.path("bin"), 0o700))
	s.write("bin/systemctl", "#!/bin/sh\n[ $1 = is-system-running ] && echo "+state+"\n")
	at := slices.IndexFunc(s.env, func(variable string) bool { return strings.HasPrefix(variable, "PATH=") })
	s.env[at] = strings.Replace(s.env[at], "PATH=", "PATH="+s.path("bin")+":", 1)
}

func TestWorkerGivesItsTasksTheirGraceAsTheMachineShutsDown(t *testing.T) {
	s := newSandbox(t)
	s.systemdIs("stopping")
	s.startServer()
	worker := s.startWorker("a", "--declare", "cpus=4")
	saves := `'echo $$ > saving-$ALLOT_JOB; ` + hold + `; echo saved; exit 0'`
	s.allot("run", "-d", "--grace", "1h", "sh", "-c", interruptible("trap "+saves+" TERM"))
	s.allot("run", "-d", "--grace", "1h", "--signal", "USR1@30m", "sh", "-c", interruptible("trap "+saves+" USR1"))
	s.awaitPid("pid-1")
	s.awaitPid("pid-2")

	worker.signal(syscall.SIGTERM)
	s.awaitPid("saving-1")
	s.awaitPid("saving-2")
	s.awaitShown("the machine is shutting down", "nodes") // so it still holds its lease
	s.allot("run", "-d", "true")
	s.release()
	worker.exits(0)

	s.startWorker("b")
	s.allot("wait", "1", "2", "3")
	s.wantHistory("3", "b:succeeded")
	for _, job := range []string{"1", "2"} {
		s.wantHistory(job, "a:lost", "b:succeeded")
		s.start("logs", job, "--attempt", "1").exits(0).says("saved")
	}
}

func TestStuckSupervisorDoesNotHoldUpAShutdown(t *testing.T) {
	s := newSandbox(t)
	s.systemdIs("stopping")
	s.startServer(s.shortLease())
	worker := s.startWorker("a")
	s.allot("run", "-d", "--grace", "1s", "sh", "-c", "echo $PPID > supervisor; "+hold)
	s.check(syscall.Kill(s.awaitPid("supervisor"), syscall.SIGSTOP))
	worker.signal(syscall.SIGTERM)
	worker.exits(0).says("left to the next worker")
}
