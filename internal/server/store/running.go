package store

import "github.com/allot/allot/internal/model/state"

// EachRunning calls use with the running attempts. They hold only their job and node.
func (r Reader) EachRunning(use func(state.AttemptRecord)) error {
	fields := func(a *attempt) []any { return []any{&a.Job, &a.Node} }
	return scanEach(r.conn, fields, use, "SELECT job, node FROM attempts WHERE (job, id) IN (SELECT job, id FROM attempts WHERE outcome = 'running')")
}
