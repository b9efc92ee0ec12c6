package api

import (
	"cmp"
	"context"
	"math"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/live"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// WhyOutputIsGone lists for users what can have become of bytes that a log lacks.
const WhyOutputIsGone = "they were removed to keep within log_budget or by `allot rm`, or a worker's or the server's disk was full"

const (
	watchPage     = 1000      // attempts read at once
	turnBytes     = 64 << 10  // bytes of one attempt's output that are sent before the next has its turn
	responseBytes = 256 << 10 // the size at which a response is sent without waiting for more
	eventBytes    = 128       // what an event counts as, apart from its output

	// A stream that has caught up rests before its next pass, so that a busy job
	// costs a few large passes rather than one for each commit.
	minRest = 50 * time.Millisecond
	maxRest = 500 * time.Millisecond
)

// watch is one WatchJob stream. It works in passes, each of which reads what is new in the store and
// then in the logs. An attempt's output is stored before its end, so a log read after that end is
// complete.
//
// An attempt moves from the store (selected by filter) to backlog, then to open, and is dropped once
// its end has been sent. Attempts keep the order of their ids in both lists.
type watch struct {
	handlers *Handlers
	request  *allotv1.WatchJobRequest
	send     func(*allotv1.WatchJobResponse) error
	logs     *tasklog.JobLogs
	inGang   bool // the one task that is watched is a gang's member

	job     *store.Job
	spec    *job.Spec             // nil unless output is wanted
	over    bool                  // no attempt follows those now in the store
	filter  store.AttemptFilter   // selects the attempts not yet read
	more    bool                  // filter may select some attempts now
	ceiling job.AttemptID         // the last attempt that is wanted
	present job.AttemptID         // the last attempt that had started when the stream began
	backlog []state.AttemptRecord // read, but not yet announced
	open    []*openAttempt        // announced, but not yet finished with

	shown    *allotv1.Job
	events   []*allotv1.WatchEvent
	buffered int // bytes in events
	produced int // bytes in all events of this pass
}

type openAttempt struct {
	state.AttemptRecord

	log *tasklog.Reader
	// printed is how far the attempt had printed before the latest read of its log or, if the stream does
	// not follow, before the first.
	printed int64
	unread  bool
}

func (a *openAttempt) extent() tasklog.Extent {
	extent := tasklog.ExtentOf(&a.AttemptRecord)
	extent.Printed = max(extent.Printed, a.printed)
	return extent
}

func (a *openAttempt) ended() bool { return a.Outcome != job.OutcomeRunning }

// WatchJob streams a job's changes and, if asked, its attempts' output.
func (h *Handlers) WatchJob(ctx context.Context, request *allotv1.WatchJobRequest, stream *connect.ServerStream[allotv1.WatchJobResponse]) error {
	id := job.ID(request.Job)
	if err := h.checkTerm(ctx, id, stream.Conn().RequestHeader(), stream.ResponseHeader()); err != nil {
		return err
	}
	task, stage, err := h.findTask(ctx, id, request.Task)
	if err != nil {
		return err
	}
	w := &watch{
		handlers: h,
		request:  request,
		logs:     h.Backend.Logs(ctx, id),
		inGang:   stage != nil && stage.Gang,
		ceiling:  math.MaxInt64,
		filter: store.AttemptFilter{
			Job: id, After: job.AttemptID(request.Cursor.GetLastAttempt()),
			Task: task, Number: int(request.AttemptNumber), Limit: watchPage,
		},
	}
	w.send = func(response *allotv1.WatchJobResponse) error { // only controllers are sent events
		if response.Job != nil {
			response.Job = visible(proto.CloneOf(response.Job), h.Gate.Controls(ctx, w.job))
		}
		return stream.Send(response)
	}
	sub, cancel := h.Watchers.Subscribe(id)
	defer cancel()
	if err := h.Store.View(ctx, w.begin); err != nil {
		return rpc.StoreError(err)
	}
	if err := w.run(ctx, sub); err != nil {
		return cmp.Or(context.Cause(ctx), err) // the cause may be that the caller's token has ended
	}
	return nil
}

func (w *watch) run(ctx context.Context, sub *live.Subscription) error {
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
			return w.handlers.Backend.Err()
		}
		if !busy {
			closing = w.wait(ctx, sub, restUntil)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		began := time.Now()
		if sub.Stored.Swap(false) && w.request.Follow || w.more && len(w.backlog) == 0 {
			if err := w.handlers.Store.View(ctx, w.refresh); err != nil {
				return rpc.StoreError(err)
			}
		}
		restUntil = time.Now().Add(min(max(10*time.Since(began), minRest), maxRest))
	}
}

// wait returns when there is news and the rest is over, or at once when the job
// ends. It reports whether the server is closing.
func (w *watch) wait(ctx context.Context, sub *live.Subscription, restUntil time.Time) (closing bool) {
	rested := time.After(time.Until(restUntil))
	var news pace.Signal
	for {
		select {
		case <-rested:
			news = sub.News
			continue
		case <-news:
		case <-sub.Ended:
		case <-ctx.Done():
		case <-w.handlers.Closing:
			return true
		}
		return false
	}
}
