package pool

import (
	"cmp"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/state"
)

// State sums up a pool.
type State string

// The states of a pool.
const (
	Connecting State = "connecting"
	Ready      State = "ready"
	Borrowing  State = "borrowing"
	Failing    State = "failing"
	Retiring   State = "retiring" // it has left the server file, and is returning its workers
)

// WorkerState is where a provisioned worker stands.
type WorkerState string

// The states of a provisioned worker.
const (
	WorkerPending   WorkerState = "pending"  // its engine has not started it
	WorkerStarting  WorkerState = "starting" // it runs, and has not joined
	WorkerIdle      WorkerState = "idle"
	WorkerBusy      WorkerState = "busy"
	WorkerAway      WorkerState = "away"
	WorkerReturning WorkerState = "returning"
)

// Report is the state of a Provisioner as users see it.
type Report struct {
	state.Supply // its Note is the reason for State

	State   State
	RetryAt time.Time // zero unless it is pausing after a failure
	Held    int
	Workers []WorkerReport

	Lifetime time.Duration // as a Limiter gives it
}

// WorkerReport is one worker of a Report.
type WorkerReport struct {
	Name   string
	State  WorkerState
	Reason string
	Tasks  int
	Asked  time.Time // zero once it is being removed
}

// Report describes the pool as of the last decision.
func (p *Provisioner) Report(now time.Time) Report {
	r := Report{Supply: p.Supply(now), Held: p.Held()}
	r.State, _ = p.state(now)
	if now.Before(p.retryAt()) {
		r.RetryAt = p.retryAt()
	}
	for _, w := range p.instances {
		worker := WorkerReport{Name: w.Name, State: w.state(), Tasks: w.node.Tasks, Asked: w.Asked}
		if w.awaited() {
			worker.Reason = w.waitReason(now)
		}
		r.Workers = append(r.Workers, worker)
	}
	for _, s := range p.leftovers {
		if s.listed && s.err != nil {
			r.Workers = append(r.Workers, WorkerReport{Name: s.Name, State: WorkerReturning, Reason: s.err.Error()})
		} else if s.alive() {
			r.Workers = append(r.Workers, WorkerReport{Name: s.Name, State: WorkerReturning})
		}
	}
	return r
}

// state returns the pool's state, with a reason in the engine's own words: why it fails, or why a
// worker is pending.
func (p *Provisioner) state(now time.Time) (state State, reason string) {
	state = Ready
	for _, w := range p.instances {
		if w.awaited() {
			state, reason = Borrowing, cmp.Or(reason, w.waitReason(now))
		}
	}
	switch {
	case p.obstacle != nil:
		return Failing, p.obstacle.Error()
	case p.outage != "":
		return Failing, p.outage
	case p.failure != "" && !strings.Contains(p.failure, reason): // a later try is pending for another reason
		return Failing, reason + "; before that: " + p.failure
	case p.failure != "" && (p.wanted > 0 || now.Before(p.retryAt().Add(roundEvery))):
		return Failing, p.failure
	case p.refusal != "" && state == Ready:
		return Failing, p.refusal
	}
	for _, s := range p.leftovers {
		if s.err != nil && s.listed && state == Ready {
			return Failing, "cannot stop a worker: " + s.err.Error()
		}
	}
	return state, reason
}

// waitReason says what an awaited worker waits for.
func (w *instance) waitReason(now time.Time) string {
	if w.status.Reason == "" && w.late(now) {
		return "a worker runs, but has not joined: can it reach server_url?"
	}
	return w.status.Reason
}

func (w *instance) state() WorkerState {
	switch {
	case w.awaited() && w.status.Phase == Pending:
		return WorkerPending
	case w.awaited():
		return WorkerStarting
	case !w.node.Connected:
		return WorkerAway
	case w.node.Tasks > 0:
		return WorkerBusy
	}
	return WorkerIdle
}
