package store

import (
	"cmp"
	"context"
	"slices"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
)

// This file works out which user each stored record and log belongs to, and how large it is, for the
// budgets that they count against.

// These are estimates of what a row takes with its indexes, apart from its values of variable length.
const (
	jobRowBytes = 1 << 10
	rowBytes    = 128
)

// EndedJob is what an ended job takes in the database.
type EndedJob struct {
	ID       job.ID
	Owner    string
	Ran      bool
	HasFiles bool  // it has kept files, on the server or on a node
	Input    int64 // the bytes of its spec and environment
	Bytes    int64 // the bytes of all its rows, Input included
}

// EachEndedJob calls use with the ended jobs by id. It reads in short steps, so as to hold up no other
// reader.
func (s *Store) EachEndedJob(ctx context.Context, use func(EndedJob)) error {
	const query = `SELECT id, owner, EXISTS (SELECT 1 FROM attempts WHERE job = jobs.id),
		EXISTS (SELECT 1 FROM file_sets WHERE job = jobs.id AND (file_sets.state = 'current' AND files > 0 OR left_dir <> '')),
		(SELECT COALESCE(SUM(octet_length(spec)), 0) FROM specs WHERE job = jobs.id) +
		(SELECT COALESCE(SUM(octet_length(environ)), 0) FROM environments WHERE job = jobs.id),
		octet_length(name) + octet_length(note) +
		(SELECT COUNT(*) * 4096 FROM environments WHERE job = jobs.id) + -- the padding
		(SELECT COALESCE(SUM(octet_length(stages.name) + octet_length(stages.note) + $3), 0) FROM stages WHERE job = jobs.id) +
		(SELECT COALESCE(SUM(octet_length(devices) + octet_length(barrier_waiting_value) + octet_length(barrier_passed_value) + $3), 0) FROM tasks WHERE job = jobs.id) +
		(SELECT COALESCE(SUM(octet_length(devices) + octet_length(attempts.note) + COALESCE(octet_length(measured_use), 0) +
			COALESCE(octet_length(last_values), 0) + $3), 0) FROM attempts WHERE job = jobs.id) +
		(SELECT COALESCE(SUM(octet_length(history) + $3), 0) FROM series WHERE job = jobs.id)
		FROM jobs WHERE id > $1 AND NOT ` + isLive + " ORDER BY id LIMIT $2"
	var j EndedJob
	args := func() []any { return []any{j.ID, jobsPerStep, rowBytes} }
	return viewer(s.View).scanInSteps(ctx, query, jobsPerStep, args, []any{&j.ID, &j.Owner, &j.Ran, &j.HasFiles, &j.Input, &j.Bytes}, func() {
		j.Bytes += j.Input + jobRowBytes
		use(j)
	})
}

// viewer is Store.View, or Database.view.
type viewer func(context.Context, func(Reader) error) error

// scanInSteps repeats a query, each time in a view of its own, until it returns fewer than step rows. It calls
// args before each, so that the query can go on from the last row that was read into targets.
func (view viewer) scanInSteps(ctx context.Context, query string, step int, args func() []any, targets []any, scanned func()) (err error) {
	for rows := step; rows == step && err == nil; {
		rows = 0
		err = view(ctx, func(r Reader) error {
			return r.conn.query(query, args(), targets, func() {
				rows++
				scanned()
			})
		})
		err = cmp.Or(err, ctx.Err())
	}
	return err
}

// Written returns about how many bytes this term has stored, whether or not they replaced others.
func (s *Store) Written() int64 { return s.written.Load() }

// size estimates the bytes that b stores.
func (b *batch) size() (bytes int64) {
	for _, st := range *b {
		bytes += 2 * rowBytes // twice, to allow for its values in JSON
		for _, arg := range st.args {
			switch arg := arg.(type) {
			case []byte:
				bytes += int64(len(arg))
			case *string:
				bytes += int64(len(*arg))
			case raw:
				bytes += int64(len(*arg.field))
			}
		}
	}
	return bytes
}

// LogOwners returns the owner of each of the attempts whose job is still kept. Attempts have no index
// by id alone, so it reads through them all, in short steps.
func (s *Store) LogOwners(ctx context.Context, ids []job.AttemptID) (map[job.AttemptID]tasklog.Owner, error) {
	owners, err := viewer(s.View).logOwners(ctx, ids)
	return owners, cmp.Or(err, s.Err()) // a successor may have begun attempts that this term knows nothing of
}

// LogOwners is Store.LogOwners for a standby. Its answer may be out of date, except that an attempt which has
// ended stays so.
func (d *Database) LogOwners(ctx context.Context, ids []job.AttemptID) (map[job.AttemptID]tasklog.Owner, error) {
	return viewer(d.view).logOwners(ctx, ids)
}

func (d *Database) view(ctx context.Context, read func(Reader) error) error {
	return d.use(ctx, func(c *conn) error { return c.view(func() error { return read(Reader{c}) }) })
}

func (view viewer) logOwners(ctx context.Context, ids []job.AttemptID) (map[job.AttemptID]tasklog.Owner, error) {
	const (
		step  = 10_000
		query = `SELECT attempts.job, attempts.id, attempts.outcome, jobs.state, jobs.owner FROM attempts JOIN jobs ON jobs.id = attempts.job
			WHERE (attempts.job, attempts.id) > ($1, $2) ORDER BY attempts.job, attempts.id LIMIT $3`
	)
	var (
		of      job.ID
		id      job.AttemptID
		outcome job.Outcome
		state   job.State
		user    string
	)
	ids = slices.Sorted(slices.Values(ids))
	owners := make(map[job.AttemptID]tasklog.Owner, len(ids))
	err := view.scanInSteps(ctx, query, step, func() []any { return []any{of, id, step} }, []any{&of, &id, &outcome, &state, &user}, func() {
		if _, wanted := slices.BinarySearch(ids, id); wanted {
			owners[id] = tasklog.Owner{User: user, Job: of, Phase: phaseOf(outcome, state)}
		}
	})
	return owners, err
}

// JobOwners returns who owns the ended logs of each of the jobs that is still kept.
func (s *Store) JobOwners(ctx context.Context, ids []job.ID) (map[job.ID]tasklog.Owner, error) {
	owners := make(map[job.ID]tasklog.Owner, len(ids))
	for some := range slices.Chunk(ids, rowsPerStep) {
		if err := s.View(ctx, func(r Reader) error {
			users, err := jobColumn[string](r, "owner", some)
			if err != nil {
				return err
			}
			states, err := jobColumn[job.State](r, "state", some)
			for id, user := range users {
				owners[id] = tasklog.Owner{User: user, Job: id, Phase: phaseOf(job.OutcomeSucceeded, states[id])}
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	return owners, s.Err() // a successor may have jobs that this term knows nothing of
}

func phaseOf(attempt job.Outcome, of job.State) tasklog.Phase {
	switch {
	case attempt == job.OutcomeRunning:
		return tasklog.AttemptRunning
	case of.Ended():
		return tasklog.JobEnded
	}
	return tasklog.AttemptEnded
}
