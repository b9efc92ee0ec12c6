package supervise

import (
	"errors"
	"sync/atomic"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/duplex"
)

const (
	// outletPatience is how long a piped task waits for a client that is not connected.
	// It outlasts a restart of the server, and frees the task soon after a client is killed.
	outletPatience = 5 * time.Second
	// outletPoll is how often a wait for the client asks whether it is still worth it.
	outletPoll = 50 * time.Millisecond
)

var errOutletClosed = duplex.Failure(errors.New("the task has stopped waiting for this client"))

// outlet is the stream that takes a piped task's output to its client, beside the log
// and under the same offsets. The task waits for a client that is there, so that one gets
// every byte. The first stream exists before its client comes, so that it misses nothing.
type outlet struct {
	output  *output
	holder  string      // the stream's name; empty until a client has come
	end     *duplex.End // the latest stream
	hurried atomic.Bool // the attempt has been told to end
}

// openOutlet must be called before anything is written.
func (a *attempt) openOutlet() {
	o := &outlet{output: a.output, end: duplex.New(0)}
	a.streams.outlet, a.output.outlet, a.output.reader = o, o, o.end
}

// open returns the end of the named stream. Once a stream has been closed, a new one
// starts with what is printed next, and its client has the bytes between from the log.
func (o *outlet) open(opening *allotv1.Opening) (*duplex.End, error) {
	switch {
	case opening.Stream == o.holder:
	case opening.Resume:
		return nil, errOutletClosed
	case o.end.Err() != nil:
		o.output.mu.Lock()
		o.end = duplex.New(o.output.offset)
		o.output.reader = o.end
		o.output.mu.Unlock()
	case o.holder != "":
		return nil, errBusy
	}
	o.holder = opening.Stream
	return o.end, nil
}

// awaitRoom makes the task wait for its client. If it gives up, the log alone has the output.
func (o *outlet) awaitRoom(end *duplex.End) {
	for began := time.Now(); !end.AwaitRoomFor(outletPoll); {
		if o.givesUp(end, began) {
			end.Close(errOutletClosed)
		}
	}
}

// givesUp reports whether a wait for the client should end. A task that has been told to
// end must not spend its grace behind a reader that is stuck.
func (o *outlet) givesUp(end *duplex.End, began time.Time) bool {
	return end.Unlinked() >= outletPatience || o.hurried.Load() && time.Since(began) >= lastWords
}

// drain takes in the last output of processes that are gone. It returns nil if the attempt
// may end at once, as a brief one does, and otherwise a function that waits for the client.
//
// The client is waited for until the deadline, unless it can have the rest from the log,
// which is sure to keep the last logged() bytes.
func (o *outlet) drain(logged func() int64, deadline time.Time) (flush func()) {
	end, began := o.end, time.Now()
	o.output.pumps.interrupt()
	end.Unbind()
	o.output.pumps.stop()
	mayLeave := logged()
	over := func() bool {
		inLog := end.Unconsumed() <= mayLeave
		return inLog && (end.Unlinked() > 0 || time.Since(began) >= lastWords) || o.givesUp(end, began) || time.Now().After(deadline)
	}
	if end.Err() != nil || over() {
		return nil
	}
	return func() {
		for !end.FlushFor(outletPoll) {
			if over() {
				return
			}
		}
	}
}
