package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/leader"
	"github.com/allot/allot/internal/server/live"
	"github.com/allot/allot/internal/server/metrics"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// maxBatch bounds the inputs that wait for the loop, and so the inputs of one commit. Workers may fill only
// half of it, so that a user's request never queues behind thousands of them. It is small because a commit
// wakes all of its sessions at once, and other requests then wait behind them for a processor.
const maxBatch = 512

// loop is the one goroutine that owns the core and writes the store. Each step applies the inputs that
// have gathered, schedules, and commits once. Only then is any client or worker told. The loop never
// waits for either.
//
// Other goroutines reach it through change, inspect, glance and post.
type loop struct {
	inputs      chan *input
	glances     chan *input
	workerSlots chan struct{} // holds a value for each of the inputs that is from a worker
	ended       chan struct{} // closed when run returns; err is then set
	err         error

	// These are safe for any goroutine.
	live      *live.Attempts
	inherited map[string][]job.AttemptID // by node, the attempts that ran as the term began; it never changes
	watchers  *live.Watchers
	idleJobs  *live.IdleJobs
	lastStep  time.Time                 // with its monotonic reading
	stepBegan atomic.Pointer[time.Time] // nil between batches

	// The rest belong to the loop's goroutine.
	leader   *leader.Leader
	core     *sched.Scheduler // short for leader.Core
	store    *store.Store
	log      *slog.Logger
	pools    pools
	workload *workload
	recorder *metrics.Recorder
	archiver *archiver // nil without a bucket; see tendArchive

	stopBy time.Time     // set once a shutdown is accepted
	linger time.Duration // how long the server goes on answering once the loop has stopped
}

// input is work for the loop's goroutine. Any of its fields may be nil.
type input struct {
	apply   func(*loop) error // gives the core its events
	inspect func(*loop) error // runs after the commit, unless apply failed
	done    chan error        // receives the error of either, and has room for it
	err     error

	fromWorker, glance bool
}

func newLoop(st *store.Store, settings *config.Server, log *slog.Logger, metrics *metrics.Metrics) (*loop, error) {
	stored, err := st.Load()
	if err != nil {
		return nil, fmt.Errorf("loading the stored jobs: %w", err)
	}
	l := &loop{
		inputs:      make(chan *input, maxBatch),
		glances:     make(chan *input, maxBatch),
		workerSlots: make(chan struct{}, maxBatch/2),
		ended:       make(chan struct{}),
		live:        live.NewAttempts(stored.Jobs),
		inherited:   attemptsByNode(stored),
		watchers:    live.NewWatchers(),
		idleJobs:    live.NewIdleJobs(stored.Jobs),
		store:       st,
		workload:    newWorkload(stored.Jobs, settings),
		log:         log,
		recorder:    metrics.BeginTerm(stored, log),
	}
	l.leader = leader.New(l, settings.Sched, wallTime(), stored)
	l.core = l.leader.Core
	return l, nil
}

// wallTime returns the time without a monotonic reading, so that it compares with stored times as it
// does with fresh ones.
func wallTime() time.Time { return time.Now().Round(0) }

// change applies events to the core, and returns once their effects are stored.
func (l *loop) change(ctx context.Context, apply func(*loop) error) error {
	return l.call(ctx, &input{apply: apply})
}

// inspect looks at the core at a moment when it agrees with the store.
func (l *loop) inspect(ctx context.Context, inspect func(*loop) error) error {
	return l.call(ctx, &input{inspect: inspect})
}

// glance is like inspect, but may be answered by a step that is already under way. On a busy server that
// halves the wait. No commit then confirms that the server still leads, so look must change nothing.
func (l *loop) glance(ctx context.Context, look func(*loop) error) error {
	return l.call(ctx, &input{inspect: look, glance: true})
}

// call queues an input and waits for its result. It heeds ctx only until the input is queued, so that
// the input's functions never run after it has returned.
func (l *loop) call(ctx context.Context, in *input) error {
	in.done = make(chan error, 1)
	if err := l.post(ctx, in); err != nil {
		return err
	}
	select {
	case err := <-in.done:
		return err
	case <-l.ended:
		if len(in.done) > 0 {
			return <-in.done
		}
		return l.endedError()
	}
}

// post queues an input without waiting for its result.
func (l *loop) post(ctx context.Context, in *input) error {
	if in.glance {
		return sendToLoop(ctx, l, l.glances, in)
	}
	if in.fromWorker {
		if err := sendToLoop(ctx, l, l.workerSlots, struct{}{}); err != nil {
			return err
		}
	}
	err := sendToLoop(ctx, l, l.inputs, in)
	if err != nil {
		l.freeSlot(in)
	}
	return err
}

func (l *loop) freeSlot(in *input) {
	if in.fromWorker {
		<-l.workerSlots
	}
}

// sendToLoop sends on one of the loop's channels, unless the loop or ctx ends first.
func sendToLoop[T any](ctx context.Context, l *loop, channel chan<- T, value T) error {
	select {
	case channel <- value:
		return nil
	case <-l.ended:
		return l.endedError()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// endedError says why the loop has ended. Call it only once it has.
func (l *loop) endedError() error {
	return connect.NewError(connect.CodeUnavailable, unavailableError(l.err))
}

func (l *loop) run(ctx context.Context) error {
	defer close(l.ended)
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	var batch []*input
	for ctx.Err() == nil && !l.mayStop() {
		select {
		case in := <-l.inputs:
			batch = append(batch, in)
		case in := <-l.glances:
			batch = append(batch, in)
		case <-alarm.C:
		case <-l.store.Done(): // the step fails with the cause
		case <-ctx.Done():
		}
		for range len(l.inputs) {
			batch = append(batch, <-l.inputs)
		}
		for _, in := range batch {
			l.freeSlot(in)
		}
		l.err = l.step(batch)
		if l.err != nil {
			break
		}
		clear(batch)
		batch = batch[:0]
		if wake, due := l.nextWake(); due {
			alarm.Reset(time.Until(wake))
		} else {
			alarm.Stop()
		}
	}
	return l.err
}

func (l *loop) nextWake() (time.Time, bool) {
	if l.stopping() {
		return l.stopBy, true
	}
	return l.core.NextWake()
}

// step handles one batch. After an error the core is ahead of the store, so the
// loop must end.
func (l *loop) step(batch []*input) error {
	began := time.Now()
	l.stepBegan.Store(&began)
	defer l.stepBegan.Store(nil)
	l.core.AdvanceBy(wallTime(), began.Sub(cmp.Or(l.lastStep, began)))
	l.lastStep = began
	l.reclaimReturned()
	l.cancelOvergrown()
	for _, in := range batch {
		if in.apply != nil {
			in.err = in.apply(l)
		}
	}
	if !l.stopping() {
		l.core.Schedule()
	}
	decided := time.Now()
	ready, err := l.leader.Commit()
	if err != nil {
		return err
	}
	l.recorder.Record(&ready, decided.Sub(began), time.Since(decided))
	l.watchers.Notify(&ready)
	l.pools.notify(&ready)
	for _, in := range batch {
		l.answer(in)
	}
	for range len(l.glances) {
		l.answer(<-l.glances)
	}
	return nil
}

func (l *loop) answer(in *input) {
	if in.inspect != nil && in.err == nil {
		in.err = in.inspect(l)
	}
	if in.done != nil {
		in.done <- in.err
	}
}

// Save stores a batch, of which nobody has yet been told. With JobByKey, it makes the loop a leader.Store.
func (l *loop) Save(ready *state.Ready) error {
	for i := range ready.Attempts {
		if record := &ready.Attempts[i]; record.Outcome != job.OutcomeRunning {
			record.Printed = cmp.Or(l.live.Printed(record.ID), record.Printed)
		}
	}
	if err := l.store.AddNumbers(l.live.TakeNumbers(ready.Attempts)); err != nil {
		return err
	}
	if err := l.store.Save(ready); err != nil {
		return err
	}
	if err := l.store.AddIdleNotices(ready.Idle, wallTime()); err != nil {
		return err
	}
	l.idleJobs.Update(ready)
	l.workload.notice(ready)
	l.live.Update(ready.Attempts)
	if l.archiver != nil {
		l.archiver.notice(ready)
	}
	return nil
}

// JobByKey returns the job that a user submitted under a key, or zero.
func (l *loop) JobByKey(user, key string) (job.ID, error) {
	id, err := l.store.JobByKey(user, key)
	if errors.Is(err, store.ErrNotFound) {
		return 0, nil
	}
	return id, err
}

// attemptsByNode lists the attempts that a term finds running.
func attemptsByNode(stored state.Stored) map[string][]job.AttemptID {
	byNode := map[string][]job.AttemptID{}
	for i := range stored.Jobs {
		for _, attempt := range stored.Jobs[i].Attempts {
			byNode[attempt.Node] = append(byNode[attempt.Node], attempt.ID)
		}
	}
	return byNode
}

// reconfigure applies new settings. A worker learns its lease and its log limit only as it joins, so a
// worker that has old values is disconnected, and joins again.
func (l *loop) reconfigure(settings config.Server) {
	l.core.Reconfigure(settings.Sched)
	l.workload.configure(&settings)
	for _, transport := range l.leader.Transports() {
		if s := transport.(*session); s.lease != settings.Sched.Lease || s.output.logs.Limit != settings.LogLimit {
			s.Close(rpc.Errorf(connect.CodeUnavailable, "the server's settings have changed"))
		}
	}
}
