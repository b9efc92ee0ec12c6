package pool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// This file has a Provisioner's reasons to remove a worker.

// reasons maps the instances that are to be removed to the reason for each.
type reasons map[*instance]string

// remove adds the ending instances to a decision, and makes leftovers of those that the engine may
// have.
func (p *Provisioner) remove(d *Decision, ending reasons) {
	p.instances = slices.DeleteFunc(p.instances, func(w *instance) bool {
		why, ends := ending[w]
		if ends {
			d.Remove = append(d.Remove, Removal{Name: w.Name, Why: why, Dead: w.status.Dead, Shortage: w.status.Shortage})
			if !w.unstarted {
				p.leftovers = append(p.leftovers, &leftover{Status: w.status, listed: true})
			}
		}
		return ends
	})
}

// failed finds the workers that have ended or have not joined in time, and starts the back-off. A
// worker that never joined takes the rest of its set with it, except for those that have found other
// work.
func (p *Provisioner) failed(now time.Time, view View) reasons {
	ending, broken := reasons{}, map[string]string{}
	failure := ""
	for _, w := range p.instances {
		why := w.failure(now, view.StartTimeout)
		if why == "" {
			continue
		}
		ending[w] = why
		if w.joinedAt.IsZero() {
			broken[w.Set] = why
		}
		// An inherited request may have ended with its server, which says nothing about the engine's health.
		if !w.inherited && (w.joinedAt.IsZero() || now.Sub(w.joinedAt) < steadyAfter && !w.node.Drained) {
			failure = cmp.Or(failure, why)
		}
	}
	for _, w := range p.instances {
		if why := broken[w.Set]; why != "" && ending[w] == "" && w.node.Tasks == 0 {
			ending[w] = "its gang's set of workers did not complete: " + why
		}
	}
	if failure != "" {
		p.failures, p.failure, p.failedAt = p.failures+1, failure, now
	}
	return ending
}

// failure returns why a worker has failed, or "".
func (w *instance) failure(now time.Time, timeout time.Duration) string {
	switch {
	case w.status.Phase == Ended:
		return cmp.Or(w.status.Reason, "its engine has ended it")
	case !w.missingSince.IsZero() && now.Sub(w.missingSince) >= rejoinWait && w.node.Tasks == 0:
		return "it has lost touch with the server"
	case !w.joinedAt.IsZero() || w.timeoutFrom.IsZero() || timeout == 0 || now.Sub(w.timeoutFrom) < timeout:
		return ""
	case w.status.Phase == Running:
		return fmt.Sprintf("a worker ran, but did not join within %s: can it reach server_url?", job.FormatDuration(timeout))
	}
	return fmt.Sprintf("a worker did not start within %s: %s", job.FormatDuration(timeout), cmp.Or(w.status.Reason, "its engine does not say why"))
}

// surplus finds the newest of the requests that no waiting work needs any more.
func (p *Provisioner) surplus(now time.Time, view View, excess int) reasons {
	if excess <= 0 {
		p.surplusAt = time.Time{}
		return nil
	}
	if p.surplusAt.IsZero() {
		p.surplusAt = now
	}
	if !view.Retiring && now.Sub(p.surplusAt) < min(withdrawAfter, view.Idle) {
		return nil
	}
	ending := reasons{}
	for _, w := range slices.Backward(p.instances) {
		// A worker that has just begun to run is kept, since it is about to join.
		if len(ending) < excess && w.awaited() && (w.status.Phase == Pending && p.listed || w.late(now) || view.Retiring) {
			ending[w] = "it is no longer wanted"
		}
	}
	return ending
}

// unneeded finds the workers that have joined, have no tasks, and are not to get any.
func (p *Provisioner) unneeded(now time.Time, view View, idle []state.IdleNode) reasons {
	idleSince := map[string]time.Time{}
	for _, node := range idle {
		idleSince[node.Name] = node.Since
	}
	ending, excess, coming := reasons{}, len(p.instances)+view.Elsewhere-view.MaxWorkers, p.count((*instance).awaited)
	for _, w := range p.instances {
		since, isIdle := idleSince[w.Name]
		if w.keptSince.IsZero() || w.awaited() || w.node.Tasks > 0 || isIdle || coming == 0 {
			w.keptSince = now
		}
		switch {
		case w.awaited() || w.node.Tasks > 0:
		case w.node.Reclaimed && !view.Retiring: // wait for the engine, which is about to say why
		case w.node.Drained || view.Retiring:
			ending[w] = "it is drained"
		case isIdle && now.Sub(since) >= view.Idle:
			ending[w] = "it is idle"
			if w.Asked.After(p.failedAt) {
				p.failures = 0
			}
		case isIdle && len(ending) < excess:
			ending[w] = "the pool has more than max_workers"
		case now.Sub(w.keptSince) >= view.Idle+view.StartTimeout:
			ending[w] = "the other workers that its gang needs have not come"
		}
	}
	return ending
}
