package supervise

import (
	"crypto/rand"
	"fmt"
	"net"

	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

// maxCallers keeps a task from using up the descriptors that its supervisor needs to kill it.
const maxCallers = 16

// taskListener takes the requests of one attempt that runs as another user. Its socket has an abstract
// name, since that user can enter none of the worker's folders.
type taskListener struct {
	*net.UnixListener
	uid int
	// Any attempt may call the barrier, and ask for its relay to the server. An allocation may also open
	// streams to itself.
	allocation bool
}

func listenForTask(uid int, allocation bool) (*taskListener, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: "@allot-task-" + rand.Text()})
	if err != nil {
		return nil, fmt.Errorf("cannot open a socket for the task: %w", err)
	}
	return &taskListener{listener, uid, allocation}, nil
}

// serve calls handle for each request from a process of the attempt, until the listener is closed.
func (l *taskListener) serve(handle func(request)) {
	callers, messageBytes := maxCallers, int64(2*maxValue)
	if l.allocation {
		callers, messageBytes = maxBatchStreams, 4*job.MaxEnvironBytes
	}
	places := make(chan struct{}, callers)
	acceptEach(l, func(socket net.Conn) {
		if len(places) == cap(places) || !l.admits(socket.(*net.UnixConn)) {
			socket.Close()
			return
		}
		places <- struct{}{}
		go func() {
			defer func() { <-places }()
			c, asked := newGuardedConn(socket, messageBytes), new(wire.Request)
			if c.receive(asked) != nil {
				c.close()
				return
			}
			allowed := &wire.Request{Call: asked.Call, Relay: asked.Relay}
			if l.allocation {
				allowed.Opening = asked.Opening
			}
			handle(request{allowed, c})
		}()
	})
}

func (l *taskListener) admits(socket *net.UnixConn) bool {
	peer, err := unixsock.Peer(socket)
	return err == nil && (peer.UID == l.uid || peer.UID == 0) && descends(peer.PID)
}
