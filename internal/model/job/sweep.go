package job

import (
	"slices"
	"strings"
)

// Sweep says which tasks a stage has. At most one of the first four fields is set; with
// none, the stage has one task.
type Sweep struct {
	Count  int
	Array  Array
	Matrix []Axis   // every combination, the last axis varying fastest
	Lines  []string // one task for each

	MaxRunning int // tasks at once; zero for no limit

	// ReplacesInShell makes placeholders be replaced within ${...} too. Only jobs that an earlier release
	// stored have it set.
	ReplacesInShell bool
}

// Axis is one parameter of a matrix.
type Axis struct {
	Name   string
	Values []string
}

// Param is the value that one task has for a placeholder.
type Param struct{ Name, Value string }

// Len returns the number of tasks, or some number above MaxTasks.
func (s Sweep) Len() int {
	switch {
	case len(s.Array.Ranges) > 0:
		return s.Array.len()
	case len(s.Lines) > 0:
		return len(s.Lines)
	case len(s.Matrix) > 0:
		product := 1
		for _, axis := range s.Matrix {
			product *= len(axis.Values)
			if product > MaxTasks {
				break
			}
		}
		return product
	}
	return max(s.Count, 1)
}

// AtOnce returns how many tasks may run at once, by MaxRunning and by the array's own limit. It is zero
// for no limit.
func (s Sweep) AtOnce() int {
	if s.MaxRunning > 0 && s.Array.MaxRunning > 0 {
		return min(s.MaxRunning, s.Array.MaxRunning)
	}
	return max(s.MaxRunning, s.Array.MaxRunning)
}

// Params returns the line or the matrix values of the task with the given ordinal.
func (s Sweep) Params(ordinal int) []Param {
	if len(s.Lines) > 0 {
		return []Param{{LineParam, s.Lines[ordinal]}}
	}
	params := make([]Param, len(s.Matrix))
	for i, axis := range slices.Backward(s.Matrix) {
		params[i] = Param{axis.Name, axis.Values[ordinal%len(axis.Values)]}
		ordinal /= len(axis.Values)
	}
	return params
}

// ParamVariable returns the environment variable that holds the named parameter.
func ParamVariable(name string) string {
	return "ALLOT_PARAM_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}
