package store

import (
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// JobsDuring returns, by id, some of the jobs above after that had not ended by
// since, and were there before until.
func (r Reader) JobsDuring(since, until time.Time, after job.ID, limit int) ([]Job, error) {
	// A retry can renew a job's time of submission.
	const firstStart = "(SELECT started FROM attempts WHERE job = jobs.id ORDER BY attempts.id LIMIT 1)"
	return r.jobsWithStages("WHERE id > $1 AND (ended IS NULL OR ended >= $2) AND (submitted < $3 OR "+firstStart+" < $3) ORDER BY id LIMIT $4",
		after, instant{&since}, instant{&until}, limit)
}

// EachRun calls use with some of a job's attempts above after, by id. They hold
// only which task ran, when, on what devices, and with what outcome.
func (r Reader) EachRun(of job.ID, after job.AttemptID, limit int, use func(state.AttemptRecord)) error {
	fields := func(a *attempt) []any {
		return []any{&a.ID, &a.Stage, &a.Ordinal, &a.Number, grants.of(&a.Devices), &a.Outcome, instant{&a.Started}, instant{&a.Ended}}
	}
	return visit(r.conn, fields, use,
		"SELECT id, stage, ordinal, number, devices, outcome, started, ended FROM attempts WHERE job = $1 AND id > $2 ORDER BY id LIMIT $3", of, after, limit)
}
