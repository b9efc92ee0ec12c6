package launch

import (
	"fmt"
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

// userVariables are those that the supervisor adds where they are missing.
var userVariables = []string{"HOME", "USER", "LOGNAME"}

// applyJobEnv lays the stage's env over what a task has inherited. A value that extends
// one which only the node has is left to extendNodeValues.
func (a *assembly) applyJobEnv() {
	t := a.task
	names := slices.Sorted(maps.Keys(t.stage.Env))
	for _, name := range names {
		parts := job.SplitAtSelf(name, t.stage.Env[name])
		for i := range parts {
			parts[i] = t.placeholders.Expand(parts[i])
		}
		former, known := a.env.Lookup(name)
		fromNode := len(parts) > 1 && (a.launch.Image != nil || !known && (t.container || slices.Contains(userVariables, name)))
		value, err := job.Extend(parts, former)
		if fromNode || err != nil { // the supervisor meets the error again, and can report it
			a.launch.Extensions = append(a.launch.Extensions, &wire.Extension{Name: name, Parts: parts})
		} else {
			a.env.Set(name, value)
		}
	}
	a.env.Unset(t.stage.UnsetEnv...)
	a.launch.JobVariables = slices.Concat(names, t.stage.UnsetEnv)
}

// extendNodeValues completes the job's values that build on the node's.
func (a *assembly) extendNodeValues() {
	for _, extension := range a.launch.Extensions {
		former, _ := a.env.Lookup(extension.Name)
		value, err := job.Extend(extension.Parts, former)
		if err != nil {
			a.err = fmt.Errorf("env: %s: %w", extension.Name, err)
			return
		}
		a.env.Set(extension.Name, value)
	}
}

// jobNames reports whether the job's env sets or unsets a variable.
func (a *assembly) jobNames(name string) bool { return slices.Contains(a.launch.JobVariables, name) }

// jobUnsets reports whether the job's env has null for a variable.
func (a *assembly) jobUnsets(name string) bool {
	extended := slices.ContainsFunc(a.launch.Extensions, func(e *wire.Extension) bool { return e.Name == name })
	return !a.env.Has(name) && !extended && a.jobNames(name)
}

// impose sets a variable whatever value the job has given it, unless the job unsets it.
func (a *assembly) impose(name, value string) {
	if !a.jobUnsets(name) {
		a.env.Set(name, value)
	}
}

// propose sets a variable unless the job sets or unsets it.
func (a *assembly) propose(name, value string) {
	if !a.jobNames(name) {
		a.env.Set(name, value)
	}
}

// supply sets a variable that is missing, unless the job unsets it.
func (a *assembly) supply(name, value string) {
	if !a.env.Has(name) {
		a.impose(name, value)
	}
}
