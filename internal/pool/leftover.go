package pool

import (
	"slices"
	"time"
)

// stopAgainAfter is how often an engine is told to stop a worker that it still has.
const stopAgainAfter = 3 * time.Second

// stray is a worker that is no loan. It is known until it has been stopped and its engine does not list it.
type stray struct {
	Status
	listed  bool
	stopped bool
	tried   time.Time
	err     error // of the last try
}

func (s *stray) lives() bool { return s.listed && s.Phase != Ended }

// listStrays takes those of statuses that are in unclaimed.
func (l *Ledger) listStrays(statuses []Status, unclaimed map[string]Status) {
	l.strays = slices.DeleteFunc(l.strays, func(s *stray) bool {
		status, found := unclaimed[s.Name]
		s.listed = found
		if found {
			s.Status = status
			delete(unclaimed, s.Name)
		}
		return !found && s.stopped
	})
	for _, status := range statuses {
		if _, found := unclaimed[status.Name]; found {
			l.strays = append(l.strays, &stray{Status: status, listed: true})
			delete(unclaimed, status.Name)
		}
	}
}

// ToStop returns the workers to stop now. Those that have waited longest come first,
// so that one which cannot be stopped holds up no other.
func (l *Ledger) ToStop(now time.Time) (names []string) {
	slices.SortStableFunc(l.strays, func(a, b *stray) int { return a.tried.Compare(b.tried) })
	for _, s := range l.strays {
		if s.tried.IsZero() || l.listed && now.Sub(s.tried) >= stopAgainAfter {
			names = append(names, s.Name)
		}
	}
	return names
}

// Stopped takes in how a Stop went.
func (l *Ledger) Stopped(now time.Time, name string, err error) {
	for _, s := range l.strays {
		if s.Name == name {
			s.tried, s.stopped, s.err = now, err == nil, err
		}
	}
}

// Empty reports whether there is no worker to watch.
func (l *Ledger) Empty() bool { return len(l.loans)+len(l.strays) == 0 }
