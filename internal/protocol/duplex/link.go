package duplex

import (
	"errors"
	"sync"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

var errProtocol = errors.New("a frame does not follow from those before it")

// Link carries frames in order, until it breaks.
type Link interface {
	Send(*allotv1.Frame) error
	Receive() (*allotv1.Frame, error)
	// Close makes Send and Receive fail. It may be called at any time, and more than once.
	Close()
}

// linkState is a link, with a record of what has been sent over it. A new link starts with none, so
// everything that is unacknowledged is sent again.
type linkState struct {
	Link

	greeted      bool
	sent         int64
	acknowledged int64
	size         *allotv1.TerminalSize
}

// Run carries the stream over link, which replaces any earlier link, and closes link before it returns.
// It returns nil if the other end has hung up, and otherwise the error that broke the link.
func (e *End) Run(link Link) error {
	c := &linkState{Link: link}
	var former *linkState
	e.change(func() { former, e.link = e.link, c })
	if former != nil {
		former.Close()
	}
	var sending sync.WaitGroup
	sending.Go(func() {
		// A failure to send is not reported here, since Receive then fails with the reason.
		for frame := e.next(c); frame != nil && link.Send(frame) == nil && frame.HangUp == nil; {
			frame = e.next(c)
		}
	})
	err := e.receive(link)
	e.change(func() {
		if e.link == c {
			e.link, e.unlinked = nil, time.Now()
		}
	})
	link.Close()
	sending.Wait()
	return err
}

// next waits until there is a frame to send over c. It returns nil once c is no longer the stream's
// link.
func (e *End) next(c *linkState) *allotv1.Frame {
	e.mu.Lock()
	defer e.mu.Unlock()
	for ; e.link == c; e.changed.Wait() {
		c.sent = max(c.sent, e.out.start)
		room := min(e.out.end, e.out.start+Window) - c.sent
		if room == 0 && c.greeted && c.acknowledged == e.in.start && c.size == e.size && e.hangUp == nil {
			continue
		}
		frame := &allotv1.Frame{Offset: c.sent, Acknowledged: e.in.start}
		if c.size != e.size {
			frame.Size = e.size
		}
		c.greeted, c.acknowledged, c.size = true, e.in.start, e.size
		if room > 0 {
			p := e.out.at(c.sent)
			p.Data = p.Data[:min(int64(len(p.Data)), room)]
			frame.Data, frame.Stderr, frame.Eof, frame.ExitCode = p.Data, p.Stderr, p.EOF, p.ExitCode
			c.sent = p.end()
		} else if e.hangUp != nil {
			frame.HangUp = e.hangUp.Frame().HangUp
		}
		return frame
	}
	return nil
}

// receive takes frames from link, until the link breaks or the other end hangs up.
func (e *End) receive(link Link) error {
	for {
		frame, err := link.Receive()
		if err != nil {
			return err
		}
		if h := frame.GetHangUp(); h != nil {
			e.Close(HangUp{h.Cause, h.Message})
			return nil
		}
		if frame.GetSize() != nil && e.OnResize != nil {
			e.OnResize(frame.Size)
		}
		e.change(func() { err = e.take(frame) })
		if err != nil {
			e.Close(Failure(err))
		}
	}
}

// take applies a received frame: it drops what the frame acknowledges, and keeps the data that is new.
func (e *End) take(frame *allotv1.Frame) error {
	e.out.drop(frame.GetAcknowledged())
	p := Piece{frame.GetOffset(), frame.GetData(), frame.GetStderr(), frame.GetEof(), frame.GetExitCode()}
	if !e.begun {
		e.begun, e.in.start, e.in.end = true, p.Offset, p.Offset
	}
	switch {
	case p.Offset < 0 || p.end() < p.Offset || p.Offset > e.in.end || p.end()-e.in.start > Window || p.EOF && len(p.Data) > 0:
		return errProtocol
	case p.end() > e.in.end && e.hangUp == nil:
		e.in.add(p.from(e.in.end))
	}
	return nil
}

// Splice passes frames between two links until either breaks, and then closes both.
func Splice(a, b Link) {
	pass := func(from, to Link) {
		// Frames that arrived before a link broke must still be passed on in the other direction, so a
		// failure to send closes nothing.
		for frame, err := from.Receive(); err == nil; frame, err = from.Receive() {
			_ = to.Send(frame)
		}
		to.Close()
	}
	var passing sync.WaitGroup
	passing.Go(func() { pass(a, b) })
	pass(b, a)
	passing.Wait()
}
