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

// Starting a supervisor would double the time that a task takes to start, so from
// its first attempt on a pool keeps a spare one.
const spareAfter = 100 * time.Millisecond // by then the attempt that took the last is under way

// retireAfter is how long any other supervisor waits for another attempt.
var retireAfter = 10 * time.Second

// pool is a worker's supervisors. Its owner holds mu for every call but adopt and close.
type pool struct {
	folder  supervise.Folder
	mu      *sync.Mutex
	observe func(*wire.Status) // called with mu held
	log     *slog.Logger
	// confirmed reports whether the server has spoken of an attempt in the current session.
	confirmed func(job.AttemptID) bool

	adoption *adoption
	terms    *wire.Terms
	leaseEnd *durationpb.Duration
	live     map[*supervisor]bool
	idle     []*supervisor // the longest idle first
	keepers  map[job.AttemptID]*supervisor
	retirer  *time.Timer // set until all that are idle have been so for long
	restock  *time.Timer // set while a spare is on its way

	closed     bool
	detached   bool // the worker is ending, and busy supervisors go on without it
	watchers   sync.WaitGroup
	sweeping   context.Context
	stopSweeps context.CancelFunc
}

type supervisor struct {
	id        supervise.ID
	link      *supervise.Link // nil once it has gone
	greeted   bool            // so it may have begun an attempt
	adopted   bool            // from an earlier worker
	terms     *wire.Terms     // as last sent
	pid       int             // zero until it has greeted
	running   job.AttemptID
	limits    *wire.Limits         // what that attempt asked for; nil if it is not known
	grace     *durationpb.Duration // that attempt's, by its latest order; nil if it is not known
	attempts  []job.AttemptID      // those that are not acknowledged, in order; until then its files stay
	forget    []int64              // to go with the next directive
	idleSince time.Time
}

func newPool(folder supervise.Folder, mu *sync.Mutex, observe func(*wire.Status), log *slog.Logger) *pool {
	p := &pool{folder: folder, mu: mu, observe: observe, log: log, live: map[*supervisor]bool{}, keepers: map[job.AttemptID]*supervisor{}}
	p.adoption = newAdoption(p)
	p.sweeping, p.stopSweeps = context.WithCancel(context.Background())
	return p
}

func (p *pool) setTerms(terms *wire.Terms) {
	if proto.Equal(terms, p.terms) {
		return
	}
	p.terms = terms
	for s := range p.live {
		p.send(s, new(wire.Directive))
	}
}

// extendLease tells the busy supervisors at once, and the others with their next order.
func (p *pool) extendLease(end time.Duration) {
	p.leaseEnd = durationpb.New(end)
	for s := range p.live {
		if end := p.leaseOf(s.running); end != nil {
			p.send(s, &wire.Directive{LeaseEnd: end})
		}
	}
}

// leaseOf returns the end of the lease, or nil for an attempt that the lease may not cover:
// until the server has spoken of it in this session, it may have been replaced.
func (p *pool) leaseOf(id job.AttemptID) *durationpb.Duration {
	if !p.confirmed(id) {
		return nil
	}
	return p.leaseEnd
}

func (p *pool) send(s *supervisor, d *wire.Directive, claims ...*os.File) {
	if s.terms != p.terms {
		d.Terms, s.terms = p.terms, p.terms
	}
	d.Forget, s.forget = s.forget, nil
	s.link.Send(d, claims...)
}

// start gives an order to the supervisor that was busy last, so that the others retire.
func (p *pool) start(order *wire.Order, claims []*os.File) {
	id := job.AttemptID(order.Attempt)
	var s *supervisor
	var err error
	if last := len(p.idle) - 1; last >= 0 {
		s, p.idle = p.idle[last], p.idle[:last]
	} else if s, err = p.spawn(); err != nil {
		p.failLaunch(id, err)
		return
	}
	s.running, s.limits, s.grace = id, cmp.Or(order.Launch.Limits, new(wire.Limits)), order.Grace
	p.keep(s, id)
	p.record(s)
	p.send(s, &wire.Directive{Start: order, LeaseEnd: p.leaseOf(id)}, claims...)
	if len(p.idle) == 0 && p.restock == nil {
		p.restock = time.AfterFunc(spareAfter, p.addSpare)
	}
}

func (p *pool) spawn() (*supervisor, error) {
	link, err := p.folder.Spawn()
	if err != nil {
		return nil, err
	}
	s := &supervisor{id: link.ID, link: link}
	p.watch(s)
	return s, nil
}

// addSpare leaves a failure to the next attempt, which will meet it too.
func (p *pool) addSpare() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.restock = nil
	if p.closed || len(p.idle) > 0 {
		return
	}
	if s, err := p.spawn(); err == nil {
		p.record(s)
		p.rest(s)
	}
}

func (p *pool) keep(s *supervisor, id job.AttemptID) {
	p.keepers[id] = s
	s.attempts = append(s.attempts, id)
}

// direct passes d to the supervisor that runs an attempt, if one still does.
func (p *pool) direct(id job.AttemptID, d *wire.Directive) {
	switch s := p.keepers[id]; {
	case s == nil:
	case p.adoption.silent[s] != nil && d.Amend != nil:
		p.adoption.order(s, d.Amend)
	case s.link != nil && s.running == id:
		if d.Amend != nil {
			s.grace, d.LeaseEnd = d.Amend.Grace, p.leaseOf(id)
		}
		p.send(s, d)
	}
}

// forget lets go of an attempt whose result is stored.
func (p *pool) forget(id job.AttemptID) {
	if s := p.keepers[id]; s != nil {
		delete(p.keepers, id)
		s.attempts = slices.DeleteFunc(s.attempts, func(other job.AttemptID) bool { return other == id })
		s.forget = append(s.forget, int64(id))
		p.tidy(s)
	}
}

// tidy removes the files of a supervisor that has gone, once they say nothing of use.
func (p *pool) tidy(s *supervisor) {
	if s.link == nil && len(s.attempts) == 0 && p.adoption.silent[s] == nil {
		if err := p.folder.Forget(s.id); err != nil {
			p.log.Error("cannot remove a supervisor's files", "error", err)
		}
	}
}

// watch follows a supervisor until it has gone.
func (p *pool) watch(s *supervisor) {
	p.live[s] = true
	link := s.link
	p.watchers.Go(func() {
		for {
			status, err := link.Receive()
			if err != nil {
				p.lose(s, link)
				return
			}
			p.mu.Lock()
			p.hear(s, status)
			p.mu.Unlock()
		}
	})
}

func (p *pool) hear(s *supervisor, status *wire.Status) {
	s.greeted, s.pid = true, cmp.Or(s.pid, int(status.Pid))
	if status.Trouble != "" {
		p.log.Error("a supervisor has trouble", "attempt", status.Running, "error", status.Trouble)
	}
	if len(status.Ended) > 0 {
		s.running = 0
		p.rest(s)
	}
	p.observe(status)
}

// lose handles the end of a supervisor's connection.
func (p *pool) lose(s *supervisor, link *supervise.Link) {
	p.mu.Lock()
	delete(p.live, s)
	p.idle = slices.DeleteFunc(p.idle, func(other *supervisor) bool { return other == s })
	s.link = nil
	running, detached := s.running, p.detached
	p.tidy(s)
	p.mu.Unlock()

	if running != 0 && detached {
		go link.Wait() //nolint:errcheck // it only must not become a zombie
		return
	}
	if running != 0 && p.sweep(p.sweeping, s.id, running) != nil {
		return
	}
	fate := link.Wait()
	if running == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	how := ""
	if fate != nil {
		how = " (" + fate.Error() + ")"
	}
	if !s.greeted {
		p.failLaunch(running, errors.New("it exited at once"+how))
		return
	}
	note := "its supervisor died" + how
	p.log.Warn("an attempt was ended", "attempt", running, "reason", note)
	p.report(&wire.Result{Attempt: int64(running), Ending: wire.Ending_ENDING_ABANDONED, Note: note})
}

// sweep ends what a killed supervisor has left of an attempt, which is zero if it is not known.
func (p *pool) sweep(ctx context.Context, id supervise.ID, attempt job.AttemptID) error {
	return p.folder.Sweep(ctx, id, func(err error) {
		p.log.Error("devices are withheld until the task of a killed supervisor is gone", "error", err)
		if attempt != 0 {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.observe(&wire.Status{Running: int64(attempt), Trouble: fmt.Sprintf("its supervisor died, and its devices are withheld until all its processes are gone: %v", err)})
		}
	})
}

func (p *pool) failLaunch(id job.AttemptID, err error) {
	p.log.Error("cannot start a supervisor", "attempt", id, "error", err)
	p.report(&wire.Result{Attempt: int64(id), Ending: wire.Ending_ENDING_NODE_FAULT, Note: fmt.Sprintf("cannot start a supervisor: %v", err)})
}

func (p *pool) report(result *wire.Result) {
	result.EndTime = timestamppb.Now()
	p.observe(&wire.Status{Ended: []*wire.Ended{{Result: result, Printed: true}}})
}

// rest makes a supervisor available. An adopted one goes instead: it may be of an older
// release, which would ignore a part of its next order.
func (p *pool) rest(s *supervisor) {
	if s.adopted {
		p.release(s)
		return
	}
	s.idleSince = time.Now()
	p.idle = append(p.idle, s)
	if p.retirer == nil {
		p.retirer = time.AfterFunc(retireAfter, p.retire)
	}
}

// retire lets go of the supervisors that have been idle for long, but for the spare.
// Any that still keeps a result leaves it on disk.
func (p *pool) retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; len(p.idle) > 0; p.idle = p.idle[1:] {
		if left := retireAfter - time.Since(p.idle[0].idleSince); left > 0 {
			p.retirer.Reset(left)
			return
		}
		if len(p.idle) == 1 {
			p.send(p.idle[0], new(wire.Directive)) // with what it may forget
			break
		}
		p.release(p.idle[0])
	}
	p.retirer = nil
}

func (p *pool) release(s *supervisor) {
	p.send(s, new(wire.Directive))
	s.link.Release()
	delete(p.live, s)
}

// close lets go of every supervisor, and waits for the idle ones to exit. With
// kill, it has the others kill their attempts and waits for them too.
func (p *pool) close(ctx context.Context, kill bool) error {
	defer p.stopSweeps()
	p.mu.Lock()
	p.detached = !kill
	if kill {
		p.terms = &wire.Terms{Ephemeral: true}
	}
	for s := range p.live {
		p.release(s)
	}
	p.idle, p.closed = nil, true
	p.mu.Unlock()
	p.adoption.end(ctx, kill)

	done := make(chan struct{})
	go func() {
		p.watchers.Wait()
		close(done)
	}()
	select {
	case <-done:
		return context.Cause(ctx) // a silent one may have outlasted it
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
