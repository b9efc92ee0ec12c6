package harness

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const terminalWidth = 60

// Screen is a run of allot on a pseudo-terminal, as its user sees it.
type Screen struct {
	*Process
	Master, slave *os.File
	modes         unix.Termios // before allot started
	seen          int          // how much of the text has been expected

	mu   sync.Mutex
	text []byte
}

// StartOnScreen runs allot on a pseudo-terminal of its own.
func (s *Sandbox) StartOnScreen(args ...string) *Screen {
	s.Helper()
	return s.LaunchOnScreen(s.Command(args...))
}

// LaunchOnScreen is StartOnScreen for any command.
func (s *Sandbox) LaunchOnScreen(cmd *exec.Cmd) *Screen {
	s.Helper()
	master, slave := s.openTerminal()
	c := &Screen{Master: master, slave: slave}
	cmd.Env = append(cmd.Env[:len(cmd.Env):len(cmd.Env)], "TERM=vt220", "PS1=ready> ", "SHELL=/bin/sh")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	c.modes = c.currentModes()
	c.Process = s.Launch(cmd)
	go io.Copy(c, master) //nolint:errcheck // it ends when the master is closed
	return c
}

// openTerminal returns one of 24 lines, which is closed with the test.
func (s *Sandbox) openTerminal() (master, slave *os.File) {
	s.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	s.Check(err)
	master = os.NewFile(uintptr(fd), "master")
	s.Cleanup(func() { _ = master.Close() })
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	s.Check(err)
	s.Check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	s.Check(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: terminalWidth}))
	slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	s.Check(err)
	s.Cleanup(func() { _ = slave.Close() })
	return master, slave
}

func (c *Screen) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = append(c.text, data...)
	return len(data), nil
}

func (c *Screen) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(c.text)
}

// Press types keys.
func (c *Screen) Press(keys string) *Screen {
	c.Sandbox.Helper()
	_, err := c.Master.WriteString(keys)
	c.Sandbox.Check(err)
	return c
}

// Expect waits for text to appear after what was last expected.
func (c *Screen) Expect(text string) *Screen {
	c.Sandbox.Helper()
	if !Await(func() bool { return strings.Contains(c.String()[c.seen:], text) }) {
		c.Sandbox.Fatalf("never showed %q: %q", text, c.String()[c.seen:])
	}
	c.seen += strings.Index(c.String()[c.seen:], text) + len(text)
	return c
}

// Ask types a command at the next prompt, and expects its answer.
func (c *Screen) Ask(command, answer string) *Screen {
	c.Sandbox.Helper()
	return c.Expect("ready> ").Press(command + "\r").Expect(answer)
}

// Resize changes the size of the terminal.
func (c *Screen) Resize(columns, rows uint16) {
	c.Sandbox.Helper()
	c.Sandbox.Check(unix.IoctlSetWinsize(int(c.slave.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
}

func (c *Screen) currentModes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(c.slave.Fd()), unix.TCGETS)
	if err != nil {
		return unix.Termios{}
	}
	return *modes
}

// Restored reports whether the terminal's modes are as they were before allot started.
func (c *Screen) Restored() bool { return c.currentModes() == c.modes }

// Ends waits for allot to exit with code, and to have restored the terminal.
func (c *Screen) Ends(code int) {
	c.Sandbox.Helper()
	defer func() {
		if c.Sandbox.Failed() {
			c.Sandbox.Logf("the screen: %q", c.String())
		}
	}()
	c.Exits(code)
	if !c.Restored() {
		c.Sandbox.Errorf("the terminal was left as %+v, not %+v", c.currentModes(), c.modes)
	}
}

// StartOnTerminal starts allot on a terminal of its own. All that the terminal is
// sent goes to the file "screen"; drained is closed once that is complete.
func (s *Sandbox) StartOnTerminal(args ...string) (run *Process, keyboard io.Writer, drained <-chan struct{}) {
	master, terminal := s.openTerminal()
	defer terminal.Close()
	screen, err := os.Create(s.Path("screen"))
	s.Check(err)

	cmd := s.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	run = s.Launch(cmd)
	done := make(chan struct{})
	go func() {
		_, _ = io.Copy(screen, master) // it ends with EIO when allot exits
		_ = screen.Close()
		close(done)
	}()
	return run, master, done
}
