package worker

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

const (
	// answerWait is how long after the latest answer a worker goes on without the other supervisors.
	answerWait = time.Second
	// silenceWait is how much longer a silent supervisor is borne with once it is in the way.
	silenceWait = 10 * time.Second
)

// adoption takes in the supervisors that the folder's last worker left, alive or not.
//
// One that does not answer, or that was killed and whose task will not die, is silent. The
// worker goes on without it, and presumes that it runs the attempts on its record, so that
// the server neither orders them again nor gives their room away.
type adoption struct {
	pool    *pool
	forgot  func() error
	ctx     context.Context
	cancel  context.CancelFunc
	reaches sync.WaitGroup
	arrived pace.Signal

	// These are guarded by the pool's lock.
	silent  map[*supervisor]*silence
	over    bool // the worker has gone on
	partial bool // it did so without some
	claims  []*os.File
	err     error
}

// silence is what a supervisor has missed.
type silence struct {
	presumed bool        // it has a record, which the worker goes by
	order    *wire.Order // the latest for its attempt
	killAt   time.Time   // zero until it is in the way
	killer   *time.Timer
}

// adopt returns the claim files of the adopted attempts, also with an error. If an attempt
// may have been forgotten, it calls forgot before it removes the sign of that.
func (p *pool) adopt(ctx context.Context, forgot func() error) (claims []*os.File, err error) {
	ids, err := p.folder.List()
	if err != nil {
		return nil, err
	}
	a := p.adoption
	p.mu.Lock()
	a.forgot = forgot
	for _, id := range ids {
		s := &supervisor{id: id, greeted: true, adopted: true}
		a.silent[s] = new(silence)
		a.reaches.Go(func() { a.reach(s) })
	}
	for a.awaited() && ctx.Err() == nil {
		p.mu.Unlock()
		quiet := false
		select {
		case <-a.arrived:
		case <-ctx.Done():
		case <-time.After(answerWait):
			quiet = true
		}
		p.mu.Lock()
		if quiet {
			a.presume()
		}
	}
	defer p.mu.Unlock()
	a.over, a.partial = true, len(a.silent) > 0
	return a.claims, cmp.Or(a.err, ctx.Err())
}

func newAdoption(p *pool) *adoption {
	a := &adoption{pool: p, arrived: pace.NewSignal(), silent: map[*supervisor]*silence{}}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	return a
}

// awaited reports whether there is a supervisor of whose attempts nothing is known.
func (a *adoption) awaited() bool {
	for _, silence := range a.silent {
		if !silence.presumed {
			return true
		}
	}
	return false
}

// presume goes by the records of those that have not answered. One with no record has to be killed.
func (a *adoption) presume() {
	p := a.pool
	for s, silence := range a.silent {
		if silence.presumed || silence.killer != nil {
			continue
		}
		attempts, recorded := p.folder.Recorded(s.id)
		if !recorded {
			p.log.Warn("a supervisor does not answer and has no record, so it is killed unless it answers soon", "supervisor", s.id)
			a.killAfter(s, silenceWait)
			continue
		}
		p.log.Warn("a supervisor does not answer, so the worker goes on without it", "supervisor", s.id, "attempts", attempts)
		silence.presumed = true
		for _, id := range attempts {
			p.keep(s, id)
			s.running = id
			p.observe(&wire.Status{Running: int64(id)})
		}
	}
}

// killAfter has a silent supervisor killed with its task, unless it answers first.
func (a *adoption) killAfter(s *supervisor, wait time.Duration) {
	silence, at := a.silent[s], time.Now().Add(wait)
	if silence.killer != nil && (silence.killAt.Before(at) || !silence.killer.Stop()) {
		return
	}
	attempt := s.running
	silence.killAt = at
	silence.killer = time.AfterFunc(wait, func() {
		_ = a.pool.sweep(a.ctx, s.id, attempt) // it fails only as the worker ends
	})
}

// order keeps an order for a silent supervisor's attempt. A stop is carried out even if it stays silent.
func (a *adoption) order(s *supervisor, order *wire.Order) {
	switch latest := job.AttemptID(order.Attempt) == s.running; {
	case latest && order.Launch == nil:
		a.killAfter(s, order.Grace.AsDuration()+silenceWait)
		a.silent[s].order = order
	case latest:
		a.silent[s].order = order
	case order.Launch == nil: // it had ended before the latest began
		a.pool.report(&wire.Result{Attempt: order.Attempt, Ending: wire.Ending_ENDING_STOPPED})
	}
}

// reach waits until a supervisor answers, or until it and its task have gone.
func (a *adoption) reach(s *supervisor) {
	p := a.pool
	link, status, claims, err := p.folder.Adopt(a.ctx, s.id)
	for err != nil && !errors.Is(err, supervise.ErrGone) && pace.Sleep(a.ctx, answerWait) {
		link, status, claims, err = p.folder.Adopt(a.ctx, s.id)
	}
	complete := true
	if errors.Is(err, supervise.ErrGone) {
		err = nil
		status, complete = p.folder.Remains(s.id)
		if !complete {
			attempts, _ := p.folder.Recorded(s.id)
			err = p.sweep(a.ctx, s.id, lastOf(attempts))
		}
	}
	if err != nil {
		return // the worker is ending
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	defer a.arrived.Raise()
	silence := a.silent[s]
	delete(a.silent, s)
	if silence.killer != nil {
		silence.killer.Stop()
	}
	if a.over {
		closeAll(claims) // the supervisor's own copies hold the devices, and the worker claims them as they come free
	} else {
		a.claims = append(a.claims, claims...)
	}
	if !complete && !silence.presumed {
		if err := a.forgot(); err != nil {
			a.err = err
			return
		}
	}
	s.link = link
	p.admit(s, status)
	if silence.order != nil {
		p.direct(job.AttemptID(silence.order.Attempt), &wire.Directive{Amend: silence.order})
	}
	if p.closed && p.live[s] {
		p.release(s)
	}
}

func lastOf(attempts []job.AttemptID) job.AttemptID {
	if len(attempts) == 0 {
		return 0
	}
	return attempts[len(attempts)-1]
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

// end stops waiting for the silent. With kill, it first kills them and waits for that, for as long as ctx lasts.
func (a *adoption) end(ctx context.Context, kill bool) {
	defer context.AfterFunc(ctx, a.cancel)()
	a.pool.mu.Lock()
	for s, silence := range a.silent {
		if kill {
			a.killAfter(s, 0)
		} else if silence.killer != nil {
			silence.killer.Stop()
		}
	}
	a.pool.mu.Unlock()
	if !kill {
		a.cancel()
	}
	a.reaches.Wait()
	a.cancel()
}

// admit takes in a supervisor's full status, or its remains.
func (p *pool) admit(s *supervisor, status *wire.Status) {
	unaccounted := slices.Clone(s.attempts) // those that it was presumed to have
	account := func(id job.AttemptID) {
		unaccounted = slices.DeleteFunc(unaccounted, func(other job.AttemptID) bool { return other == id })
		if p.keepers[id] != s {
			p.keep(s, id)
		}
	}
	for _, ended := range status.Ended {
		account(job.AttemptID(ended.GetResult().GetAttempt()))
	}
	s.running, s.pid, s.limits = job.AttemptID(status.Running), int(status.Pid), status.Limits
	if s.running != 0 {
		account(s.running)
	}
	p.observe(status)
	for _, id := range unaccounted {
		p.report(&wire.Result{Attempt: int64(id), Ending: wire.Ending_ENDING_ABANDONED, Note: "its supervisor did not answer, and has lost it"})
	}
	if s.link == nil {
		p.tidy(s)
		return
	}
	p.watch(s)
	if s.running == 0 {
		p.rest(s)
		return
	}
	p.record(s)
	if p.terms != nil { // it has answered late
		p.send(s, new(wire.Directive))
	}
}

// record writes down a supervisor's attempts, the running one last, should it not answer the next worker.
func (p *pool) record(s *supervisor) {
	if at := slices.Index(s.attempts, s.running); at >= 0 {
		s.attempts = append(slices.Delete(s.attempts, at, at+1), s.running)
	}
	if err := p.folder.Record(s.id, s.attempts); err != nil {
		p.log.Warn("cannot record a supervisor's attempts", "supervisor", s.id, "error", err)
	}
}
