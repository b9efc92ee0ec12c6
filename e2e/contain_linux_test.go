package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/internal/worker/cgroup"
)

// newCgroup makes a cgroup with one setting, which goes with the sandbox.
func (s *sandbox) newCgroup(controller string, settings map[string]string) (dir string) {
	s.Helper()
	above := cgroup.Ancestry(controller)
	if len(above) == 0 || os.Geteuid() != 0 {
		s.Skipf("needs root, and the cgroup controller %s", controller)
	}
	dir, err := os.MkdirTemp(above[0], "e2e-")
	if err != nil {
		s.Skip(err)
	}
	s.check(os.Chmod(dir, 0o755))
	s.Cleanup(func() {
		killSandbox(s.dir)
		s.await("the cgroup to go", func() bool {
			inner, _ := filepath.Glob(filepath.Join(dir, "allot-*"))
			for _, path := range inner {
				_ = os.Remove(path)
			}
			return os.Remove(dir) == nil
		})
	})
	// The two versions name their files differently.
	for file, value := range settings {
		if os.WriteFile(filepath.Join(dir, file), []byte(value), 0) == nil {
			return dir
		}
	}
	s.Skipf("%s lacks the controller %s", dir, controller)
	return ""
}

// onSmallNode runs a test on a cluster within a cgroup that stands for its machine: once
// as root, and once as an ordinary user, who can make no cgroups for tasks.
func onSmallNode(t *testing.T, controller string, limit map[string]string, test func(s *sandbox, run func(...string) *process)) {
	for _, uid := range []uint32{0, nobodyID} {
		t.Run(fmt.Sprintf("uid %d", uid), func(t *testing.T) {
			s := newSandbox(t)
			node := s.newCgroup(controller, limit)
			s.check(os.Chmod(filepath.Dir(s.dir), 0o755))
			s.check(os.Chown(s.dir, int(uid), -1))
			cmd := s.peer("sh", "-c", "until [ -e entered ]; do sleep 0.01; done; exec allot up --declare cpus=4")
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
			up := s.launch(cmd)
			s.check(os.WriteFile(filepath.Join(node, "cgroup.procs"), []byte(strconv.Itoa(up.Process.Pid)), 0))
			s.write("entered", "")
			up.exits(0)
			daemon := s.daemon()
			run := func(args ...string) *process { return s.asUnixUser(uid, args...) }
			test(s, run)
			if !alive(daemon) {
				s.Error("the worker has died")
			}
			run("down").exits(0)
		})
	}
}

func TestATaskThatForksWithoutEndSuffersAlone(t *testing.T) {
	onSmallNode(t, "pids", map[string]string{"pids.max": "300"}, func(s *sandbox, run func(...string) *process) {
		// It stops at 1,023 processes, so that a fault in the test cannot harm the real machine.
		s.write("bomb", "#!/bin/bash\ntrap '' TERM\nif (($# < 9)); then setsid ./bomb $@ x & setsid ./bomb $@ x & fi\nexec sleep 601\n")
		s.check(os.Chmod(s.path("bomb"), 0o755))
		neighbour := run("run", "sh", "-c", "echo $$ > pid; exec sleep 600")
		pid := s.awaitPid("pid")

		bomb := run("run", "./bomb")
		sweep := run("run", "--tasks", "30", "true")
		bomb.exits(137).says("processes and threads")
		for _, command := range processesIn(s.dir) {
			if command == "sleep 601 " {
				s.Fatal("a process of the task has outlived it")
			}
		}
		sweep.exits(0)
		if !alive(pid) {
			s.Errorf("the neighbour was ended: %s", neighbour)
		}
		run("cancel", "--force", "1").exits(0)
		<-neighbour.exited
	})
}

func TestATaskThatFillsMemorySuffersAlone(t *testing.T) {
	limit := map[string]string{"memory.max": "400M", "memory.limit_in_bytes": "400M"}
	onSmallNode(t, "memory", limit, func(s *sandbox, run func(...string) *process) {
		if s.procBytes(1, "../meminfo", "SwapTotal") > 0 {
			s.Skip("needs a machine without swap")
		}
		// The neighbour stays the largest process, which the kernel would choose by itself.
		neighbour := run("run", "--memory", "250Mi", "sh", "-c", "dd if=/dev/zero bs=220M count=1 | { head -c 1 > full; sleep 600; } & wait $!")
		s.await("the neighbour's memory", func() bool { return s.read("full") != "" })
		hog := run("run", "sh", "-c", "echo $$ > pid; "+hoard(60)+" & "+hold+"; exec dd if=/dev/zero of=/dev/null bs=300M count=1")
		pid := s.awaitPid("pid")
		s.await("the worker's choice", func() bool {
			score, _ := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid))
			return string(score) == "1000\n"
		})
		s.release()
		hog.exits(137)
		s.wantShown("2", "ran out of memory")
		if !slices.Contains(slices.Collect(maps.Values(processesIn(s.dir))), "dd if=/dev/zero bs=220M count=1 ") {
			s.Errorf("the neighbour was killed: %s", neighbour)
		}
		run("cancel", "--force", "1").exits(0)
		<-neighbour.exited
	})
}

func TestAWorkerTakesNoMoreThanItsDescriptorsCarry(t *testing.T) {
	s := newSandbox(t)
	s.startServer()
	s.launch(s.peer("sh", "-c", "ulimit -n 72; exec allot worker --node-name n --declare cpus=64"))
	s.await("the node", func() bool { return s.node("n").State == "ready" })
	s.allot("run", "--tasks", "40", "sh", "-c", "echo out; sleep 0.1")
	if attempts := s.show("1").Attempts; slices.ContainsFunc(attempts, func(a shownAttempt) bool { return a.Outcome != "succeeded" }) {
		t.Errorf("got %+v", attempts)
	}
}

func TestNothingOutlivesAKilledWorkerAndSupervisor(t *testing.T) {
	s := newSandbox(t)
	s.startServer()
	worker := s.startWorker("n", "--declare", "cpus=1")
	s.allot("run", "-d", "sh", "-c", `echo $PPID > supervisor; sh -c 'echo $$ > child; exec sleep 600'; true`)
	child := s.awaitPid("child")
	s.measured("1", func(measuredAttempt) bool { return true })
	s.crashWorker("n", worker)
	s.crash(s.awaitPid("supervisor"))
	s.await("the child's end", func() bool { return !alive(child) })
}

// A process that version 1's freezer holds does not heed SIGKILL, like one that waits for a hung driver.
func TestAnUnkillableProcessIsShown(t *testing.T) {
	s := newSandbox(t)
	freezer := s.newCgroup("freezer", map[string]string{"freezer.state": "FROZEN"})
	thaw := func() { s.check(os.WriteFile(filepath.Join(freezer, "freezer.state"), []byte("THAWED"), 0)) }
	t.Cleanup(thaw)
	s.startServer()
	worker := s.startWorker("n", "--declare", "cpus=2", "--declare", "gpu=1")
	s.allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > pid; exec sleep 600")
	pid := strconv.Itoa(s.awaitPid("pid"))
	s.check(os.WriteFile(filepath.Join(freezer, "cgroup.procs"), []byte(pid), 0))
	s.allot("cancel", "--force", "1")
	next := s.start("run", "--gpu", "1", "true")

	text := "process " + pid
	s.awaitShown(text, "nodes")
	s.awaitShown(text, "why", "2")
	s.crashWorker("n", worker)
	s.startWorker("n", "--declare", "cpus=2", "--declare", "gpu=1")
	s.awaitShown(text, "nodes")

	thaw()
	next.exits(0)
	if shown := s.allot("nodes"); strings.Contains(shown, text) {
		t.Errorf("after its end:\n%s", shown)
	}
}
