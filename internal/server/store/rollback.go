package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/allot/allot/internal/model/job"
)

// A store can go back in time: a backup is restored, or PostgreSQL fails over to a
// replica that lags. Logs, workers, clients and users' own files then still hold ids
// that the store has forgotten. This file keeps those ids from being given out again.

// jobGap is the least number of job ids that are skipped when the database is another copy than before.
// How many jobs that copy lacks is not known.
const jobGap = 100_000

// attemptBase returns the id after which a new term numbers its attempts. That is the time in
// microseconds, which no earlier term can have counted up to, and which stays below 2^53. If the clock
// is behind the stored ids, a random gap does nearly as well.
func attemptBase(stored job.AttemptID, now time.Time) job.AttemptID {
	if clock := job.AttemptID(now.UnixMicro()); clock > stored {
		return clock
	}
	return stored + 1 + job.AttemptID(rand.Uint32())
}

// TermOf names the term in which a job was submitted, which tells apart two jobs that have had the same
// id, in this store or another. It calls earlier only for a job from before this term.
func (s *Store) TermOf(id job.ID, earlier func(job.ID) (*Job, error)) (string, error) {
	term := int64(s.base.attempt)
	if id <= s.base.job {
		found, err := earlier(id)
		if err != nil {
			return "", err
		}
		term = found.Term
	}
	return fmt.Sprintf("%s/%d", s.ID(), term), nil
}

// checkOrigin skips job ids if the last term led another copy of the database.
func (s *Store) checkOrigin() error {
	origin, err := s.leadership.origin(s.writer)
	if err != nil {
		return err
	}
	stored, err := first(values[string](s, "SELECT origin FROM store"))
	if err != nil || stored == origin {
		return err
	}
	if stored != "" {
		if err := s.skipJobs((s.last.job/jobGap+2)*jobGap, "the database is a promoted replica or a restored dump"); err != nil {
			return err
		}
	}
	return s.write(batch{{"UPDATE store SET origin = $1", []any{origin}}})
}

// TrackLastJob keeps the highest job id in a file from now on. First it skips the ids that the file
// knows of and the store does not. Call it before Load.
func (s *Store) TrackLastJob(path string) error {
	jobs, given, err := openCounter(path, s.ID())
	if err != nil {
		return err
	}
	s.jobCounter = jobs
	if job.ID(given) > s.last.job {
		if err := s.skipJobs(job.ID(given), "the store has gone back to an earlier state"); err != nil {
			return err
		}
	}
	return jobs.set(int64(s.last.job))
}

// skipJobs gives up the job ids through last. It also forgets the nodes' incarnations, so that an
// attempt whose end the store has forgotten counts as lost, rather than as never begun.
func (s *Store) skipJobs(last job.ID, cause string) error {
	var b batch
	b.add("INSERT INTO skipped_jobs (first_job, last_job) VALUES ($1, $2)", s.last.job+1, last)
	b.add("UPDATE store SET last_job = $1", last)
	b.add("UPDATE nodes SET ledger = ''")
	if err := s.write(b); err != nil {
		return err
	}
	s.database.log.Warn(cause+": any later jobs are lost, and their numbers are passed over", "last_job_kept", s.last.job, "next_job", last+1)
	s.last.job, s.base.job = last, last
	return nil
}

// missingJob returns the error for a job that has no row: ErrRemoved if it has been removed or lost,
// and ErrNotFound if it never existed.
func (r Reader) missingJob(id job.ID) error {
	last, err := first(values[job.ID](r.conn, "SELECT last_job FROM store"))
	if err != nil {
		return err
	}
	if id < 1 || id > last {
		return ErrNotFound
	}
	_, err = first(values[job.ID](r.conn, "SELECT first_job FROM skipped_jobs WHERE first_job <= $1 AND last_job >= $1", id))
	switch {
	case err == nil:
		return fmt.Errorf("job %d, if there was one, has been %w by a restore or a failover of the server's database: submit it again", id, ErrRemoved)
	case errors.Is(err, ErrNotFound):
		return fmt.Errorf("job %d has been %w, since it ended longer ago than the server's retention, or to keep within history_budget", id, ErrRemoved)
	}
	return err
}
