package server

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// watchers tells streams that their job has news, but not what: they read that
// for themselves, so a slow one holds nobody up and queues nothing.
type watchers struct {
	mu    sync.Mutex
	byJob map[job.ID][]*subscription
}

type subscription struct {
	news   pace.Signal // there are new records, or there is new output
	ended  pace.Signal // the job has ended
	stored atomic.Bool // there are new records
}

func newWatchers() *watchers { return &watchers{byJob: map[job.ID][]*subscription{}} }

func (w *watchers) subscribe(id job.ID) (_ *subscription, cancel func()) {
	sub := &subscription{news: pace.NewSignal(), ended: pace.NewSignal()}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byJob[id] = append(w.byJob[id], sub)
	return sub, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.byJob[id] = slices.DeleteFunc(w.byJob[id], func(other *subscription) bool { return other == sub })
		if len(w.byJob[id]) == 0 {
			delete(w.byJob, id)
		}
	}
}

// notify announces records that have been stored.
func (w *watchers) notify(ready *state.Ready) {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed := func(id job.ID, ended bool) {
		for _, sub := range w.byJob[id] {
			sub.stored.Store(true)
			sub.news.Raise()
			if ended {
				sub.ended.Raise()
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

// notifyOutput announces output that has been stored.
func (w *watchers) notifyOutput(id job.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, sub := range w.byJob[id] {
		sub.news.Raise()
	}
}
