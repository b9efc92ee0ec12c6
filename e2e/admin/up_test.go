package admin

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/e2e/harness"
)

func TestRacingRunsShareOneServer(t *testing.T) {
	s := harness.New(t)
	var racers []*harness.Process
	for range 6 {
		// With --immediate, a job that came before the worker would fail.
		racers = append(racers, s.Start("run", "--immediate", "--cpus", "0.1", "printenv", "ALLOT_JOB"), s.Start("up"))
	}
	var output strings.Builder
	for _, racer := range racers {
		output.WriteString(racer.Exits(0).Stdout())
	}
	if got := harness.SortedLines(output.String()); !slices.Equal(got, strings.Fields("1 2 3 4 5 6")) {
		t.Errorf("jobs: %q", got)
	}
	s.Daemon()
	if nodes := harness.Query[[]harness.Node](s, "nodes"); len(nodes) != 1 {
		t.Errorf("nodes: %+v", nodes)
	}
	s.Allot("down")
	s.AssertNothingRuns()
}

func TestDaemonKeepsNothingOfItsStarter(t *testing.T) {
	s := harness.New(t)
	reader, writer, err := os.Pipe()
	s.Check(err)
	defer reader.Close()
	up := s.Command("up")
	up.Stdout, up.Stderr = writer, writer
	up.ExtraFiles = slices.Repeat([]*os.File{writer}, 6)
	s.Launch(up).Exits(0)
	s.Check(writer.Close())
	s.Check(reader.SetReadDeadline(time.Now().Add(harness.Patience)))
	if _, err := io.ReadAll(reader); err != nil {
		t.Errorf("the daemon holds its starter's pipe: %v", err)
	}

	pid := s.Daemon()
	if session, _ := unix.Getsid(pid); session != pid {
		t.Errorf("process %d is in session %d", pid, session)
	}
	if dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid)); dir != "/" {
		t.Errorf("it is in %s", dir)
	}
}

func TestRunRevivesACrashedClusterAsItWas(t *testing.T) {
	s := harness.New(t)
	s.Write("gpus", `#!/bin/sh
		echo '{"name": "gpu", "addresses": ["x"]}'`)
	s.Write("server.yaml", "queues: [{name: lab, capacity: 100%}]")
	s.Allot("up", "--config", "server.yaml", "--declare", "cpus=4",
		"--conf", "spark.worker.resource.gpu.amount=1", "--conf", "spark.worker.resource.gpu.discoveryScript=gpus")
	attached := s.Start("run", "--queue", "lab", "--gpu", "0.5", "sh", "-c", "echo before; "+harness.UntilReleased+"; echo after").Says("before")
	s.Crash(s.Daemon())
	attached.Says("started it again")
	s.Release()
	if got := attached.Exits(0).Stdout(); got != "before\nafter\n" {
		t.Errorf("stdout = %q", got)
	}

	s.Crash(s.Daemon())
	s.Start("jobs").Exits(1).Says("no server is running")
	elsewhere := s.Command("run", "--queue", "lab", "--gpu", "1", "printenv", "ALLOT_GPU")
	elsewhere.Dir = "/"
	if got := s.Launch(elsewhere).Exits(0).Stdout(); got != "x\n" {
		t.Errorf("stdout = %q", got)
	}
}

func TestRunWaitsOutADeliberateDown(t *testing.T) {
	s := harness.New(t)
	s.Allot("up")
	run := s.Start("run", "--wait-for-nodes", "--gpu", "1", "echo", "ran").Says("job 1 waits")
	s.Allot("down")
	run.Says("lost the server")
	if left := harness.ProcessesIn(s.Dir); len(left) != 1 {
		t.Fatalf("only the client should run: %v", left)
	}
	s.Allot("up", "--declare", "gpu=1")
	run.Exits(0).Says("ran")
}

func TestDownEndsTasksThatOutlivedACrash(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "gpu=1")
	s.Allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > pid; exec sleep 600")
	s.AwaitPid("pid")
	s.Crash(s.Daemon())
	s.Allot("down", "--force")
	s.AssertNothingRuns()
	if left := s.List("claims"); len(left) > 0 {
		t.Errorf("claims: %v", left)
	}
}

func TestForcedDownEndsAnAttachedRun(t *testing.T) {
	// After so much output, the client reads from the task's stream and no longer watches the job.
	const task = `trap "" TERM; seq 500000; echo ready; exec sleep 600`
	for name, command := range map[string][]string{"piped": {"run"}, "interactive": {"run", "-i"}} {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t)
			run := s.Start(append(command, "sh", "-c", task)...).Says("ready")
			s.Allot("down", "--force")
			run.Exits(137).Says("job 1 was cancelled")
			s.AssertNothingRuns()
		})
	}
}

func TestHangupReloadsTheServerFile(t *testing.T) {
	for name, start := range map[string]func(*harness.Sandbox) int{
		"server": func(s *harness.Sandbox) int { return s.StartServer("--config", "server.yaml").Pid },
		"up":     func(s *harness.Sandbox) int { s.Allot("up", "--config", "server.yaml"); return s.Daemon() },
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t)
			s.Write("server.yaml", "queues: [{name: old, capacity: 100%}]")
			pid := start(s)
			s.Write("server.yaml", "queues: [{name: new, capacity: 100%}]")
			s.Check(syscall.Kill(pid, syscall.SIGHUP))
			s.Await("the new queue", func() bool { return s.Command("run", "-d", "--queue", "new", "true").Run() == nil })
		})
	}
}

func TestRunStartsNoServerInAServersHome(t *testing.T) {
	s := harness.New(t)
	server := s.StartServer()
	s.Start("server").Exits(1).Says("already running")
	s.Start("up").Exits(1).Says("`allot server` is running")
	server.Crash()
	s.Start("run", "true").Exits(125).Says("start it again with `allot server`")
	s.AssertNothingRuns()
}
