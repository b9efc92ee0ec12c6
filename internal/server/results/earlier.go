package results

import (
	"errors"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/live"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// ReadWithEarlier is Read for a job that may have run the failed tasks of another again. It returns the
// table of the earliest such job, with each task as it last ran. It goes back no further than to a job that
// has been removed, or that mayRead refuses.
func ReadWithEarlier(r store.Reader, running *live.Attempts, id job.ID, stages []string, mayRead func(*store.Job) bool) (*Table, error) {
	found, err := rpc.FindJob(r, id)
	if err != nil {
		return nil, err
	}
	var later *Table
	for {
		spec, err := r.Spec(found.ID)
		if err != nil {
			return nil, rpc.StoreError(err)
		}
		earlier, err := completedBy(r, found, spec)
		if err != nil {
			return nil, rpc.StoreError(err)
		}
		earliest := earlier == nil || !mayRead(earlier)
		var chosen []string
		if earliest {
			chosen = stages
		}
		t, err := read(r, running, found, spec, chosen)
		if err != nil {
			return nil, err
		}
		if later != nil {
			t.overlay(found.ID, later)
		}
		if earliest {
			return t, nil
		}
		found, later = earlier, t
	}
}

// completedBy returns the job that one completes, or nil if there is none.
func completedBy(r store.Reader, later *store.Job, spec *job.Spec) (*store.Job, error) {
	if spec.Completes <= 0 || spec.Completes >= later.ID {
		return nil, nil
	}
	earlier, err := r.Job(spec.Completes)
	if errors.Is(err, store.ErrRemoved) || errors.Is(err, store.ErrNotFound) || err == nil && earlier.Owner.Name != later.Owner.Name {
		return nil, nil
	}
	return earlier, err
}

// overlay puts a later job's tasks in place of the same tasks of t, which is the table of job id.
func (t *Table) overlay(id job.ID, later *Table) {
	t.ended = later.ended
	for _, st := range t.stages {
		st.earlierJob = id
		if i := slices.IndexFunc(later.stages, func(other *stage) bool { return other.spec.Name == st.spec.Name }); i >= 0 {
			st.again = later.stages[i]
		}
	}
	t.header.Params, t.header.Values = nil, nil
	t.nameColumns()
}
