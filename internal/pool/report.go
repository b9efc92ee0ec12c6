package pool

import (
	"cmp"
	"time"
)

// State sums up a pool.
type State string

// The states of a pool.
const (
	Ready     State = "ready"
	Borrowing State = "borrowing"
	Failing   State = "failing"
	Retiring  State = "retiring" // it has left the server file, and is returning its workers
)

// WorkerState is where a borrowed worker stands.
type WorkerState string

// The states of a borrowed worker.
const (
	WorkerPending   WorkerState = "pending"  // its engine has not started it
	WorkerStarting  WorkerState = "starting" // it runs, and has not joined
	WorkerIdle      WorkerState = "idle"
	WorkerBusy      WorkerState = "busy"
	WorkerAway      WorkerState = "away"
	WorkerReturning WorkerState = "returning"
)

// Report is a ledger as users see it.
type Report struct {
	State   State
	Reason  string    // in the engine's own words: why it fails, or why a worker is pending
	RetryAt time.Time // zero unless it is pausing after a failure
	Wanted  int       // workers beyond those that have joined
	Coming  int
	Held    int
	Workers []WorkerReport
}

// WorkerReport is one worker of a Report.
type WorkerReport struct {
	Name   string
	State  WorkerState
	Reason string
	Tasks  int
	Asked  time.Time // zero once it is being returned
}

// Report describes the ledger as of its last decision.
func (l *Ledger) Report(now time.Time) Report {
	r := Report{State: Ready, Wanted: l.wanted, Coming: l.count((*loan).awaited), Held: l.Held()}
	for _, w := range l.loans {
		worker := WorkerReport{Name: w.Name, State: w.state(), Tasks: w.node.Tasks, Asked: w.Asked}
		if w.awaited() {
			worker.Reason = w.status.Reason
			r.State, r.Reason = Borrowing, cmp.Or(r.Reason, worker.Reason)
		}
		r.Workers = append(r.Workers, worker)
	}
	stuck := ""
	for _, s := range l.strays {
		worker := WorkerReport{Name: s.Name, State: WorkerReturning}
		if s.err != nil {
			worker.Reason = s.err.Error()
			stuck = "cannot stop a worker: " + worker.Reason
		}
		if s.lives() || s.listed && s.err != nil {
			r.Workers = append(r.Workers, worker)
		}
	}
	if l.wanted > 0 && now.Before(l.retryAt()) {
		r.RetryAt = l.retryAt()
	}
	switch {
	case l.outage != "":
		r.State, r.Reason = Failing, l.outage
	case l.failure != "" && l.wanted > 0:
		r.State, r.Reason = Failing, l.failure
	case stuck != "" && r.State == Ready:
		r.State, r.Reason = Failing, stuck
	}
	return r
}

func (w *loan) state() WorkerState {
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
