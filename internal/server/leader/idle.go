package leader

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
)

// Idleness is what a worker says of an attempt's GPUs and of its silence.
type Idleness struct {
	Attempt job.AttemptID
	Since   time.Time // zero if one is in use, or that cannot be told
	// SilentSince is zero unless it has neither printed nor reported for its stall_timeout.
	SilentSince time.Time
}

// HearIdleness tells the core which of a session's attempts are idle or silent.
func (l *Leader) HearIdleness(s *Session, reports []Idleness) {
	if l.sessions[s.Node] != s {
		return
	}
	for _, report := range reports {
		l.Core.SetIdle(s.Node, report.Attempt, report.Since)
		l.Core.SetSilent(s.Node, report.Attempt, report.SilentSince)
		if report.Since.IsZero() && report.SilentSince.IsZero() {
			delete(s.idle, report.Attempt)
		} else {
			s.idle[report.Attempt] = true
		}
	}
}

// forgetIdleness withdraws what a session has said, since nobody will hear if its attempts go back to work. The
// next session says it again.
func (l *Leader) forgetIdleness(s *Session) {
	for _, id := range slices.Sorted(maps.Keys(s.idle)) {
		l.Core.SetIdle(s.Node, id, time.Time{})
		l.Core.SetSilent(s.Node, id, time.Time{})
	}
}

func idleWarningToWire(warning *state.IdleWarning) *wire.IdleWarning {
	return &wire.IdleWarning{Attempt: int64(warning.Attempt.ID), Text: fmt.Sprintf(
		"the task is not using its GPUs; if they are still idle at %s, its queue's idle_timeout lets it be ended for work that waits",
		warning.Ends.UTC().Format("2006-01-02 15:04:05 MST"))}
}
