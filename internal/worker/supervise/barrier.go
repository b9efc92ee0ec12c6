package supervise

import (
	"time"

	"github.com/allot/allot/internal/protocol/wire"
)

// barrier numbers one attempt's calls at its gang's barrier. At most one call is with the server at a
// time. Its methods return the call that the worker must now be told of, or nil.
type barrier struct {
	count  int32
	call   *wire.BarrierCall // not yet answered
	client *conn
	// A member may call again while the withdrawal of its last call is still unanswered. The new call
	// waits here.
	next       *wire.BarrierCall
	nextClient *conn
}

func (b *barrier) arrive(client *conn, call *wire.BarrierCall) *wire.BarrierCall {
	switch {
	case b.call == nil:
		b.count++
		b.call, b.client = &wire.BarrierCall{Attempt: call.Attempt, Call: b.count, Value: call.Value}, client
		return b.call
	case b.call.Withdrawn && b.next == nil:
		b.next, b.nextClient = call, client
	default:
		refuse(client, "this member is already waiting at the barrier")
	}
	return nil
}

// hangUp handles a client that has gone, or has given up and still listens.
func (b *barrier) hangUp(client *conn) *wire.BarrierCall {
	switch client {
	case b.client:
		b.call.Withdrawn = true
		return b.call
	case b.nextClient:
		b.next, b.nextClient = nil, nil
	}
	// A client that gave up just as it was answered may still be reading.
	if client.backedUp() {
		time.AfterFunc(withdrawalWait, client.close)
	} else {
		client.close()
	}
	return nil
}

func (b *barrier) answer(answer *wire.BarrierAnswer) *wire.BarrierCall {
	if b.call == nil || answer.Call != b.call.Call {
		return nil
	}
	b.client.send(answer)
	done := *b
	*b = barrier{count: b.count}
	if done.call.Withdrawn {
		b.hangUp(done.client)
	}
	if done.next == nil {
		return nil
	}
	return b.arrive(done.nextClient, done.next)
}

// close makes the barrier ready for another attempt.
func (b *barrier) close() {
	for _, client := range []*conn{b.client, b.nextClient} {
		if client != nil {
			client.close()
		}
	}
	*b = barrier{}
}

// refuse answers a client with a failure. The connection is closed when the client hangs up.
func refuse(client *conn, why string) { client.send(&wire.BarrierAnswer{Failure: why}) }

// maxValue bounds a barrier's value so that it cannot break the worker's session. It is above the
// server's own limit, whose message explains more.
const maxValue = 128 << 10
