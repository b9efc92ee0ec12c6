package store

import (
	"time"

	"github.com/allot/allot/internal/model/job"
)

// JobEnd is one end of a job. A job that is retried has another later.
type JobEnd struct {
	Job job.ID
	At  time.Time
}

// LastEnded returns the jobs that ended last, the latest first.
func (r Reader) LastEnded(limit int) ([]JobEnd, error) {
	return collect(r.conn, func(e *JobEnd) []any { return []any{&e.Job, instant{&e.At}} },
		"SELECT id, ended FROM jobs WHERE ended IS NOT NULL ORDER BY ended DESC LIMIT $1", limit)
}
