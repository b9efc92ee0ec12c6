package store

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// These repeat the conditions of partial indexes. Such an index serves only a query that repeats its
// condition.
const (
	isLive = "state IN ('waiting', 'running')"
	hasKey = "idempotency_key <> ''"
	// runningIDs takes the job as $1. It selects only ids, since for more columns SQLite would walk all
	// the job's attempts.
	runningIDs = "SELECT id FROM attempts WHERE job = $1 AND outcome = 'running'"
	isRunning  = "id IN (" + runningIDs + ")"
)

// Reader answers questions about what is stored. A method that returns one
// record returns ErrNotFound if there is none.
type Reader struct{ conn querier }

// Job returns a job with its stages, or ErrRemoved if it has outlasted the retention.
func (r Reader) Job(id job.ID) (*Job, error) {
	found, err := first(r.jobsWithStages("WHERE id = $1", id))
	if errors.Is(err, ErrNotFound) {
		err = r.missingJob(id)
	}
	if err != nil {
		return nil, err
	}
	return &found, nil
}

// ofJobs returns the condition that a row belongs to a job which the clauses select.
func ofJobs(clauses string) string { return "job IN (SELECT id FROM jobs " + clauses + ")" }

func (r Reader) jobsWithStages(clauses string, args ...any) ([]Job, error) {
	found, err := jobs.list(r.conn, clauses, args...)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	byJob := make(map[job.ID][]Stage, len(found))
	err = stages.each(r.conn, func(s Stage) { byJob[s.Job] = append(byJob[s.Job], s) }, "WHERE "+ofJobs(clauses)+" ORDER BY job, stage", args...)
	for i := range found {
		found[i].Stages = byJob[found[i].ID]
	}
	return found, err
}

// JobFilter selects jobs.
type JobFilter struct {
	IncludeEnded bool
	Owner        string      // empty for anyone
	Before       job.ID      // only lower ids; zero for all
	States       []job.State // empty for all
	Search       string      // see SearchTerms
	Queue        string      // the path of the job's queue, or of one above it
	Limit        int

	Partition *PartitionFilter // nil for all
}

// Jobs returns jobs with their stages, the newest first.
func (r Reader) Jobs(filter JobFilter) ([]Job, error) {
	var where conditions
	where.add("id < $%d", cmp.Or(filter.Before, math.MaxInt64))
	switch {
	case !filter.IncludeEnded && filter.Owner != "":
		where.add(isLive+" AND owner || '' = $%d", filter.Owner) // the || keeps the index on owner, and so the owner's whole history, from being used
	case !filter.IncludeEnded:
		where.terms = append(where.terms, isLive)
	case filter.Owner != "":
		where.add("owner = $%d", filter.Owner)
	}
	if len(filter.States) > 0 {
		where.addIn("state", distinct(filter.States))
	}
	where.addSearch(SearchTerms(filter.Search))
	if filter.Partition != nil {
		where.addPartition(filter.Partition)
	}
	if filter.Queue != "" {
		where.add("substr(queue || '.', 1, length($%[1]d)) = $%[1]d", filter.Queue+".")
	}
	clauses, args := where.page("id DESC", filter.Limit)
	return r.jobsWithStages(clauses, args...)
}

// distinct returns values as arguments, sorted and without repeats, so that there are few statements to
// prepare.
func distinct[T cmp.Ordered](values []T) (args []any) {
	for _, value := range slices.Compact(slices.Sorted(slices.Values(values))) {
		args = append(args, value)
	}
	return args
}

// JobByKey returns the job that a user submitted with an idempotency key.
func (r Reader) JobByKey(owner, key string) (job.ID, error) {
	return first(values[job.ID](r.conn, "SELECT id FROM jobs WHERE owner = $1 AND idempotency_key = $2 AND "+hasKey, owner, key))
}

// EndedStates returns the state of each of the jobs that exists and has ended.
func (r Reader) EndedStates(ids []job.ID) (map[job.ID]job.State, error) {
	states, err := jobColumn[job.State](r, "state", ids)
	maps.DeleteFunc(states, func(_ job.ID, state job.State) bool { return !state.Ended() })
	return states, err
}

// JobNames returns the name of each of the jobs that exists.
func (r Reader) JobNames(ids []job.ID) (map[job.ID]string, error) {
	return jobColumn[string](r, "name", ids)
}

func jobColumn[T any](r Reader, column string, ids []job.ID) (map[job.ID]T, error) {
	const atOnce = 32
	found := map[job.ID]T{}
	for some := range slices.Chunk(ids, atOnce) {
		args := make([]any, atOnce)
		for i := range args {
			args[i] = some[i%len(some)] // always as many, so that there is one statement to prepare
		}
		var where conditions
		where.addIn("id", args)
		var id job.ID
		var value T
		err := r.conn.query("SELECT id, "+column+" FROM jobs WHERE "+where.terms[0], args, []any{&id, &value}, func() { found[id] = value })
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// TaskKey names a task within its job.
type TaskKey struct{ Stage, Ordinal int }

// TaskEnded reports whether a task of j has reached its final state.
func (r Reader) TaskEnded(j *Job, key TaskKey) (bool, error) {
	if j.Stages[key.Stage].State.Ended() {
		return true, nil
	}
	found, err := r.TaskState(j, key, false)
	return found.Ended(), err
}

// TaskState returns the state of a task of j. It must be told whether the task's stage is an elastic gang.
func (r Reader) TaskState(j *Job, key TaskKey, elastic bool) (job.State, error) {
	const isTask = "WHERE job = $1 AND stage = $2 AND ordinal = $3"
	running, err := values[job.AttemptID](r.conn, "SELECT id FROM attempts "+isTask+" AND "+isRunning, j.ID, key.Stage, key.Ordinal)
	if err != nil || len(running) > 0 {
		return job.Running, err
	}
	record, err := tasks.get(r.conn, isTask, j.ID, key.Stage, key.Ordinal)
	switch stage := &j.Stages[key.Stage]; {
	case !errors.Is(err, ErrNotFound):
		return record.State, err
	case elastic:
		return job.Absent, nil
	case key.Ordinal < stage.Next:
		return job.Succeeded, nil
	case stage.DesiredState != "":
		return job.Cancelled, nil
	}
	return job.Waiting, nil
}

// Attempt returns one attempt of a job.
func (r Reader) Attempt(of job.ID, id job.AttemptID) (state.AttemptRecord, error) {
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
	Before   job.AttemptID // only lower ids; zero for all
	Task     *TaskKey      // nil for all
	Number   int           // zero for all
	Outcomes []job.Outcome // empty for all
	Limit    int

	NewestFirst bool
}

// Attempts returns attempts by id.
func (r Reader) Attempts(filter AttemptFilter) ([]state.AttemptRecord, error) {
	var where conditions
	where.add("job = $%d AND id > $%d", filter.Job, filter.After)
	if filter.Before != 0 {
		where.add("id < $%d", filter.Before)
	}
	if filter.Task != nil {
		where.add("stage = $%d AND ordinal = $%d", filter.Task.Stage, filter.Task.Ordinal)
	}
	if filter.Number != 0 {
		where.add("number = $%d", filter.Number)
	}
	switch outcomes := distinct(filter.Outcomes); {
	case len(outcomes) == 1 && outcomes[0] == job.OutcomeRunning:
		where.terms = append(where.terms, isRunning)
	case len(outcomes) > 0:
		where.addIn("outcome", outcomes)
	}
	order := "id"
	if filter.NewestFirst {
		order = "id DESC"
	}
	clauses, args := where.page(order, filter.Limit)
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

func (c *conditions) addIn(column string, args []any) {
	c.add(column+" IN ($%d"+strings.Repeat(", $%d", len(args)-1)+")", args...)
}

func (c *conditions) page(order string, limit int) (clauses string, args []any) {
	args = append(slices.Clip(c.args), limit)
	return fmt.Sprintf("WHERE %s ORDER BY %s LIMIT $%d", strings.Join(c.terms, " AND "), order, len(args)), args
}

// JobsDuring returns, by id, at most limit jobs with ids above after that had not ended by since, and
// had been submitted before until.
func (r Reader) JobsDuring(since, until time.Time, after job.ID, limit int) ([]Job, error) {
	// A retry can renew a job's time of submission.
	const firstStart = "(SELECT started FROM attempts WHERE job = jobs.id ORDER BY attempts.id LIMIT 1)"
	return r.jobsWithStages("WHERE id > $1 AND (ended IS NULL OR ended >= $2) AND (submitted < $3 OR "+firstStart+" < $3) ORDER BY id LIMIT $4",
		after, instant{&since}, instant{&until}, limit)
}

// EachRun calls visit with some of a job's attempts above after, by id. They hold
// only which task ran, when, on what devices, and with what outcome and use.
func (r Reader) EachRun(of job.ID, after job.AttemptID, limit int, visit func(state.AttemptRecord)) error {
	fields := func(a *attempt) []any {
		return []any{&a.ID, &a.Stage, &a.Ordinal, &a.Number, grants.of(&a.Devices), &a.Outcome, instant{&a.Started}, instant{&a.Ended}, use{&a.Use}}
	}
	return scanEach(r.conn, fields, visit,
		"SELECT id, stage, ordinal, number, devices, outcome, started, ended, measured_use FROM attempts WHERE job = $1 AND id > $2 ORDER BY id LIMIT $3", of, after, limit)
}
