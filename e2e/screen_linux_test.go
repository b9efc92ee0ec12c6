package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// screen is a run of allot on a pseudo-terminal, as its user sees it.
type screen struct {
	*process
	master, slave *os.File
	modes         unix.Termios // before allot started
	seen          int          // how much of the text has been expected

	mu   sync.Mutex
	text []byte
}

func (s *sandbox) atScreen(args ...string) *screen {
	s.Helper()
	master, slave := s.openTerminal()
	c := &screen{master: master, slave: slave}
	cmd := s.command(args...)
	cmd.Env = append(cmd.Env[:len(cmd.Env):len(cmd.Env)], "TERM=vt220", "PS1=ready> ", "SHELL=/bin/sh")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	c.modes = c.currentModes()
	c.process = s.launch(cmd)
	go io.Copy(c, master) //nolint:errcheck // it ends when the master is closed
	return c
}

// openTerminal returns one of 24 lines, which is closed with the test.
func (s *sandbox) openTerminal() (master, slave *os.File) {
	s.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	s.check(err)
	master = os.NewFile(uintptr(fd), "master")
	s.Cleanup(func() { _ = master.Close() })
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	s.check(err)
	s.check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	s.check(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: terminalWidth}))
	slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	s.check(err)
	s.Cleanup(func() { _ = slave.Close() })
	return master, slave
}

func (c *screen) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = append(c.text, data...)
	return len(data), nil
}

func (c *screen) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(c.text)
}

func (c *screen) press(keys string) *screen {
	c.s.Helper()
	_, err := c.master.WriteString(keys)
	c.s.check(err)
	return c
}

// expect waits for text to appear after what was last expected.
func (c *screen) expect(text string) *screen {
	c.s.Helper()
	if !await(func() bool { return strings.Contains(c.String()[c.seen:], text) }) {
		c.s.Fatalf("never showed %q: %q", text, c.String()[c.seen:])
	}
	c.seen += strings.Index(c.String()[c.seen:], text) + len(text)
	return c
}

// ask types a command at the next prompt, and expects its answer.
func (c *screen) ask(command, answer string) *screen {
	c.s.Helper()
	return c.expect("ready> ").press(command + "\r").expect(answer)
}

func (c *screen) resize(columns, rows uint16) {
	c.s.Helper()
	c.s.check(unix.IoctlSetWinsize(int(c.slave.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
}

func (c *screen) currentModes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(c.slave.Fd()), unix.TCGETS)
	if err != nil {
		return unix.Termios{}
	}
	return *modes
}

func (c *screen) restored() bool { return c.currentModes() == c.modes }

// ends waits for allot to exit with code, and to have restored the terminal.
func (c *screen) ends(code int) {
	c.s.Helper()
	defer func() {
		if c.s.Failed() {
			c.s.Logf("the screen: %q", c.String())
		}
	}()
	c.exits(code)
	if !c.restored() {
		c.s.Errorf("the terminal was left as %+v, not %+v", c.currentModes(), c.modes)
	}
}

// cable passes TCP connections on to a server, until a test cuts them.
type cable struct {
	url string

	mu    sync.Mutex
	conns []net.Conn
}

func (l *listening) cable() *cable {
	l.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	l.check(err)
	c := &cable{url: "https://" + listener.Addr().String()}
	l.Cleanup(func() { _ = listener.Close(); c.cut() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", strings.TrimPrefix(l.url, "https://"))
			if err != nil {
				_ = near.Close()
				continue
			}
			c.mu.Lock()
			c.conns = append(c.conns, near, far)
			c.mu.Unlock()
			go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
			go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
		}
	}()
	return c
}

func (c *cable) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close()
	}
	c.conns = nil
}

// farCluster is a server, a worker and a user, who all meet over TLS.
type farCluster struct {
	*listening
	laptop           *sandbox
	worker           *process
	token, nodeToken string
}

func (s *sandbox) farCluster(file string) *farCluster {
	s.Helper()
	c := &farCluster{listening: s.listening(file)}
	c.token, c.nodeToken = c.newToken("--user", c.self), c.newToken("--worker")
	c.laptop = c.holding(c.token)
	c.joinAgain()
	return c
}

func (c *farCluster) joinAgain() {
	c.Helper()
	c.worker = c.holding(c.nodeToken).start("worker", "--node-name", "n", "--declare", "cpus=8", "--declare", "gpu=1").says("joined")
}

func (c *farCluster) serveAgain() {
	c.Helper()
	c.server = c.startServer("--listen", strings.TrimPrefix(c.url, "https://"), "--config", "server.yaml")
}
