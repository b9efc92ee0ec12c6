package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// hold is shell code that waits until the test has called release.
const hold = `until [ -e released ]; do sleep 0.05; done`

// sandbox is one test's folder, in which it runs allot with a home of its own.
type sandbox struct {
	testing.TB
	dir string
	env []string
}

func newSandbox(tb testing.TB) *sandbox {
	if t, ok := tb.(*testing.T); ok {
		t.Parallel()
	}
	s := &sandbox{TB: tb, dir: tb.TempDir()}
	s.check(os.Mkdir(s.path("tmp"), 0o700))
	s.env = append(sandboxEnv(s.dir), "TMPDIR="+s.path("tmp"), "HOME="+s.dir)
	tb.Cleanup(func() {
		if log := s.read("home/allot.log"); tb.Failed() {
			tb.Logf("processes: %v\nallot.log:\n%s", processesIn(s.dir), log)
		}
		killSandbox(s.dir)
	})
	return s
}

func (s *sandbox) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *sandbox) path(name string) string { return filepath.Join(s.dir, name) }

// read returns nothing for a file that is not there yet.
func (s *sandbox) read(name string) string {
	text, _ := os.ReadFile(s.path(name))
	return string(text)
}

func (s *sandbox) write(name, text string) {
	s.Helper()
	s.check(os.WriteFile(s.path(name), []byte(text), 0o700))
}

func (s *sandbox) release() { s.write("released", "") }

// list returns the names in a folder, which need not exist.
func (s *sandbox) list(name string) (names []string) {
	entries, _ := os.ReadDir(s.path(name))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (s *sandbox) await(what string, condition func() bool) {
	s.Helper()
	if !await(condition) {
		s.Fatalf("gave up waiting for %s", what)
	}
}

// awaitPid returns the number that a task writes to a file.
func (s *sandbox) awaitPid(name string) (pid int) {
	s.Helper()
	s.await("a pid in "+name, func() bool {
		pid, _ = strconv.Atoi(strings.TrimSpace(s.read(name)))
		return pid != 0
	})
	return pid
}

// daemon returns the pid of the one process that `allot up` has left.
func (s *sandbox) daemon() int {
	s.Helper()
	var pids []int
	// A child looks like its parent until it has called exec.
	s.await("exactly one daemon", func() bool {
		pids = nil
		for pid, command := range processesIn(s.dir) {
			if strings.HasSuffix(command, "allot daemon ") {
				pids = append(pids, pid)
			}
		}
		return len(pids) == 1
	})
	return pids[0]
}

// crash kills a process of the sandbox.
func (s *sandbox) crash(pid int) {
	s.Helper()
	s.check(syscall.Kill(pid, syscall.SIGKILL))
	s.await("a killed process to go", func() bool { return !alive(pid) })
}

func (s *sandbox) assertNothingRuns() {
	s.Helper()
	if left := processesIn(s.dir); len(left) > 0 {
		s.Errorf("still running: %v", left)
	}
}

func (s *sandbox) command(args ...string) *exec.Cmd { return s.peer(binary, args...) }

// peer is command for a program other than allot.
func (s *sandbox) peer(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

// process is a run of allot in the background.
type process struct {
	*exec.Cmd
	s      *sandbox
	name   string // of its files
	exited chan struct{}
}

func (s *sandbox) start(args ...string) *process {
	s.Helper()
	return s.launch(s.command(args...))
}

// launch starts cmd, and keeps those of its outputs that have no other place.
func (s *sandbox) launch(cmd *exec.Cmd) *process {
	s.Helper()
	out, err := os.CreateTemp(s.dir, "output-")
	s.check(err)
	defer out.Close()
	errOut, err := os.Create(out.Name() + ".err")
	s.check(err)
	defer errOut.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = out
	}
	if cmd.Stderr == nil {
		cmd.Stderr = errOut
	}
	s.check(cmd.Start())
	p := &process{cmd, s, filepath.Base(out.Name()), make(chan struct{})}
	go func() { _ = cmd.Wait(); close(p.exited) }()
	s.Cleanup(func() { _ = cmd.Process.Kill() }) // one that holds a secret hides its environment from killSandbox
	return p
}

func (p *process) stdout() string { return p.s.read(p.name) }
func (p *process) stderr() string { return p.s.read(p.name + ".err") }

func (p *process) String() string {
	return fmt.Sprintf("%q\nstdout: %.4000s\nstderr: %.4000s", p.Args[1:], p.stdout(), p.stderr())
}

func (p *process) signal(sig syscall.Signal) {
	p.s.Helper()
	p.s.check(p.Process.Signal(sig))
}

func (p *process) crash() {
	p.s.Helper()
	p.signal(syscall.SIGKILL)
	p.exits(-1)
}

// exits waits for the process, which must exit with code, or -1 for a signal.
func (p *process) exits(code int) *process {
	p.s.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.s.Fatalf("never exited: %s", p)
	}
	if got := p.ProcessState.ExitCode(); got != code {
		p.s.Fatalf("exit code %d, want %d: %s", got, code, p)
	}
	return p
}

// says waits until the process has printed text on either stream.
func (p *process) says(text string) *process {
	p.s.Helper()
	if !await(func() bool { return strings.Contains(p.stdout()+p.stderr(), text) }) {
		p.s.Fatalf("never said %q: %s", text, p)
	}
	return p
}

// allot runs a command that must succeed, and returns its stdout.
func (s *sandbox) allot(args ...string) string {
	s.Helper()
	return s.start(args...).exits(0).stdout()
}

// awaitShown runs a command until it prints text.
func (s *sandbox) awaitShown(text string, args ...string) {
	s.Helper()
	var shown string
	if !await(func() bool { shown = s.allot(args...); return strings.Contains(shown, text) }) {
		s.Fatalf("%q never showed %q:\n%s", args, text, shown)
	}
}

// The documented shapes of JSON, as a script would read them.
type (
	shownJob struct {
		ID       int
		State    string
		Counts   struct{ Waiting, Running, Succeeded, Failed, Cancelled int }
		Attempts []shownAttempt
	}
	shownAttempt struct {
		Task, Attempt int
		Node, Outcome string
		Devices       map[string]map[string]float64
		ExitCode      *int `json:"exit_code"`
	}
	shownNode struct {
		Name, State string
		Devices     map[string][]struct {
			Address string
			Free    float64
		}
	}
)

func query[T any](s *sandbox, args ...string) (result T) {
	s.Helper()
	s.check(json.Unmarshal([]byte(s.allot(append(args, "--json")...)), &result))
	return result
}

func (s *sandbox) show(job string) shownJob {
	s.Helper()
	return query[shownJob](s, "show", job)
}

// startServer returns once a server in the foreground answers.
func (s *sandbox) startServer(flags ...string) *process {
	s.Helper()
	server := s.start(append([]string{"server"}, flags...)...)
	if !await(func() bool { return s.command("nodes").Run() == nil }) {
		s.Fatalf("never answered: %s", server)
	}
	return server
}

// startWorker returns once the worker's node is ready.
func (s *sandbox) startWorker(name string, flags ...string) *process {
	s.Helper()
	worker := s.start(append([]string{"worker", "--node-name", name}, flags...)...)
	if !await(func() bool { return s.node(name).State == "ready" }) {
		s.Fatalf("never joined: %s", worker)
	}
	return worker
}

// crashWorker returns once the server has noticed.
func (s *sandbox) crashWorker(name string, worker *process) {
	s.Helper()
	worker.crash()
	s.await("the server to miss "+name, func() bool { return s.node(name).State != "ready" })
}

func (s *sandbox) node(name string) shownNode {
	s.Helper()
	nodes := query[[]shownNode](s, "nodes")
	if i := slices.IndexFunc(nodes, func(n shownNode) bool { return n.Name == name }); i >= 0 {
		return nodes[i]
	}
	return shownNode{}
}

func sortedLines(text string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\n"))
}
