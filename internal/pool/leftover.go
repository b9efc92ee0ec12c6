package pool

import (
	"slices"
	"time"
)

// stopAgainAfter is how often an engine is told to stop a worker that it still has.
const stopAgainAfter = 3 * time.Second

// leftover is a worker that the engine may have although it is not one of the pool's instances: it was
// removed, or it was never stored. It is tracked until it has been stopped and the engine no longer
// lists it.
type leftover struct {
	Status
	listed  bool
	stopped bool
	tried   time.Time
	err     error // the result of the last Stop
}

func (s *leftover) alive() bool { return s.listed && s.Phase != Ended }

// listLeftovers updates the leftovers from a listing. unmatched holds those of statuses that belong to
// no instance, and is emptied.
func (p *Provisioner) listLeftovers(statuses []Status, unmatched map[string]Status) {
	p.leftovers = slices.DeleteFunc(p.leftovers, func(s *leftover) bool {
		status, found := unmatched[s.Name]
		s.listed = found
		if found {
			s.Status = status
			delete(unmatched, s.Name)
		}
		return !found && s.stopped
	})
	for _, status := range statuses {
		if _, found := unmatched[status.Name]; found {
			p.leftovers = append(p.leftovers, &leftover{Status: status, listed: true})
			delete(unmatched, status.Name)
		}
	}
}

// ToStop returns the workers to stop now. Those that have waited longest come first,
// so that one which cannot be stopped holds up no other.
func (p *Provisioner) ToStop(now time.Time) (names []string) {
	slices.SortStableFunc(p.leftovers, func(a, b *leftover) int { return a.tried.Compare(b.tried) })
	for _, s := range p.leftovers {
		if s.tried.IsZero() || p.listed && now.Sub(s.tried) >= stopAgainAfter {
			names = append(names, s.Name)
		}
	}
	return names
}

// Stopped records the result of an Engine.Stop.
func (p *Provisioner) Stopped(now time.Time, name string, err error) {
	for _, s := range p.leftovers {
		if s.Name == name {
			s.tried, s.stopped, s.err = now, err == nil, err
		}
	}
}

// Empty reports whether there is neither an instance nor a leftover.
func (p *Provisioner) Empty() bool { return len(p.instances)+len(p.leftovers) == 0 }
