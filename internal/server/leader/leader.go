// Package leader is a leading server without its clock, goroutines and I/O: the
// core, the server's side of the worker protocol, and the rule that nothing is
// told before it is stored. The server and the fault simulation both repeat:
//
//	l.Core.Advance(now)
//	l.Join(...), l.Hear(...), l.Submit(...), l.Core.Cancel(...), ... // any number of events
//	l.Core.Schedule()
//	l.Commit() // and only then reply to clients
package leader

import (
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
)

// Store keeps a leader's records.
type Store interface {
	// Save stores all of ready's records durably, or none. After an error it is not
	// known which. Even with no records, it fails once another server leads.
	Save(ready *state.Ready) error
	// JobByKey returns the job that a user submitted under a key, or zero.
	JobByKey(user, key string) (job.ID, error)
}

// Leader serves one term of leadership. Only Open is safe for concurrent use.
type Leader struct {
	// Core takes the events that Leader has no method for.
	Core *sched.Scheduler

	store Store
	registry

	submitted map[submissionKey]job.ID // in this batch, and so not yet in the store
	addressed []*Session               // the sessions that have an update pending from this batch
}

type submissionKey struct{ user, key string }

// New returns a leader that goes on from what the store holds.
func New(store Store, config sched.Config, now time.Time, stored state.Stored) *Leader {
	return &Leader{
		Core:      sched.Restore(config, now, stored),
		store:     store,
		registry:  registry{sessions: map[string]*Session{}, lastJoined: map[string]int64{}},
		submitted: map[submissionKey]job.ID{},
	}
}

// Submitted returns the job that a user has already submitted under a key, or zero.
func (l *Leader) Submitted(user, key string) (job.ID, error) {
	if key == "" {
		return 0, nil
	}
	if id, repeated := l.submitted[submissionKey{user, key}]; repeated {
		return id, nil
	}
	return l.store.JobByKey(user, key)
}

// Submit accepts a new job. The caller must first have checked its key with Submitted.
func (l *Leader) Submit(submission sched.Submission) (job.ID, error) {
	id, err := l.Core.Submit(submission)
	if err == nil {
		l.submitted[submissionKey{submission.Owner.Name, submission.Key}] = id
	}
	return id, err
}

// Commit stores what the batch has changed, and then fills the sessions' outboxes.
// After an error the core is ahead of the store, so the leader must be dropped.
func (l *Leader) Commit() (state.Ready, error) {
	ready := l.Core.Ready()
	// A batch without records is saved too. Else a server that had been deposed would
	// go on renewing leases, and keep attempts alive that its successor replaces.
	if err := l.store.Save(&ready); err != nil {
		return state.Ready{}, err
	}
	clear(l.submitted)
	l.deliver(&ready)
	return ready, nil
}

// deliver gives each session its part of a batch that has been stored.
func (l *Leader) deliver(ready *state.Ready) {
	for i := range ready.Nodes {
		if s := l.sessions[ready.Nodes[i].Name]; s != nil && len(ready.Nodes[i].Capacity.Devices) > 0 {
			l.tellDrains(s, &ready.Nodes[i])
		}
	}
	for i := range ready.Orders {
		if s := l.sessions[ready.Orders[i].Attempt.Node]; s != nil {
			pending := l.pendingFor(s)
			pending.orders = append(pending.orders, ready.Orders[i])
		}
	}
	for _, answer := range ready.Answers {
		if s := l.sessions[answer.Node]; s != nil {
			pending := l.pendingFor(s)
			pending.answers = append(pending.answers, answer)
		}
	}
	for i := range ready.Idle {
		if s := l.sessions[ready.Idle[i].Attempt.Node]; s != nil {
			pending := l.pendingFor(s)
			pending.idleWarnings = append(pending.idleWarnings, idleWarningToWire(&ready.Idle[i]))
		}
	}
	for _, s := range l.addressed {
		s.post()
	}
	clear(l.addressed)
	l.addressed = l.addressed[:0]
}

func (l *Leader) pendingFor(s *Session) *update {
	if s.pending == nil {
		s.pending, l.addressed = new(update), append(l.addressed, s)
	}
	return s.pending
}
