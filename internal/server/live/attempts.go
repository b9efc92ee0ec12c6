// Package live is what a leader knows of running work beside its core and its store: how far each attempt
// has printed, what it has last reported, who watches a job, and how long an interactive job has been left
// alone.
//
// All of it is safe for concurrent use, so that sessions and handlers need not go through the loop. Each
// term begins anew.
package live

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/leader"
	"github.com/allot/allot/internal/server/store"
)

// Attempts are the attempts that the store has as running. Only the loop changes the set. Sessions use
// it to store output and measurements without going through the loop.
type Attempts struct {
	mu       sync.RWMutex
	byID     map[job.AttemptID]*Attempt
	byJob    map[job.ID]*tally               // of the same ones; a job that has none is left out
	unstored map[job.AttemptID]*wire.History // until the loop takes them
}

// Attempt is a running attempt. Its Job, Stage, Node and GPUs never change.
type Attempt struct {
	Job   job.ID
	Stage int
	Node  string
	GPUs  resource.Amount
	// Printed is the offset after the output that this process has stored. It spares streams a look at
	// each log.
	Printed atomic.Int64
	use     atomic.Pointer[job.Use]         // its measured use so far; nil until its worker has reported some
	idle    atomic.Bool                     // its last report said that it was idle or silent
	pull    atomic.Pointer[string]          // as in allotv1.Use, and likewise
	last    atomic.Pointer[wire.LastValues] // what it has reported; likewise
	task    store.TaskKey
}

func newAttempt(record *state.AttemptRecord) *Attempt {
	a := &Attempt{Job: record.Job, Stage: record.Stage, Node: record.Node, task: store.TaskKey{Stage: record.Stage, Ordinal: record.Ordinal}}
	for _, grant := range record.Devices {
		if grant.Name == resource.GPU {
			a.GPUs += grant.Amount
		}
	}
	return a
}

// Use returns what the attempt has used so far, or nothing if its worker has not said.
func (a *Attempt) Use() job.Use {
	if use := a.use.Load(); use != nil {
		return *use
	}
	return job.Use{}
}

// NewAttempts returns the attempts that a term finds running.
func NewAttempts(stored []state.StoredJob) *Attempts {
	l := &Attempts{byID: map[job.AttemptID]*Attempt{}, byJob: map[job.ID]*tally{}, unstored: map[job.AttemptID]*wire.History{}}
	for i := range stored {
		l.Update(stored[i].Attempts)
	}
	return l
}

// Update takes in attempts' records that have been stored.
func (l *Attempts) Update(records []state.AttemptRecord) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range records {
		record := &records[i]
		switch known, running := l.byID[record.ID], record.Outcome == job.OutcomeRunning; {
		case running && known == nil:
			l.add(record.ID, newAttempt(record))
		case !running && known != nil:
			l.remove(record.ID, known)
		}
	}
}

// Get returns an attempt, or nil if it is not running.
func (l *Attempts) Get(id job.AttemptID) *Attempt {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byID[id]
}

// Printed returns the offset after an attempt's stored output, or zero if it is not running.
func (l *Attempts) Printed(id job.AttemptID) int64 {
	if attempt := l.Get(id); attempt != nil {
		return attempt.Printed.Load()
	}
	return 0
}

// All iterates over the running attempts, in no order.
func (l *Attempts) All(yield func(*Attempt) bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, attempt := range l.byID {
		if !yield(attempt) {
			return
		}
	}
}

// SetUse notes what a worker has measured so far, and ignores attempts that are not running on its
// node. It is not stored, so the worker reports it again in each session. It returns what the core must
// hear: the attempts that are idle or silent, or have ceased to be.
func (l *Attempts) SetUse(node string, uses []*wire.UseSoFar) (idleness []leader.Idleness) {
	for _, soFar := range uses {
		if attempt := l.Get(job.AttemptID(soFar.Attempt)); attempt != nil && attempt.Node == node {
			use, id := leader.UseFromWire(soFar.Use), job.AttemptID(soFar.Attempt)
			attempt.use.Store(&use)
			now := leader.Idleness{Attempt: id, Since: ago(use.GPUIdleFor), SilentSince: ago(soFar.SilentFor.AsDuration())}
			if idle := now != (leader.Idleness{Attempt: id}); attempt.idle.Swap(idle) || idle {
				idleness = append(idleness, now)
				l.noteIdleness(id)
			}
			attempt.pull.Store(new(fmt.Sprintf("%.400s", soFar.Use.GetPull())))
		}
	}
	return idleness
}

// ago returns the time that lies a span back, or the zero time for no span.
func ago(span time.Duration) time.Time {
	if span <= 0 {
		return time.Time{}
	}
	return time.Now().Round(0).Add(-span)
}

// Use returns what a running attempt has used so far, or nothing if its worker has not said.
func (l *Attempts) Use(id job.AttemptID) job.Use {
	if attempt := l.Get(id); attempt != nil {
		return attempt.Use()
	}
	return job.Use{}
}

// WithUse adds to a running attempt's message its use so far, and returns the message.
func (l *Attempts) WithUse(message *allotv1.Attempt) *allotv1.Attempt {
	if attempt := l.Get(job.AttemptID(message.Id)); attempt != nil && message.Use == nil {
		if use := attempt.use.Load(); use != nil {
			message.Use = convert.UseToAPI(*use)
		}
		if pull := attempt.pull.Load(); pull != nil && message.Use != nil {
			message.Use.Pull = *pull
		}
	}
	return message
}

// Pull is a running attempt that still waits for its image.
type Pull struct {
	Stage        int
	Node, Status string
}

// Pulls returns those of a job, by stage and node.
func (l *Attempts) Pulls(id job.ID) (pulls []Pull) {
	for attempt := range l.All {
		if status := attempt.pull.Load(); attempt.Job == id && status != nil && *status != "" {
			pulls = append(pulls, Pull{attempt.Stage, attempt.Node, *status})
		}
	}
	slices.SortFunc(pulls, func(a, b Pull) int { return cmp.Or(a.Stage-b.Stage, cmp.Compare(a.Node, b.Node)) })
	return pulls
}
