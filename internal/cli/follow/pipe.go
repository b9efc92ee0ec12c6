package follow

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/protocol/duplex"
)

// A piped task's output can be read in two ways, which count the same offsets. A watch reads it from
// the log, which is all that a brief task needs. A stream from the task's supervisor has no limit on
// its size, and makes the task wait for this command, so it takes over as soon as it is open.

const (
	// The stream is opened pipeAfter after the first output, or as soon as there have been pipeAfterBytes.
	pipeAfter      = 100 * time.Millisecond
	pipeAfterBytes = duplex.Window / 4
)

var errPipeIsReady = errors.New("the stream takes over from the log")

// pipe is one stream from the supervisor of a piped attempt.
type pipe struct {
	*client.Stream

	urgent   pace.Signal   // raised to have the stream opened without delay
	answered chan struct{} // closed once it is open, or never will be
	carried  chan struct{} // closed once the supervisor has been told of a hang-up, or cannot be
	open     bool          // whether it opened; valid once answered is closed
	start    int64         // the offset of its first byte; valid once answered is closed
}

// pipedReader reads the output of a job of one piped task.
type pipedReader struct {
	*Follower

	pipe      atomic.Pointer[pipe] // nil while there is none
	exhausted int64                // the attempt for which no new stream is to be opened

	interrupt atomic.Pointer[context.CancelFunc] // ends the current watch
}

// readLogOrPipe reads from the stream whenever that is ready, and otherwise from the log, until the job
// has ended.
func (r *pipedReader) readLogOrPipe(ctx context.Context) error {
	for {
		watching, interrupt := context.WithCancel(ctx)
		r.interrupt.Store(&interrupt)
		err := errPipeIsReady
		if !r.pipeIsReady() {
			err = r.readLog(watching, func(event *allotv1.WatchEvent) error { return r.take(ctx, event) })
		}
		interrupted := watching.Err() != nil && ctx.Err() == nil
		interrupt()
		if err == nil || !interrupted && !errors.Is(err, errPipeIsReady) {
			return err
		}
		if r.pipeIsReady() {
			r.readPipe()
		}
		r.request.Cursor = r.printer.cursor()
	}
}

// take prints an event from the log, or returns errPipeIsReady if the stream is to take over.
func (r *pipedReader) take(ctx context.Context, event *allotv1.WatchEvent) error {
	if r.pipeIsReady() && event.GetEnded() == nil {
		return errPipeIsReady
	}
	if chunk := event.GetOutput(); chunk != nil && chunk.Attempt != r.exhausted {
		if err := r.ensurePipe(ctx, chunk); err != nil {
			return err
		}
	}
	if event.GetEnded() != nil {
		if p := r.pipe.Swap(nil); p != nil {
			p.Close(duplex.HangUp{})
		}
	}
	r.printer.add(event)
	return nil
}

// ensurePipe opens a stream for the chunk's attempt if there is none. If the log lacks bytes before the
// chunk, it waits to learn whether the stream has any of them, and then returns errPipeIsReady if so.
func (r *pipedReader) ensurePipe(ctx context.Context, chunk *allotv1.Output) error {
	p := r.pipe.Load()
	if p == nil {
		p = r.openPipe(ctx, chunk.Attempt)
	}
	reached := r.printer.open[chunk.Attempt].offset
	if chunk.Offset > reached || chunk.Offset >= pipeAfterBytes {
		p.urgent.Raise()
	}
	if chunk.Offset == reached {
		return nil
	}
	<-p.answered
	if !p.open || p.start >= chunk.Offset {
		return nil
	}
	if p.start > reached {
		r.printer.output(&allotv1.Output{Attempt: chunk.Attempt, Offset: p.start, Stderr: chunk.Stderr, Loss: chunk.Loss})
	}
	return errPipeIsReady
}

// openPipe opens a stream in the background, so that a blocked write to stdout does not delay it.
func (r *pipedReader) openPipe(ctx context.Context, attempt int64) *pipe {
	p := &pipe{
		Stream: client.NewStream(r.request.Job, &allotv1.Opening{Attempt: attempt}),
		urgent: pace.NewSignal(), answered: make(chan struct{}), carried: make(chan struct{}),
	}
	p.OnLink = func(lost error) {
		if connect.CodeOf(lost) == connect.CodeResourceExhausted { // the user has too many streams, so use only the log
			p.Close(duplex.HangUp{})
		}
	}
	r.pipe.Store(p)
	go func() {
		defer close(p.carried)
		select {
		case <-time.After(pipeAfter):
		case <-p.urgent:
		case <-p.Done():
			return
		}
		r.api.Carry(ctx, p.Stream)
	}()
	go func() {
		p.start, p.open = p.Start()
		close(p.answered)
		if p.open {
			(*r.interrupt.Load())()
		}
	}()
	return p
}

// pipeIsReady reports whether a stream is open, and all output before its start has been printed or
// reported missing.
func (r *pipedReader) pipeIsReady() bool {
	p := r.pipe.Load()
	if p == nil {
		return false
	}
	select {
	case <-p.answered:
		return p.open && p.start <= r.printer.open[p.Opening.Attempt].offset
	default:
		return false
	}
}

// readPipe prints the stream until it ends, skipping the bytes that the log has already brought.
func (r *pipedReader) readPipe() {
	p := r.pipe.Load()
	attempt := p.Opening.Attempt
	out := r.printer.open[attempt]
	piece, err := p.Read()
	for ; err == nil; piece, err = p.Read() {
		if seen := out.offset - piece.Offset; seen < int64(len(piece.Data)) {
			r.printer.output(&allotv1.Output{Attempt: attempt, Offset: out.offset, Stderr: piece.Stderr, Data: piece.Data[seen:]})
			r.flush()
		}
	}
	r.pipe.Store(nil)
	// The stream fails if the supervisor stopped waiting for it during an outage, and a new one can then
	// be opened. After any other end, the log has the rest.
	if duplex.CauseOf(err) != allotv1.HangUpCause_HANG_UP_CAUSE_FAILED {
		r.exhausted = attempt
	}
}

// hangUp closes the stream, so that the task no longer waits for this command.
func (r *pipedReader) hangUp() {
	if p := r.pipe.Load(); p != nil {
		p.Close(duplex.HangUp{})
		select {
		case <-p.carried:
		case <-time.After(pollInterval): // the supervisor notices by itself, a little later
		}
	}
}
