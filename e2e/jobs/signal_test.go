package jobs

import (
	"bufio"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// escapee is shell code that starts a child in a session of its own, which ignores SIGTERM.
const escapee = `setsid sh -c 'trap "" TERM; echo $$ > child; exec sleep 600' & until [ -s child ]; do sleep 0.02; done; `

func TestDescendantsAreGoneBeforeTheGPUIsGivenOut(t *testing.T) {
	for name, end := range map[string]struct {
		do   func(*harness.Sandbox, *harness.Process)
		code int
	}{
		"Ctrl-C":  {func(_ *harness.Sandbox, run *harness.Process) { run.Signal(syscall.SIGINT) }, 143},
		"SIGTERM": {func(_ *harness.Sandbox, run *harness.Process) { run.Signal(syscall.SIGTERM) }, 143},
		"cancel":  {func(s *harness.Sandbox, _ *harness.Process) { s.Allot("cancel", "1") }, 143},
		"exit":    {func(s *harness.Sandbox, _ *harness.Process) { s.Release() }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t)
			s.Allot("up", "--declare", "gpu=1", "--declare", "cpus=4")
			run := s.Start("run", "--gpu", "1", "--grace", "300ms", "sh", "-c", escapee+harness.UntilReleased)
			child := s.AwaitPid("child")
			s.Allot("run", "-d", "--gpu", "1", "sh", "-c", `! kill -0 $(cat child)`)
			end.do(s, run)
			run.Exits(end.code)
			if harness.Alive(child) {
				t.Error("the child outlived `allot run`")
			}
			s.Allot("wait", "2")
		})
	}
}

func TestSecondInterruptKills(t *testing.T) {
	s := harness.New(t)
	run := s.Start("run", "--grace", "1h", "sh", "-c", `trap "echo spared" TERM; echo ready; while :; do sleep 0.05; done`).Says("ready")
	run.Signal(syscall.SIGINT)
	run.Says("cancelling job 1").Says("spared")
	run.Signal(syscall.SIGINT)
	run.Exits(137).Says("job 1 was cancelled")
}

func TestInterruptCancelsAWaitingJob(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "gpu=1", "--declare", "cpus=4")
	s.Allot("run", "-d", "--gpu", "0.5", "sleep", "600")
	run := s.Start("run", "--gpu", "0.75", "true").Says("job 2 waits: ").Says("0.75")
	run.Signal(syscall.SIGINT)
	run.Says("job 2 was cancelled")
	<-run.Exited
	if run.ProcessState.Success() {
		t.Errorf("a cancelled job must not exit with 0: %s", run)
	}
}

func TestDetachingLeavesTheJobRunning(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=4")
	run := s.Start("run", "sh", "-c", "echo before; "+harness.UntilReleased+"; echo after").Says("before")
	run.Signal(syscall.SIGHUP)
	run.Exits(129).Says("job 1 goes on")

	logs := s.Start("logs", "-f", "1").Says("before")
	logs.Signal(syscall.SIGINT)
	logs.Exits(130).Says("job 1 goes on")

	s.Allot("run", "-d", "--after-job", "1", "true")
	wait := s.Start("wait", "2").Says("job 2 waits")
	wait.Signal(syscall.SIGINT)
	wait.Exits(130).Says("job 2 goes on")

	s.Release()
	s.Allot("wait", "1-2")
	if got := s.Allot("logs", "1"); got != "before\nafter\n" {
		t.Errorf("logs = %q", got)
	}
}

// startIntoHead runs allot as `allot ... | head -1` does.
func startIntoHead(s *harness.Sandbox, args ...string) *harness.Process {
	reader, writer, err := os.Pipe()
	s.Check(err)
	cmd := s.Command(args...)
	cmd.Stdout = writer
	p := s.Launch(cmd)
	s.Check(writer.Close())
	_, err = bufio.NewReader(reader).ReadString('\n')
	s.Check(err)
	s.Check(reader.Close())
	return p
}

func TestClosedStdoutDetaches(t *testing.T) {
	for name, script := range map[string]string{
		"talkative": `until [ -e released ]; do echo more; sleep 0.05; done`,
		"silent":    `echo once; ` + harness.UntilReleased,
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t)
			startIntoHead(s, "run", "sh", "-c", script).Exits(141).Says("job 1 goes on")
			s.Release()
			s.Allot("wait", "1")
		})
	}
}

func TestInterruptCancelsBehindAFullPipe(t *testing.T) {
	s := harness.New(t)
	reader, writer, err := os.Pipe()
	s.Check(err)
	defer reader.Close()
	cmd := s.Command("run", "sh", "-c", `head -c 500000 /dev/zero; echo $$ > pid; exec cat /dev/zero`)
	cmd.Stdout = writer
	run := s.Launch(cmd)
	s.Check(writer.Close())
	task := s.AwaitPid("pid")
	run.Signal(syscall.SIGINT)
	s.Await("the task to end", func() bool { return !harness.Alive(task) })
}

func TestLocalClusterLeavesNothingBehind(t *testing.T) {
	args := []string{"run", "--local", "--declare", "gpu=1", "--gpu", "1", "--grace", "200ms", "sh", "-c", escapee + "echo ready; " + harness.UntilReleased}
	signalled := func(sig syscall.Signal, code int) func(*harness.Sandbox) {
		return func(s *harness.Sandbox) {
			run := s.Start(args...).Says("ready")
			run.Signal(sig)
			run.Exits(code)
			if strings.Contains(run.Stderr(), "goes on") {
				s.Errorf("a job cannot outlast its cluster: %s", run)
			}
		}
	}
	for name, scenario := range map[string]func(*harness.Sandbox){
		"success":       func(s *harness.Sandbox) { s.Release(); s.Allot(args...) },
		"Ctrl-C":        signalled(syscall.SIGINT, 143),
		"hang-up":       signalled(syscall.SIGHUP, 129),
		"closed stdout": func(s *harness.Sandbox) { startIntoHead(s, args...).Exits(141) },
		"refusal":       func(s *harness.Sandbox) { s.Start("run", "--local", "--gpu", "1", "true").Exits(125) },
		"Ctrl-C in discovery": func(s *harness.Sandbox) {
			s.Write("slow", "#!/bin/sh\necho $$ > pid; sleep 600")
			run := s.Start("run", "--local", "--conf", "spark.worker.resource.gpu.amount=1", "--conf", "spark.worker.resource.gpu.discoveryScript=slow", "true")
			s.AwaitPid("pid")
			run.Signal(syscall.SIGINT)
			run.Exits(130)
			s.Await("the script's processes to go", func() bool { return len(harness.ProcessesIn(s.Dir)) == 0 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t)
			scenario(s)
			s.AssertNothingRuns()
			for _, folder := range []string{"tmp", "home", "claims"} {
				if left := s.List(folder); len(left) > 0 {
					t.Errorf("left in %s: %v", folder, left)
				}
			}
		})
	}
}

func TestKilledLocalClusterTakesItsTasksAlong(t *testing.T) {
	s := harness.New(t)
	s.Start("run", "--local", "--grace", "200ms", "sh", "-c", escapee+"echo ready; "+harness.UntilReleased).Says("ready").Crash()
	s.Await("every process to go", func() bool { return len(harness.ProcessesIn(s.Dir)) == 0 })
}
