package e2e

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
)

func TestRacingRunsShareOneServer(t *testing.T) {
	s := newSandbox(t)
	var racers []*process
	for range 6 {
		// With --immediate, a job that came before the worker would fail.
		racers = append(racers, s.start("run", "--immediate", "--cpus", "0.1", "printenv", "ALLOT_JOB"), s.start("up"))
	}
	var output strings.Builder
	for _, racer := range racers {
		output.WriteString(racer.exits(0).stdout())
	}
	if got := sortedLines(output.String()); !slices.Equal(got, strings.Fields("1 2 3 4 5 6")) {
		t.Errorf("jobs: %q", got)
	}
	s.daemon()
	if nodes := query[[]shownNode](s, "nodes"); len(nodes) != 1 {
		t.Errorf("nodes: %+v", nodes)
	}
	s.allot("down")
	s.assertNothingRuns()
}

func TestDaemonKeepsNothingOfItsStarter(t *testing.T) {
	s := newSandbox(t)
	reader, writer, err := os.Pipe()
	s.check(err)
	defer reader.Close()
	up := s.command("up")
	up.Stdout, up.Stderr = writer, writer
	up.ExtraFiles = slices.Repeat([]*os.File{writer}, 6)
	s.launch(up).exits(0)
	s.check(writer.Close())
	s.check(reader.SetReadDeadline(time.Now().Add(patience)))
	if _, err := io.ReadAll(reader); err != nil {
		t.Errorf("the daemon holds its starter's pipe: %v", err)
	}

	pid := s.daemon()
	if session, _ := unix.Getsid(pid); session != pid {
		t.Errorf("process %d is in session %d", pid, session)
	}
	if dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid)); dir != "/" {
		t.Errorf("it is in %s", dir)
	}
}

func TestRunRevivesACrashedClusterAsItWas(t *testing.T) {
	s := newSandbox(t)
	s.write("gpus", `#!/bin/sh
		echo '{"name": "gpu", "addresses": ["x"]}'`)
	s.write("server.yaml", "queues: [{name: lab, capacity: 100%}]")
	s.allot("up", "--config", "server.yaml", "--declare", "cpus=4",
		"--conf", "spark.worker.resource.gpu.amount=1", "--conf", "spark.worker.resource.gpu.discoveryScript=gpus")
	attached := s.start("run", "--queue", "lab", "--gpu", "0.5", "sh", "-c", "echo before; "+hold+"; echo after").says("before")
	s.crash(s.daemon())
	attached.says("started it again")
	s.release()
	if got := attached.exits(0).stdout(); got != "before\nafter\n" {
		t.Errorf("stdout = %q", got)
	}

	s.crash(s.daemon())
	s.start("jobs").exits(1).says("no server is running")
	elsewhere := s.command("run", "--queue", "lab", "--gpu", "1", "printenv", "ALLOT_GPU")
	elsewhere.Dir = "/"
	if got := s.launch(elsewhere).exits(0).stdout(); got != "x\n" {
		t.Errorf("stdout = %q", got)
	}
}

func TestRunWaitsOutADeliberateDown(t *testing.T) {
	s := newSandbox(t)
	s.allot("up")
	run := s.start("run", "--wait-for-nodes", "--gpu", "1", "echo", "ran").says("job 1 waits")
	s.allot("down")
	run.says("lost the server")
	if left := processesIn(s.dir); len(left) != 1 {
		t.Fatalf("only the client should run: %v", left)
	}
	s.allot("up", "--declare", "gpu=1")
	run.exits(0).says("ran")
}

func TestDownEndsTasksThatOutlivedACrash(t *testing.T) {
	s := newSandbox(t)
	s.allot("up", "--declare", "gpu=1")
	s.allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > pid; exec sleep 600")
	s.awaitPid("pid")
	s.crash(s.daemon())
	s.allot("down", "--force")
	s.assertNothingRuns()
	if left := s.list("claims"); len(left) > 0 {
		t.Errorf("claims: %v", left)
	}
}

func TestForcedDownEndsAnAttachedRun(t *testing.T) {
	s := newSandbox(t)
	run := s.start("run", "sh", "-c", `trap "" TERM; echo ready; exec sleep 600`).says("ready")
	s.allot("down", "--force")
	run.exits(137).says("job 1 was cancelled")
	s.assertNothingRuns()
}

func TestHangupReloadsTheServerFile(t *testing.T) {
	for name, start := range map[string]func(*sandbox) int{
		"server": func(s *sandbox) int { return s.startServer("--config", "server.yaml").Process.Pid },
		"up":     func(s *sandbox) int { s.allot("up", "--config", "server.yaml"); return s.daemon() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.write("server.yaml", "queues: [{name: old, capacity: 100%}]")
			pid := start(s)
			s.write("server.yaml", "queues: [{name: new, capacity: 100%}]")
			s.check(syscall.Kill(pid, syscall.SIGHUP))
			s.await("the new queue", func() bool { return s.command("run", "-d", "--queue", "new", "true").Run() == nil })
		})
	}
}

func TestRunStartsNoServerInAServersHome(t *testing.T) {
	s := newSandbox(t)
	server := s.startServer()
	s.start("server").exits(1).says("already running")
	s.start("up").exits(1).says("`allot server` is running")
	server.crash()
	s.start("run", "true").exits(125).says("start it again with `allot server`")
	s.assertNothingRuns()
}
