package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// UntilReleased is shell code that waits until the test has called [Sandbox.Release].
const UntilReleased = `until [ -e released ]; do sleep 0.05; done`

// Sandbox is one test's folder, in which it runs allot with a home of its own.
type Sandbox struct {
	testing.TB
	Dir    string
	Env    []string
	Binary string // the allot that its commands run: [Binary], unless a test sets another
}

// New returns a sandbox whose processes are killed when the test ends. It makes the test parallel.
func New(tb testing.TB) *Sandbox {
	if t, ok := tb.(*testing.T); ok {
		t.Parallel()
	}
	s := &Sandbox{TB: tb, Dir: tb.TempDir(), Binary: Binary}
	s.Check(dependOnSource())
	s.Check(os.Mkdir(s.Path("tmp"), 0o700))
	s.Env = append(Env(s.Dir), "TMPDIR="+s.Path("tmp"), "HOME="+s.Dir)
	tb.Cleanup(func() {
		if log := s.Read("home/allot.log"); tb.Failed() {
			tb.Logf("processes: %v\nallot.log:\n%s", ProcessesIn(s.Dir), log)
		}
		KillSandbox(s.Dir)
	})
	return s
}

// These mark every process that descends from one test, and from this run of all
// tests, so that those that leave the process tree can be found, and no others.
const (
	SandboxVariable = "E2E_SANDBOX"
	RunVariable     = "E2E_RUN"
)

// Env returns the variables that keep a test's allot within dir, and
// hide the machine's own GPUs from it.
func Env(dir string) []string {
	return []string{
		SandboxVariable + "=" + dir,
		RunVariable + "=" + filepath.Dir(Binary),
		"ALLOT_HOME=" + filepath.Join(dir, "home"),
		"ALLOT_CLAIMS_DIR=" + filepath.Join(dir, "claims"),
		"PATH=" + filepath.Dir(Binary) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"CUDA_VISIBLE_DEVICES=",
		"DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + filepath.Join(dir, "no-bus"), // so that no worker changes the machine's logind
		"ALLOT_SYSROOT=" + filepath.Join(dir, "sysroot"),
	}
}

// Check ends the test if there is an error.
func (s *Sandbox) Check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// WithEnv returns the same sandbox, as seen by commands that also have these variables.
func (s *Sandbox) WithEnv(env ...string) *Sandbox {
	return &Sandbox{s.TB, s.Dir, slices.Concat(s.Env, env), s.Binary}
}

// Path returns the absolute path of a file in the sandbox.
func (s *Sandbox) Path(name string) string { return filepath.Join(s.Dir, name) }

// Read returns nothing for a file that is not there yet.
func (s *Sandbox) Read(name string) string {
	text, _ := os.ReadFile(s.Path(name))
	return string(text)
}

// Write creates or replaces a file, which its owner may also execute.
func (s *Sandbox) Write(name, text string) {
	s.Helper()
	s.Check(os.WriteFile(s.Path(name), []byte(text), 0o700))
}

// Release lets the tasks that wait in [UntilReleased] go on.
func (s *Sandbox) Release() { s.Write("released", "") }

// List returns the names in a folder, which need not exist.
func (s *Sandbox) List(name string) (names []string) {
	entries, _ := os.ReadDir(s.Path(name))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Patience bounds every wait for a condition. No passing test waits that long.
const Patience = 90 * time.Second

// Await reports whether condition came to hold.
func Await(condition func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; !condition(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Await ends the test unless condition comes to hold. The message names what it waited for.
func (s *Sandbox) Await(what string, condition func() bool) {
	s.Helper()
	if !Await(condition) {
		s.Fatalf("gave up waiting for %s", what)
	}
}

// AwaitPid returns the number that a task writes to a file.
func (s *Sandbox) AwaitPid(name string) (pid int) {
	s.Helper()
	s.Await("a pid in "+name, func() bool {
		pid, _ = strconv.Atoi(strings.TrimSpace(s.Read(name)))
		return pid != 0
	})
	return pid
}

// Daemon returns the pid of the one process that `allot up` has left.
func (s *Sandbox) Daemon() int {
	s.Helper()
	var pids []int
	// A child looks like its parent until it has called exec.
	s.Await("exactly one daemon", func() bool {
		pids = nil
		for pid, command := range ProcessesIn(s.Dir) {
			if strings.HasSuffix(command, "allot daemon ") {
				pids = append(pids, pid)
			}
		}
		return len(pids) == 1
	})
	return pids[0]
}

// Crash kills a process of the sandbox.
func (s *Sandbox) Crash(pid int) {
	s.Helper()
	s.Check(syscall.Kill(pid, syscall.SIGKILL))
	s.Await("a killed process to go", func() bool { return !Alive(pid) })
}

// AssertNothingRuns checks that no process of the sandbox is left.
func (s *Sandbox) AssertNothingRuns() {
	s.Helper()
	if left := ProcessesIn(s.Dir); len(left) > 0 {
		s.Errorf("still running: %v", left)
	}
}

// SortedLines returns the lines of text in order, without their newlines.
func SortedLines(text string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\n"))
}

// WantOutput runs a command that must succeed and print exactly want.
func (s *Sandbox) WantOutput(want string, args ...string) {
	s.Helper()
	if diff := cmp.Diff(want, s.Allot(args...)); diff != "" {
		s.Errorf("%q (-want +got):\n%s", args, diff)
	}
}

// Refuses runs a command that must fail, and say why.
func (s *Sandbox) Refuses(code int, why string, args ...string) {
	s.Helper()
	if p := s.Start(args...).Exits(code); !strings.Contains(p.Stderr(), why) {
		s.Errorf("want %q: %s", why, p)
	}
}

// Timed runs a command that must succeed, and returns how long it took.
func (s *Sandbox) Timed(cmd *exec.Cmd) time.Duration {
	start := time.Now()
	if output, err := cmd.CombinedOutput(); err != nil {
		s.Fatalf("%q: %v\n%s", cmd.Args, err, output)
	}
	return time.Since(start)
}
