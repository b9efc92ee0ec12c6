// Package duplex is a two-way byte stream that outlasts its connections. It carries terminals, pipes,
// commands and forwarded ports between a client and a supervisor.
//
// Only the two ends ([End]) have any state. Each keeps what it has written until the other has consumed
// it, and sends it again over each new [Link], so whatever lies between them may drop a link at any
// moment. The same acknowledgements give back-pressure: nobody buffers more than a [Window] of a
// stream, and a relay in between never has to wait. Package tunnel carries links through a worker's
// session.
package duplex

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

const (
	// Window is how many bytes may be sent and not yet consumed.
	Window = 1 << 20
	// MaxData is the most data that one frame carries.
	MaxData = 256 << 10
)

// HangUp is the error of a stream that either end has closed.
type HangUp struct {
	Cause   allotv1.HangUpCause
	Message string
}

func (h HangUp) Error() string { return cmp.Or(h.Message, "the stream was closed") }

// Frame returns the frame that tells the other end of h.
func (h HangUp) Frame() *allotv1.Frame {
	return &allotv1.Frame{HangUp: &allotv1.HangUp{Cause: h.Cause, Message: h.Message}}
}

// Failure returns a HangUp that gives err as its reason.
func Failure(err error) HangUp {
	return HangUp{allotv1.HangUpCause_HANG_UP_CAUSE_FAILED, err.Error()}
}

// CauseOf returns the cause of a HangUp, and the unspecified cause for any other error.
func CauseOf(err error) allotv1.HangUpCause {
	h, _ := errors.AsType[HangUp](err)
	return h.Cause
}

// End is one end of a stream. It is safe for concurrent use, with one reader.
//
// out.start is the offset that the other end has acknowledged, and in.start is the offset that this end
// acknowledges. A piece that Read has returned stays in the buffer in, and so unacknowledged, until the
// next Read. in never holds more than a Window. Every change to the fields is broadcast on changed.
type End struct {
	// OnResize, if set before the first link, is told the size of the other end's terminal.
	OnResize func(*allotv1.TerminalSize)

	mu      sync.Mutex
	changed sync.Cond
	out     buffer // written, and not acknowledged
	in      buffer // received, and not consumed
	begun   bool   // whether a frame has arrived, which sets the offset at which in starts
	read    int64  // the end of what Read has returned
	size    *allotv1.TerminalSize
	unbound bool // set by Unbind: writers no longer wait for room

	link     *linkState // nil between links
	unlinked time.Time
	hangUp   *HangUp
	done     chan struct{}
}

// New returns an end whose first byte will have the given offset.
func New(offset int64) *End {
	e := &End{out: buffer{start: offset, end: offset}, unlinked: time.Now(), done: make(chan struct{})}
	e.changed.L = &e.mu
	return e
}

// change calls f under the lock, and wakes every waiter.
func (e *End) change(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
	e.changed.Broadcast()
}

// await waits until a condition holds. The caller has the lock.
func (e *End) await(holds func() bool) {
	for !holds() {
		e.changed.Wait()
	}
}

// Put queues a copy of data without waiting. Callers keep the queue short with AwaitRoom.
func (e *End) Put(stderr bool, data []byte) {
	e.change(func() {
		if e.hangUp == nil {
			e.out.copyIn(stderr, data)
		}
	})
}

// AwaitRoom returns once less than a window is queued. It fails if the stream is closed.
func (e *End) AwaitRoom() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.await(e.hasRoom)
	return e.err()
}

func (e *End) hasRoom() bool { return e.hangUp != nil || e.unbound || e.out.cost() < Window }

// AwaitRoomFor reports whether AwaitRoom would return within a time.
func (e *End) AwaitRoomFor(limit time.Duration) bool { return e.awaitFor(limit, e.hasRoom) }

// FlushFor reports whether, within a time, the other end has consumed all or the stream is closed.
func (e *End) FlushFor(limit time.Duration) bool { return e.awaitFor(limit, e.flushed) }

func (e *End) flushed() bool { return e.hangUp != nil || e.out.len() == 0 }

// awaitFor is await with a time limit, and takes the lock itself. It reports whether the condition
// holds.
func (e *End) awaitFor(limit time.Duration, holds func() bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if holds() {
		return true
	}
	expired := false
	defer time.AfterFunc(limit, func() { e.change(func() { expired = true }) }).Stop()
	e.await(func() bool { return holds() || expired })
	return holds()
}

// Unconsumed returns how much of what was written the other end has yet to consume.
func (e *End) Unconsumed() int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.out.len()
}

// Start waits for the other end's first frame, and returns the offset of its first byte. It reports
// false if the stream is closed before that. It must be called before any Read.
func (e *End) Start() (offset int64, heard bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.await(func() bool { return e.begun || e.hangUp != nil })
	return e.in.start, e.begun
}

// Unbind stops AwaitRoom from ever waiting again. It is for writers that have only a bounded amount
// left to put.
func (e *End) Unbind() { e.change(func() { e.unbound = true }) }

// Write puts data as stdin or stdout, and then waits for room.
func (e *End) Write(data []byte) (int, error) {
	e.Put(false, data)
	return len(data), e.AwaitRoom()
}

// Finish says that nothing more will be written.
func (e *End) Finish(exitCode int32) {
	e.change(func() { e.out.add(Piece{Offset: e.out.end, EOF: true, ExitCode: exitCode}) })
}

// Resize tells the other end the size of this one's terminal.
func (e *End) Resize(size *allotv1.TerminalSize) { e.change(func() { e.size = size }) }

// Read returns the next piece, and counts the last one as consumed. Once the stream
// is closed it returns what had arrived, and then the HangUp.
func (e *End) Read() (Piece, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.in.drop(e.read)
	e.changed.Broadcast()
	e.await(func() bool { return e.in.len() > 0 || e.hangUp != nil })
	if e.in.len() == 0 {
		return Piece{}, e.err()
	}
	p := e.in.at(e.in.start)
	e.read = p.end()
	if p.EOF {
		e.in.drop(e.read) // no Read will follow
		e.changed.Broadcast()
	}
	return p, nil
}

// WriteTo copies what arrives to w, until the other end has finished.
func (e *End) WriteTo(w io.Writer) (total int64, _ error) {
	for {
		p, err := e.Read()
		if err != nil || p.EOF {
			return total, err
		}
		n, err := w.Write(p.Data)
		total += int64(n)
		if err != nil {
			return total, err
		}
	}
}

// Flush waits until the other end has consumed all that was written, or the stream is closed. While
// there is no link, it also returns if at most mayLeave bytes are unconsumed.
func (e *End) Flush(mayLeave int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.await(func() bool { return e.flushed() || e.link == nil && e.out.len() <= mayLeave })
}

// Close ends the stream, unless it has ended. The other end is told if there is a link.
func (e *End) Close(why HangUp) {
	e.change(func() {
		if e.hangUp == nil {
			e.hangUp = &why
			close(e.done)
		}
	})
}

// Done is closed once either end has closed the stream.
func (e *End) Done() <-chan struct{} { return e.done }

// Err returns the HangUp of a stream that is closed, and otherwise nil.
func (e *End) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.err()
}

func (e *End) err() error {
	if e.hangUp == nil {
		return nil
	}
	return *e.hangUp
}

// Unlinked says for how long the end has had no link, or zero if it has one.
func (e *End) Unlinked() time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.link != nil {
		return 0
	}
	return max(time.Since(e.unlinked), 1)
}
