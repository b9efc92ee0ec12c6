package harness

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Command returns a command that runs allot in the sandbox, for a test to adjust before [Sandbox.Launch].
func (s *Sandbox) Command(args ...string) *exec.Cmd { return s.Program(s.Binary, args...) }

// Program is command for a program other than allot.
func (s *Sandbox) Program(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = s.Dir, s.Env
	return cmd
}

// Process is a run of allot in the background.
type Process struct {
	*exec.Cmd
	Pid     int
	Sandbox *Sandbox
	name    string // of its files
	Exited  chan struct{}
}

// Start runs allot in the background.
func (s *Sandbox) Start(args ...string) *Process {
	s.Helper()
	return s.Launch(s.Command(args...))
}

// Launch starts cmd, and keeps those of its outputs that have no other place.
func (s *Sandbox) Launch(cmd *exec.Cmd) *Process {
	s.Helper()
	out, err := os.CreateTemp(s.Dir, "output-")
	s.Check(err)
	defer out.Close()
	errOut, err := os.Create(out.Name() + ".err")
	s.Check(err)
	defer errOut.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = out
	}
	if cmd.Stderr == nil {
		cmd.Stderr = errOut
	}
	s.Check(cmd.Start())
	p := &Process{cmd, cmd.Process.Pid, s, filepath.Base(out.Name()), make(chan struct{})}
	go func() { _ = cmd.Wait(); close(p.Exited) }()
	s.Cleanup(func() { _ = cmd.Process.Kill() }) // one that holds a secret hides its environment from KillSandbox
	return p
}

// StartWithInput runs allot in the background, with a stdin.
func (s *Sandbox) StartWithInput(stdin io.Reader, args ...string) *Process {
	s.Helper()
	cmd := s.Command(args...)
	cmd.Stdin = stdin
	return s.Launch(cmd)
}

// StartPiped starts allot with a stdin, and returns its stdout, which it can write only as that is read.
func (s *Sandbox) StartPiped(stdin io.Reader, args ...string) (*Process, *os.File) {
	s.Helper()
	r, w, err := os.Pipe()
	s.Check(err)
	defer w.Close()
	s.Cleanup(func() { _ = r.Close() })
	cmd := s.Command(args...)
	cmd.Stdin, cmd.Stdout = stdin, w
	return s.Launch(cmd), r
}

// Stdout returns what the process has printed on stdout so far.
func (p *Process) Stdout() string { return p.Sandbox.Read(p.name) }

// Stderr returns what the process has printed on stderr so far.
func (p *Process) Stderr() string { return p.Sandbox.Read(p.name + ".err") }

func (p *Process) String() string {
	return fmt.Sprintf("%q\nstdout: %s\nstderr: %s", p.Args[1:], abridge(p.Stdout()), abridge(p.Stderr()))
}

// abridge keeps both ends of a long output, since the cause of a failure is usually printed last.
func abridge(output string) string {
	const end = 4000
	if len(output) <= 2*end {
		return output
	}
	return output[:end] + "\n...\n" + output[len(output)-end:]
}

// Signal sends a signal to the process.
func (p *Process) Signal(sig syscall.Signal) {
	p.Sandbox.Helper()
	p.Sandbox.Check(p.Process.Signal(sig))
}

// Crash kills the process, and waits for its end.
func (p *Process) Crash() {
	p.Sandbox.Helper()
	p.Signal(syscall.SIGKILL)
	p.Exits(-1)
}

// Exits waits for the process, which must exit with code, or -1 for a signal.
func (p *Process) Exits(code int) *Process {
	p.Sandbox.Helper()
	select {
	case <-p.Exited:
	case <-time.After(Patience):
		p.Sandbox.Fatalf("never exited: %s", p)
	}
	if got := p.ProcessState.ExitCode(); got != code {
		p.Sandbox.Fatalf("exit code %d, want %d: %s", got, code, p)
	}
	return p
}

// Says waits until the process has printed text on either stream.
func (p *Process) Says(text string) *Process {
	p.Sandbox.Helper()
	if !Await(func() bool { return strings.Contains(p.Stdout()+p.Stderr(), text) }) {
		p.Sandbox.Fatalf("never said %q: %s", text, p)
	}
	return p
}

// Allot runs a command that must succeed, and returns its stdout.
func (s *Sandbox) Allot(args ...string) string {
	s.Helper()
	return s.Start(args...).Exits(0).Stdout()
}

// AwaitShown runs a command until it prints text.
func (s *Sandbox) AwaitShown(text string, args ...string) {
	s.Helper()
	var shown string
	if !Await(func() bool { shown = s.Allot(args...); return strings.Contains(shown, text) }) {
		s.Fatalf("%q never showed %q:\n%s", args, text, shown)
	}
}
