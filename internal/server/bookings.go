package server

import (
	"context"

	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/rpc"
)

func (s backend) Book(ctx context.Context, spec state.BookingSpec, authority sched.Authority) (status state.BookingStatus, err error) {
	err = s.loop.change(ctx, func(l *loop) (err error) {
		status, err = l.core.Book(spec, authority)
		return rpc.CoreError(err)
	})
	return status, err
}

func (s backend) CancelBooking(ctx context.Context, id state.BookingID) error {
	return s.loop.change(ctx, func(l *loop) error { return rpc.CoreError(l.core.CancelBooking(id)) })
}
