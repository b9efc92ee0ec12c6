package worker

import (
	"context"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/protocol/tunnel"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// conversation is a session that has joined. Each of listen, speak and keepTime
// has a goroutine, and returns why it stopped.
type conversation struct {
	node    *node
	stream  *stream
	due     pace.Signal // a renewal
	tunnels *tunnel.Mux

	mu    sync.Mutex
	lease *Lease
}

func (c *conversation) listen() error {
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

// speak sends what there is to say. What comes up during one send goes in the next.
func (c *conversation) speak(ctx context.Context) error {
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
		if len(c.due) > 0 {
			<-c.due
			m.Renewal = c.renew()
		}
		if err := c.stream.Send(m); err != nil {
			return err
		}
	}
}

func (c *conversation) renew() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lease.Renew(supervise.Uptime())
}

// keepTime stands apart from speak, which a dead connection can block.
func (c *conversation) keepTime(ctx context.Context) error {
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
