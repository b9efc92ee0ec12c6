package job

import (
	"slices"
	"strings"
)

// Sweep says which tasks a stage has. At most one of the first five fields is set; with
// none, the stage has one task.
type Sweep struct {
	Count   int
	Array   Array
	Matrix  []Axis   // every combination, the last axis varying fastest
	Lines   []string // one task for each
	Columns []Axis   // a table, with one task for each row

	Only Array // if set, the indices of the tasks that run; the others are left out

	MaxRunning int // tasks at once; zero for no limit

	// ReplacesInShell makes placeholders be replaced within ${...} too. Only jobs that an earlier release
	// stored have it set.
	ReplacesInShell bool
}

// Axis is one parameter of a matrix, or one column of a table.
type Axis struct {
	Name   string
	Values []string
}

// Param is the value that one task has for a placeholder.
type Param struct{ Name, Value string }

// Len returns the number of tasks, or some number above MaxTasks.
func (s Sweep) Len() int {
	switch {
	case len(s.listed().Ranges) > 0:
		return s.listed().len()
	case len(s.Columns) > 0:
		return len(s.Columns[0].Values)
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

// listed returns the tasks' indices, or none if they count from zero.
func (s Sweep) listed() Array {
	if len(s.Only.Ranges) > 0 {
		return s.Only
	}
	return s.Array
}

// AtOnce returns how many tasks may run at once, by MaxRunning and by the array's own limit. It is zero
// for no limit.
func (s Sweep) AtOnce() int {
	if s.MaxRunning > 0 && s.Array.MaxRunning > 0 {
		return min(s.MaxRunning, s.Array.MaxRunning)
	}
	return max(s.MaxRunning, s.Array.MaxRunning)
}

// Params returns the line, the row or the matrix values of the task with the given ordinal.
func (s Sweep) Params(ordinal int) []Param {
	if len(s.Only.Ranges) > 0 {
		ordinal = s.Only.index(ordinal) // its place in the whole sweep
	}
	if len(s.Lines) > 0 {
		return []Param{{LineParam, s.Lines[ordinal]}}
	}
	if len(s.Columns) > 0 {
		params := make([]Param, len(s.Columns))
		for i, column := range s.Columns {
			params[i] = Param{column.Name, column.Values[ordinal]}
		}
		return params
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
