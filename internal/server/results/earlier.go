package results

import (
	"errors"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/live"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// Lineage is a job, then the job whose failed tasks it has run again, and so on.
type Lineage []*store.Job

// Trace returns a job's lineage. It goes back no further than to a job that has been removed, or that mayRead refuses.
func Trace(r store.Reader, last *store.Job, mayRead func(*store.Job) bool) (Lineage, error) {
	for l := (Lineage{last}); ; {
		earlier, err := completedBy(r, l[len(l)-1])
		if err != nil || earlier == nil || !mayRead(earlier) {
			return l, rpc.StoreError(err)
		}
		l = append(l, earlier)
	}
}

// Read returns the table of the named stages of the earliest job or, without names, of all. It has each task
// as it last ran. r must see the state that the lineage is of.
func (l Lineage) Read(r store.Reader, running *live.Attempts, stages []string) (*Table, error) {
	var later *Table
	for i, found := range l {
		var chosen []string
		if i == len(l)-1 {
			chosen = stages
		}
		t, err := read(r, running, found, chosen)
		if err != nil {
			return nil, err
		}
		if later != nil {
			t.overlay(found.ID, later)
		}
		later = t
	}
	return later, nil
}

// completedBy returns the job that one completes, or nil if there is none.
func completedBy(r store.Reader, later *store.Job) (*store.Job, error) {
	spec, err := r.Spec(later.ID)
	if err != nil || spec.Completes <= 0 || spec.Completes >= later.ID {
		return nil, err
	}
	earlier, err := r.Job(spec.Completes)
	if errors.Is(err, store.ErrRemoved) || errors.Is(err, store.ErrNotFound) || err == nil && earlier.Owner.Name != later.Owner.Name {
		return nil, nil
	}
	return earlier, err
}

// overlay puts a later job's tasks in place of the same tasks of t, which is the table of job id.
func (t *Table) overlay(id job.ID, later *Table) {
	t.ended = t.ended && later.ended
	for _, st := range t.stages {
		st.earlierJob = id
		if i := slices.IndexFunc(later.stages, func(other *stage) bool { return other.spec.Name == st.spec.Name }); i >= 0 {
			st.again = later.stages[i]
		}
	}
	t.header.Params, t.header.Values = nil, nil
	t.nameColumns()
}
