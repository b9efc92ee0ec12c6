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
	// answerWait is how long a starting worker waits for the next supervisor to answer, before it goes on
	// without those that have not.
	answerWait = time.Second
	// silenceWait is how long a silent supervisor is left alive once it needs to be killed.
	silenceWait = 10 * time.Second
)

// adoption takes over the supervisors, alive or dead, that the folder's last worker left.
//
// A supervisor is silent if it does not answer, or if it was killed and its task will not die. The
// worker starts without it, and presumes that it runs the attempts in its record file. The server then
// neither orders those attempts again nor gives their room away.
type adoption struct {
	set     *supervisorSet
	forgot  func() error
	ctx     context.Context
	cancel  context.CancelFunc
	reaches sync.WaitGroup
	arrived pace.Signal

	// The fields below are guarded by the set's lock. A supervisor is in silent from the start of adopt
	// until it has answered or is gone.
	silent  map[*supervisor]*silence
	over    bool // adopt has returned
	partial bool // some supervisors were still silent then
	claims  []*os.File
	err     error
}

// silence is what the worker keeps for a supervisor while that is silent.
type silence struct {
	presumed bool        // it has a record file, which the worker believes
	order    *wire.Order // the latest order for its attempt, to be sent once it answers
	killAt   time.Time   // zero until it needs to be killed
	killer   *time.Timer
}

// adopt takes over the folder's supervisors, and returns the claim files of their attempts, even with
// an error. If a supervisor died without saving its results, adopt calls forgot before it removes that
// supervisor's files, which are the only evidence of the loss.
func (set *supervisorSet) adopt(ctx context.Context, forgot func() error) (claims []*os.File, err error) {
	ids, err := set.folder.List()
	if err != nil {
		return nil, err
	}
	a := set.adoption
	set.mu.Lock()
	a.forgot = forgot
	for _, id := range ids {
		s := &supervisor{id: id, greeted: true, adopted: true}
		a.silent[s] = new(silence)
		a.reaches.Go(func() { a.reach(s) })
	}
	for a.awaited() && ctx.Err() == nil {
		set.mu.Unlock()
		quiet := false
		select {
		case <-a.arrived:
		case <-ctx.Done():
		case <-time.After(answerWait):
			quiet = true
		}
		set.mu.Lock()
		if quiet {
			a.presume()
		}
	}
	defer set.mu.Unlock()
	a.over, a.partial = true, len(a.silent) > 0
	return a.claims, cmp.Or(a.err, ctx.Err())
}

func newAdoption(set *supervisorSet) *adoption {
	a := &adoption{set: set, arrived: pace.NewSignal(), silent: map[*supervisor]*silence{}}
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

// presume takes the record file of each silent supervisor as the truth about its attempts. A supervisor
// without a record is killed, unless it answers soon.
func (a *adoption) presume() {
	set := a.set
	for s, silence := range a.silent {
		if silence.presumed || silence.killer != nil {
			continue
		}
		attempts, recorded := set.folder.Recorded(s.id)
		if !recorded {
			set.log.Warn("a supervisor does not answer and has no record, so it is killed unless it answers soon", "supervisor", s.id)
			a.killAfter(s, silenceWait)
			continue
		}
		set.log.Warn("a supervisor does not answer, so the worker goes on without it", "supervisor", s.id, "attempts", attempts)
		silence.presumed = true
		for _, id := range attempts {
			set.assign(s, id)
			s.running = id
			set.observe(&wire.Status{Running: int64(id)})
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
		_ = a.set.sweep(a.ctx, s.id, attempt) // it fails only if the worker is ending
	})
}

// order keeps an order for a silent supervisor until that answers. An order to stop is carried out even
// if it never does, by killing it.
func (a *adoption) order(s *supervisor, order *wire.Order) {
	switch latest := job.AttemptID(order.Attempt) == s.running; {
	case latest && order.Launch == nil:
		a.killAfter(s, order.Grace.AsDuration()+silenceWait)
		a.silent[s].order = order
	case latest:
		a.silent[s].order = order
	case order.Launch == nil: // this attempt ended before the supervisor's latest one began
		a.set.report(&wire.Result{Attempt: order.Attempt, Ending: wire.Ending_ENDING_STOPPED})
	}
}

// reach waits until a supervisor answers, or until it and its task have gone.
func (a *adoption) reach(s *supervisor) {
	set := a.set
	link, status, claims, err := set.folder.Adopt(a.ctx, s.id)
	for err != nil && !errors.Is(err, supervise.ErrGone) && pace.Sleep(a.ctx, answerWait) {
		link, status, claims, err = set.folder.Adopt(a.ctx, s.id)
	}
	complete := true
	if errors.Is(err, supervise.ErrGone) {
		err = nil
		status, complete = set.folder.SavedResults(s.id)
		if !complete {
			var last job.AttemptID
			if attempts, _ := set.folder.Recorded(s.id); len(attempts) > 0 {
				last = attempts[len(attempts)-1]
			}
			err = set.sweep(a.ctx, s.id, last)
		}
	}
	if err != nil {
		return // the worker is ending
	}

	set.mu.Lock()
	defer set.mu.Unlock()
	defer a.arrived.Raise()
	silence := a.silent[s]
	delete(a.silent, s)
	if silence.killer != nil {
		silence.killer.Stop()
	}
	if a.over {
		// The supervisor's own copies keep the devices locked, and the worker claims them as they come free.
		supervise.CloseAll(claims)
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
	set.admit(s, status)
	if silence.order != nil {
		set.sendTo(job.AttemptID(silence.order.Attempt), &wire.Directive{Amend: silence.order})
	}
	if set.closed && set.live[s] {
		set.release(s)
	}
}

// end stops waiting for the silent supervisors. If kill is set, it first kills them, and waits until
// they are gone or ctx ends.
func (a *adoption) end(ctx context.Context, kill bool) {
	defer context.AfterFunc(ctx, a.cancel)()
	a.set.mu.Lock()
	for s, silence := range a.silent {
		if kill {
			a.killAfter(s, 0)
		} else if silence.killer != nil {
			silence.killer.Stop()
		}
	}
	a.set.mu.Unlock()
	if !kill {
		a.cancel()
	}
	a.reaches.Wait()
	a.cancel()
}

// admit takes in the full status of an adopted supervisor, or the results that it saved before it
// exited.
func (set *supervisorSet) admit(s *supervisor, status *wire.Status) {
	missing := slices.Clone(s.attempts) // the attempts that it was presumed to have
	confirm := func(id job.AttemptID) {
		missing = slices.DeleteFunc(missing, func(other job.AttemptID) bool { return other == id })
		if set.byAttempt[id] != s {
			set.assign(s, id)
		}
	}
	for _, ended := range status.Ended {
		confirm(job.AttemptID(ended.GetResult().GetAttempt()))
	}
	s.running, s.pid, s.limits = job.AttemptID(status.Running), int(status.Pid), status.Limits
	if s.running != 0 {
		confirm(s.running)
	}
	set.observe(status)
	for _, id := range missing {
		set.report(&wire.Result{Attempt: int64(id), Ending: wire.Ending_ENDING_ABANDONED, Note: "its supervisor did not answer, and has lost it"})
	}
	if s.link == nil {
		set.removeFilesIfDone(s)
		return
	}
	set.watch(s)
	if s.running == 0 {
		set.makeIdle(s)
		return
	}
	set.record(s)
	if set.terms != nil { // it has answered late
		set.send(s, new(wire.Directive))
	}
}

// record writes a supervisor's attempts to its record file, with the running one last. The next worker
// relies on that file if the supervisor does not answer.
func (set *supervisorSet) record(s *supervisor) {
	if at := slices.Index(s.attempts, s.running); at >= 0 {
		s.attempts = append(slices.Delete(s.attempts, at, at+1), s.running)
	}
	if err := set.folder.Record(s.id, s.attempts); err != nil {
		set.log.Warn("cannot record a supervisor's attempts", "supervisor", s.id, "error", err)
	}
}
