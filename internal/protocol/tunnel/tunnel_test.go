package tunnel

import (
	"errors"
	"slices"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/wire"
)

var full = &allotv1.Frame{Data: make([]byte, duplex.MaxData)}

func TestABusyTunnelHoldsUpNoOther(t *testing.T) {
	m := NewMux()
	busy, quiet := m.Open(new(wire.Opening)), m.Open(new(wire.Opening))
	m.Take()
	for range duplex.Window / duplex.MaxData {
		_ = busy.Send(full)
	}
	_ = quiet.Send(&allotv1.Frame{Data: []byte("key")})
	packets := m.Take()
	if len(packets) > 3 || !slices.ContainsFunc(packets, func(p *wire.Packet) bool { return p.Tunnel == quiet.id }) {
		t.Errorf("the next message has %d packets, and the quiet tunnel's must be among few", len(packets))
	}
}

func TestATunnelThatNobodyReadsIsClosedOnBothSides(t *testing.T) {
	server, worker := NewMux(), NewMux()
	accepted := make(chan *Tunnel, 1)
	near, sent := server.Open(new(wire.Opening)), 0
	for ; near.Send(full) == nil && sent < 2*maxQueued; sent += duplex.MaxData {
		worker.Deliver(server.Take(), func(far *Tunnel, _ *wire.Opening) { accepted <- far })
		server.Deliver(worker.Take(), nil)
	}
	far, held := <-accepted, 0
	frame, err := far.Receive()
	for ; err == nil; frame, err = far.Receive() {
		held += len(frame.Data)
	}
	if !errors.Is(err, ErrClosed) || held < duplex.Window || held > maxQueued || sent > maxQueued+2*duplex.MaxData {
		t.Errorf("%d bytes were sent and %d held: %v", sent, held, err)
	}
}

func TestTunnelsEndWithTheirSession(t *testing.T) {
	m := NewMux()
	before := m.Open(new(wire.Opening))
	m.Close()
	for _, tunnel := range []*Tunnel{before, m.Open(new(wire.Opening))} {
		if _, err := tunnel.Receive(); !errors.Is(err, ErrClosed) || tunnel.Send(full) == nil {
			t.Errorf("tunnel %d is open: %v", tunnel.id, err)
		}
	}
}
