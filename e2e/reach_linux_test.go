package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func TestExecIsBesideTheTaskAndEndsWithIt(t *testing.T) {
	c := newSandbox(t).farCluster("detached_limit: 2s")
	const describe = `id; pwd; umask; env | grep -v '^_=' | sort; cat /proc/self/cgroup /proc/self/limits`
	c.laptop.allot("run", "-d", "--tasks", "2", "--gpu", "0.5", "--memory", "200Mi", "--cwd", "tmp", "--env", "MINE={index}", "sh", "-c", "("+describe+") > ../draft$MINE; mv ../draft$MINE ../task$MINE; cd ..; "+hold)
	c.await("the tasks", func() bool { return c.read("task0") != "" && c.read("task1") != "" })
	if beside := c.laptop.allot("exec", "1.1", "--", "sh", "-c", describe); beside != c.read("task1") {
		t.Errorf("the task has\n%s\nbut the command\n%s", c.read("task1"), beside)
	}
	c.laptop.start("exec", "1", "printenv", "ALLOT_TASK").exits(0).says("this is task 1.0")
	if run := c.laptop.feed(strings.NewReader("in"), "exec", "1.0", "-i", "sh", "-c", "cat; echo err >&2; exit 5").exits(5); run.stdout() != "in" || run.stderr() != "err\n" {
		t.Errorf("%s", run)
	}
	c.laptop.feed(strings.NewReader("exit 6\n"), "exec", "-t", "1.0", "sh").exits(6)
	c.laptop.feed(strings.NewReader("no end of line"), "exec", "-t", "1.0", "wc", "-c").exits(0).says("14")
	c.laptop.refuses(127, "command not found", "exec", "1.0", "no-such-program")
	c.laptop.refuses(125, "no task 2", "exec", "1.2", "true")

	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		name := strconv.Itoa(int(sig))
		run := c.laptop.start("exec", "1.0", "sh", "-c", "echo $$ > ../"+name+"; exec sleep 600")
		pid := c.awaitPid(name)
		run.signal(sig)
		c.await("the command to be hung up", func() bool { return !alive(pid) })
	}
	last := c.laptop.start("exec", "1.0", "sh", "-c", "echo up; exec sleep 600").says("up")
	c.release()
	last.exits(143)
	c.allot("wait", "1")
	c.laptop.refuses(125, "job 1 is not running: the job succeeded", "exec", "1", "true")
}

func TestAttachShowsAnyJobsRecentOutput(t *testing.T) {
	c := newSandbox(t).farCluster("")
	run := c.laptop.start("run", "sh", "-c", "seq 100000; "+hold+"; echo last; exit 3").says("100000")
	run.signal(syscall.SIGHUP)
	run.exits(129)
	attached := c.laptop.start("attach", "1").says("100000")
	c.server.crash()
	c.serveAgain()
	c.release()
	lines := strings.Fields(attached.exits(3).stdout())
	if len(lines) < 1000 || len(lines) > 20000 || lines[len(lines)-1] != "last" {
		t.Fatalf("%d lines, up to %s", len(lines), lines[len(lines)-1])
	}
	for i, line := range lines[:len(lines)-1] {
		if want := strconv.Itoa(100000 - len(lines) + 2 + i); line != want {
			t.Fatalf("line %d is %s, not %s", i, line, want)
		}
	}
}

// echoServer stands for a task's, since all share the test's loopback. It answers
// with what it was sent, and "bye" once that has ended.
func (s *sandbox) echoServer() (port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	s.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
				fmt.Fprint(conn, "bye")
			}()
		}
	}()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// forward returns the address that `allot forward` prints.
func (s *sandbox) forward(job, port string) (*process, string) {
	s.Helper()
	p := s.start("forward", job, port)
	s.await("an address", func() bool { return strings.HasSuffix(p.stdout(), "\n") })
	return p, strings.TrimSpace(p.stdout())
}

func (s *sandbox) dial(address string) *net.TCPConn {
	s.Helper()
	conn, err := net.Dial("tcp", address)
	s.check(err)
	s.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func (s *sandbox) echo(conn net.Conn, word string) {
	s.Helper()
	fmt.Fprint(conn, word)
	answer := make([]byte, len(word))
	if _, err := io.ReadFull(conn, answer); err != nil || string(answer) != word {
		s.Fatalf("%q came back as %q: %v", word, answer, err)
	}
}

func TestForward(t *testing.T) {
	c := newSandbox(t).farCluster("")
	port := c.echoServer()
	c.laptop.allot("run", "-d", "sh", "-c", hold)
	forward, address := c.laptop.forward("1", port)
	if !strings.HasPrefix(address, "127.0.0.1:") {
		t.Errorf("it listens on %s", address)
	}
	kept := c.dial(address)
	c.echo(kept, "before")

	want, _ := io.ReadAll(io.MultiReader(noise(3<<20), strings.NewReader("bye")))
	var all sync.WaitGroup
	for range 8 {
		conn := c.dial(address)
		all.Go(func() { _, _ = io.Copy(conn, noise(3<<20)); _ = conn.CloseWrite() })
		all.Go(func() {
			if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%d bytes came back, and not the %d that should: %v", len(got), len(want), err)
			}
		})
	}
	c.server.crash()
	c.serveAgain()
	all.Wait()
	c.echo(kept, "after")

	// A socket that is bound and does not listen refuses, and keeps others off its port.
	deaf, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	c.check(err)
	defer syscall.Close(deaf)
	c.check(syscall.Bind(deaf, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(deaf)
	c.check(err)
	refused, nowhere := c.laptop.forward("1.0", strconv.Itoa(bound.(*syscall.SockaddrInet4).Port))
	if conn, err := net.Dial("tcp", nowhere); err == nil { // the reset may come first
		defer conn.Close()
	}
	refused.says("nothing answers at localhost:")

	c.laptop.refuses(1, "only the task's own host", "forward", "1", "80:elsewhere.invalid:80")
	c.laptop.refuses(1, "from 1 to 65535", "forward", "1", "65536")
	c.laptop.refuses(1, "runs on this machine", "forward", "1", port+":"+port)
	c.release()
	forward.says("job 1 has ended").exits(0)
	c.laptop.refuses(1, "job 1 has ended", "forward", "1", port)
}

func TestAnInterruptedForwardLeavesTheTaskNoConnection(t *testing.T) {
	s := newSandbox(t)
	s.allot("up", "--declare", "cpus=1")
	s.allot("run", "-d", "sh", "-c", hold)
	service, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	s.check(err)
	defer service.Close()
	forward, address := s.forward("1", strconv.Itoa(service.Addr().(*net.TCPAddr).Port))
	s.dial(address)
	deadline := time.Now().Add(time.Minute)
	s.check(service.SetDeadline(deadline))
	conn, err := service.Accept()
	s.check(err)
	defer conn.Close()
	forward.signal(syscall.SIGINT)
	forward.exits(130)
	s.check(conn.SetDeadline(deadline))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the task's end of the connection: %v", err)
	}
}

func TestOnlyTheOwnerOrAnAdministratorReachesIn(t *testing.T) {
	c := newSandbox(t).farCluster(`queues: [{name: default, capacity: 1w, admins: ["*"]}]`)
	port := c.echoServer()
	c.laptop.allot("run", "-d", "-i", "sh", "-c", hold)
	other := c.holding(c.newToken("--user", "other"))
	const why = "only its owner or an administrator of the server"
	other.refuses(125, why, "attach", "1")
	other.refuses(125, why, "exec", "1", "true")
	other.refuses(1, why, "forward", "1", port)
	c.holding(c.newToken("--user", "operator", "--admin")).allot("exec", "1", "true")
	c.laptop.allot("cancel", "--force", "1")
}

func TestRevokingATokenEndsItsStreams(t *testing.T) {
	c := newSandbox(t).farCluster("")
	run := c.laptop.start("run", "-i", "sh", "-c", "echo up; "+hold).says("up")
	beside := c.laptop.start("exec", "1", "sh", "-c", "echo $$ > beside; exec sleep 600")
	forward, address := c.laptop.forward("1", c.echoServer())
	conn, pid := c.dial(address), c.awaitPid("beside")
	c.echo(conn, "open")
	c.allot("token", "revoke", idOf(c.token))
	run.says("revoked").exits(125)
	beside.says("revoked").exits(125)
	forward.says("revoked").exits(1)
	c.await("the command to be hung up", func() bool { return !alive(pid) })
	c.release()
	c.allot("wait", "1")
}

func TestShellsAreTheSubmittersOnARootWorker(t *testing.T) {
	h := newSharedHost(t)
	h.startWorker("n", "--declare", "cpus=2")
	nobody := h.as("nobody")
	const who = `echo "<$(id -u) $(stat -L -c %u /dev/stdin /dev/stdout | xargs)>"`
	want := fmt.Sprintf("<%d %[1]d %[1]d>", nobodyID)
	sh := nobody.atScreen(shell("--cwd", "public")...).ask(who, want)
	for _, flag := range []string{"-i", "-t"} {
		h.start("exec", flag, "1", "sh", "-c", who).exits(0).says(want) // even an administrator's
	}
	_, address := nobody.forward("1", h.echoServer())
	h.echo(h.dial(address), "through")
	sh.press("exit\r").ends(0)
}
