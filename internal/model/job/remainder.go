package job

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"
)

// ErrNothingLeft is Remainder's error for a job none of whose tasks is undone.
var ErrNothingLeft = errors.New("none of its tasks failed or was cancelled")

// Remainder returns a job that does what s, as job id, has left undone. Its tasks keep their indices and
// parameters. A gang runs whole, and so does a stage that comes after one that runs again, since its
// inputs change. The other stages are left out, and the new job takes its inputs from the old.
func (s *Spec) Remainder(id ID, undone func(stage, ordinal int) bool) (*Spec, error) {
	left := map[string]Array{}
	for i := range s.Stages {
		left[s.Stages[i].Name] = s.Stages[i].indicesWhere(func(ordinal int) bool { return undone(i, ordinal) })
	}
	again := map[string]bool{}
	var runsAgain func(name string) bool
	runsAgain = func(name string) bool {
		if _, known := again[name]; !known {
			again[name] = len(left[name].Ranges) > 0 || slices.ContainsFunc(s.Stages[s.StageIndex(name)].After, runsAgain)
		}
		return again[name]
	}

	rest := *s
	rest.Stages, rest.Completes = nil, id
	for _, stage := range s.Stages {
		if !runsAgain(stage.Name) {
			continue
		}
		if len(stage.After) > 0 || s.InputsFrom != 0 {
			rest.InputsFrom = id
		}
		stage.After = slices.DeleteFunc(slices.Clone(stage.After), func(name string) bool { return !runsAgain(name) })
		if len(stage.After) == 0 {
			stage.After, stage.When = nil, WhenSuccess
			if err := stage.narrow(left[stage.Name]); err != nil {
				return nil, err
			}
		}
		rest.Stages = append(rest.Stages, stage)
	}
	if len(rest.Stages) == 0 {
		return nil, ErrNothingLeft
	}
	return &rest, nil
}

// narrow leaves s with the tasks that have the given indices, unless it is a gang.
func (s *Stage) narrow(to Array) error {
	switch {
	case s.Gang || to.len() == s.Tasks():
	case len(to.Ranges) > MaxArrayRanges:
		return fmt.Errorf("the tasks to run again in stage %s make %d ranges, more than the limit of %d", s.Name, len(to.Ranges), MaxArrayRanges)
	case len(s.Sweep.Array.Ranges) > 0:
		s.Sweep.Array.Ranges = to.Ranges
	default:
		s.Sweep.Only = to
	}
	return nil
}

// indicesWhere returns the indices of the tasks whose ordinals match, in few ranges.
func (s *Stage) indicesWhere(match func(ordinal int) bool) Array {
	var ranges []Range
	for ordinal, index := range s.allIndices() {
		if !match(ordinal) {
			continue
		}
		if n := len(ranges); n == 0 || !ranges[n-1].extend(index) {
			ranges = append(ranges, Range{index, index, 1})
		}
	}
	if 2*len(ranges) > MaxArrayRanges {
		return Array{Ranges: ranges}
	}
	var readable Array // 3,7 for 3-7:4
	for _, r := range ranges {
		if r.len() == 2 && r.Step > 1 {
			readable.Ranges = append(readable.Ranges, Range{r.First, r.First, 1})
			r = Range{r.Last, r.Last, 1}
		}
		readable.Ranges = append(readable.Ranges, r)
	}
	return readable
}

// extend adds index to the end of r, if it can be the next.
func (r *Range) extend(index int) bool {
	step := index - r.Last
	if step < 1 || r.First < r.Last && step != r.Step {
		return false
	}
	r.Last, r.Step = index, step
	return true
}

// allIndices yields each task's ordinal and index, faster than Index would.
func (s *Stage) allIndices() iter.Seq2[int, int] {
	ranges := s.Sweep.listed().Ranges
	if len(ranges) == 0 {
		ranges = []Range{{0, s.Tasks() - 1, 1}}
	}
	return func(yield func(int, int) bool) {
		ordinal := 0
		for _, r := range ranges {
			for index := r.First; index <= r.Last; index, ordinal = index+r.Step, ordinal+1 {
				if !yield(ordinal, index) {
					return
				}
			}
		}
	}
}

// StopWaiting takes from s its conditions on other jobs and on the time, as for a second run of a job
// that has met them.
func (s *Spec) StopWaiting() {
	s.AfterJobs, s.When, s.Dependencies, s.AnyDependency, s.NotBefore, s.Paused = nil, WhenSuccess, nil, false, time.Time{}, false
}
