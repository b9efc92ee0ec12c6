//go:build integration

package e2e

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// machine is a network namespace of a sandbox's own, which goes with the process that holds it.
type machine struct {
	s   *sandbox
	pid string
}

func (s *sandbox) newMachine() machine {
	s.Helper()
	holder := exec.Command("sleep", "3600")
	holder.Env, holder.SysProcAttr = s.env, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	return machine{s, strconv.Itoa(s.launch(holder).Process.Pid)}
}

func (m machine) start(args ...string) *process {
	m.s.Helper()
	cmd := exec.Command("nsenter", append([]string{"--net", "--target", m.pid}, args...)...)
	cmd.Dir, cmd.Env = m.s.dir, m.s.env
	return m.s.launch(cmd)
}

func (m machine) ip(command string) {
	m.s.Helper()
	m.start(append([]string{"ip"}, strings.Fields(command)...)...).exits(0)
}

func TestWorkerCutOffFromTheNetwork(t *testing.T) {
	for _, onDisconnect := range []string{"pause", "continue", "stop"} {
		t.Run(onDisconnect, func(t *testing.T) {
			s := newSandbox(t)
			head, far := s.newMachine(), s.newMachine()
			head.ip("link add cable type veth peer name cable netns " + far.pid)
			head.ip("address add 10.0.0.1/24 dev cable")
			far.ip("address add 10.0.0.2/24 dev cable")
			head.ip("link set cable up")
			far.ip("link set cable up")

			head.start(binary, "server", "--listen", "10.0.0.1:7420", s.shortLease())
			s.await("the server", func() bool { return s.command("nodes").Run() == nil })
			token := strings.TrimSpace(s.allot("token", "create", "--worker"))
			joiner := machine{&sandbox{TB: t, dir: s.dir, env: append(s.env, "ALLOT_SERVER=https://10.0.0.1:7420", "ALLOT_TOKEN="+token)}, far.pid}
			joiner.start(binary, "worker", "--node-name", "far")
			s.awaitReady("far")
			if host := query[[]struct{ Host string }](s, "nodes")[0].Host; host != "10.0.0.2" {
				t.Errorf("gangs would look for the node at %s", host)
			}
			s.allot("run", "-d", "--grace", "1s", "--on-disconnect", onDisconnect, "sh", "-c", beating)
			pid := s.awaitPid("pid-1")
			s.startWorker("near")

			head.ip("link set cable down")
			s.await("a replacement", func() bool { return strings.Contains(s.read("beats"), "2") })
			if onDisconnect == "continue" {
				s.await("the old attempt to run on", s.overlapped)
			} else if onDisconnect == "stop" && alive(pid) {
				t.Error("the replacement began beside the old attempt")
			}

			head.ip("link set cable up")
			s.awaitReady("far")
			if alive(pid) {
				t.Error("the node is offered while the old attempt runs")
			}
			s.release()
			s.allot("wait", "1")
			s.wantHistory("1", "far:lost", "near:succeeded")
			if onDisconnect != "continue" && s.overlapped() {
				t.Error("the old attempt ran after its replacement had begun")
			}
		})
	}
}
