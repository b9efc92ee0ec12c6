package worker

import (
	"context"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/tunnel"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// joinedSession is a session after its handshake. Each of its three loops runs in a goroutine of its
// own, and returns why it stopped.
type joinedSession struct {
	node    *node
	stream  *stream
	due     pace.Signal // raised when the lease should be renewed
	tunnels *tunnel.Mux

	mu    sync.Mutex
	lease *Lease
}

func (c *joinedSession) receiveLoop() error {
	for {
		m, err := c.stream.Receive()
		if err != nil {
			return err
		}
		c.mu.Lock()
		extended, end := c.lease.Confirm(m.Renewed, supervise.Uptime()), c.lease.End()
		c.mu.Unlock()
		if extended {
			c.node.extendLease(end)
		}
		c.node.receive(m)
		c.tunnels.Deliver(m.Packets, c.node.relay)
	}
}

// sendLoop sends whatever the node has to tell the server. News that arrives during one send is batched
// into the next.
func (c *joinedSession) sendLoop(ctx context.Context) error {
	for {
		m := c.node.next()
		if m == nil {
			select {
			case <-c.node.wake:
				continue
			case <-c.tunnels.Due():
				m = new(wire.WorkerMessage)
			case <-c.due:
				m = &wire.WorkerMessage{Renewal: c.renew()}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		m.Packets = c.tunnels.Take()
		if c.due.Take() {
			m.Renewal = c.renew()
		}
		if err := c.stream.Send(m); err != nil {
			return err
		}
	}
}

func (c *joinedSession) renew() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lease.Renew(supervise.Uptime())
}

// renewLoop asks for a renewal at each interval, and fails once the server has been quiet for too long.
// It is separate from sendLoop, which a dead connection can block.
func (c *joinedSession) renewLoop(ctx context.Context) error {
	ticker := time.NewTicker(c.lease.Interval())
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		c.mu.Lock()
		quiet := c.lease.Quiet(supervise.Uptime())
		c.mu.Unlock()
		if quiet {
			return errQuiet
		}
		c.due.Raise()
	}
}

// relay connects a tunnel to the supervisor of its attempt. If the attempt is not running, relay only
// closes the tunnel: its order may be on the way, and the client tries again.
func (n *node) relay(t *tunnel.Tunnel, opening *wire.Opening) {
	defer t.Close()
	n.mu.Lock()
	s := n.supervisors.runner(job.AttemptID(opening.GetStream().GetAttempt()))
	n.mu.Unlock()
	if s == nil {
		return
	}
	if link, err := n.folder.Dial(context.Background(), s.id, opening); err == nil {
		duplex.Splice(t, link)
	}
}
