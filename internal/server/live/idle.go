package live

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// IdleJobs knows since when nobody has been attached to each running interactive
// job. It is not stored, so every term gives clients the whole time to come back.
type IdleJobs struct {
	mu   sync.Mutex
	jobs map[job.ID]*attachments
}

type attachments struct {
	streams int
	since   time.Time // when the last stream ended, or else when the job was first seen to run
}

// NewIdleJobs begins to track the interactive jobs that a term finds running.
func NewIdleJobs(stored []state.StoredJob) *IdleJobs {
	a := &IdleJobs{jobs: map[job.ID]*attachments{}}
	interactive := func(stage job.Stage) bool { return stage.Interactive() }
	for i := range stored {
		if j := &stored[i]; len(j.Attempts) > 0 && slices.ContainsFunc(j.Spec.Stages, interactive) {
			a.jobs[j.ID] = &attachments{since: time.Now()}
		}
	}
	return a
}

// Update takes in the starts and ends of a batch.
func (a *IdleJobs) Update(ready *state.Ready) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range ready.Orders {
		order := &ready.Orders[i]
		if id := order.Attempt.Job; order.Launch != nil && order.Launch.Spec.Stages[order.Attempt.Stage].Interactive() && a.jobs[id] == nil {
			a.jobs[id] = &attachments{since: time.Now()}
		}
	}
	for i := range ready.Jobs {
		if ready.Jobs[i].State != job.Running {
			delete(a.jobs, ready.Jobs[i].ID)
		}
	}
}

// Attach counts a job as in use by a stream of any kind, until detach is called.
func (a *IdleJobs) Attach(id job.ID) (detach func()) {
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

// TakeExpired returns the jobs that nobody has been attached to for limit, and forgets them.
func (a *IdleJobs) TakeExpired(limit time.Duration) (expired []job.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(a.jobs)) {
		if present := a.jobs[id]; present.streams == 0 && time.Since(present.since) >= limit {
			expired = append(expired, id)
			delete(a.jobs, id)
		}
	}
	return expired
}
