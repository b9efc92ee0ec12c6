package job

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Slurm's own limits, at their defaults.
const (
	MaxScriptBytes  = 4 << 20
	MaxTasksPerNode = 512
)

// Slurm makes a stage an allocation, as Slurm means it: nodes that are held for a script, in which srun
// starts steps. Without a gang, each task of the stage is an allocation of one node. A gang is one
// allocation, with a member on each node. Its rank 0 is the leader and runs the script, and the other
// members only hold their nodes.
//
// The stage's command is the script's name and its arguments, and takes no placeholders.
type Slurm struct {
	// Script is the text of the batch script. An allocation without one is held for the srun or salloc
	// that submitted it, and ends with that command.
	Script string

	// These are zero unless the submitter gave them. A step takes them as its defaults.
	Tasks, TasksPerNode, CPUsPerTask, GPUsPerTask int

	// Input, Output and Error are the script's files, as Slurm's patterns. Without Output, its output goes
	// to the job's log, and without Error, errors go where the output does.
	Input, Output, Error string
	OpenMode             OpenMode
	SignalShell          bool // the stage's signal goes to the script, and not to the steps

	// These are as the submitter wrote them, or their defaults. They decide nothing.
	Partition, Account, QOS, Constraint, Comment string
	// Variables are those of Slurm's that only repeat the submission, such as SLURM_SUBMIT_DIR.
	Variables map[string]string

	// If the tasks of an array have several nodes each, they are a stage each. Array is then the whole
	// array, and Ordinal is this stage's place in it.
	Array   Array
	Ordinal int
}

// OpenMode says whether output files are emptied as they are opened. By default they are, but not for a
// job that has been requeued, so that the output of its earlier attempts is kept.
type OpenMode string

// The modes other than the default.
const (
	OpenAppend   OpenMode = "append"
	OpenTruncate OpenMode = "truncate"
)

// Appends reports whether files keep their content, in a job that has been restarted so often.
func (m OpenMode) Appends(restarts int) bool { return m == OpenAppend || m == "" && restarts > 0 }

// TasksOnNodes returns how many of its tasks an allocation has on each of its nodes.
func (s *Slurm) TasksOnNodes(nodes int) []int {
	counts := make([]int, nodes)
	total := cmp.Or(s.Tasks, nodes*max(s.TasksPerNode, 1))
	for i := range counts {
		counts[i] = total / nodes
		if i < total%nodes {
			counts[i]++
		}
	}
	return counts
}

// SlurmArray returns the array to which a task of an allocation's stage belongs, and its place in it.
// Outside an array, there are no ranges and the place is zero.
func (s *Stage) SlurmArray(ordinal int) (_ Array, place int) {
	if s.Gang || len(s.Slurm.Array.Ranges) > 0 {
		return s.Slurm.Array, s.Slurm.Ordinal
	}
	return s.Sweep.Array, ordinal
}

// Indices returns the index at a place in a, which must have one, and how many there are.
func (a Array) Indices(place int) (index, count int) { return a.index(place), a.len() }

func (s *Stage) validateSlurm() error {
	slurm := s.Slurm
	if slurm == nil {
		return nil
	}
	nodes := 1
	if s.Gang {
		nodes = s.Tasks()
	}
	switch {
	case len(slurm.Script) > MaxScriptBytes:
		return fmt.Errorf("a script of %d bytes is more than the limit of 4 MiB", len(slurm.Script))
	case min(slurm.Tasks, slurm.TasksPerNode, slurm.CPUsPerTask, slurm.GPUsPerTask) < 0:
		return errors.New("a number of tasks, CPUs or GPUs cannot be negative")
	case slurm.TasksPerNode > MaxTasksPerNode || slurm.Tasks > nodes*MaxTasksPerNode:
		return fmt.Errorf("a node takes at most %d tasks", MaxTasksPerNode)
	case slurm.OpenMode != "" && slurm.OpenMode != OpenAppend && slurm.OpenMode != OpenTruncate:
		return fmt.Errorf("the open mode is append or truncate, and not %q", slurm.OpenMode)
	case s.Interactive() || s.Output != "":
		return errors.New("an allocation has no stdin, terminal or output of the stage's")
	case s.Gang && (len(s.Roles) == 0 || !s.Roles[0].Leader || s.Roles[0].Tasks != 1):
		return errors.New("the first role of an allocation's gang must be its leader, with one member")
	case slurm.Ordinal < 0 || slurm.Ordinal >= max(slurm.Array.len(), 1):
		return fmt.Errorf("the array has no task at place %d", slurm.Ordinal)
	}
	return refuseNUL("an option of Slurm's", slices.Concat(
		[]string{slurm.Input, slurm.Output, slurm.Error, slurm.Partition, slurm.Account, slurm.QOS, slurm.Constraint},
		slices.Collect(maps.Keys(slurm.Variables)), slices.Collect(maps.Values(slurm.Variables)))...)
}
