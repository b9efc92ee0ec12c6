package store

import (
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// EachRunning calls use with the running attempts of the jobs from first to last. They hold only their
// id, job, node and devices.
func (r Reader) EachRunning(first, last job.ID, use func(state.AttemptRecord)) error {
	fields := func(a *attempt) []any { return []any{&a.ID, &a.Job, &a.Node, grants.of(&a.Devices)} }
	return scanEach(r.conn, fields, use,
		"SELECT id, job, node, devices FROM attempts WHERE (job, id) IN (SELECT job, id FROM attempts WHERE outcome = 'running' AND job >= $1 AND job <= $2)", first, last)
}
