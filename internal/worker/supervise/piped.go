package supervise

import (
	"errors"
	"sync/atomic"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/duplex"
)

const (
	// clientWait is how long a piped task waits for a client that is not connected. It outlasts a restart
	// of the server, and frees the task soon after a client is killed.
	clientWait = 5 * time.Second
	// clientPoll is how often a wait for the client checks whether it should give up.
	clientPoll = 50 * time.Millisecond
)

var errStoppedWaiting = duplex.Failure(errors.New("the task has stopped waiting for this client"))

// pipedStream takes a piped task's output to its client. The output also goes to the log, under the
// same offsets. The task waits for a connected client, which therefore gets every byte. The first
// stream exists before its client comes, so that the client misses nothing.
type pipedStream struct {
	output  *output
	stream  string      // the stream's name; empty until a client has come
	end     *duplex.End // the latest stream
	hurried atomic.Bool // the attempt has been told to end
}

// openPiped creates the attempt's pipedStream. It must be called before anything is written.
func (a *attempt) openPiped() {
	p := &pipedStream{output: a.output, end: duplex.New(0)}
	a.streams.piped, a.output.piped, a.output.reader = p, p, p.end
}

// open returns the end of the named stream. After a stream has been closed, a new one starts with what
// is printed next, and its client reads the bytes in between from the log.
func (p *pipedStream) open(opening *allotv1.Opening) (*duplex.End, error) {
	switch {
	case opening.Stream == p.stream:
	case opening.Resume:
		return nil, errStoppedWaiting
	case p.end.Err() != nil:
		p.output.mu.Lock()
		p.end = duplex.New(p.output.offset)
		p.output.reader = p.end
		p.output.mu.Unlock()
	case p.stream != "":
		return nil, errBusy
	}
	p.stream = opening.Stream
	return p.end, nil
}

// awaitRoom makes the task wait for its client. If the wait is given up, only the log has the output.
func (p *pipedStream) awaitRoom(end *duplex.End) {
	for began := time.Now(); !end.AwaitRoomFor(clientPoll); {
		if p.givesUp(end, began) {
			end.Close(errStoppedWaiting)
		}
	}
}

// givesUp reports whether a wait for the client should end. A task that has been told to
// end must not spend its grace behind a reader that is stuck.
func (p *pipedStream) givesUp(end *duplex.End, began time.Time) bool {
	return end.Unlinked() >= clientWait || p.hurried.Load() && time.Since(began) >= streamWait
}

// drain takes in the last output of processes that are gone. It returns nil if the attempt may end at
// once, as a brief one does, and otherwise a function that waits for the client. That waits until the
// deadline, unless the client can read the rest from the log, which is sure to keep the last logged()
// bytes.
func (p *pipedStream) drain(logged func() int64, deadline time.Time) (flush func()) {
	end, began := p.end, time.Now()
	p.output.pumps.stopInto(end)
	mayLeave := logged()
	over := func() bool {
		inLog := end.Unconsumed() <= mayLeave
		return inLog && (end.Unlinked() > 0 || time.Since(began) >= streamWait) || p.givesUp(end, began) || time.Now().After(deadline)
	}
	if end.Err() != nil || over() {
		return nil
	}
	return func() {
		for !end.FlushFor(clientPoll) {
			if over() {
				return
			}
		}
	}
}
