package supervise

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// maxValue is beyond the server's limit on a barrier's value, which it explains
	// better, and short of what would break the worker's session.
	maxValue = 128 << 10
	// maxCallers keeps a task from using up the descriptors that it takes to kill it.
	maxCallers = 16
)

// door is where a task of another user calls the barrier, for one attempt. Its name
// is abstract, since that user can enter no folder of the worker's.
type door struct {
	*net.UnixListener
	uid int
}

func openDoor(uid int) (*door, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: "@allot-barrier-" + rand.Text()})
	if err != nil {
		return nil, fmt.Errorf("cannot open the gang's barrier: %w", err)
	}
	return &door{listener, uid}, nil
}

// serve calls attend, which returns when the caller has hung up, for each call from
// a process of the attempt. It returns once the door is closed.
func (d *door) serve(attend func(*conn, *wire.BarrierCall)) {
	places := make(chan struct{}, maxCallers)
	for {
		socket, err := d.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(time.Second) // out of descriptors, for now
			continue
		}
		if len(places) == cap(places) || !d.admits(socket) {
			socket.Close()
			continue
		}
		places <- struct{}{}
		go func() {
			defer func() { <-places }()
			c, request := newGuardedConn(socket, 2*maxValue), new(wire.Request)
			if c.receive(request) != nil {
				c.close()
				return
			}
			attend(c, request.Call)
		}()
	}
}

func (d *door) admits(socket *net.UnixConn) bool {
	peer, err := unixsock.Peer(socket)
	return err == nil && (peer.UID == d.uid || peer.UID == 0) && descends(peer.PID)
}
