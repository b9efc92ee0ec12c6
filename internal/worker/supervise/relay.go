package supervise

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"time"

	"github.com/allot/allot/internal/base/unixsock"
)

const (
	// workerPause is the time between tries to reach a worker that is away.
	workerPause = 100 * time.Millisecond
	// maxRelays bounds an attempt's connections to the server, and so the descriptors of its worker.
	maxRelays = 256
)

// Caller is the attempt from which a connection to the worker comes. Its supervisor writes it first.
type Caller struct{ Job, Attempt int64 }

func (f Folder) callsSocket() string { return filepath.Join(string(f), "calls.sock") }

// relayCalls joins a process of the allocation to the worker, and so to the server, until either hangs up
// or the attempt ends. While there is no worker, the process waits.
func (b *batch) relayCalls(from *conn, folder Folder, attempt int64) {
	select {
	case b.relays <- struct{}{}:
		defer func() { <-b.relays }()
	default:
		from.close() // the client tries again
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-b.closed:
		case <-ctx.Done():
		}
		cancel()
		from.close()
	}()
	worker, err := unixsock.Dial(ctx, folder.callsSocket())
	for ; err != nil && ctx.Err() == nil; worker, err = unixsock.Dial(ctx, folder.callsSocket()) {
		time.Sleep(workerPause)
	}
	if err != nil {
		return
	}
	defer worker.Close()
	if binary.Write(worker, binary.BigEndian, Caller{b.Allocation.Job, attempt}) != nil {
		return
	}
	// Either side learns of a failure when its connection closes.
	go func() { _, _ = io.Copy(worker, from.in); worker.Close() }()
	_, _ = io.Copy(from.socket, worker)
}

// CallerConn is a connection that a supervisor has made for a process of its attempt.
type CallerConn struct {
	net.Conn
	Caller
}

type callListener struct{ net.Listener }

// ListenForCalls returns the listener on which a worker takes its allocations' calls of the server. Its
// connections are of the type *CallerConn.
func (f Folder) ListenForCalls() (net.Listener, error) {
	listener, err := unixsock.Listen(f.callsSocket())
	if err != nil {
		return nil, err
	}
	return callListener{listener}, nil
}

func (l callListener) Accept() (net.Conn, error) {
	for {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &CallerConn{Conn: socket}
		_ = socket.SetReadDeadline(time.Now().Add(dialTime)) // fails only once it is closed
		if binary.Read(socket, binary.BigEndian, &c.Caller) == nil && socket.SetReadDeadline(time.Time{}) == nil {
			return c, nil
		}
		socket.Close()
	}
}
