package live

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// Watchers tells streams that their job has changed, but not how. Each stream reads that for itself, so
// a slow one holds nobody up and has nothing queued for it.
type Watchers struct {
	mu    sync.Mutex
	byJob map[job.ID][]*Subscription
}

// Subscription is how one stream learns that its job has changed.
type Subscription struct {
	News   pace.Signal // there are new records, or there is new output
	Ended  pace.Signal // the job has ended
	Stored atomic.Bool // there are new records
}

// NewWatchers returns a set with no subscriptions.
func NewWatchers() *Watchers { return &Watchers{byJob: map[job.ID][]*Subscription{}} }

// Subscribe announces a job's changes until cancel is called.
func (w *Watchers) Subscribe(id job.ID) (_ *Subscription, cancel func()) {
	sub := &Subscription{News: pace.NewSignal(), Ended: pace.NewSignal()}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byJob[id] = append(w.byJob[id], sub)
	return sub, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.byJob[id] = slices.DeleteFunc(w.byJob[id], func(other *Subscription) bool { return other == sub })
		if len(w.byJob[id]) == 0 {
			delete(w.byJob, id)
		}
	}
}

// Notify announces records that have been stored.
func (w *Watchers) Notify(ready *state.Ready) {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed := func(id job.ID, ended bool) {
		for _, sub := range w.byJob[id] {
			sub.Stored.Store(true)
			sub.News.Raise()
			if ended {
				sub.Ended.Raise()
			}
		}
	}
	for i := range ready.Jobs {
		changed(ready.Jobs[i].ID, ready.Jobs[i].State.Ended())
	}
	for i := range ready.Stages {
		changed(ready.Stages[i].Job, false)
	}
	for i := range ready.Tasks {
		changed(ready.Tasks[i].Job, false)
	}
	for i := range ready.Attempts {
		changed(ready.Attempts[i].Job, false)
	}
}

// NotifyOutput announces output that has been stored.
func (w *Watchers) NotifyOutput(id job.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, sub := range w.byJob[id] {
		sub.News.Raise()
	}
}
