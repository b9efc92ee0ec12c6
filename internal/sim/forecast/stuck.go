package forecast

import (
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// behindStuckWork returns the stages that, at the end of a play, come after one that is paused or has no node,
// directly or through others. No time limit would give them an estimate.
func (f *future) behindStuckWork() map[stageID]bool {
	behind, stuckJobs := map[stageID]bool{}, map[job.ID]bool{}
	// A job awaits only earlier ones.
	for id, waits := range f.core.WhyEach(f.inDependencies()) {
		if len(waits) == 0 {
			continue
		}
		j := f.jobs[id]
		afterStuckJob := slices.ContainsFunc(j.Awaits, func(before job.ID) bool { return stuckJobs[before] })
		if j.Spec.AnyDependency {
			afterStuckJob = afterStuckJob && !slices.ContainsFunc(j.Awaits, func(before job.ID) bool { return !stuckJobs[before] })
		}
		followers := map[string][]string{}
		for i := range j.Spec.Stages {
			for _, before := range j.Spec.Stages[i].After {
				followers[before] = append(followers[before], j.Spec.Stages[i].Name)
			}
		}
		var mark func(stages ...string)
		mark = func(stages ...string) {
			for _, name := range stages {
				if stage := (stageID{id, name}); !behind[stage] {
					behind[stage] = true
					mark(followers[name]...)
				}
			}
		}
		for _, wait := range waits {
			if afterStuckJob {
				stuckJobs[id] = true
				mark(wait.Stage)
			} else if slices.Contains([]state.Reason{state.Paused, state.NoNodes, state.NeverFits}, wait.Reason) {
				stuckJobs[id] = true
				mark(followers[wait.Stage]...)
			}
		}
	}
	return behind
}

// inDependencies returns, in order, the jobs that await others, are awaited, or have several stages.
func (f *future) inDependencies() []job.ID {
	found := map[job.ID]bool{}
	for id, j := range f.jobs {
		if len(j.Awaits) > 0 || len(j.Spec.Stages) > 1 {
			found[id] = true
		}
		for _, before := range j.Awaits {
			found[before] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}
