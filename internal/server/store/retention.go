package store

import (
	"context"
	"time"

	"github.com/allot/allot/internal/model/job"
)

// A job is removed in two phases. Expire deletes its own row, after which nobody finds it. Purge then
// deletes the rest, which can be millions of rows, a few at a time, and adds them to the daily sums.
const (
	jobsPerStep  = 100
	rowsPerStep  = 500
	bytesPerStep = 8 << 20 // of specs
)

// Expired returns a few of the jobs that ended before a time.
func (r Reader) Expired(before time.Time) ([]job.ID, error) {
	return values[job.ID](r.conn, "SELECT id FROM jobs WHERE ended < $1 AND NOT "+isLive+" ORDER BY ended LIMIT $2", instant{&before}, jobsPerStep)
}

// Expire begins to remove the jobs that Expired returns. No retry of one may be
// under way, so it is for the goroutine that calls Save.
func (s *Store) Expire(before time.Time) error {
	ids, err := s.Expired(before)
	if err == nil {
		_, err = s.ExpireSome(ids)
	}
	return err
}

// ExpireSome begins to remove the first few of the jobs, except any that has been retried, and returns
// the rest. It is for the goroutine that calls Save.
func (s *Store) ExpireSome(ids []job.ID) (rest []job.ID, _ error) {
	const noteEnd = `UPDATE store SET removed_until = COALESCE((SELECT ended FROM jobs
		WHERE jobs.id = $1 AND ended > removed_until AND EXISTS (SELECT 1 FROM attempts WHERE job = $1)), removed_until)`
	const noteExpired = `INSERT INTO expired_jobs (job, owner, queue, first_attempt)
		SELECT id, owner, queue, COALESCE((SELECT MIN(attempts.id) FROM attempts WHERE job = $1), 0) FROM jobs WHERE id = $1`
	n := min(len(ids), jobsPerStep)
	ended, err := s.EndedStates(ids[:n])
	if err != nil || len(ended) == 0 {
		return ids[n:], err
	}
	var b batch
	for id := range ended {
		b.add(noteEnd, id)
		b.add(noteExpired, id)
		b.add("DELETE FROM jobs WHERE id = $1", id)
		b.add(deleteEnvironment, id)
		b.add(removeFileSets, id)
	}
	return ids[n:], s.write(b)
}

// RemovedUntil returns the latest end of any job that ran and has been removed, or the start of 1970.
func (r Reader) RemovedUntil() (time.Time, error) {
	nanos, err := first(values[int64](r.conn, "SELECT removed_until FROM store"))
	return time.Unix(0, nanos), err
}

// Purge takes one small step in deleting what is left of expired jobs, and reports
// whether there was any. It calls forget for each attempt before its row goes.
func (s *Store) Purge(ctx context.Context, forget func(job.AttemptID) error) (found bool, err error) {
	var (
		expired     []expiredJob
		sums        = dailySums{}
		oldAttempts []attempt
		oldTasks    []task
		specBytes   int64
	)
	err = s.View(ctx, func(r Reader) (err error) {
		expired, err = r.expiredJobs("LIMIT $1", jobsPerStep)
		if err != nil {
			return err
		}
		for i, j := range expired {
			id, room := j.id, rowsPerStep-len(oldAttempts)-len(oldTasks)
			addToSums, err := sums.adder(r, j)
			if err != nil {
				return err
			}
			take := func(a attempt) {
				oldAttempts = append(oldAttempts, a)
				addToSums(a)
			}
			if err := attempts.each(r.conn, take, "WHERE job = $1 ORDER BY id LIMIT $2", id, room); err != nil {
				return err
			}
			if err := tasks.each(r.conn, func(t task) { oldTasks = append(oldTasks, t) }, "WHERE job = $1 ORDER BY stage, ordinal LIMIT $2", id, room); err != nil {
				return err
			}
			if len(oldAttempts)+len(oldTasks) >= rowsPerStep {
				expired = expired[:i] // those whose last rows go now
				break
			}
			size, err := first(values[int64](r.conn, "SELECT COALESCE(SUM(octet_length(spec)), 0) FROM specs WHERE job = $1", id))
			specBytes += size
			if err != nil || specBytes >= bytesPerStep {
				expired = expired[:i+1]
				return err
			}
		}
		return nil
	})
	for i := 0; err == nil && i < len(oldAttempts); i++ {
		err = forget(oldAttempts[i].ID)
	}
	var b batch
	sums.save(&b)
	attempts.save(&b, oldAttempts, func(*attempt) bool { return true })
	for i := range oldAttempts {
		old := &oldAttempts[i]
		b.add(deleteSeries, old.Job, old.Stage, old.Ordinal, old.ID)
	}
	tasks.save(&b, oldTasks, func(*task) bool { return true })
	for _, j := range expired {
		for _, table := range []string{"stages", "specs", "archives", "expired_jobs"} {
			b.add("DELETE FROM "+table+" WHERE job = $1", j.id)
		}
	}
	if err != nil || len(b) == 0 {
		return false, err
	}
	return true, s.write(b)
}
