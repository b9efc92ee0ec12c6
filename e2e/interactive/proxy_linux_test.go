package interactive

import (
	"io"
	"net"
	"strings"
	"sync"

	"github.com/allot/allot/e2e/harness"
)

// proxy passes TCP connections on to a server, until a test cuts them.
type proxy struct {
	URL string

	mu    sync.Mutex
	conns []net.Conn
}

func startProxy(l *harness.TLSServer) *proxy {
	l.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	l.Check(err)
	c := &proxy{URL: "https://" + listener.Addr().String()}
	l.Cleanup(func() { _ = listener.Close(); c.cut() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", strings.TrimPrefix(l.URL, "https://"))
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

func (c *proxy) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close()
	}
	c.conns = nil
}
