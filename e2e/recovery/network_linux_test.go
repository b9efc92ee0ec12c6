//go:build integration

package recovery

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// machine is a network namespace of a sandbox's own, which goes with the process that holds it.
type machine struct {
	s   *harness.Sandbox
	pid string
}

func newMachine(s *harness.Sandbox) machine {
	s.Helper()
	holder := exec.Command("sleep", "3600")
	holder.Env, holder.SysProcAttr = s.Env, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	return machine{s, strconv.Itoa(s.Launch(holder).Pid)}
}

func (m machine) start(args ...string) *harness.Process {
	m.s.Helper()
	cmd := exec.Command("nsenter", append([]string{"--net", "--target", m.pid}, args...)...)
	cmd.Dir, cmd.Env = m.s.Dir, m.s.Env
	return m.s.Launch(cmd)
}

func (m machine) ip(command string) {
	m.s.Helper()
	m.start(append([]string{"ip"}, strings.Fields(command)...)...).Exits(0)
}

func TestAWorkerThatIsCutOffObeysOnDisconnect(t *testing.T) {
	for _, onDisconnect := range []string{"pause", "continue", "stop"} {
		t.Run(onDisconnect, func(t *testing.T) {
			s := harness.New(t)
			head, far := newMachine(s), newMachine(s)
			head.ip("link add cable type veth peer name cable netns " + far.pid)
			head.ip("address add 10.0.0.1/24 dev cable")
			far.ip("address add 10.0.0.2/24 dev cable")
			head.ip("link set cable up")
			far.ip("link set cable up")

			head.start(harness.Binary, "server", "--listen", "10.0.0.1:7420", s.ShortLease())
			s.Await("the server", func() bool { return s.Command("nodes").Run() == nil })
			token := strings.TrimSpace(s.Allot("token", "create", "--worker"))
			joiner := machine{s.WithEnv("ALLOT_SERVER=https://10.0.0.1:7420", "ALLOT_TOKEN="+token), far.pid}
			joiner.start(harness.Binary, "worker", "--node-name", "far")
			s.AwaitReady("far")
			if host := harness.Query[[]struct{ Host string }](s, "nodes")[0].Host; host != "10.0.0.2" {
				t.Errorf("gangs would look for the node at %s", host)
			}
			s.Allot("run", "-d", "--grace", "1s", "--on-disconnect", onDisconnect, "sh", "-c", beating)
			pid := s.AwaitPid("pid-1")
			s.StartWorker("near")

			head.ip("link set cable down")
			s.Await("a replacement", func() bool { return strings.Contains(s.Read("beats"), "2") })
			if onDisconnect == "continue" {
				s.Await("the old attempt to run on", func() bool { return overlapped(s) })
			} else if onDisconnect == "stop" && harness.Alive(pid) {
				t.Error("the replacement began beside the old attempt")
			}

			head.ip("link set cable up")
			s.AwaitReady("far")
			if harness.Alive(pid) {
				t.Error("the node is offered while the old attempt runs")
			}
			s.Release()
			s.Allot("wait", "1")
			s.WantAttempts("1", "far:lost", "near:succeeded")
			if onDisconnect != "continue" && overlapped(s) {
				t.Error("the old attempt ran after its replacement had begun")
			}
		})
	}
}
