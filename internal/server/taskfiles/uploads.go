package taskfiles

import (
	"sync"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/store"
)

// uploadSilence is how long an upload counts without a word from its worker. That worker is silent while
// it works out the files' checksums.
const uploadSilence = 15 * time.Minute

// Progress is how far some attempts have come in uploading their files.
type Progress struct{ Attempts, Bytes, StoredBytes int64 }

// uploads remembers what workers have last said of the sets that they have yet to settle.
type uploads struct {
	mu        sync.Mutex
	byAttempt map[job.AttemptID]upload
}

type upload struct {
	job           job.ID
	task          store.TaskKey
	stored, total int64
	heard         time.Time
}

// NoteProgress records how much of an attempt's files the server has, by its worker's count.
func (l *Library) NoteProgress(a Attempt, stored, total int64) {
	l.uploads.mu.Lock()
	defer l.uploads.mu.Unlock()
	if l.uploads.byAttempt == nil {
		l.uploads.byAttempt = map[job.AttemptID]upload{}
	}
	l.uploads.byAttempt[a.ID] = upload{a.Job, a.task(), stored, total, time.Now()}
}

func (u *uploads) end(id job.AttemptID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.byAttempt, id)
}

// Progress sums up the uploads of a job or, unless only is nil, of one of its tasks.
func (l *Library) Progress(of job.ID, only *store.TaskKey) (sum Progress) {
	l.uploads.mu.Lock()
	defer l.uploads.mu.Unlock()
	for id, u := range l.uploads.byAttempt {
		if time.Since(u.heard) > uploadSilence {
			delete(l.uploads.byAttempt, id)
		} else if u.job == of && (only == nil || u.task == *only) {
			sum = Progress{sum.Attempts + 1, sum.Bytes + u.total, sum.StoredBytes + u.stored}
		}
	}
	return sum
}
