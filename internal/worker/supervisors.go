package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// spareAfter is how long after the last idle supervisor was taken a spare one is started. By then the
// attempt that took it is under way. Without a spare, a task would take twice as long to start.
const spareAfter = 100 * time.Millisecond

// retireAfter is how long an idle supervisor is kept, unless it is the spare.
var retireAfter = 10 * time.Second

// supervisorSet starts a worker's supervisors, gives them attempts, and retires the idle ones. Its
// owner holds mu for every call but adopt and close.
//
// live has the supervisors that are connected and not released, and idle those among them that have no
// attempt. byAttempt leads from an attempt to its supervisor until the result is acknowledged, even if
// that supervisor has gone.
type supervisorSet struct {
	folder  supervise.Folder
	mu      *sync.Mutex
	observe func(*wire.Status) // called with mu held
	log     *slog.Logger
	// confirmed reports whether the server has spoken of an attempt in the current session.
	confirmed func(job.AttemptID) bool

	adoption    *adoption
	terms       *wire.Terms
	leaseEnd    *durationpb.Duration
	live        map[*supervisor]bool
	idle        []*supervisor // the longest idle first
	byAttempt   map[job.AttemptID]*supervisor
	retireTimer *time.Timer // fires when the oldest idle supervisor is due to retire; nil if none is
	spareTimer  *time.Timer // non-nil while a spare is about to be started

	closed     bool
	detached   bool // the worker is ending, and busy supervisors go on without it
	watchers   sync.WaitGroup
	sweeping   context.Context
	stopSweeps context.CancelFunc
}

type supervisor struct {
	id        supervise.ID
	link      *supervise.Link // nil while it is silent, and once it has gone
	greeted   bool            // it has sent a status or was adopted, so it may have begun an attempt
	adopted   bool            // an earlier worker started it
	terms     *wire.Terms     // the terms that it was last sent
	pid       int             // zero until its first status
	running   job.AttemptID
	limits    *wire.Limits         // what the running attempt asked for; nil if unknown
	grace     *durationpb.Duration // the grace in the running attempt's latest order; nil if unknown
	attempts  []job.AttemptID      // its unacknowledged attempts, oldest first; its files stay while there are any
	forget    []int64              // acknowledged attempts, to be sent with the next directive
	idleSince time.Time
}

func newSupervisorSet(folder supervise.Folder, mu *sync.Mutex, observe func(*wire.Status), log *slog.Logger) *supervisorSet {
	set := &supervisorSet{folder: folder, mu: mu, observe: observe, log: log, live: map[*supervisor]bool{}, byAttempt: map[job.AttemptID]*supervisor{}}
	set.adoption = newAdoption(set)
	set.sweeping, set.stopSweeps = context.WithCancel(context.Background())
	return set
}

func (set *supervisorSet) setTerms(terms *wire.Terms) {
	if proto.Equal(terms, set.terms) {
		return
	}
	set.terms = terms
	for s := range set.live {
		set.send(s, new(wire.Directive))
	}
}

// extendLease gives the busy supervisors the lease's new end at once. The others get it with their next
// order.
func (set *supervisorSet) extendLease(end time.Duration) {
	set.leaseEnd = durationpb.New(end)
	for s := range set.live {
		if end := set.leaseOf(s.running); end != nil {
			set.send(s, &wire.Directive{LeaseEnd: end})
		}
	}
}

// leaseOf returns the end of the lease, or nil if the lease may not cover the attempt. Until the server
// has sent an order for an attempt in this session, it may have replaced it.
func (set *supervisorSet) leaseOf(id job.AttemptID) *durationpb.Duration {
	if !set.confirmed(id) {
		return nil
	}
	return set.leaseEnd
}

func (set *supervisorSet) send(s *supervisor, d *wire.Directive, claims ...*os.File) {
	if s.terms != set.terms {
		d.Terms, s.terms = set.terms, set.terms
	}
	d.Forget, s.forget = s.forget, nil
	s.link.Send(d, claims...)
}

// start gives an order to the supervisor that has been idle for the shortest time, so that the others
// can retire. It starts a supervisor if none is idle.
func (set *supervisorSet) start(order *wire.Order, claims []*os.File) {
	id := job.AttemptID(order.Attempt)
	var s *supervisor
	var err error
	if last := len(set.idle) - 1; last >= 0 {
		s, set.idle = set.idle[last], set.idle[:last]
	} else {
		s, err = set.spawn()
	}
	if err != nil {
		set.failLaunch(id, err)
		return
	}
	s.running, s.limits, s.grace = id, cmp.Or(order.Launch.Limits, new(wire.Limits)), order.Grace
	set.assign(s, id)
	set.record(s)
	set.send(s, &wire.Directive{Start: order, LeaseEnd: set.leaseOf(id)}, claims...)
	if len(set.idle) == 0 && set.spareTimer == nil {
		set.spareTimer = time.AfterFunc(spareAfter, set.addSpare)
	}
}

func (set *supervisorSet) spawn() (*supervisor, error) {
	link, err := set.folder.Spawn()
	if err != nil {
		return nil, err
	}
	s := &supervisor{id: link.ID, link: link}
	set.watch(s)
	return s, nil
}

// addSpare starts an idle supervisor, unless there is one. It ignores a failure, which the next attempt
// will meet and report.
func (set *supervisorSet) addSpare() {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.spareTimer = nil
	if set.closed || len(set.idle) > 0 {
		return
	}
	if s, err := set.spawn(); err == nil {
		set.record(s)
		set.makeIdle(s)
	}
}

func (set *supervisorSet) assign(s *supervisor, id job.AttemptID) {
	set.byAttempt[id] = s
	s.attempts = append(s.attempts, id)
}

// sendTo sends d to the supervisor that runs an attempt, if one still does.
func (set *supervisorSet) sendTo(id job.AttemptID, d *wire.Directive) {
	switch s := set.byAttempt[id]; {
	case s == nil:
	case set.adoption.silent[s] != nil && d.Amend != nil:
		set.adoption.order(s, d.Amend)
	case s.link != nil && s.running == id:
		if d.Amend != nil {
			s.grace, d.LeaseEnd = d.Amend.Grace, set.leaseOf(id)
		}
		set.send(s, d)
	}
}

// forget lets go of an attempt whose result is stored.
func (set *supervisorSet) forget(id job.AttemptID) {
	if s := set.byAttempt[id]; s != nil {
		delete(set.byAttempt, id)
		s.attempts = slices.DeleteFunc(s.attempts, func(other job.AttemptID) bool { return other == id })
		s.forget = append(s.forget, int64(id))
		set.removeFilesIfDone(s)
	}
}

// removeFilesIfDone removes the files of a supervisor that has gone, once all of its results are
// acknowledged.
func (set *supervisorSet) removeFilesIfDone(s *supervisor) {
	if s.link == nil && len(s.attempts) == 0 && set.adoption.silent[s] == nil {
		if err := set.folder.Forget(s.id); err != nil {
			set.log.Error("cannot remove a supervisor's files", "error", err)
		}
	}
}

// watch reads a supervisor's statuses in the background, until its connection ends.
func (set *supervisorSet) watch(s *supervisor) {
	set.live[s] = true
	link := s.link
	set.watchers.Go(func() {
		for {
			status, err := link.Receive()
			if err != nil {
				set.handleDisconnect(s, link)
				return
			}
			set.mu.Lock()
			set.handleStatus(s, status)
			set.mu.Unlock()
		}
	})
}

func (set *supervisorSet) handleStatus(s *supervisor, status *wire.Status) {
	s.greeted, s.pid = true, cmp.Or(s.pid, int(status.Pid))
	if status.Trouble != "" {
		set.log.Error("a supervisor has trouble", "attempt", status.Running, "error", status.Trouble)
	}
	if len(status.Ended) > 0 {
		s.running = 0
		set.makeIdle(s)
	}
	set.observe(status)
}

// handleDisconnect handles the end of a supervisor's connection. If the supervisor died during an
// attempt, it kills what is left of the task and reports the attempt.
func (set *supervisorSet) handleDisconnect(s *supervisor, link *supervise.Link) {
	set.mu.Lock()
	delete(set.live, s)
	set.idle = slices.DeleteFunc(set.idle, func(other *supervisor) bool { return other == s })
	s.link = nil
	running, detached := s.running, set.detached
	set.removeFilesIfDone(s)
	set.mu.Unlock()

	if running != 0 && detached {
		go link.Wait() //nolint:errcheck // only so that it leaves no zombie
		return
	}
	if running != 0 && set.sweep(set.sweeping, s.id, running) != nil {
		return
	}
	fate := link.Wait()
	if running == 0 {
		return
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	how := ""
	if fate != nil {
		how = " (" + fate.Error() + ")"
	}
	if !s.greeted {
		set.failLaunch(running, errors.New("it exited at once"+how))
		return
	}
	note := "its supervisor died" + how
	set.log.Warn("an attempt was ended", "attempt", running, "reason", note)
	set.report(&wire.Result{Attempt: int64(running), Ending: wire.Ending_ENDING_ABANDONED, Note: note})
}

// sweep kills the processes that a killed supervisor has left behind. attempt is zero if it is not
// known.
func (set *supervisorSet) sweep(ctx context.Context, id supervise.ID, attempt job.AttemptID) error {
	return set.folder.Sweep(ctx, id, func(err error) {
		set.log.Error("devices are withheld until the task of a killed supervisor is gone", "error", err)
		if attempt != 0 {
			set.mu.Lock()
			defer set.mu.Unlock()
			trouble := fmt.Sprintf("its supervisor died, and its devices are withheld until all its processes are gone: %v", err)
			set.observe(&wire.Status{Running: int64(attempt), Trouble: trouble})
		}
	})
}

func (set *supervisorSet) failLaunch(id job.AttemptID, err error) {
	set.log.Error("cannot start a supervisor", "attempt", id, "error", err)
	set.report(&wire.Result{Attempt: int64(id), Ending: wire.Ending_ENDING_NODE_FAULT, Note: fmt.Sprintf("cannot start a supervisor: %v", err)})
}

func (set *supervisorSet) report(result *wire.Result) {
	result.EndTime = timestamppb.Now()
	set.observe(&wire.Status{Ended: []*wire.Ended{{Result: result, Printed: true}}})
}

// makeIdle makes a supervisor available for another attempt. An adopted one is released instead, since
// it may be of an older release, which would ignore a part of its next order.
func (set *supervisorSet) makeIdle(s *supervisor) {
	if s.adopted {
		set.release(s)
		return
	}
	s.idleSince = time.Now()
	set.idle = append(set.idle, s)
	if set.retireTimer == nil {
		set.retireTimer = time.AfterFunc(retireAfter, set.retire)
	}
}

// retire releases the supervisors that have been idle for long, except for one spare. A supervisor that
// still has a result saves it to disk as it exits.
func (set *supervisorSet) retire() {
	set.mu.Lock()
	defer set.mu.Unlock()
	for ; len(set.idle) > 0; set.idle = set.idle[1:] {
		if left := retireAfter - time.Since(set.idle[0].idleSince); left > 0 {
			set.retireTimer.Reset(left)
			return
		}
		if len(set.idle) == 1 {
			set.send(set.idle[0], new(wire.Directive)) // this carries the attempts that it may forget
			break
		}
		set.release(set.idle[0])
	}
	set.retireTimer = nil
}

func (set *supervisorSet) release(s *supervisor) {
	set.send(s, new(wire.Directive))
	s.link.Release()
	delete(set.live, s)
}

// close releases every supervisor, and waits for the idle ones to exit. If kill is set, it has the busy
// ones kill their attempts, and waits for them too.
func (set *supervisorSet) close(ctx context.Context, kill bool) error {
	defer set.stopSweeps()
	set.mu.Lock()
	set.detached = !kill
	if kill {
		set.terms = &wire.Terms{Ephemeral: true}
	}
	for s := range set.live {
		set.release(s)
	}
	set.idle, set.closed = nil, true
	set.mu.Unlock()
	set.adoption.end(ctx, kill)

	done := make(chan struct{})
	go func() {
		set.watchers.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
	return context.Cause(ctx) // even after done, since a silent supervisor may have outlasted ctx
}

// attemptUnder returns the attempt that a supervisor runs, or zero. The caller holds the lock.
func (set *supervisorSet) attemptUnder(id supervise.ID) job.AttemptID {
	for s := range set.live {
		if s.id == id {
			return s.running
		}
	}
	return 0
}

// runner returns the supervisor that runs an attempt now, or nil.
func (set *supervisorSet) runner(id job.AttemptID) *supervisor {
	if s := set.byAttempt[id]; s != nil && s.running == id {
		return s
	}
	return nil
}
