package store

import (
	"database/sql"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

// An attempt's last values are in its own row, so that a table of results takes one pass over a job's
// attempts. Its series are larger and seldom read, and have a table of their own.

const (
	upsertSeries = `INSERT INTO series (job, stage, ordinal, attempt, history) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (job, stage, ordinal, attempt) DO UPDATE SET history = excluded.history`
	deleteSeries = "DELETE FROM series WHERE job = $1 AND stage = $2 AND ordinal = $3 AND attempt = $4"
)

// Numbers is what an attempt has reported. It replaces what is stored.
type Numbers struct {
	Job     job.ID
	Task    TaskKey
	Attempt job.AttemptID
	Last    *wire.LastValues
	History *wire.History // nil leaves the stored one
}

// AddNumbers has the next Save store numbers of attempts that are already stored. It is for the
// goroutine that calls Save.
func (s *Store) AddNumbers(all []Numbers) error {
	for _, n := range all {
		last, err := proto.Marshal(n.Last)
		if err != nil {
			return err
		}
		s.numbers.add("UPDATE attempts SET last_values = $3 WHERE job = $1 AND id = $2", n.Job, n.Attempt, last)
		if len(n.History.GetSeries()) == 0 {
			continue
		}
		history, err := proto.Marshal(n.History)
		if err != nil {
			return err
		}
		s.numbers.add(upsertSeries, n.Job, n.Task.Stage, n.Task.Ordinal, n.Attempt, history)
	}
	return nil
}

// AttemptResult is what a table of results needs of an attempt.
type AttemptResult struct {
	ID       job.AttemptID
	Task     TaskKey
	Number   int
	ExitCode sql.NullInt32
	Started  time.Time
	Ended    time.Time // zero while it runs

	lastValues []byte
}

// Last returns the attempt's stored values, or nil if there are none.
func (a *AttemptResult) Last() (*wire.LastValues, error) {
	if len(a.lastValues) == 0 {
		return nil, nil
	}
	last := new(wire.LastValues)
	if proto.Unmarshal(a.lastValues, last) != nil {
		return nil, fmt.Errorf("the stored values of attempt %d are %w", a.ID, ErrDamaged)
	}
	return last, nil
}

// EachAttemptResult calls use with the attempts of a job or, unless only is nil, of one of its tasks, by
// id. It reads them in steps, since a statement's time is limited.
func (r Reader) EachAttemptResult(of job.ID, only *TaskKey, use func(AttemptResult)) error {
	const step = 10_000
	fields := func(a *AttemptResult) []any {
		return []any{&a.ID, &a.Task.Stage, &a.Task.Ordinal, &a.Number, &a.ExitCode, instant{&a.Started}, instant{&a.Ended}, &a.lastValues}
	}
	var after job.AttemptID
	for rows := step; rows == step; {
		where := ofTasks(of, only)
		where.add("id > $%d", after)
		clauses, args := where.page("id", step)
		rows = 0
		err := scanEach(r.conn, fields, func(a AttemptResult) {
			rows, after = rows+1, a.ID
			use(a)
		}, "SELECT id, stage, ordinal, number, exit_code, started, ended, last_values FROM attempts "+clauses, args...)
		if err != nil {
			return err
		}
	}
	return nil
}

// EachTaskState calls use with those tasks of a job that have a record or, unless only is nil, with that
// task if it has one.
func (r Reader) EachTaskState(of job.ID, only *TaskKey, use func(TaskKey, job.State)) error {
	where := ofTasks(of, only)
	clauses, args := where.page("stage, ordinal", job.MaxTasks)
	fields := func(t *task) []any { return []any{&t.Stage, &t.Ordinal, &t.State} }
	return scanEach(r.conn, fields, func(t task) { use(TaskKey{t.Stage, t.Ordinal}, t.State) }, "SELECT stage, ordinal, state FROM tasks "+clauses, args...)
}

func ofTasks(of job.ID, only *TaskKey) (where conditions) {
	where.add("job = $%d", of)
	if only != nil {
		where.add("stage = $%d AND ordinal = $%d", only.Stage, only.Ordinal)
	}
	return where
}

// Histories returns the series of each of a task's attempts that has any, in order.
func (r Reader) Histories(of job.ID, key TaskKey) ([]*wire.History, error) {
	encoded, err := values[[]byte](r.conn, "SELECT history FROM series WHERE job = $1 AND stage = $2 AND ordinal = $3 ORDER BY attempt", of, key.Stage, key.Ordinal)
	histories := make([]*wire.History, len(encoded))
	for i := range encoded {
		histories[i] = new(wire.History)
		if proto.Unmarshal(encoded[i], histories[i]) != nil {
			return nil, fmt.Errorf("a stored series of job %d is %w", of, ErrDamaged)
		}
	}
	return histories, err
}
