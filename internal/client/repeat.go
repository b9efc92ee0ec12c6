package client

import (
	"context"
	"errors"
	"net/url"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

const (
	// patience is how long a call waits for a server that has gone. A watch waits for ever.
	patience   = time.Minute
	firstPause = 20 * time.Millisecond
	maxPause   = 500 * time.Millisecond
)

// repeating makes a call again while the server is out of reach, if that is safe.
func (c *Client) repeating(call connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		deadline := time.Now().Add(patience)
		for try := 1; ; try++ {
			response, err := call(ctx, request)
			if !c.lost(ctx, err) || !repeatable(request) || time.Now().After(deadline) || !c.pause(ctx, try) {
				return response, withoutURL(err)
			}
		}
	}
}

// withoutURL drops from an error the URL of the call, which means nothing to a user.
func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return connect.NewError(connect.CodeOf(err), failure.Err)
	}
	return err
}

// repeatable reports whether making a request twice does no more than making it once.
func repeatable(request connect.AnyRequest) bool {
	switch message := request.Any().(type) {
	case *allotv1.SubmitJobRequest:
		return message.GetIdempotencyKey() != ""
	case *allotv1.RetryJobRequest, *allotv1.ShutdownRequest:
		return false
	case *allotv1.GetServerRequest:
		return false // it asks who is there now
	default:
		return true
	}
}

// lost reports whether err says that a server, once reached, has gone, as
// opposed to its having answered with a refusal.
func (c *Client) lost(ctx context.Context, err error) bool {
	if err == nil || ctx.Err() != nil || !c.reached.Load() {
		return false
	}
	switch connect.CodeOf(err) {
	case connect.CodeUnavailable, connect.CodeCanceled:
		return true
	case connect.CodeUnknown, connect.CodeInternal, connect.CodeInvalidArgument:
		return !connect.IsWireError(err) // what a reply that breaks off is reported as
	default:
		return false
	}
}

// pause waits before the given try, and reports false if ctx ended first.
func (c *Client) pause(ctx context.Context, try int) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(min(firstPause<<min(try-1, 10), maxPause)):
	}
	if c.OnOutage != nil {
		c.OnOutage(ctx, try)
	}
	return true
}
