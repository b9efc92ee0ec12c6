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
	// OnLink, if set, is told nil when the stream gets through, and the cause of each try that fails.
	OnLink func(lost error)
}

// NewStream returns one that leads where opening says, and names it.
func NewStream(job int64, opening *allotv1.Opening) *Stream {
	opening.Stream = rand.Text()
	return &Stream{End: duplex.New(0), Job: job, Opening: opening}
}

// Carry links a stream to its attempt, again whenever the link breaks, until either
// end has closed it. If that cannot be, or ctx ends, it closes the stream with the reason.
func (c *Client) Carry(ctx context.Context, s *Stream) {
	for try := 1; ; try++ {
		err := c.link(ctx, s, func() {
			s.Opening.Resume, try = true, 1
			if s.OnLink != nil {
				s.OnLink(nil)
			}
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
		if s.OnLink != nil {
			s.OnLink(err)
		}
		if nodeAway {
			pace.Sleep(ctx, backoff.Delay(try-1))
		} else {
			c.pause(ctx, try, err)
		}
	}
}

// link makes one call, and returns why it ended.
func (c *Client) link(ctx context.Context, s *Stream, opened func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call, err := c.attachments.Attach(ctx)
	if err != nil {
		return err
	}
	defer call.CloseResponse() //nolint:errcheck // the call has already ended
	// HTTP/2 heeds ctx only when it is not waiting for more to send.
	context.AfterFunc(ctx, func() { _ = call.CloseRequest() })
	if err := call.Send(&allotv1.AttachRequest{Job: s.Job, Opening: s.Opening}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return s.Run(&attachment{call, cancel, opened})
}

// attachment is a call as a duplex.Link.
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

// Rejoin says where to take up a job's output.
func (c *Client) Rejoin(ctx context.Context, job int64) (*allotv1.RejoinResponse, error) {
	return c.attachments.Rejoin(ctx, &allotv1.RejoinRequest{Job: job})
}

// CheckReach returns why the caller may not reach into a job, if they may not.
func (c *Client) CheckReach(ctx context.Context, job int64) error {
	// No attempt has the id zero, and the server looks for it only after it has let the caller in.
	probe := NewStream(job, new(allotv1.Opening))
	c.Carry(ctx, probe)
	if duplex.CauseOf(probe.Err()) == allotv1.HangUpCause_HANG_UP_CAUSE_ENDED {
		return nil
	}
	return probe.Err()
}
