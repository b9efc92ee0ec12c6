package leader

import (
	"cmp"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// maxUnsent bounds the orders, answers and acknowledgements that may wait in an outbox when more
	// arrive. A worker that falls further behind loses its session, and is told everything anew as it
	// joins.
	maxUnsent = 1 << 15
	// messageBytes is the size at which a message is sent without waiting for more.
	messageBytes = 1 << 20
)

// update is what a worker is to be told. The fields are sent in this order.
type update struct {
	renewed      int64
	drains       *wire.Drains // nil if they are as they were
	orders       []state.Order
	answers      []state.BarrierAnswer
	idleWarnings []*wire.IdleWarning
	acknowledged []int64
}

// size counts what p holds, in units of about an order's memory.
func (p *update) size() int {
	const valuesPerOrder = 16
	size := len(p.orders) + len(p.idleWarnings) + len(p.acknowledged)
	for _, answer := range p.answers {
		size += 1 + len(answer.Values)/valuesPerOrder
	}
	return size
}

// outbox queues the updates for one worker, so that the leader never waits, however slowly the worker
// reads.
type outbox struct {
	mu      sync.Mutex
	unsent  *update
	size    int // of unsent
	overrun bool
}

// add queues an update, and reports whether there was room. After one refusal it refuses all, since
// what a worker is told must have no gap.
func (o *outbox) add(p *update) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	u := o.unsent
	switch {
	case o.overrun:
	case u == nil:
		o.unsent = p
	case o.size > maxUnsent:
		o.unsent, o.overrun = nil, true
	default:
		u.renewed = max(u.renewed, p.renewed)
		u.drains = cmp.Or(p.drains, u.drains)
		u.orders = append(u.orders, p.orders...)
		u.answers = append(u.answers, p.answers...)
		u.idleWarnings = append(u.idleWarnings, p.idleWarnings...)
		u.acknowledged = append(u.acknowledged, p.acknowledged...)
	}
	o.size += p.size()
	return !o.overrun
}

func (o *outbox) take() (p *update) {
	o.mu.Lock()
	defer o.mu.Unlock()
	p, o.unsent, o.size = o.unsent, nil, 0
	return p
}

// send encodes the update as one message or, if it is large, as several.
func (p *update) send(encode func(*state.Order) *wire.Order, send func(*wire.ServerMessage) error) error {
	message, size := &wire.ServerMessage{Renewed: p.renewed, Drains: p.drains}, 0
	makeRoom := func(part proto.Message) (err error) {
		if size >= messageBytes {
			err = send(message)
			message, size = new(wire.ServerMessage), 0
		}
		size += proto.Size(part)
		return err
	}
	for i := range p.orders {
		order := encode(&p.orders[i])
		if err := makeRoom(order); err != nil {
			return err
		}
		message.Orders = append(message.Orders, order)
	}
	for _, a := range p.answers {
		answer := &wire.BarrierAnswer{Attempt: int64(a.Attempt), Call: int32(a.Call), Values: a.Values, Failure: a.Failure}
		if err := makeRoom(answer); err != nil {
			return err
		}
		message.Answers = append(message.Answers, answer)
	}
	message.IdleWarnings, message.Acknowledged = p.idleWarnings, p.acknowledged
	return send(message)
}
