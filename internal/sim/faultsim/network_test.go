package faultsim

import (
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

var errReset = errors.New("connection reset")

// connection is a worker's stream to a server. Like the real one it keeps its order,
// so what is lost breaks it, and messages repeat and overtake only across connections.
type connection struct {
	up   *pipe[*wire.WorkerMessage]
	down *pipe[*wire.ServerMessage]
}

// pipe is one direction of a connection.
type pipe[M proto.Message] struct {
	w            *world
	reader       *actor
	blockedUntil *time.Duration // by a partition
	receive      func(M)
	ended        func(cause error)
	unheard      func() // a message has found nobody there

	queue  []packet[M]
	moved  int
	moving bool // the first of the queue is on its way
	closed bool // by the writer
	cut    bool // nothing more arrives, not even the news of that
}

type packet[M proto.Message] struct {
	message M
	end     error
}

func (p *pipe[M]) send(message M) {
	copied := message.ProtoReflect().New().Interface().(M)
	if err := proto.Unmarshal(expect.Value(proto.Marshal(message)), copied); err != nil {
		panic(err)
	}
	p.push(packet[M]{message: copied})
}

// close lets what is on its way arrive first.
func (p *pipe[M]) close(cause error) {
	p.push(packet[M]{end: cause})
	p.closed = true
}

// reset loses what is on its way, and tells the reader at once or never.
func (p *pipe[M]) reset(tell bool) {
	if len(p.queue) > 0 {
		p.w.counts[messagesLost]++
	}
	p.queue, p.closed = nil, false
	p.cut = p.cut || !tell
	if !p.cut {
		p.close(errReset)
	}
}

func (p *pipe[M]) push(next packet[M]) {
	if !p.closed && !p.cut {
		p.queue = append(p.queue, next)
		p.move()
	}
}

func (p *pipe[M]) move() {
	if p.moving || len(p.queue) == 0 {
		return
	}
	p.moving = true
	delay := p.w.between(ms/10, 3*ms)
	p.moved++
	if p.w.chance(p.w.odds.delay) || p.moved <= 2 && p.w.chance(p.w.odds.handshake) {
		delay = oneOf(p.w, p.w.leases(0.3), p.w.leases(3))
	}
	p.w.after(nil, delay, p.arrive)
}

func (p *pipe[M]) arrive() {
	if wait := max(*p.blockedUntil, p.reader.pausedUntil) - p.w.now; wait > 0 {
		p.w.after(nil, wait+p.w.between(0, 2*ms), p.arrive)
		return
	}
	p.moving = false
	if len(p.queue) == 0 {
		return
	}
	first := p.queue[0]
	p.queue = p.queue[1:]
	p.move()
	switch {
	case p.reader.dead:
		p.unheard()
	case first.end != nil:
		p.cut = true
		p.ended(first.end)
	default:
		p.receive(first.message)
	}
}

// connect joins a worker and a server.
func (w *world) connect(n *node, l *server) *connection {
	c := &connection{
		up:   &pipe[*wire.WorkerMessage]{w: w, reader: &l.actor, blockedUntil: &n.host.muteUntil},
		down: &pipe[*wire.ServerMessage]{w: w, reader: &n.actor, blockedUntil: &n.host.deafUntil},
	}
	s := l.accept(c)
	c.up.receive, c.up.ended, c.up.unheard = s.receive, s.Close, func() { c.down.close(errReset) }
	c.down.receive = func(m *wire.ServerMessage) { n.receive(c, m) }
	c.down.ended = func(cause error) { n.hangUp(c, cause) }
	c.down.unheard = func() {
		if n.host.up {
			c.up.close(errReset)
		}
	}
	return c
}
