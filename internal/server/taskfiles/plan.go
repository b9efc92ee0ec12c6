package taskfiles

import (
	"context"
	"errors"
	"slices"
	"sync"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// maxPlans is how many plans are remembered before all are forgotten.
const maxPlans = 1024

// Plan says whose files the tasks of a stage are given. It never changes.
type Plan struct {
	// Gang says that each task starts with the files of the stage's other tasks too.
	Gang bool
	// Sources has the stage's own job, and then the jobs whose work that one completes, the newest first.
	// Of tasks with the same stage name and index, only the newest is an input.
	Sources []Source
}

// Source is the stages of one job whose files and results are inputs.
type Source struct {
	Job    job.ID
	Stages []int // positions, in order
}

type planKey struct {
	job   job.ID
	stage int
}

// plans spare each task of a sweep the decoding of its job's spec, which may be megabytes.
type plans struct {
	mu      sync.Mutex
	byStage map[planKey]Plan
}

// PlanOf returns the plan of an attempt's stage.
func (l *Library) PlanOf(ctx context.Context, a Attempt) (Plan, error) {
	l.plans.mu.Lock()
	defer l.plans.mu.Unlock()
	key := planKey{a.Job, a.Stage}
	if plan, known := l.plans.byStage[key]; known {
		return plan, nil
	}
	plan, err := rpc.View(ctx, l.store, func(r store.Reader) (Plan, error) { return readPlan(r, a) })
	if err != nil {
		return plan, err
	}
	if l.plans.byStage == nil || len(l.plans.byStage) == maxPlans {
		l.plans.byStage = map[planKey]Plan{}
	}
	l.plans.byStage[key] = plan
	return plan, nil
}

func readPlan(r store.Reader, a Attempt) (Plan, error) {
	spec, err := r.Spec(a.Job)
	if err != nil {
		return Plan{}, err
	}
	name := spec.Stages[a.Stage].Name
	plan := Plan{Gang: spec.Stages[a.Stage].Gang, Sources: []Source{{a.Job, stagesBefore(spec, name)}}}
	for id := a.Job; spec.InputsFrom != 0; {
		found, err := r.Job(spec.InputsFrom)
		switch {
		case errors.Is(err, store.ErrRemoved):
			return plan, rpc.WithCode(connect.CodeNotFound, err)
		case errors.Is(err, store.ErrNotFound), err == nil && (found.ID >= id || found.Owner.Name != a.Owner):
			return plan, rpc.Errorf(connect.CodeNotFound, "inputs_from names %d, which is not an earlier job of %s", spec.InputsFrom, a.Owner)
		case err != nil:
			return plan, err
		}
		id = found.ID
		spec, err = r.Spec(id)
		if err != nil {
			return plan, err
		}
		plan.Sources = append(plan.Sources, Source{id, stagesBefore(spec, name)})
	}
	return plan, nil
}

// stagesBefore returns the positions of the stages that one comes after, directly or through others. There
// are none if the job has no stage of that name.
func stagesBefore(spec *job.Spec, name string) (positions []int) {
	seen := map[string]bool{}
	for names := []string{name}; len(names) > 0; names = names[1:] {
		if position := spec.StageIndex(names[0]); position >= 0 && !seen[names[0]] {
			seen[names[0]] = true
			names = append(names, spec.Stages[position].After...)
			if names[0] != name {
				positions = append(positions, position)
			}
		}
	}
	slices.Sort(positions)
	return positions
}
