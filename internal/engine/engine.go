// Package engine is a leading server without its clock, goroutines and I/O: the
// core, the server's side of the worker protocol, and the rule that nothing is
// told before it is stored. The server and the fault simulation both repeat:
//
//	e.Core.Advance(now)
//	e.Join(...), e.Hear(...), e.Submit(...), e.Core.Cancel(...), ... // any number of events
//	e.Core.Schedule()
//	e.Commit() // and only then reply to clients
package engine

import (
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/sched"
)

// Store keeps an engine's records.
type Store interface {
	// Save stores all of ready's records durably, or none. After an error it is not
	// known which. Even with no records, it fails once another server leads.
	Save(ready *sched.Ready) error
	// JobByKey returns the job that a user submitted under a key, or zero.
	JobByKey(user, key string) (job.ID, error)
}

// Engine serves one term of leadership. Only Open is safe for concurrent use.
type Engine struct {
	// Core takes the events that Engine has no method for.
	Core *sched.Scheduler

	store Store
	roster

	submitted map[submissionKey]job.ID // in this batch, and so not yet in the store
	addressed []*Session               // those with mail from this batch
}

type submissionKey struct{ user, key string }

// New goes on from what the store holds, which is snapshot.
func New(store Store, config sched.Config, now time.Time, snapshot sched.Snapshot) *Engine {
	return &Engine{
		Core:      sched.Restore(config, now, snapshot),
		store:     store,
		roster:    roster{sessions: map[string]*Session{}, lastJoined: map[string]int64{}},
		submitted: map[submissionKey]job.ID{},
	}
}

// Submitted returns the job that a user has already submitted under a key, or zero.
func (e *Engine) Submitted(user, key string) (job.ID, error) {
	if key == "" {
		return 0, nil
	}
	if id, repeated := e.submitted[submissionKey{user, key}]; repeated {
		return id, nil
	}
	return e.store.JobByKey(user, key)
}

// Submit accepts a job that has not been Submitted.
func (e *Engine) Submit(submission sched.Submission) (job.ID, error) {
	id, err := e.Core.Submit(submission)
	if err == nil {
		e.submitted[submissionKey{submission.Owner.Name, submission.Key}] = id
	}
	return id, err
}

// Commit stores what the batch has changed, and then fills the sessions' outboxes.
// After an error the core is ahead of the store, so the engine must be dropped.
func (e *Engine) Commit() (sched.Ready, error) {
	ready := e.Core.Ready()
	// A batch without records is saved too. Else a server that had been deposed would
	// go on renewing leases, and keep attempts alive that its successor replaces.
	if err := e.store.Save(&ready); err != nil {
		return sched.Ready{}, err
	}
	clear(e.submitted)
	e.deliver(&ready)
	return ready, nil
}

// deliver gives each session its part of a batch that has been stored.
func (e *Engine) deliver(ready *sched.Ready) {
	for i := range ready.Nodes {
		if s := e.sessions[ready.Nodes[i].Name]; s != nil && len(ready.Nodes[i].Capacity.Devices) > 0 {
			e.tellDrains(s, &ready.Nodes[i])
		}
	}
	for i := range ready.Orders {
		if s := e.sessions[ready.Orders[i].Attempt.Node]; s != nil {
			mail := e.mailFor(s)
			mail.orders = append(mail.orders, ready.Orders[i])
		}
	}
	for _, answer := range ready.Answers {
		if s := e.sessions[answer.Node]; s != nil {
			mail := e.mailFor(s)
			mail.answers = append(mail.answers, answer)
		}
	}
	for _, s := range e.addressed {
		s.post()
	}
	clear(e.addressed)
	e.addressed = e.addressed[:0]
}

func (e *Engine) mailFor(s *Session) *parcel {
	if s.mail == nil {
		s.mail, e.addressed = new(parcel), append(e.addressed, s)
	}
	return s.mail
}
