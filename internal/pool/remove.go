package pool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// This file is a Ledger's reasons to return a worker.

// reasons says of some loans why they are to end.
type reasons map[*loan]string

func (l *Ledger) giveBack(d *Decision, ending reasons) {
	l.loans = slices.DeleteFunc(l.loans, func(w *loan) bool {
		why, ends := ending[w]
		if ends {
			d.Return = append(d.Return, Return{Name: w.Name, Why: why, Dead: w.status.Dead, Shortage: w.status.Shortage})
			if !w.unstarted {
				l.strays = append(l.strays, &stray{Status: w.status, listed: true})
			}
		}
		return ends
	})
}

// failed finds the workers that have ended or never came. One that never came takes
// the rest of its set with it, but for those that have found other work.
func (l *Ledger) failed(now time.Time, view View) reasons {
	ending, broken := reasons{}, map[string]string{}
	failure := ""
	for _, w := range l.loans {
		why := w.fault(now, view.StartTimeout)
		if why == "" {
			continue
		}
		ending[w] = why
		if w.joined.IsZero() {
			broken[w.Set] = why
		}
		// A request may have ended with its server, which says nothing of the engine.
		if !w.inherited && (w.joined.IsZero() || now.Sub(w.joined) < steadyAfter && !w.node.Drained) {
			failure = cmp.Or(failure, why)
		}
	}
	for _, w := range l.loans {
		if why := broken[w.Set]; why != "" && ending[w] == "" && w.node.Tasks == 0 {
			ending[w] = "its gang's set of workers did not complete: " + why
		}
	}
	if failure != "" {
		l.failures, l.failure, l.failedAt = l.failures+1, failure, now
	}
	return ending
}

func (w *loan) fault(now time.Time, timeout time.Duration) string {
	switch {
	case w.status.Phase == Ended:
		return cmp.Or(w.status.Reason, "its engine has ended it")
	case !w.missing.IsZero() && now.Sub(w.missing) >= rejoinWait && w.node.Tasks == 0:
		return "it has lost touch with the server"
	case !w.joined.IsZero() || w.clock.IsZero() || timeout == 0 || now.Sub(w.clock) < timeout:
		return ""
	case w.status.Phase == Running:
		return fmt.Sprintf("a worker ran, but did not join within %s: can it reach server_url?", job.FormatDuration(timeout))
	}
	return fmt.Sprintf("a worker did not start within %s: %s", job.FormatDuration(timeout), cmp.Or(w.status.Reason, "its engine does not say why"))
}

// surplus finds the newest of the requests that no waiting work needs any more.
func (l *Ledger) surplus(now time.Time, view View, excess int) reasons {
	if excess <= 0 {
		l.surplusAt = time.Time{}
		return nil
	}
	if l.surplusAt.IsZero() {
		l.surplusAt = now
	}
	if !view.Retiring && now.Sub(l.surplusAt) < min(withdrawAfter, view.Idle) {
		return nil
	}
	ending := reasons{}
	for _, w := range slices.Backward(l.loans) {
		// One that has just begun to run is about to join.
		if len(ending) < excess && w.awaited() && (w.status.Phase == Pending && l.listed || w.late(now) || view.Retiring) {
			ending[w] = "it is no longer wanted"
		}
	}
	return ending
}

// spent finds the workers without tasks that are not to get any.
func (l *Ledger) spent(now time.Time, view View, idle []state.IdleNode) reasons {
	idleSince := map[string]time.Time{}
	for _, node := range idle {
		idleSince[node.Name] = node.Since
	}
	ending, excess, coming := reasons{}, len(l.loans)+view.Elsewhere-view.MaxWorkers, l.count((*loan).awaited)
	for _, w := range l.loans {
		since, isIdle := idleSince[w.Name]
		if w.kept.IsZero() || w.awaited() || w.node.Tasks > 0 || isIdle || coming == 0 {
			w.kept = now
		}
		switch {
		case w.awaited() || w.node.Tasks > 0:
		case w.node.Recalled && !view.Retiring: // its engine is about to say why
		case w.node.Drained || view.Retiring:
			ending[w] = "it is drained"
		case isIdle && now.Sub(since) >= view.Idle:
			ending[w] = "it is idle"
			if w.Asked.After(l.failedAt) {
				l.failures = 0
			}
		case isIdle && len(ending) < excess:
			ending[w] = "the pool has more than max_workers"
		case now.Sub(w.kept) >= view.Idle+view.StartTimeout:
			ending[w] = "the other workers that its gang needs have not come"
		}
	}
	return ending
}
