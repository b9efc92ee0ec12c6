package server

import (
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/blob"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/store"
)

const (
	watchPage     = 1000      // attempts read at once
	turnBytes     = 64 << 10  // of one attempt's output, before the next has its turn
	responseBytes = 256 << 10 // at which a response is sent without waiting for more
	eventBytes    = 128       // what an event counts as, apart from its output

	// A stream that has caught up rests before its next pass, so that a busy job
	// costs a few large passes rather than one for each commit.
	minRest = 25 * time.Millisecond
	maxRest = 500 * time.Millisecond
)

// watch is one WatchJob stream. It works in passes, each of which reads what is
// new in the store and then in the logs. An attempt's output is stored before its
// end, so a log read after that end is complete.
type watch struct {
	server  *Server
	request *allotv1.WatchJobRequest
	send    func(*allotv1.WatchJobResponse) error
	logs    blob.Folder
	inGang  bool // the one task that is watched is a gang's member

	job     *store.Job
	over    bool                  // no attempt follows those now in the store
	filter  store.AttemptFilter   // selects the attempts not yet read
	more    bool                  // it may select some now
	ceiling job.AttemptID         // the last attempt that is wanted
	backlog []sched.AttemptRecord // read, but not yet announced
	open    []*openAttempt        // announced, but not yet finished with

	shown    *allotv1.Job
	events   []*allotv1.WatchEvent
	buffered int // bytes in events
	produced int // bytes in all events of this pass
}

type openAttempt struct {
	sched.AttemptRecord

	log     *blob.Reader
	printed int64 // liveAttempt.printed before the latest read, or without follow the first
	unread  bool
}

func (a *openAttempt) ended() bool { return a.Outcome != job.OutcomeRunning }

func (a api) WatchJob(ctx context.Context, request *allotv1.WatchJobRequest, stream *connect.ServerStream[allotv1.WatchJobResponse]) error {
	id := job.ID(request.Job)
	task, stage, err := a.findTask(ctx, id, request.Task)
	if err != nil {
		return err
	}
	w := &watch{
		server:  a.Server,
		request: request,
		send:    stream.Send,
		logs:    a.logs(),
		inGang:  stage != nil && stage.Gang,
		ceiling: math.MaxInt64,
		filter: store.AttemptFilter{
			Job: id, After: job.AttemptID(request.Cursor.GetLastAttempt()),
			Task: task, Number: int(request.AttemptNumber), Limit: watchPage,
		},
	}
	sub, cancel := a.loop.watchers.subscribe(id)
	defer cancel()
	if err := a.store.View(ctx, func(r store.Reader) error { return w.begin(r, requestOf(ctx).caller) }); err != nil {
		return storeFailure(err)
	}
	return w.run(ctx, sub)
}

func (w *watch) run(ctx context.Context, sub *subscription) error {
	var restUntil time.Time // zero at first, so that the first change is answered at once
	for closing := false; ; {
		busy, err := w.advance()
		if err != nil {
			return err
		}
		done := !busy && w.over && len(w.open) == 0
		if err := w.flush(done); err != nil || done {
			return err
		}
		if closing && !busy {
			return w.server.loop.endedError()
		}
		if !busy {
			closing = w.wait(ctx, sub, restUntil)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		began := time.Now()
		if sub.stored.Swap(false) && w.request.Follow || w.more && len(w.backlog) == 0 {
			if err := w.server.store.View(ctx, w.refresh); err != nil {
				return storeFailure(err)
			}
		}
		restUntil = time.Now().Add(min(max(10*time.Since(began), minRest), maxRest))
	}
}

// wait returns when there is news and the rest is over, or at once when the job
// ends. It reports whether the server is closing.
func (w *watch) wait(ctx context.Context, sub *subscription, restUntil time.Time) (closing bool) {
	rested := time.After(time.Until(restUntil))
	var news signal
	for {
		select {
		case <-rested:
			news = sub.news
			continue
		case <-news:
		case <-sub.ended:
		case <-ctx.Done():
		case <-w.server.closing:
			return true
		}
		return false
	}
}

// begin checks the request, takes up its cursor, and reads the store a first time.
func (w *watch) begin(r store.Reader, who caller) (err error) {
	if w.job, err = findJob(r, w.filter.Job); err != nil {
		return err
	}
	if !w.request.Output {
		return w.refresh(r)
	}
	if err := who.mayControl(w.job, w.server.settings.Load().Sched.Queues); err != nil {
		return err
	}
	offsets := w.request.Cursor.GetOffsets()
	for _, id := range slices.Sorted(maps.Keys(offsets)) {
		record, err := r.Attempt(w.job.ID, job.AttemptID(id))
		if errors.Is(err, store.ErrNotFound) || record.ID > w.filter.After || offsets[id] < 0 {
			return errorf(connect.CodeInvalidArgument, "the cursor's place in attempt %d does not come from a stream of job %d", id, w.job.ID)
		} else if err != nil {
			return err
		}
		w.open = append(w.open, w.newOpenAttempt(record, offsets[id]))
	}
	if !w.request.Follow {
		if w.ceiling, err = r.LastAttempt(w.job.ID); err != nil {
			return err
		}
	}
	return w.refresh(r)
}

// refresh reads what is new in the store.
func (w *watch) refresh(r store.Reader) (err error) {
	w.over = true
	if w.request.Follow {
		if w.job, err = r.Job(w.job.ID); err != nil {
			return err
		}
		if w.over, err = w.hasEnded(r); err != nil {
			return err
		}
	}
	if !w.request.Output {
		return nil
	}
	if err := w.refreshOpen(r); err != nil {
		return err
	}
	if w.more = true; len(w.backlog) > 0 {
		return nil
	}
	return w.readPage(r)
}

func (w *watch) hasEnded(r store.Reader) (bool, error) {
	switch task := w.filter.Task; {
	case task == nil:
		return w.job.State.Ended(), nil
	case w.inGang: // a member that has exited starts again if its gang does
		return w.job.Stages[task.Stage].State.Ended(), nil
	default:
		return r.TaskEnded(w.job, *task)
	}
}

func (w *watch) refreshOpen(r store.Reader) error {
	if len(w.open) == 0 {
		return nil
	}
	running, err := r.RunningAttempts(w.job.ID)
	for i := 0; err == nil && i < len(w.open); i++ {
		attempt := w.open[i]
		if _, runs := slices.BinarySearch(running, attempt.ID); !runs && !attempt.ended() {
			attempt.AttemptRecord, err = r.Attempt(w.job.ID, attempt.ID)
			attempt.unread = true
		}
	}
	return err
}

func (w *watch) readPage(r store.Reader) error {
	page, err := r.Attempts(w.filter)
	if err != nil {
		return err
	}
	if w.more = len(page) == watchPage; w.more {
		w.filter.After = page[len(page)-1].ID
		w.more = w.filter.After < w.ceiling
	} else {
		// The next pass need not look again at attempts that the filter passed over.
		last, err := r.LastAttempt(w.job.ID)
		if err != nil {
			return err
		}
		w.filter.After = max(w.filter.After, last)
	}
	w.backlog = slices.DeleteFunc(page, func(record sched.AttemptRecord) bool { return record.ID > w.ceiling })
	return nil
}

// advance turns what has been read into events, for about one response. It
// reports whether there is more to do without news.
func (w *watch) advance() (busy bool, err error) {
	for w.produced = 0; w.produced < responseBytes; {
		unread, blocking, err := w.serveOpen()
		for err == nil && !blocking && len(w.backlog) > 0 {
			attempt := w.newOpenAttempt(w.backlog[0], 0)
			w.backlog = w.backlog[1:]
			err = w.emit(0, &allotv1.WatchEvent{Event: &allotv1.WatchEvent_Started{Started: attemptToAPI(w.job, &attempt.AttemptRecord)}})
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

// serveOpen gives each open attempt a turn or, without follow, the first.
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

func (w *watch) newOpenAttempt(record sched.AttemptRecord, offset int64) *openAttempt {
	return &openAttempt{AttemptRecord: record, log: w.logs.Reader(record.ID, offset), printed: w.printed(record.ID), unread: true}
}

func (w *watch) printed(id job.AttemptID) int64 {
	if live := w.server.loop.live.get(id); live != nil {
		return live.printed.Load()
	}
	return 0
}

// serve sends one turn of an attempt's output, and its end if that is next.
func (w *watch) serve(a *openAttempt) error {
	if printed := w.printed(a.ID); w.request.Follow && printed > a.printed {
		a.printed, a.unread = printed, true
	}
	defer a.log.Close()
	for turnEnd := w.produced + turnBytes; a.unread && w.produced < turnEnd; {
		chunk, err := a.log.Next()
		switch {
		case errors.Is(err, io.EOF):
			if a.unread = false; a.ended() {
				return w.emit(0, &allotv1.WatchEvent{Event: &allotv1.WatchEvent_Ended{Ended: attemptToAPI(w.job, &a.AttemptRecord)}})
			}
			return nil
		case err != nil:
			return errorf(connect.CodeInternal, "reading the output of task %d: %w", a.Index, err)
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

func (w *watch) emit(dataBytes int, event *allotv1.WatchEvent) error {
	w.events = append(w.events, event)
	w.produced += eventBytes + dataBytes
	if w.buffered += eventBytes + dataBytes; w.buffered < responseBytes {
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
