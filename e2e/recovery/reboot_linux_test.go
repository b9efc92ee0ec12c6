package recovery

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// interruptible returns a task whose first attempt sets a trap and waits, and whose second succeeds.
func interruptible(trap string) string {
	return `[ $ALLOT_ATTEMPT = 1 ] || exit 0; ` + trap + `; echo $$ > pid-$ALLOT_JOB; sleep 600 & wait`
}

// pretendNewBoot makes a worker's folder one from before a reboot.
func pretendNewBoot(s *harness.Sandbox, node string) {
	s.Helper()
	name := "home/workers/" + node + "/memory.json"
	var memory map[string]json.RawMessage
	s.Check(json.Unmarshal([]byte(s.Read(name)), &memory))
	memory["boot"] = json.RawMessage(`"an earlier one"`)
	text, err := json.Marshal(memory)
	s.Check(err)
	s.Write(name, string(text))
}

// The services stop first, and then all that is left gets these signals, as from systemd-shutdown.
func TestTasksThatARebootEndsRunAgain(t *testing.T) {
	c := &harness.Cluster{Sandbox: harness.New(t)}
	c.StartWhatIsDown()
	c.Allot("run", "-d", "sh", "-c", interruptible(`trap 'exit 0' TERM`))
	c.Allot("run", "-d", "sh", "-c", interruptible(`trap - TERM`))
	c.Allot("run", "-d", "sh", "-c", interruptible(`trap 'sleep 1; echo saved; exit 3' TERM`))
	for _, name := range []string{"pid-1", "pid-2", "pid-3"} {
		c.AwaitPid(name)
	}
	for _, service := range []*harness.Process{c.Worker, c.Server} {
		service.Signal(syscall.SIGTERM)
		service.Exits(0)
	}
	left := slices.Sorted(maps.Keys(harness.ProcessesIn(c.Dir)))
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGTERM, syscall.SIGCONT} {
		for _, pid := range left {
			_ = syscall.Kill(pid, signal) // it may have gone
		}
	}
	c.Await("every process to end", func() bool { return len(harness.ProcessesIn(c.Dir)) == 0 })

	pretendNewBoot(c.Sandbox, "n")
	c.Server, c.Worker = nil, nil
	c.StartWhatIsDown()
	for _, job := range []string{"1", "2", "3"} {
		c.Allot("wait", job)
		c.WantAttempts(job, "n:lost", "n:succeeded")
	}
}

// systemdIs gives the sandbox a systemctl that reports the machine's state.
func systemdIs(s *harness.Sandbox, state string) {
	s.Helper()
	s.Check(os.Mkdir(s.Path("bin"), 0o700))
	s.Write("bin/systemctl", "#!/bin/sh\n[ $1 = is-system-running ] && echo "+state+"\n")
	at := slices.IndexFunc(s.Env, func(variable string) bool { return strings.HasPrefix(variable, "PATH=") })
	s.Env[at] = strings.Replace(s.Env[at], "PATH=", "PATH="+s.Path("bin")+":", 1)
}

func TestWorkerGivesItsTasksTheirGraceAsTheMachineShutsDown(t *testing.T) {
	s := harness.New(t)
	systemdIs(s, "stopping")
	s.StartServer()
	worker := s.StartWorker("a", "--declare", "cpus=4")
	saves := `'echo $$ > saving-$ALLOT_JOB; ` + harness.UntilReleased + `; echo saved; exit 0'`
	s.Allot("run", "-d", "--grace", "1h", "sh", "-c", interruptible("trap "+saves+" TERM"))
	s.Allot("run", "-d", "--grace", "1h", "--signal", "USR1@30m", "sh", "-c", interruptible("trap "+saves+" USR1"))
	s.AwaitPid("pid-1")
	s.AwaitPid("pid-2")

	worker.Signal(syscall.SIGTERM)
	s.AwaitPid("saving-1")
	s.AwaitPid("saving-2")
	s.AwaitShown("the machine is shutting down", "nodes") // so it still holds its lease
	s.Allot("run", "-d", "true")
	s.Release()
	worker.Exits(0)

	s.StartWorker("b")
	s.Allot("wait", "1", "2", "3")
	s.WantAttempts("3", "b:succeeded")
	for _, job := range []string{"1", "2"} {
		s.WantAttempts(job, "a:lost", "b:succeeded")
		s.Start("logs", job, "--attempt", "1").Exits(0).Says("saved")
	}
}

func TestStuckSupervisorDoesNotHoldUpAShutdown(t *testing.T) {
	s := harness.New(t)
	systemdIs(s, "stopping")
	s.StartServer(s.ShortLease())
	worker := s.StartWorker("a")
	s.Allot("run", "-d", "--grace", "1s", "--on-disconnect", "continue", // under which nothing wakes the supervisor
		"sh", "-c", "echo $PPID > supervisor; "+harness.UntilReleased)
	s.Check(syscall.Kill(s.AwaitPid("supervisor"), syscall.SIGSTOP))
	worker.Signal(syscall.SIGTERM)
	worker.Exits(0).Says("left to the next worker")
}
