package jobs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/worker/cgroup"
)

// asEachUser runs a test on a cluster of this user's and, if that is root, on one of
// an ordinary user's, who has no cgroups. The sandbox's commands are the test's own.
func asEachUser(t *testing.T, test func(s *harness.Sandbox, run func(args ...string) *harness.Process, held string)) {
	for _, uid := range []int{os.Geteuid(), harness.NobodyID} {
		t.Run(fmt.Sprintf("uid %d", uid), func(t *testing.T) {
			if uid != os.Geteuid() && os.Geteuid() != 0 {
				t.Skip("needs root, to run processes as another user")
			}
			s := harness.New(t)
			run := func(args ...string) *harness.Process {
				if uid != os.Geteuid() {
					return s.AsUnixUser(harness.NobodyID, args...)
				}
				return s.Start(args...)
			}
			s.Check(os.Chmod(filepath.Dir(s.Dir), 0o755))
			s.Check(os.Chown(s.Dir, uid, -1))
			run("up", "--declare", "cpus=4", "--declare", "gpu=1").Exits(0)
			held := "watched"
			if uid == os.Geteuid() && cgroup.Find().LimitsMemory() {
				held = "enforced"
			}
			test(s, run, held)
			run("down").Exits(0)
		})
	}
}

// hoard is shell code that takes so many MiB, and keeps them.
func hoard(mib int) string {
	return fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 2>/dev/null | sleep 600", mib)
}

func TestATaskOverItsMemoryIsKilledAndItsNeighbourSpared(t *testing.T) {
	asEachUser(t, func(s *harness.Sandbox, run func(...string) *harness.Process, held string) {
		// What it reads passes through more memory than it asked for.
		s.Write("file", "")
		s.Check(errors.Join(os.Truncate(s.Path("file"), 120<<20), os.Chmod(s.Path("file"), 0o644)))
		neighbour := run("run", "--cpus", "2", "--memory", "80Mi", "sh", "-c", "echo $$ > pid; cat file > /dev/null; "+hoard(40)+" & "+harness.UntilReleased)
		s.AwaitPid("pid")
		running := s.Measured("1", func(a harness.MeasuredAttempt) bool { return a.Use.PeakMemory >= 40 })
		if running.Outcome != "running" || running.Limits.Memory != held || running.Request.Memory != 80 || running.Request.CPUs != 2 {
			s.Errorf("while it runs: %+v", running)
		}

		// No one process is over, and one has left its session.
		greedy := run("run", "--memory", "100Mi", "sh", "-c", fmt.Sprintf("setsid sh -c '%s' & %[1]s; sleep 600", hoard(70)))
		greedy.Exits(137).Says("ran out of memory").Says("it asked for 100Mi")
		killed := s.Measured("2", harness.HasEnded)
		if killed.Outcome != "failed" || killed.Use.PeakMemory < 100 || !strings.Contains(killed.Note, fmt.Sprintf("its peak was %dMi", killed.Use.PeakMemory)) {
			s.Errorf("got %+v, with %+v", killed, killed.Use)
		}
		s.WantShown("2", `(?s)ran out of memory.*\d+Mi of 100Mi, `+held)

		s.Release()
		neighbour.Exits(0)
		if use := s.Measured("1", harness.HasEnded).Use; use.PeakMemory < 40 || use.PeakMemory > 60 || use.CPUSeconds <= 0 {
			s.Errorf("the neighbour used %+v", use)
		}
	})
}

func TestATaskWithNoMemoryLimitIsStillMeasured(t *testing.T) {
	asEachUser(t, func(s *harness.Sandbox, run func(...string) *harness.Process, _ string) {
		run("run", "dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1").Exits(0)
		s.WantShown("1", ` (19|20|21)\dMi, no limit`)
	})
}

func TestNoProcessOutlivesItsAttempt(t *testing.T) {
	asEachUser(t, func(s *harness.Sandbox, run func(...string) *harness.Process, _ string) {
		for _, ending := range []struct {
			name string
			end  func(attached *harness.Process, supervisor int)
		}{
			{"cancel", func(*harness.Process, int) { run("cancel", "last").Exits(0) }},
			{"interrupt", func(attached *harness.Process, _ int) { attached.Signal(syscall.SIGINT) }},
			{"exit", func(*harness.Process, int) { s.Write("exit.go", "") }},
			{"crash", func(_ *harness.Process, supervisor int) { s.Crash(supervisor) }},
		} {
			name := ending.name
			attached := run("run", "--gpu", "1", "--memory", "100Mi", "--grace", "100ms", "sh", "-c", fmt.Sprintf(`[ $ALLOT_ATTEMPT = 1 ] || exit 0
				(setsid sh -c 'trap "" TERM; echo $$ > %s.child; exec sleep 600' &)
				echo $PPID > %[1]s.supervisor; until [ -e %[1]s.go ]; do sleep 0.05; done`, name))
			child := s.AwaitPid(name + ".child")
			ending.end(attached, s.AwaitPid(name+".supervisor"))
			// The next task on that GPU looks for it. A zombie holds nothing.
			run("run", "--gpu", "1", "sh", "-c", `! grep -qs "^State:.[^ZX]" /proc/$0/status`, strconv.Itoa(child)).Exits(0)
			<-attached.Exited
		}
	})
}

func TestThreadsFollowNamedCPUs(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=8")
	for flags, want := range map[string]string{"": "", "--cpus 1": "1", "--cpus 0.5": "1", "--cpus 3.5": "3", "--cpus 4 --env OMP_NUM_THREADS=9": "9"} {
		s.WantOutput(want+"\n", append(strings.Fields("run "+flags), "sh", "-c", "echo $OMP_NUM_THREADS")...)
	}
}
