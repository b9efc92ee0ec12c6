package server

import (
	"iter"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// liveAttempts are those that the store has as running. They let output bypass
// the loop, which alone changes the set.
type liveAttempts struct {
	mu   sync.RWMutex
	byID map[job.AttemptID]*liveAttempt
}

type liveAttempt struct {
	job  job.ID
	node string
	// printed is the offset after the output that this process has stored. It spares
	// watchers a look at each log.
	printed atomic.Int64
	use     atomic.Pointer[job.Use] // so far; nil until its worker has said
}

func newLiveAttempts() *liveAttempts {
	return &liveAttempts{byID: map[job.AttemptID]*liveAttempt{}}
}

func (l *liveAttempts) update(records []state.AttemptRecord) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range records {
		switch record := &records[i]; {
		case record.Outcome != job.OutcomeRunning:
			delete(l.byID, record.ID)
		case l.byID[record.ID] == nil:
			l.byID[record.ID] = &liveAttempt{job: record.Job, node: record.Node}
		}
	}
}

// get returns nil for an attempt that is not running.
func (l *liveAttempts) get(id job.AttemptID) *liveAttempt {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byID[id]
}

func (l *liveAttempts) all() iter.Seq[*liveAttempt] {
	return func(yield func(*liveAttempt) bool) {
		l.mu.RLock()
		defer l.mu.RUnlock()
		for _, attempt := range l.byID {
			if !yield(attempt) {
				return
			}
		}
	}
}
