package server

import (
	"context"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/wire"
)

const (
	// maxUnsent is far more than a worker that reads could ever be owed.
	maxUnsent = 1 << 20
	// messageBytes is the size at which a message is sent without waiting for more.
	messageBytes = 1 << 20
)

// parcel is what a worker is to be told, in this order.
type parcel struct {
	orders       []sched.Order
	answers      []sched.BarrierAnswer
	acknowledged []int64
}

// outbox takes parcels from the loop at once, however slowly its worker reads.
type outbox struct {
	filled signal

	mu     sync.Mutex
	unsent parcel
}

// add reports whether there was room.
func (o *outbox) add(p *parcel) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.unsent.orders)+len(o.unsent.answers)+len(o.unsent.acknowledged) > maxUnsent {
		return false
	}
	o.unsent.orders = append(o.unsent.orders, p.orders...)
	o.unsent.answers = append(o.unsent.answers, p.answers...)
	o.unsent.acknowledged = append(o.unsent.acknowledged, p.acknowledged...)
	o.filled.raise()
	return true
}

func (o *outbox) take() (p parcel) {
	o.mu.Lock()
	defer o.mu.Unlock()
	p, o.unsent = o.unsent, parcel{}
	return p
}

type messageSender interface {
	Send(*wire.ServerMessage) error
}

// send empties the outbox whenever it is filled, and a last time when ctx ends.
func (o *outbox) send(ctx context.Context, stream messageSender) error {
	for {
		select {
		case <-o.filled:
			if err := o.take().send(stream); err != nil {
				return err
			}
		case <-ctx.Done():
			return o.take().send(stream)
		}
	}
}

// send uses one message, unless p is large.
func (p parcel) send(stream messageSender) error {
	message, size := new(wire.ServerMessage), 0
	added := func(part proto.Message) (err error) {
		if size += proto.Size(part); size >= messageBytes {
			err = stream.Send(message)
			message, size = new(wire.ServerMessage), 0
		}
		return err
	}
	for i := range p.orders {
		order := orderToWire(&p.orders[i])
		message.Orders = append(message.Orders, order)
		if err := added(order); err != nil {
			return err
		}
	}
	for _, a := range p.answers {
		answer := &wire.BarrierAnswer{Attempt: int64(a.Attempt), Call: int32(a.Call), Values: a.Values, Failure: a.Failure}
		message.Answers = append(message.Answers, answer)
		if err := added(answer); err != nil {
			return err
		}
	}
	if message.Acknowledged = p.acknowledged; size == 0 && len(p.acknowledged) == 0 {
		return nil
	}
	return stream.Send(message)
}
