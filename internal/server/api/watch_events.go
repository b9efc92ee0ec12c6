package api

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/rpc"
)

// advance turns what has been read into events, for about one response. It
// reports whether there is more to do without news.
func (w *watch) advance() (busy bool, err error) {
	for w.produced = 0; w.produced < responseBytes; {
		unread, blocking, err := w.serveOpen()
		for err == nil && !blocking && len(w.backlog) > 0 {
			attempt := w.newOpenAttempt(w.backlog[0], 0)
			w.backlog = w.backlog[1:]
			err = w.announce(attempt)
			if err == nil {
				err = w.serve(attempt)
			}
			if !w.finished(attempt) {
				w.open = append(w.open, attempt)
			}
			unread, blocking = unread || attempt.unread, w.blocks(attempt)
		}
		if err != nil || !unread || w.more && len(w.backlog) == 0 {
			return unread || w.more, err
		}
	}
	return true, nil
}

// serveOpen gives each open attempt a turn at sending output. If the stream does not follow, it stops
// at the first that has more to send.
func (w *watch) serveOpen() (unread, blocking bool, err error) {
	for _, attempt := range w.open {
		if err := w.serve(attempt); err != nil {
			return false, false, err
		}
		unread, blocking = unread || attempt.unread, blocking || w.blocks(attempt)
		if blocking && !w.request.Follow {
			break
		}
	}
	w.open = slices.DeleteFunc(w.open, w.finished)
	return unread, blocking, nil
}

// blocks reports whether later attempts wait to be announced until this one has
// been read. That replays history in order, and bounds the open attempts.
func (w *watch) blocks(a *openAttempt) bool { return a.unread && (a.ended() || !w.request.Follow) }

func (w *watch) finished(a *openAttempt) bool { return !a.unread && (a.ended() || !w.request.Follow) }

func (w *watch) newOpenAttempt(record state.AttemptRecord, offset int64) *openAttempt {
	a := &openAttempt{AttemptRecord: record, printed: w.handlers.Attempts.Printed(record.ID), unread: true}
	a.log = w.logs.Reader(a.ID, offset, a.extent)
	return a
}

// serve sends one turn of an attempt's output, and its end if that is next.
func (w *watch) serve(a *openAttempt) error {
	if printed := w.handlers.Attempts.Printed(a.ID); w.request.Follow && printed > a.printed {
		a.printed, a.unread = printed, true
	}
	defer a.log.Close()
	for turnEnd := w.produced + turnBytes; a.unread && w.produced < turnEnd; {
		chunk, err := a.log.Next()
		switch {
		case errors.Is(err, io.EOF):
			if err := w.reportLoss(a); err != nil {
				return err
			}
			a.unread = false
			if a.ended() {
				return w.emit(0, &allotv1.WatchEvent{Event: &allotv1.WatchEvent_Ended{Ended: attemptToAPI(w.spec, &a.AttemptRecord)}})
			}
			return nil
		case err != nil:
			return readError(a.Index, err)
		case !w.request.Follow && !a.ended() && a.printed > 0 && chunk.End() >= a.printed:
			a.unread = false // do not chase a task that prints faster than the client reads
		}
		output := &allotv1.Output{Attempt: int64(a.ID), Offset: chunk.Offset, Stderr: chunk.Stderr, Data: chunk.Data}
		if err := w.emit(len(chunk.Data), &allotv1.WatchEvent{Event: &allotv1.WatchEvent_Output{Output: output}}); err != nil {
			return err
		}
	}
	return nil
}

func readError(task int, err error) error {
	return rpc.StorageError(connect.CodeInternal, fmt.Errorf("reading the output of task %d: %w", task, err))
}

// reportLoss tells the client of lost output, if a log that has been read to its end is shorter than
// what was printed.
func (w *watch) reportLoss(a *openAttempt) error {
	printed := a.extent().Printed
	if a.log.Offset() >= printed {
		return nil
	}
	a.log = w.logs.Reader(a.ID, printed, a.extent)
	loss := &allotv1.Output{Attempt: int64(a.ID), Offset: printed, Loss: WhyOutputIsGone}
	return w.emit(0, &allotv1.WatchEvent{Event: &allotv1.WatchEvent_Output{Output: loss}})
}

func (w *watch) emit(dataBytes int, event *allotv1.WatchEvent) error {
	w.events = append(w.events, event)
	w.produced += eventBytes + dataBytes
	w.buffered += eventBytes + dataBytes
	if w.buffered < responseBytes {
		return nil
	}
	return w.flush(false)
}

// flush sends the events so far, and the job if it has changed. Only the last
// response shows a job as ended.
func (w *watch) flush(last bool) error {
	response := &allotv1.WatchJobResponse{Events: w.events}
	current := jobToAPI(w.job)
	if w.job.State.Ended() && !last {
		current.State, current.ExitCode, current.EndTime = allotv1.State_STATE_RUNNING, nil, nil
	}
	if !proto.Equal(current, w.shown) {
		response.Job, w.shown = current, current
	}
	if response.Job == nil && len(w.events) == 0 {
		return nil
	}
	w.events, w.buffered = nil, 0
	return w.send(response)
}
