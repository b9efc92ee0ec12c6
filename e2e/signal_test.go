package e2e

import (
	"bufio"
	"os"
	"strings"
	"syscall"
	"testing"
)

// escapee is shell code that starts a child in a session of its own, which ignores SIGTERM.
const escapee = `setsid sh -c 'trap "" TERM; echo $$ > child; exec sleep 600' & until [ -s child ]; do sleep 0.02; done; `

func TestDescendantsAreGoneBeforeTheGPUIsGivenOut(t *testing.T) {
	for name, end := range map[string]struct {
		do   func(*sandbox, *process)
		code int
	}{
		"Ctrl-C":  {func(_ *sandbox, run *process) { run.signal(syscall.SIGINT) }, 143},
		"SIGTERM": {func(_ *sandbox, run *process) { run.signal(syscall.SIGTERM) }, 143},
		"cancel":  {func(s *sandbox, _ *process) { s.allot("cancel", "1") }, 143},
		"exit":    {func(s *sandbox, _ *process) { s.release() }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.allot("up", "--declare", "gpu=1", "--declare", "cpus=4")
			run := s.start("run", "--gpu", "1", "--grace", "300ms", "sh", "-c", escapee+hold)
			child := s.awaitPid("child")
			s.allot("run", "-d", "--gpu", "1", "sh", "-c", `! kill -0 $(cat child)`)
			end.do(s, run)
			run.exits(end.code)
			if alive(child) {
				t.Error("the child outlived `allot run`")
			}
			s.allot("wait", "2")
		})
	}
}

func TestSecondInterruptKills(t *testing.T) {
	s := newSandbox(t)
	run := s.start("run", "--grace", "1h", "sh", "-c", `trap "echo spared" TERM; echo ready; while :; do sleep 0.05; done`).says("ready")
	run.signal(syscall.SIGINT)
	run.says("cancelling job 1").says("spared")
	run.signal(syscall.SIGINT)
	run.exits(137).says("job 1 was cancelled")
}

func TestInterruptCancelsAWaitingJob(t *testing.T) {
	s := newSandbox(t)
	s.allot("up", "--declare", "gpu=1", "--declare", "cpus=4")
	s.allot("run", "-d", "--gpu", "0.5", "sleep", "600")
	run := s.start("run", "--gpu", "0.75", "true").says("job 2 waits: ").says("0.75")
	run.signal(syscall.SIGINT)
	run.says("job 2 was cancelled")
	<-run.exited
	if run.ProcessState.Success() {
		t.Errorf("a cancelled job must not exit with 0: %s", run)
	}
}

func TestDetachingLeavesTheJobRunning(t *testing.T) {
	s := newSandbox(t)
	s.allot("up", "--declare", "cpus=4")
	run := s.start("run", "sh", "-c", "echo before; "+hold+"; echo after").says("before")
	run.signal(syscall.SIGHUP)
	run.exits(129).says("job 1 goes on")

	logs := s.start("logs", "-f", "1").says("before")
	logs.signal(syscall.SIGINT)
	logs.exits(130).says("job 1 goes on")

	s.allot("run", "-d", "--after-job", "1", "true")
	wait := s.start("wait", "2").says("job 2 waits")
	wait.signal(syscall.SIGINT)
	wait.exits(130).says("job 2 goes on")

	s.release()
	s.allot("wait", "1-2")
	if got := s.allot("logs", "1"); got != "before\nafter\n" {
		t.Errorf("logs = %q", got)
	}
}

// startIntoHead runs allot as `allot ... | head -1` does.
func (s *sandbox) startIntoHead(args ...string) *process {
	reader, writer, err := os.Pipe()
	s.check(err)
	cmd := s.command(args...)
	cmd.Stdout = writer
	p := s.launch(cmd)
	s.check(writer.Close())
	_, err = bufio.NewReader(reader).ReadString('\n')
	s.check(err)
	s.check(reader.Close())
	return p
}

func TestClosedStdoutDetaches(t *testing.T) {
	for name, script := range map[string]string{
		"talkative": `until [ -e released ]; do echo more; sleep 0.05; done`,
		"silent":    `echo once; ` + hold,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.startIntoHead("run", "sh", "-c", script).exits(141).says("job 1 goes on")
			s.release()
			s.allot("wait", "1")
		})
	}
}

func TestInterruptCancelsBehindAFullPipe(t *testing.T) {
	s := newSandbox(t)
	reader, writer, err := os.Pipe()
	s.check(err)
	defer reader.Close()
	cmd := s.command("run", "sh", "-c", `head -c 500000 /dev/zero; echo $$ > pid; exec cat /dev/zero`)
	cmd.Stdout = writer
	run := s.launch(cmd)
	s.check(writer.Close())
	task := s.awaitPid("pid")
	run.signal(syscall.SIGINT)
	s.await("the task to end", func() bool { return !alive(task) })
}

func TestLocalClusterLeavesNothingBehind(t *testing.T) {
	args := []string{"run", "--local", "--declare", "gpu=1", "--gpu", "1", "--grace", "200ms", "sh", "-c", escapee + "echo ready; " + hold}
	signalled := func(sig syscall.Signal, code int) func(*sandbox) {
		return func(s *sandbox) {
			run := s.start(args...).says("ready")
			run.signal(sig)
			run.exits(code)
			if strings.Contains(run.stderr(), "goes on") {
				s.Errorf("a job cannot outlast its cluster: %s", run)
			}
		}
	}
	for name, scenario := range map[string]func(*sandbox){
		"success":       func(s *sandbox) { s.release(); s.allot(args...) },
		"Ctrl-C":        signalled(syscall.SIGINT, 143),
		"hang-up":       signalled(syscall.SIGHUP, 129),
		"closed stdout": func(s *sandbox) { s.startIntoHead(args...).exits(141) },
		"refusal":       func(s *sandbox) { s.start("run", "--local", "--gpu", "1", "true").exits(125) },
		"Ctrl-C in discovery": func(s *sandbox) {
			s.write("slow", "#!/bin/sh\necho $$ > pid; sleep 600")
			run := s.start("run", "--local", "--conf", "spark.worker.resource.gpu.amount=1", "--conf", "spark.worker.resource.gpu.discoveryScript=slow", "true")
			s.awaitPid("pid")
			run.signal(syscall.SIGINT)
			run.exits(130)
			s.await("the script's processes to go", func() bool { return len(processesIn(s.dir)) == 0 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			scenario(s)
			s.assertNothingRuns()
			for _, folder := range []string{"tmp", "home", "claims"} {
				if left := s.list(folder); len(left) > 0 {
					t.Errorf("left in %s: %v", folder, left)
				}
			}
		})
	}
}

func TestKilledLocalClusterTakesItsTasksAlong(t *testing.T) {
	s := newSandbox(t)
	s.start("run", "--local", "--grace", "200ms", "sh", "-c", escapee+"echo ready; "+hold).says("ready").crash()
	s.await("every process to go", func() bool { return len(processesIn(s.dir)) == 0 })
}
