package client

import (
	"context"
	"crypto/rand"
	"errors"
	"io"

	"github.com/allot/allot/internal/base/pace"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/duplex"
)

// Stream is a client's end of a stream to an attempt.
type Stream struct {
	*duplex.End

	Job     int64
	Opening *allotv1.Opening
	// OnLink is called with nil each time that the stream connects, and with the cause each time
	// that it fails to.
	OnLink func(lost error)
}

// NewStream returns a stream to what opening describes, and gives it a random name. Carry connects it.
func NewStream(job int64, opening *allotv1.Opening) *Stream {
	opening.Stream = rand.Text()
	return &Stream{End: duplex.New(0), Job: job, Opening: opening, OnLink: func(error) {}}
}

// Carry connects a stream to its attempt, and reconnects whenever the connection breaks, until either
// end has closed the stream. If the server refuses for good, or ctx ends, it closes the stream with the
// reason.
func (c *Client) Carry(ctx context.Context, s *Stream) {
	if in := c.Address.Inside; in != nil && in.Attempt == s.Opening.Attempt {
		c.carryInside(ctx, s)
		return
	}
	for try := 1; ; try++ {
		err := c.link(ctx, s, func() {
			s.Opening.Resume, try = true, 1
			s.OnLink(nil)
		})
		nodeAway := connect.CodeOf(err) == connect.CodeAborted || errors.Is(err, io.EOF)
		switch {
		case s.Err() != nil:
			return
		case connect.CodeOf(err) == connect.CodeFailedPrecondition:
			s.Close(duplex.HangUp{Cause: allotv1.HangUpCause_HANG_UP_CAUSE_ENDED, Message: ErrorText(err)})
			return
		case !nodeAway && !busy(err) && !c.lost(ctx, err):
			s.Close(duplex.Failure(errors.New(ErrorText(err))))
			return
		}
		s.OnLink(err)
		if nodeAway {
			pace.Sleep(ctx, backoff.Delay(try-1))
		} else {
			c.pause(ctx, try, err)
		}
	}
}

// link runs the stream over one Attach call, and returns why that ended. It calls opened when the first
// frame arrives.
func (c *Client) link(ctx context.Context, s *Stream, opened func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call, err := c.attachments.Attach(ctx)
	if err != nil {
		return err
	}
	defer call.CloseResponse() //nolint:errcheck // the call has already ended
	// Go's HTTP/2 client does not notice the end of ctx while it waits for more of the request, so the
	// request is closed too.
	context.AfterFunc(ctx, func() { _ = call.CloseRequest() })
	if err := call.Send(&allotv1.AttachRequest{Job: s.Job, Opening: s.Opening}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return s.Run(&attachment{call, cancel, opened})
}

// attachment adapts an Attach call to a duplex.Link.
type attachment struct {
	call   *connect.BidiStreamForClientSimple[allotv1.AttachRequest, allotv1.AttachResponse]
	cancel func()
	opened func() // nil once it has been called
}

func (a *attachment) Send(frame *allotv1.Frame) error {
	return a.call.Send(&allotv1.AttachRequest{Frame: frame})
}

func (a *attachment) Receive() (*allotv1.Frame, error) {
	response, err := a.call.Receive()
	if err == nil && a.opened != nil && response.GetFrame().GetHangUp() == nil {
		a.opened()
		a.opened = nil
	}
	return response.GetFrame(), err
}

func (a *attachment) Close() { a.cancel() }

// Rejoin returns a job's running attempts, and the cursor from which a watch prints their recent
// output.
func (c *Client) Rejoin(ctx context.Context, job int64) (*allotv1.RejoinResponse, error) {
	return c.attachments.Rejoin(ctx, &allotv1.RejoinRequest{Job: job})
}

// CheckReach returns an error if the caller may not attach to a job, run commands in it or forward its
// ports.
func (c *Client) CheckReach(ctx context.Context, job int64) error {
	// The probe asks for attempt zero, which never exists. The server says that it has ended only after
	// checking the caller's rights.
	probe := NewStream(job, new(allotv1.Opening))
	c.Carry(ctx, probe)
	if duplex.CauseOf(probe.Err()) == allotv1.HangUpCause_HANG_UP_CAUSE_ENDED {
		return nil
	}
	return probe.Err()
}
