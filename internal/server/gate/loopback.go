package gate

import (
	"context"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/allot/allot/internal/server/web"
)

// loopback is the port on which this machine's browsers reach the dashboard. It is
// closed until a link is asked for.
type loopback struct {
	front *http.Server
	// file holds the port, and was last written with the last link. It lets sessions outlast a restart.
	file string

	mu       sync.Mutex
	listener net.Listener // nil until the port is open; front closes it
}

// ServeLoopback has handler answer on the loopback port, once that is open. It opens the port of the last
// server at once, if a browser's session may still come there. Call it before any request is admitted.
func (g *Gate) ServeLoopback(ctx context.Context, handler http.Handler) error {
	l := &g.loopback
	l.front = g.NewServer(web.Guard(handler))
	l.front.Protocols = nil
	if info, err := os.Stat(l.file); err != nil || time.Since(info.ModTime()) > linkLife+sessionLife {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.listen(ctx, l.lastPort())
}

// CloseLoopback closes the loopback port and its connections.
func (g *Gate) CloseLoopback() { _ = g.loopback.front.Close() }

// open returns the address for a new link. It listens on the last port if it can, and else on any.
func (l *loopback) open(ctx context.Context) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listener == nil && l.listen(ctx, l.lastPort()) != nil {
		if err := l.listen(ctx, 0); err != nil {
			return "", err
		}
	}
	address := l.listener.Addr().(*net.TCPAddr)
	return address.String(), os.WriteFile(l.file, []byte(strconv.Itoa(address.Port)), 0o600)
}

func (l *loopback) lastPort() int {
	text, _ := os.ReadFile(l.file)
	port, _ := strconv.Atoi(string(text))
	return port
}

func (l *loopback) listen(ctx context.Context, port int) error {
	listener, err := web.Listen(ctx, port)
	if err == nil {
		l.listener = listener
		go func() { _ = l.front.Serve(listener) }()
	}
	return err
}
