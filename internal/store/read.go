package store

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/convert"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/sched"
)

// These repeat the conditions of partial indexes, which serve only queries that do.
const (
	isLive = "state IN ('waiting', 'running')"
	hasKey = "idempotency_key <> ''"
	// The job is $1. Asked for more than ids, SQLite would walk all its attempts.
	runningIDs = "SELECT id FROM attempts WHERE job = $1 AND outcome = 'running'"
	isRunning  = "id IN (" + runningIDs + ")"
)

// Reader answers questions about what is stored. A method that returns one
// record returns ErrNotFound if there is none.
type Reader struct{ conn *conn }

// Job returns a job with its stages.
func (r Reader) Job(id job.ID) (*Job, error) {
	found, err := jobs.get(r.conn, "WHERE id = $1", id)
	if err != nil {
		return nil, err
	}
	return &found, r.addStages(&found)
}

func (r Reader) addStages(j *Job) (err error) {
	j.Stages, err = stages.list(r.conn, "WHERE job = $1 ORDER BY stage", j.ID)
	return err
}

// JobFilter selects jobs.
type JobFilter struct {
	IncludeEnded bool
	Owner        string // empty for anyone
	Before       job.ID // only lower ids; zero for all
	Limit        int
}

// Jobs returns jobs with their stages, the newest first.
func (r Reader) Jobs(filter JobFilter) ([]Job, error) {
	var where conditions
	where.add("id < $%d", cmp.Or(filter.Before, math.MaxInt64))
	switch {
	case !filter.IncludeEnded && filter.Owner != "":
		where.add(isLive+" AND owner || '' = $%d", filter.Owner) // spares a walk through the owner's history
	case !filter.IncludeEnded:
		where.terms = append(where.terms, isLive)
	case filter.Owner != "":
		where.add("owner = $%d", filter.Owner)
	}
	clauses, args := where.page("id DESC", filter.Limit)
	found, err := jobs.list(r.conn, clauses, args...)
	for i := 0; err == nil && i < len(found); i++ {
		err = r.addStages(&found[i])
	}
	return found, err
}

// JobByKey returns the job that a user submitted with an idempotency key.
func (r Reader) JobByKey(owner, key string) (job.ID, error) {
	return first(values[job.ID](r.conn, "SELECT id FROM jobs WHERE owner = $1 AND idempotency_key = $2 AND "+hasKey, owner, key))
}

// EndedStates returns the state of each of the jobs that exists and has ended.
func (r Reader) EndedStates(ids []job.ID) (map[job.ID]job.State, error) {
	ended := map[job.ID]job.State{}
	for _, id := range ids {
		state, err := first(values[job.State](r.conn, "SELECT state FROM jobs WHERE id = $1", id))
		if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, err
		}
		if state.Ended() {
			ended[id] = state
		}
	}
	return ended, nil
}

// Spec returns a job as it was submitted.
func (r Reader) Spec(id job.ID) (*job.Spec, error) {
	type row struct {
		checksum uint32
		encoded  []byte
	}
	fields := func(r *row) []any { return []any{&r.checksum, &r.encoded} }
	stored, err := first(collect(r.conn, fields, "SELECT checksum, spec FROM specs WHERE job = $1", id))
	if err != nil {
		return nil, err
	}
	if crc32.ChecksumIEEE(stored.encoded) != stored.checksum {
		return nil, fmt.Errorf("the database is %w in the spec of job %d: %s", ErrDamaged, id, salvageAdvice)
	}
	var message allotv1.JobSpec
	if err := proto.Unmarshal(stored.encoded, &message); err != nil {
		return nil, err
	}
	return convert.SpecFromAPI(&message)
}

// JobSnapshot returns all that the core needs to take a job up again.
func (r Reader) JobSnapshot(id job.ID) (*sched.JobSnapshot, error) {
	found, err := r.Job(id)
	if err != nil {
		return nil, err
	}
	snapshot := &sched.JobSnapshot{JobRecord: found.JobRecord}
	for _, stage := range found.Stages {
		snapshot.Stages = append(snapshot.Stages, stage.StageRecord)
	}
	if snapshot.Spec, err = r.Spec(id); err != nil {
		return nil, err
	}
	if snapshot.Tasks, err = tasks.list(r.conn, "WHERE job = $1 ORDER BY stage, ordinal", id); err != nil {
		return nil, err
	}
	snapshot.Attempts, err = attempts.list(r.conn, "WHERE job = $1 AND "+isRunning+" ORDER BY id", id)
	return snapshot, err
}

// TaskKey names a task within its job.
type TaskKey struct{ Stage, Ordinal int }

// TaskEnded reports whether a task of j has reached its final state.
func (r Reader) TaskEnded(j *Job, key TaskKey) (bool, error) {
	stage := &j.Stages[key.Stage]
	if stage.State.Ended() {
		return true, nil
	}
	const isTask = "WHERE job = $1 AND stage = $2 AND ordinal = $3"
	running, err := values[job.AttemptID](r.conn, "SELECT id FROM attempts "+isTask+" AND "+isRunning, j.ID, key.Stage, key.Ordinal)
	if err != nil || len(running) > 0 {
		return false, err
	}
	record, err := tasks.get(r.conn, isTask, j.ID, key.Stage, key.Ordinal)
	if errors.Is(err, ErrNotFound) {
		return key.Ordinal < stage.Next || stage.Verdict != "", nil
	}
	return record.State.Ended(), err
}

// Attempt returns one attempt of a job.
func (r Reader) Attempt(of job.ID, id job.AttemptID) (sched.AttemptRecord, error) {
	return attempts.get(r.conn, "WHERE job = $1 AND id = $2", of, id)
}

// LastAttempt returns the highest id among a job's attempts, or zero.
func (r Reader) LastAttempt(of job.ID) (job.AttemptID, error) {
	return first(values[job.AttemptID](r.conn, "SELECT COALESCE(MAX(id), 0) FROM attempts WHERE job = $1", of))
}

// RunningAttempts returns the ids of a job's attempts that have not ended, in order.
func (r Reader) RunningAttempts(of job.ID) ([]job.AttemptID, error) {
	return values[job.AttemptID](r.conn, runningIDs+" ORDER BY id", of)
}

// AttemptFilter selects among one job's attempts.
type AttemptFilter struct {
	Job      job.ID
	After    job.AttemptID // only higher ids
	Task     *TaskKey      // nil for all
	Number   int           // zero for all
	Outcomes []job.Outcome // empty for all
	Limit    int
}

// Attempts returns attempts by id.
func (r Reader) Attempts(filter AttemptFilter) ([]sched.AttemptRecord, error) {
	var where conditions
	where.add("job = $%d AND id > $%d", filter.Job, filter.After)
	if filter.Task != nil {
		where.add("stage = $%d AND ordinal = $%d", filter.Task.Stage, filter.Task.Ordinal)
	}
	if filter.Number != 0 {
		where.add("number = $%d", filter.Number)
	}
	switch outcomes := slices.Compact(slices.Sorted(slices.Values(filter.Outcomes))); {
	case slices.Equal(outcomes, []job.Outcome{job.OutcomeRunning}):
		where.terms = append(where.terms, isRunning)
	case len(outcomes) > 0:
		args := make([]any, len(outcomes))
		for i, outcome := range outcomes {
			args[i] = outcome
		}
		where.add("outcome IN ($%d"+strings.Repeat(", $%d", len(args)-1)+")", args...)
	}
	clauses, args := where.page("id", filter.Limit)
	return attempts.list(r.conn, clauses, args...)
}

// conditions builds a WHERE clause and numbers its placeholders.
type conditions struct {
	terms []string
	args  []any
}

// add takes a term with a $%d for each argument.
func (c *conditions) add(term string, args ...any) {
	numbers := make([]any, len(args))
	for i := range args {
		numbers[i] = len(c.args) + i + 1
	}
	c.terms = append(c.terms, fmt.Sprintf(term, numbers...))
	c.args = append(c.args, args...)
}

func (c *conditions) page(order string, limit int) (clauses string, args []any) {
	args = append(slices.Clip(c.args), limit)
	return fmt.Sprintf("WHERE %s ORDER BY %s LIMIT $%d", strings.Join(c.terms, " AND "), order, len(args)), args
}
