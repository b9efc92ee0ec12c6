package jobs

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

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/worker/cgroup"
)

// newCgroup makes a cgroup with one setting, which goes with the sandbox.
func newCgroup(s *harness.Sandbox, controller string, settings map[string]string) (dir string) {
	s.Helper()
	above := cgroup.Ancestry(controller)
	if len(above) == 0 || os.Geteuid() != 0 {
		s.Skipf("needs root, and the cgroup controller %s", controller)
	}
	dir, err := os.MkdirTemp(above[0], "e2e-")
	if err != nil {
		s.Skip(err)
	}
	s.Check(os.Chmod(dir, 0o755))
	s.Cleanup(func() {
		harness.KillSandbox(s.Dir)
		s.Await("the cgroup to go", func() bool {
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
func onSmallNode(t *testing.T, controller string, limit map[string]string, test func(s *harness.Sandbox, run func(...string) *harness.Process)) {
	for _, uid := range []uint32{0, harness.NobodyID} {
		t.Run(fmt.Sprintf("uid %d", uid), func(t *testing.T) {
			s := harness.New(t)
			node := newCgroup(s, controller, limit)
			s.Check(os.Chmod(filepath.Dir(s.Dir), 0o755))
			s.Check(os.Chown(s.Dir, int(uid), -1))
			cmd := s.Program("sh", "-c", "until [ -e entered ]; do sleep 0.01; done; exec allot up --declare cpus=4")
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
			up := s.Launch(cmd)
			s.Check(os.WriteFile(filepath.Join(node, "cgroup.procs"), []byte(strconv.Itoa(up.Pid)), 0))
			s.Write("entered", "")
			up.Exits(0)
			daemon := s.Daemon()
			run := func(args ...string) *harness.Process { return s.AsUnixUser(uid, args...) }
			test(s, run)
			if !harness.Alive(daemon) {
				s.Error("the worker has died")
			}
			run("down").Exits(0)
		})
	}
}

func TestATaskThatForksWithoutEndSuffersAlone(t *testing.T) {
	onSmallNode(t, "pids", map[string]string{"pids.max": "300"}, func(s *harness.Sandbox, run func(...string) *harness.Process) {
		// It stops at 1,023 processes, so that a fault in the test cannot harm the real machine.
		s.Write("bomb", "#!/bin/bash\ntrap '' TERM\nif (($# < 9)); then setsid ./bomb $@ x & setsid ./bomb $@ x & fi\nexec sleep 601\n")
		s.Check(os.Chmod(s.Path("bomb"), 0o755))
		neighbour := run("run", "sh", "-c", "echo $$ > pid; exec sleep 600")
		pid := s.AwaitPid("pid")

		bomb := run("run", "./bomb")
		sweep := run("run", "--tasks", "30", "true")
		bomb.Exits(137).Says("processes and threads")
		for _, command := range harness.ProcessesIn(s.Dir) {
			if command == "sleep 601 " {
				s.Fatal("a process of the task has outlived it")
			}
		}
		sweep.Exits(0)
		if !harness.Alive(pid) {
			s.Errorf("the neighbour was ended: %s", neighbour)
		}
		run("cancel", "--force", "1").Exits(0)
		<-neighbour.Exited
	})
}

func TestATaskThatFillsMemorySuffersAlone(t *testing.T) {
	limit := map[string]string{"memory.max": "400M", "memory.limit_in_bytes": "400M"}
	onSmallNode(t, "memory", limit, func(s *harness.Sandbox, run func(...string) *harness.Process) {
		if s.ProcBytes(1, "../meminfo", "SwapTotal") > 0 {
			s.Skip("needs a machine without swap")
		}
		// The neighbour stays the largest process, which the kernel would choose by itself.
		neighbour := run("run", "--memory", "250Mi", "sh", "-c", "dd if=/dev/zero bs=220M count=1 | { head -c 1 > full; sleep 600; } & wait $!")
		s.Await("the neighbour's memory", func() bool { return s.Read("full") != "" })
		hog := run("run", "sh", "-c", "echo $$ > pid; "+hoard(60)+" & "+harness.UntilReleased+"; exec dd if=/dev/zero of=/dev/null bs=300M count=1")
		pid := s.AwaitPid("pid")
		s.Await("the worker's choice", func() bool {
			score, _ := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid))
			return string(score) == "1000\n"
		})
		s.Release()
		hog.Exits(137)
		s.WantShown("2", "ran out of memory")
		if !slices.Contains(slices.Collect(maps.Values(harness.ProcessesIn(s.Dir))), "dd if=/dev/zero bs=220M count=1 ") {
			s.Errorf("the neighbour was killed: %s", neighbour)
		}
		run("cancel", "--force", "1").Exits(0)
		<-neighbour.Exited
	})
}

func TestAWorkerTakesNoMoreThanItsDescriptorsCarry(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.Launch(s.Program("sh", "-c", "ulimit -n 72; exec allot worker --node-name n --declare cpus=64"))
	s.Await("the node", func() bool { return s.Node("n").State == "ready" })
	s.Allot("run", "--tasks", "40", "sh", "-c", "echo out; sleep 0.1")
	if attempts := s.Show("1").Attempts; slices.ContainsFunc(attempts, func(a harness.Attempt) bool { return a.Outcome != "succeeded" }) {
		t.Errorf("got %+v", attempts)
	}
}

func TestNothingOutlivesAKilledWorkerAndSupervisor(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	worker := s.StartWorker("n", "--declare", "cpus=1")
	s.Allot("run", "-d", "sh", "-c", `echo $PPID > supervisor; sh -c 'echo $$ > child; exec sleep 600'; true`)
	child := s.AwaitPid("child")
	s.Measured("1", func(harness.MeasuredAttempt) bool { return true })
	s.CrashWorker("n", worker)
	s.Crash(s.AwaitPid("supervisor"))
	s.Await("the child's end", func() bool { return !harness.Alive(child) })
}

// A process that version 1's freezer holds does not heed SIGKILL, like one that waits for a hung driver.
func TestAnUnkillableProcessIsShown(t *testing.T) {
	s := harness.New(t)
	freezer := newCgroup(s, "freezer", map[string]string{"freezer.state": "FROZEN"})
	thaw := func() { s.Check(os.WriteFile(filepath.Join(freezer, "freezer.state"), []byte("THAWED"), 0)) }
	t.Cleanup(thaw)
	s.StartServer()
	worker := s.StartWorker("n", "--declare", "cpus=2", "--declare", "gpu=1")
	s.Allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > pid; exec sleep 600")
	pid := strconv.Itoa(s.AwaitPid("pid"))
	s.Check(os.WriteFile(filepath.Join(freezer, "cgroup.procs"), []byte(pid), 0))
	s.Allot("cancel", "--force", "1")
	next := s.Start("run", "--gpu", "1", "true")

	text := "process " + pid
	s.AwaitShown(text, "nodes")
	s.AwaitShown(text, "why", "2")
	s.CrashWorker("n", worker)
	s.StartWorker("n", "--declare", "cpus=2", "--declare", "gpu=1")
	s.AwaitShown(text, "nodes")

	thaw()
	next.Exits(0)
	if shown := s.Allot("nodes"); strings.Contains(shown, text) {
		t.Errorf("after its end:\n%s", shown)
	}
}
