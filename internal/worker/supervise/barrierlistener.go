package supervise

import (
	"crypto/rand"
	"fmt"
	"net"

	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// maxValue bounds a barrier's value so that it cannot break the worker's session. It is above the
	// server's own limit, whose message explains more.
	maxValue = 128 << 10
	// maxCallers keeps a task from using up the descriptors that its supervisor needs to kill it.
	maxCallers = 16
)

// barrierListener takes the barrier calls of one attempt that runs as another user. Its socket has an
// abstract name, since that user can enter none of the worker's folders.
type barrierListener struct {
	*net.UnixListener
	uid int
}

func listenForBarrier(uid int) (*barrierListener, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: "@allot-barrier-" + rand.Text()})
	if err != nil {
		return nil, fmt.Errorf("cannot open the gang's barrier: %w", err)
	}
	return &barrierListener{listener, uid}, nil
}

// serve calls handle for each call from a process of the attempt, until the listener is closed. handle
// must return when its caller has hung up.
func (l *barrierListener) serve(handle func(*conn, *wire.BarrierCall)) {
	places := make(chan struct{}, maxCallers)
	acceptEach(l, func(socket net.Conn) {
		if len(places) == cap(places) || !l.admits(socket.(*net.UnixConn)) {
			socket.Close()
			return
		}
		places <- struct{}{}
		go func() {
			defer func() { <-places }()
			c, request := newGuardedConn(socket, 2*maxValue), new(wire.Request)
			if c.receive(request) != nil {
				c.close()
				return
			}
			handle(c, request.Call)
		}()
	})
}

func (l *barrierListener) admits(socket *net.UnixConn) bool {
	peer, err := unixsock.Peer(socket)
	return err == nil && (peer.UID == l.uid || peer.UID == 0) && descends(peer.PID)
}
