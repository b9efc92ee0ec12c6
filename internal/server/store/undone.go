package store

import "github.com/allot/allot/internal/model/job"

// Undone returns a function that reports whether a task of j failed or was cancelled. That is not so in a
// stage that was skipped, or in a gang that succeeded without some members. The function does not use r.
func (r Reader) Undone(j *Job) (func(stage, ordinal int) bool, error) {
	recorded := map[TaskKey]job.State{}
	err := tasks.each(r.conn, func(t task) { recorded[TaskKey{t.Stage, t.Ordinal}] = t.State }, "WHERE job = $1", j.ID)
	return func(position, ordinal int) bool {
		stage := &j.Stages[position]
		if stage.Skipped || stage.State == job.Succeeded {
			return false
		}
		if state, has := recorded[TaskKey{position, ordinal}]; has {
			return state == job.Failed || state == job.Cancelled
		}
		return ordinal >= stage.Next && stage.DesiredState != ""
	}, err
}
