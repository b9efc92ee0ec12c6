package live

import (
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/store"
)

// SetNumbers notes what attempts have reported, and ignores those that are not running on the node. It
// reports whether the loop now has something to store.
func (l *Attempts) SetNumbers(node string, all []*wire.Numbers) (due bool) {
	for _, message := range all {
		id := job.AttemptID(message.Attempt)
		attempt := l.Get(id)
		if attempt == nil || attempt.Node != node || !numbers.Valid(message) {
			continue
		}
		attempt.last.Store(message.Last)
		if message.History != nil {
			l.mu.Lock()
			l.unstored[id], due = message.History, true
			l.mu.Unlock()
		}
	}
	return due
}

// LastValues returns what a running attempt has last reported in this term, or nil. The caller must not
// change it.
func (l *Attempts) LastValues(id job.AttemptID) *wire.LastValues {
	if attempt := l.Get(id); attempt != nil {
		return attempt.last.Load()
	}
	return nil
}

// TakeNumbers returns what must be stored together with some records: the numbers that have come with a
// history, and the last values of the attempts that the records end.
func (l *Attempts) TakeNumbers(records []state.AttemptRecord) (all []store.Numbers) {
	l.mu.Lock()
	defer l.mu.Unlock()
	take := func(id job.AttemptID) {
		if attempt := l.byID[id]; attempt != nil && attempt.last.Load() != nil {
			all = append(all, store.Numbers{Job: attempt.Job, Task: attempt.task, Attempt: id, Last: attempt.last.Load(), History: l.unstored[id]})
		}
		delete(l.unstored, id)
	}
	for i := range records {
		if records[i].Outcome != job.OutcomeRunning {
			take(records[i].ID)
		}
	}
	for id := range l.unstored {
		take(id)
	}
	return all
}
