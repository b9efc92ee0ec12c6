package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// attendance knows since when nobody has been attached to each running interactive
// job. It is not stored, so every term gives clients the whole time to come back.
type attendance struct {
	mu   sync.Mutex
	jobs map[job.ID]*attendees
}

type attendees struct {
	streams int
	since   time.Time // when the last one left
}

func newAttendance(snapshot state.Stored) *attendance {
	a := &attendance{jobs: map[job.ID]*attendees{}}
	for i := range snapshot.Jobs {
		if j := &snapshot.Jobs[i]; len(j.Attempts) > 0 && isInteractive(j.Spec) {
			a.jobs[j.ID] = &attendees{since: time.Now()}
		}
	}
	return a
}

func isInteractive(spec *job.Spec) bool {
	return slices.ContainsFunc(spec.Stages, func(stage job.Stage) bool { return stage.Interactive() })
}

// notice takes in the starts and ends of a batch.
func (a *attendance) notice(ready *state.Ready) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range ready.Orders {
		order := &ready.Orders[i]
		if id := order.Attempt.Job; order.Launch != nil && order.Launch.Spec.Stages[order.Attempt.Stage].Interactive() && a.jobs[id] == nil {
			a.jobs[id] = &attendees{since: time.Now()}
		}
	}
	for i := range ready.Jobs {
		if ready.Jobs[i].State != job.Running {
			delete(a.jobs, ready.Jobs[i].ID)
		}
	}
}

// attend counts a stream of any kind until leave is called.
func (a *attendance) attend(id job.ID) (leave func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	present := a.jobs[id]
	if present == nil {
		return func() {}
	}
	present.streams++
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		present.streams--
		present.since = time.Now()
	}
}

// takeDeserted returns the jobs that nobody has been attached to for so long, and forgets them.
func (a *attendance) takeDeserted(limit time.Duration) (deserted []job.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(a.jobs)) {
		if present := a.jobs[id]; present.streams == 0 && time.Since(present.since) >= limit {
			deserted = append(deserted, id)
			delete(a.jobs, id)
		}
	}
	return deserted
}

// endDeserted cancels the interactive jobs that have been left alone.
func (s *Server) endDeserted(ctx context.Context) {
	s.repeat(ctx, "deserted jobs", func() error {
		limit := s.settings.Load().DetachedLimit
		for _, id := range s.loop.attendance.takeDeserted(limit) {
			note := fmt.Sprintf("nobody was attached to it for %s", job.FormatDuration(limit))
			if err := s.loop.change(ctx, func(l *loop) error {
				if !l.core.Knows(id) {
					return nil
				}
				return l.core.CancelFor(id, false, note)
			}); err != nil {
				return err
			}
		}
		return nil
	})
}
