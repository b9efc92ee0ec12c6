package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/internal/worker/cgroup"
)

// measuredAttempt is the documented JSON of an attempt's use.
type measuredAttempt struct {
	Outcome, Note, Warning string
	Devices                map[string]map[string]float64
	Request, Use           *struct {
		CPUs, GPU     float64
		Memory        int     `json:"memory_mib"`
		GPUMemory     int     `json:"gpu_memory_mib"`
		CPUSeconds    float64 `json:"cpu_s"`
		PeakMemory    int     `json:"peak_memory_mib"`
		PeakGPUMemory int     `json:"peak_gpu_memory_mib"`
		GPUPercent    *int    `json:"gpu_percent"`
	}
	Limits struct{ CPUs, Memory, GPU string }
}

// measured returns a job's first attempt, once it meets a condition.
func (s *sandbox) measured(job string, condition func(measuredAttempt) bool) (a measuredAttempt) {
	s.Helper()
	if !await(func() bool {
		attempts := query[struct{ Attempts []measuredAttempt }](s, "show", job).Attempts
		if len(attempts) > 0 {
			a = attempts[0]
		}
		return a.Use != nil && condition(a)
	}) {
		s.Fatalf("job %s stays as it is:\n%s", job, s.allot("show", job))
	}
	return a
}

func hasEnded(a measuredAttempt) bool { return a.Outcome != "running" }

func (s *sandbox) wantShown(job, pattern string) {
	s.Helper()
	if shown := s.allot("show", job); !regexp.MustCompile(pattern).MatchString(shown) {
		s.Errorf("no %q in:\n%s", pattern, shown)
	}
}

// asEachUser runs a test on a cluster of this user's and, if that is root, on one of
// an ordinary user's, who has no cgroups. The sandbox's commands are the test's own.
func asEachUser(t *testing.T, test func(s *sandbox, run func(args ...string) *process, held string)) {
	for _, uid := range []int{os.Geteuid(), nobodyID} {
		t.Run(fmt.Sprintf("uid %d", uid), func(t *testing.T) {
			if uid != os.Geteuid() && os.Geteuid() != 0 {
				t.Skip("needs root, to run processes as another user")
			}
			s := newSandbox(t)
			run := func(args ...string) *process {
				if uid != os.Geteuid() {
					return s.asUnixUser(nobodyID, args...)
				}
				return s.start(args...)
			}
			s.check(os.Chmod(filepath.Dir(s.dir), 0o755))
			s.check(os.Chown(s.dir, uid, -1))
			run("up", "--declare", "cpus=4", "--declare", "gpu=1").exits(0)
			held := "watched"
			if uid == os.Geteuid() && cgroup.Find().LimitsMemory() {
				held = "enforced"
			}
			test(s, run, held)
			run("down").exits(0)
		})
	}
}

// hoard is shell code that takes so many MiB, and keeps them.
func hoard(mib int) string {
	return fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 2>/dev/null | sleep 600", mib)
}

func TestMemoryLimit(t *testing.T) {
	asEachUser(t, func(s *sandbox, run func(...string) *process, held string) {
		// What it reads passes through more memory than it asked for.
		s.write("file", "")
		s.check(errors.Join(os.Truncate(s.path("file"), 120<<20), os.Chmod(s.path("file"), 0o644)))
		neighbour := run("run", "--cpus", "2", "--memory", "80Mi", "sh", "-c", "echo $$ > pid; cat file > /dev/null; "+hoard(40)+" & "+hold)
		s.awaitPid("pid")
		running := s.measured("1", func(a measuredAttempt) bool { return a.Use.PeakMemory >= 40 })
		if running.Outcome != "running" || running.Limits.Memory != held || running.Request.Memory != 80 || running.Request.CPUs != 2 {
			s.Errorf("while it runs: %+v", running)
		}

		// No one process is over, and one has left its session.
		greedy := run("run", "--memory", "100Mi", "sh", "-c", fmt.Sprintf("setsid sh -c '%s' & %[1]s; sleep 600", hoard(70)))
		greedy.exits(137).says("ran out of memory").says("it asked for 100Mi")
		killed := s.measured("2", hasEnded)
		if killed.Outcome != "failed" || killed.Use.PeakMemory < 100 || !strings.Contains(killed.Note, fmt.Sprintf("its peak was %dMi", killed.Use.PeakMemory)) {
			s.Errorf("got %+v, with %+v", killed, killed.Use)
		}
		s.wantShown("2", `(?s)ran out of memory.*\d+Mi of 100Mi, `+held)

		s.release()
		neighbour.exits(0)
		if use := s.measured("1", hasEnded).Use; use.PeakMemory < 40 || use.PeakMemory > 60 || use.CPUSeconds <= 0 {
			s.Errorf("the neighbour used %+v", use)
		}
		run("run", "dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1").exits(0)
		s.wantShown("3", ` (19|20|21)\dMi, no limit`)
	})
}

func TestNoProcessOutlivesItsAttempt(t *testing.T) {
	asEachUser(t, func(s *sandbox, run func(...string) *process, _ string) {
		for _, ending := range []struct {
			name string
			end  func(attached *process, supervisor int)
		}{
			{"cancel", func(*process, int) { run("cancel", "last").exits(0) }},
			{"interrupt", func(attached *process, _ int) { attached.signal(syscall.SIGINT) }},
			{"exit", func(*process, int) { s.write("exit.go", "") }},
			{"crash", func(_ *process, supervisor int) { s.crash(supervisor) }},
		} {
			name := ending.name
			attached := run("run", "--gpu", "1", "--memory", "100Mi", "--grace", "100ms", "sh", "-c", fmt.Sprintf(`[ $ALLOT_ATTEMPT = 1 ] || exit 0
				(setsid sh -c 'trap "" TERM; echo $$ > %s.child; exec sleep 600' &)
				echo $PPID > %[1]s.supervisor; until [ -e %[1]s.go ]; do sleep 0.05; done`, name))
			child := s.awaitPid(name + ".child")
			ending.end(attached, s.awaitPid(name+".supervisor"))
			// The next task on that GPU looks for it. A zombie holds nothing.
			run("run", "--gpu", "1", "sh", "-c", `! grep -qs "^State:.[^ZX]" /proc/$0/status`, strconv.Itoa(child)).exits(0)
			<-attached.exited
		}
	})
}

func TestThreadsFollowNamedCPUs(t *testing.T) {
	s := newSandbox(t)
	s.allot("up", "--declare", "cpus=8")
	for flags, want := range map[string]string{"": "", "--cpus 1": "1", "--cpus 0.5": "1", "--cpus 3.5": "3", "--cpus 4 --env OMP_NUM_THREADS=9": "9"} {
		s.wantOutput(want+"\n", append(strings.Fields("run "+flags), "sh", "-c", "echo $OMP_NUM_THREADS")...)
	}
}
