package interactive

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

	"github.com/allot/allot/e2e/harness"
)

// echoServer stands for a task's, since all share the test's loopback. It answers
// with what it was sent, and "bye" once that has ended.
func echoServer(s *harness.Sandbox) (port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Check(err)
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

// startForward returns the address that `allot forward` prints.
func startForward(s *harness.Sandbox, job, port string) (*harness.Process, string) {
	s.Helper()
	p := s.Start("forward", job, port)
	s.Await("an address", func() bool { return strings.HasSuffix(p.Stdout(), "\n") })
	return p, strings.TrimSpace(p.Stdout())
}

func dial(s *harness.Sandbox, address string) *net.TCPConn {
	s.Helper()
	conn, err := net.Dial("tcp", address)
	s.Check(err)
	s.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func echo(s *harness.Sandbox, conn net.Conn, word string) {
	s.Helper()
	fmt.Fprint(conn, word)
	answer := make([]byte, len(word))
	if _, err := io.ReadFull(conn, answer); err != nil || string(answer) != word {
		s.Fatalf("%q came back as %q: %v", word, answer, err)
	}
}

func TestForwardedConnectionsOutlastTheServer(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	port := echoServer(c.Sandbox)
	c.Laptop.Allot("run", "-d", "sh", "-c", harness.UntilReleased)
	_, address := startForward(c.Laptop, "1", port)
	if !strings.HasPrefix(address, "127.0.0.1:") {
		t.Errorf("it listens on %s", address)
	}
	kept := dial(c.Sandbox, address)
	echo(c.Sandbox, kept, "before")

	want, _ := io.ReadAll(io.MultiReader(noise(3<<20), strings.NewReader("bye")))
	var all sync.WaitGroup
	for range 8 {
		conn := dial(c.Sandbox, address)
		all.Go(func() { _, _ = io.Copy(conn, noise(3<<20)); _ = conn.CloseWrite() })
		all.Go(func() {
			if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%d bytes came back, and not the %d that should: %v", len(got), len(want), err)
			}
		})
	}
	c.Server.Crash()
	c.RestartServer()
	all.Wait()
	echo(c.Sandbox, kept, "after")
}

func TestForwardSaysWhenNothingAnswers(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	c.Laptop.Allot("run", "-d", "sh", "-c", harness.UntilReleased)
	// A socket that is bound and does not listen refuses, and keeps others off its port.
	deaf, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	c.Check(err)
	defer syscall.Close(deaf)
	c.Check(syscall.Bind(deaf, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(deaf)
	c.Check(err)
	refused, nowhere := startForward(c.Laptop, "1.0", strconv.Itoa(bound.(*syscall.SockaddrInet4).Port))
	if conn, err := net.Dial("tcp", nowhere); err == nil { // the reset may come first
		defer conn.Close()
	}
	refused.Says("nothing answers at localhost:")
}

func TestForwardRefusesWrongPortsAndHosts(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	c.Laptop.Allot("run", "-d", "sh", "-c", harness.UntilReleased)
	port := echoServer(c.Sandbox)
	c.Laptop.Refuses(1, "only the task's own host", "forward", "1", "80:elsewhere.invalid:80")
	c.Laptop.Refuses(1, "from 1 to 65535", "forward", "1", "65536")
	c.Laptop.Refuses(1, "runs on this machine", "forward", "1", port+":"+port)
}

func TestForwardEndsWithItsJob(t *testing.T) {
	c := harness.New(t).StartRemoteCluster("")
	c.Laptop.Allot("run", "-d", "sh", "-c", harness.UntilReleased)
	port := echoServer(c.Sandbox)
	forward, _ := startForward(c.Laptop, "1", port)
	c.Release()
	forward.Says("job 1 has ended").Exits(0)
	c.Laptop.Refuses(1, "job 1 has ended", "forward", "1", port)
}

func TestAnInterruptedForwardLeavesTheTaskNoConnection(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=1")
	s.Allot("run", "-d", "sh", "-c", harness.UntilReleased)
	service, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	s.Check(err)
	defer service.Close()
	forward, address := startForward(s, "1", strconv.Itoa(service.Addr().(*net.TCPAddr).Port))
	dial(s, address)
	deadline := time.Now().Add(time.Minute)
	s.Check(service.SetDeadline(deadline))
	conn, err := service.Accept()
	s.Check(err)
	defer conn.Close()
	forward.Signal(syscall.SIGINT)
	forward.Exits(130)
	s.Check(conn.SetDeadline(deadline))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the task's end of the connection: %v", err)
	}
}
