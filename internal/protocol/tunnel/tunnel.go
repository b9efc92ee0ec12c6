// Package tunnel passes the frames of many duplex streams through one worker's session.
//
// Nothing here waits for a peer, so no stream can delay another, or the session. A stream's window
// normally keeps its queues short. If a tunnel's queue grows anyway, the tunnel is closed, and its
// stream resumes over a new one.
package tunnel

import (
	"errors"
	"sync"

	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// maxQueued bounds the memory that a tunnel's queued packets take, in each direction.
	maxQueued = 4 * duplex.Window
	// packetCost is about the memory that a packet takes beside its bytes.
	packetCost = 256
	// messageBudget bounds the packets in one message. That bounds how long an order or a renewal of the
	// lease can wait behind them.
	messageBudget = 2 * duplex.MaxData
)

// ErrClosed means that either side has closed a tunnel, or that its session has ended.
var ErrClosed = errors.New("the tunnel is closed")

// Mux is one side of a session's tunnels. It is safe for concurrent use.
type Mux struct {
	due pace.Signal

	mu      sync.Mutex
	tunnels map[int64]*Tunnel // the open tunnels by id; nil once the session has ended
	turns   []*Tunnel         // each tunnel that has packets to send, once, in the order of service
	last    int64
}

// Tunnel is a duplex.Link whose Send never waits.
type Tunnel struct {
	mux     *Mux
	id      int64
	in, out queue
	arrived sync.Cond
	closed  bool
}

type queue struct {
	packets []*wire.Packet
	cost    int
}

func costOf(p *wire.Packet) int { return packetCost + proto.Size(p) }

func (q *queue) push(p *wire.Packet) { q.packets, q.cost = append(q.packets, p), q.cost+costOf(p) }

func (q *queue) pop() *wire.Packet {
	p := q.packets[0]
	q.packets[0], q.packets, q.cost = nil, q.packets[1:], q.cost-costOf(p)
	return p
}

// NewMux returns the Mux for a new session.
func NewMux() *Mux { return &Mux{due: pace.NewSignal(), tunnels: map[int64]*Tunnel{}} }

// Open begins a tunnel, which the other side learns of by its first packet.
func (m *Mux) Open(opening *wire.Opening) *Tunnel {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.last++
	t := m.add(m.last)
	t.queue(&wire.Packet{Opening: opening})
	return t
}

func (m *Mux) add(id int64) *Tunnel {
	t := &Tunnel{mux: m, id: id, closed: m.tunnels == nil}
	t.arrived.L = &m.mu
	if !t.closed {
		m.tunnels[id] = t
	}
	return t
}

// Deliver passes the packets that the other side has sent to their tunnels. For each tunnel that a
// packet opens, it calls accept in a new goroutine. If accept is nil, the other side cannot open
// tunnels.
func (m *Mux) Deliver(packets []*wire.Packet, accept func(*Tunnel, *wire.Opening)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range packets {
		switch t := m.tunnels[p.Tunnel]; {
		case t == nil && p.Opening != nil && accept != nil:
			go accept(m.add(p.Tunnel), p.Opening)
		case t == nil:
		case p.Closed:
			t.end()
		case t.in.cost > maxQueued:
			t.close()
		default:
			t.in.push(p)
			t.arrived.Signal()
		}
	}
}

// Due returns a channel that becomes ready when Take may have packets.
func (m *Mux) Due() <-chan struct{} { return m.due }

// Take returns packets for one message. Tunnels take turns.
func (m *Mux) Take() (packets []*wire.Packet) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for budget := messageBudget; budget > 0 && len(m.turns) > 0; {
		t := m.turns[0]
		m.turns[0], m.turns = nil, m.turns[1:]
		p := t.out.pop()
		packets, budget = append(packets, p), budget-costOf(p)
		if len(t.out.packets) > 0 {
			m.turns = append(m.turns, t)
		}
	}
	if len(m.turns) > 0 {
		m.due.Raise()
	}
	return packets
}

// Close ends every tunnel, since the session has ended.
func (m *Mux) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.tunnels {
		t.end()
	}
	m.tunnels, m.turns = nil, nil
}

// Send queues a frame.
func (t *Tunnel) Send(frame *allotv1.Frame) error {
	t.mux.mu.Lock()
	defer t.mux.mu.Unlock()
	if t.out.cost > maxQueued {
		t.close()
	}
	t.queue(&wire.Packet{Frame: frame})
	if t.closed {
		return ErrClosed
	}
	return nil
}

// Receive returns the frames that came before the tunnel was closed, and then ErrClosed.
func (t *Tunnel) Receive() (*allotv1.Frame, error) {
	t.mux.mu.Lock()
	defer t.mux.mu.Unlock()
	for len(t.in.packets) == 0 {
		if t.closed {
			return nil, ErrClosed
		}
		t.arrived.Wait()
	}
	return t.in.pop().Frame, nil
}

// Close ends the tunnel. The other side learns of it after the frames that were sent before.
func (t *Tunnel) Close() {
	t.mux.mu.Lock()
	defer t.mux.mu.Unlock()
	t.close()
}

func (t *Tunnel) close() {
	t.queue(&wire.Packet{Closed: true})
	t.end()
}

func (t *Tunnel) end() {
	t.closed = true
	delete(t.mux.tunnels, t.id)
	t.arrived.Broadcast()
}

func (t *Tunnel) queue(p *wire.Packet) {
	if t.closed {
		return
	}
	p.Tunnel = t.id
	t.out.push(p)
	if len(t.out.packets) == 1 {
		t.mux.turns = append(t.mux.turns, t)
		t.mux.due.Raise()
	}
}
