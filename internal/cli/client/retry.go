package client

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// outageTimeout is how long a call waits for a server that has gone. A watch waits for ever.
	outageTimeout = time.Minute
	// refusalTimeout is how long a call waits while servers answer that they cannot serve. It is long
	// enough for another to take the lead.
	refusalTimeout = 10 * time.Second
)

// backoff gives the pauses between the tries of one outage.
var backoff = pace.Backoff{First: 20 * time.Millisecond, Max: 500 * time.Millisecond}

// retrying is an interceptor that repeats a call while the server is busy. It also repeats an
// idempotent call while the server is unreachable.
func (c *Client) retrying(call connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		outage, refusal := outageTimeout, refusalTimeout
		if c.Address.Inside != nil {
			outage, refusal = insideOutageTimeout, insideOutageTimeout
		}
		began := time.Now()
		answering := began // the time since which a server has answered every try
		for try := 1; ; try++ {
			response, err := call(ctx, request)
			if !connect.IsWireError(err) || busy(err) {
				answering = time.Now()
			}
			again := busy(err) || c.lost(ctx, err) && idempotent(request)
			if !again || time.Since(began) > outage || time.Since(answering) > refusal || !c.pause(ctx, try, err) {
				return response, err
			}
		}
	}
}

// busy reports whether err says that the server has no room for the call just now.
func busy(err error) bool {
	refusal, ok := errors.AsType[*connect.Error](err)
	return ok && refusal.Meta().Get(wire.BusyHeader) != ""
}

// idempotent reports whether making a request twice does no more than making it once.
func idempotent(request connect.AnyRequest) bool {
	switch message := request.Any().(type) {
	case *allotv1.SubmitJobRequest:
		return message.GetIdempotencyKey() != ""
	case *allotv1.RetryJobRequest, *allotv1.RequeueJobRequest, *allotv1.ShutdownRequest, *allotv1.CreateTokenRequest,
		*allotv1.CreateBookingRequest, *allotv1.CancelBookingRequest:
		return false
	case *allotv1.GetServerRequest:
		return false // callers want to know which server is there now
	default:
		return true
	}
}

// lost reports whether err means that a server which was reached before has become unavailable, and not
// that it has refused the call.
func (c *Client) lost(ctx context.Context, err error) bool {
	if err == nil || ctx.Err() != nil || !c.route.reached.Load() {
		return false
	}
	switch connect.CodeOf(err) {
	case connect.CodeUnavailable, connect.CodeCanceled:
		return true
	case connect.CodeUnknown, connect.CodeInternal, connect.CodeInvalidArgument:
		return !connect.IsWireError(err) // Connect gives these codes to a reply that breaks off
	default:
		return false
	}
}

// pause waits after the given try has failed, and then calls OnOutage unless the server was merely
// busy. It reports false if ctx ended first.
func (c *Client) pause(ctx context.Context, try int, cause error) bool {
	if !pace.Sleep(ctx, backoff.Delay(try-1)) {
		return false
	}
	if c.OnOutage != nil && !busy(cause) {
		c.OnOutage(ctx, try, cause)
	}
	return true
}
