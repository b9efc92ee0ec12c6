package recovery

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// beating is a task that ignores SIGTERM, and keeps noting its attempt's number.
const beating = `trap '' TERM; echo $$ > pid-$ALLOT_ATTEMPT; until [ -e released ]; do echo $ALLOT_ATTEMPT >> beats; sleep 0.05; done`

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
			s := harness.New(t)
			s.StartServer(s.ShortLease())
			worker := s.StartWorker("a", "--declare", "gpu=0,")
			s.Allot("run", "-d", "--gpu", "1", "--grace", "1s", "--on-disconnect", loss.onDisconnect, "sh", "-c", beating)
			pid := s.AwaitPid("pid-1")
			s.StartWorker("b", "--declare", "gpu=1,")
			worker.Signal(loss.signal)
			s.AwaitPid("pid-2")
			if loss.onDisconnect == "stop" && harness.Alive(pid) {
				t.Error("the replacement began beside the old attempt")
			}

			if loss.signal == syscall.SIGSTOP {
				worker.Signal(syscall.SIGCONT)
			} else {
				s.Start("worker", "--node-name", "a", "--declare", "gpu=0,")
			}
			s.AwaitReady("a")
			if harness.Alive(pid) {
				t.Error("the GPU is offered while the old attempt runs")
			}
			s.Release()
			s.Allot("wait", "1")
			s.WantAttempts("1", "a:lost", "b:succeeded")
			if s.AwaitPid("pid-1") != pid {
				t.Error("the old attempt began again")
			}
			if loss.onDisconnect != "continue" && overlapped(s) {
				t.Error("the old attempt ran after its replacement had begun")
			}
		})
	}
}

// overlapped reports whether the first attempt of beating ran after the second had begun.
func overlapped(s *harness.Sandbox) bool {
	_, after, _ := strings.Cut(s.Read("beats"), "2")
	return strings.Contains(after, "1")
}

func TestTaskRunsOnWhileTheServerOnItsMachineIsDown(t *testing.T) {
	s := harness.New(t)
	server := s.StartServer(s.ShortLease())
	s.StartWorker("a")
	s.Allot("run", "-d", "sh", "-c", beating)
	s.AwaitPid("pid-1")
	server.Signal(syscall.SIGKILL)
	const beatsInALease = 100 // at most
	beats := strings.Count(s.Read("beats"), "1")
	s.Await("the task to outlast the lease", func() bool { return strings.Count(s.Read("beats"), "1") > beats+beatsInALease*3/2 })

	s.StartServer(s.ShortLease())
	s.Release()
	s.Allot("wait", "1")
	s.WantAttempts("1", "a:succeeded")
}

func TestPausedTaskGoesOnIfTheServerStillWantsIt(t *testing.T) {
	s := harness.New(t)
	server := s.StartServer(s.ShortLease())
	s.StartWorker("a")
	s.Allot("run", "-d", "sh", "-c", beating)
	pid := s.AwaitPid("pid-1")
	server.Signal(syscall.SIGSTOP) // to its worker, it is now unreachable rather than down
	s.Await("the task to be paused", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		return strings.Contains(string(status), "(stopped)")
	})
	server.Signal(syscall.SIGKILL)

	s.StartServer(s.ShortLease())
	s.Release()
	s.Allot("wait", "1")
	s.WantAttempts("1", "a:succeeded")
	s.Start("logs", "1").Exits(0).Says("going on after a pause")
}
