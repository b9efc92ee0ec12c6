package supervise

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"time"

	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/protocol/wire"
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

// callRelay is an attempt's way to the server.
type callRelay struct {
	caller Caller
	places chan struct{} // has an entry for each connection
	closed chan struct{} // closed once the attempt has ended
}

// newCallRelay returns nil unless the attempt is an allocation, or may resize its gang.
func newCallRelay(order *wire.Order) *callRelay {
	job := cmp.Or(order.GetLaunch().GetBatch().GetAllocation().GetJob(), order.GetLaunch().GetResizes())
	if job == 0 {
		return nil
	}
	return &callRelay{Caller{job, order.Attempt}, make(chan struct{}, maxRelays), make(chan struct{})}
}

// close hangs up on the attempt's processes. The relay may be nil.
func (r *callRelay) close() {
	if r != nil {
		close(r.closed)
	}
}

// join joins a process of the attempt to the worker, and so to the server, until either hangs up
// or the attempt ends. While there is no worker, the process waits.
func (r *callRelay) join(from *conn, folder Folder) {
	select {
	case r.places <- struct{}{}:
		defer func() { <-r.places }()
	default:
		from.close() // the client tries again
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-r.closed:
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
	if binary.Write(worker, binary.BigEndian, r.caller) != nil {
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

// ListenForCalls returns the listener on which a worker takes its attempts' calls of the server. Its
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
